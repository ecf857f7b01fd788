/* The indexer and its gradients in float64, and what they cost. */
#ifndef WEFT_GRAPH_OPS_INDEXER_REFERENCE_H
#define WEFT_GRAPH_OPS_INDEXER_REFERENCE_H

#include "graph/ops/indexer.h"

weft_status weft_indexer_reference(const weft_call *call, const weft_buffers *buffers);
weft_status weft_indexer_backward_reference(const weft_call *call, const weft_buffers *buffers);
weft_status weft_merge_choices_reference(const weft_call *call, const weft_buffers *buffers);
weft_cost weft_indexer_cost(const weft_call *call, const void *const *in);

#endif
