/* Broadcasting, and walking the operands of an elementwise job. */
#ifndef WEFT_GRAPH_MAP_H
#define WEFT_GRAPH_MAP_H

#include "graph/op.h"

/* Widens the dims of `joint` so that `other` broadcasts to it, as NumPy does. */
weft_status weft_broadcast(weft_type *joint, const weft_type *other);

/* The strides, in elements, with which `from` is read along the axes of `to`. */
void weft_broadcast_strides(const weft_type *from, const weft_type *to, int64_t *strides);

/* The offset of the index-th element of a walk over `dims`. */
int64_t weft_strided_offset(int64_t index, int rank, const int64_t *dims, const int64_t *strides);

/* Drops axes of size 1 and merges those that all `count` walks cross in one stride. Returns the
 * new rank, which is at least 1. */
int weft_merge_axes(int rank, int64_t *dims, int64_t *const *strides, int count);

/* The reference of an elementwise operator, from its function of one element's operands. */
weft_status weft_map_reference(const weft_call *call, const weft_buffers *buffers,
                               double (*function)(const weft_node *node, const double *operands));

#endif
