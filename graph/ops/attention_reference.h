/* The rules of both attention operators that walk their queries and keys. */
#ifndef WEFT_GRAPH_OPS_ATTENTION_REFERENCE_H
#define WEFT_GRAPH_OPS_ATTENTION_REFERENCE_H

#include "graph/op.h"

/* Counts only visible pairs, and only the part of a cache that is read. */
weft_cost weft_attention_cost(const weft_call *call, const void *const *in);

weft_status weft_attention_backward_reference(const weft_call *call, const weft_buffers *buffers);
weft_status weft_attention_reference(const weft_call *call, const weft_buffers *buffers);

#endif
