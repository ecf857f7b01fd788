/* The operators with which gradients fill in what nothing reached. */
#ifndef WEFT_GRAPH_OPS_ZEROS_H
#define WEFT_GRAPH_OPS_ZEROS_H

#include "graph/op.h"

/* Zeros with the dims and placement of `like`. */
weft_value weft_graph_zeros(weft_graph *graph, weft_value like, weft_dtype dtype);

/* Zeros that `concat` can join to `like`: its type, but `length` long on `axis`. */
weft_value weft_graph_zeros_beside(weft_graph *graph, weft_value like, int axis, int64_t length);

/* `pad` puts x at `start` on an axis of `length`, among zeros. It is the gradient of a slice and
 * never runs: autodiff joins the pads of one value with `concat`. */
enum { WEFT_PAD_AXIS, WEFT_PAD_LENGTH, WEFT_PAD_START };

#endif
