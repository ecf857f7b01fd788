/* The gradient rules of `attention` and `attention_merge`. */
#ifndef WEFT_GRAPH_OPS_ATTENTION_GRADIENT_H
#define WEFT_GRAPH_OPS_ATTENTION_GRADIENT_H

#include "graph/op.h"

void weft_attention_gradient(weft_gradient *gradient);
void weft_merge_gradient(weft_gradient *gradient);

/* dout . out - dlse in f32, for any node whose first outputs are out and lse. */
weft_value weft_attention_delta(const weft_gradient *gradient, weft_value lse);

/* The two terms of the delta that an `attention_backward` node reads. Either may be absent. */
typedef struct weft_delta_parts {
    weft_value product, dlse;
} weft_delta_parts;

weft_delta_parts weft_attention_delta_parts(const weft_graph *graph, const weft_node *backward);

#endif
