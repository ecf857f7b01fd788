/* The rules of the sparse operators that have files of their own. */
#ifndef WEFT_GRAPH_OPS_SPARSE_RULES_H
#define WEFT_GRAPH_OPS_SPARSE_RULES_H

#include "graph/ops/sparse.h"

void weft_sparse_gradient(weft_gradient *gradient);
void weft_kl_gradient(weft_gradient *gradient);

weft_cost weft_sparse_cost(const weft_call *call, const void *const *in);
weft_status weft_sparse_reference(const weft_call *call, const weft_buffers *buffers);
weft_status weft_sparse_backward_reference(const weft_call *call, const weft_buffers *buffers);
weft_status weft_kl_reference(const weft_call *call, const weft_buffers *buffers);

#endif
