/* Checks for shape rules. Their errors name the port. */
#ifndef WEFT_GRAPH_OPS_CHECKS_H
#define WEFT_GRAPH_OPS_CHECKS_H

#include "graph/op.h"

/* A float with at least `least` and at most `most` axes. */
weft_status weft_check_float(const weft_node *node, const weft_type *in, int port, int least,
                             int most);

/* i32 or i64. */
weft_status weft_check_index(const weft_node *node, const weft_type *in, int port);

/* Absent, or of exactly this dtype and shape. */
weft_status weft_check_type(const weft_node *node, const weft_type *in, int port, weft_type due);

/* An axis of `type`; a negative one counts from the end. */
weft_status weft_check_axis(const weft_type *type, int64_t axis);

static inline int weft_axis_of(const weft_type *type, int64_t axis) {
    return (int)(axis < 0 ? axis + type->rank : axis);
}

static inline weft_type weft_vector(weft_dtype dtype, int64_t length) {
    return (weft_type){.dtype = dtype, .rank = 1, .dims = {length}};
}

/* The first `rank` axes of `type`, in another dtype. */
static inline weft_type weft_leading(const weft_type *type, int rank, weft_dtype dtype) {
    weft_type leading = {.dtype = dtype, .rank = rank};
    for (int axis = 0; axis < rank; axis++)
        leading.dims[axis] = type->dims[axis];
    return leading;
}

#endif
