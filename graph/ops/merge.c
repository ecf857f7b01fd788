/* Merging attention over disjoint keys by log-sum-exp: two parts, or a stack with one per rank. */
#include "graph/ops/attention.h"
#include "graph/ops/attention_gradient.h"
#include "graph/ops/checks.h"

#include <math.h>

static weft_status infer_pair(const weft_node *node, const weft_type *in, weft_type *out) {
    const weft_type *a = &in[WEFT_MERGE_OUT_A];
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_MERGE_OUT_A, 1, WEFT_MAX_RANK));
    out[WEFT_ATTENTION_OUT] = *a;
    out[WEFT_ATTENTION_LSE] = weft_leading(a, a->rank - 1, WEFT_F32);
    WEFT_RETURN_IF(weft_check_type(node, in, WEFT_MERGE_OUT_B, *a));
    WEFT_RETURN_IF(weft_check_type(node, in, WEFT_MERGE_LSE_A, out[WEFT_ATTENTION_LSE]));
    return weft_check_type(node, in, WEFT_MERGE_LSE_B, out[WEFT_ATTENTION_LSE]);
}

static weft_status infer_stack(const weft_node *node, const weft_type *in, weft_type *out) {
    const weft_type *parts = &in[WEFT_PARTS_OUT];
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_PARTS_OUT, 2, WEFT_MAX_RANK));
    weft_type merged = {.dtype = (weft_dtype)node->attrs[WEFT_PARTS_DTYPE].integer,
                        .rank = parts->rank - 1};
    for (int axis = 0; axis < merged.rank; axis++)
        merged.dims[axis] = parts->dims[axis + 1];
    out[WEFT_ATTENTION_OUT] = merged;
    out[WEFT_ATTENTION_LSE] = weft_leading(&merged, merged.rank - 1, WEFT_F32);
    return weft_check_type(node, in, WEFT_PARTS_LSE, weft_leading(parts, merged.rank, WEFT_F32));
}

/* Where a part's row lies: its `out` port, which its `lse` port follows, and its index there. */
typedef struct part {
    int port;
    int64_t row;
} part;

static part part_of(const weft_call *call, int64_t index, int64_t row) {
    if (call->node->op == &weft_op_attention_merge)
        return (part){index ? WEFT_MERGE_OUT_B : WEFT_MERGE_OUT_A, row};
    return (part){WEFT_PARTS_OUT, index * weft_rows(&call->out[0]) + row};
}

static double lse_of(const weft_buffers *buffers, part at) {
    return weft_load(WEFT_F32, buffers->in[at.port + 1], at.row);
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    const weft_type *out = &call->out[WEFT_ATTENTION_OUT];
    int64_t parts = call->node->op == &weft_op_attention_merge ? 2 : call->in[0].dims[0];
    int64_t width = weft_width(out);
    for (int64_t row = 0; row < weft_rows(out); row++) {
        double top = -INFINITY, total = 0;
        for (int64_t p = 0; p < parts; p++)
            top = fmax(top, lse_of(buffers, part_of(call, p, row)));
        for (int64_t p = 0; p < parts && top > -INFINITY; p++)
            total += exp(lse_of(buffers, part_of(call, p, row)) - top);
        double lse = top + log(total);
        if (call->node->out[WEFT_ATTENTION_LSE])
            weft_store(WEFT_F32, buffers->out[WEFT_ATTENTION_LSE], row, lse);
        for (int64_t c = 0; c < width; c++) {
            double sum = 0;
            for (int64_t p = 0; p < parts; p++) {
                part at = part_of(call, p, row);
                if (lse_of(buffers, at) != -INFINITY)
                    sum += exp(lse_of(buffers, at) - lse) *
                           weft_load(call->in[0].dtype, buffers->in[at.port], at.row * width + c);
            }
            weft_store(out->dtype, buffers->out[WEFT_ATTENTION_OUT], row * width + c, sum);
        }
    }
    return WEFT_OK;
}

const weft_op weft_op_attention_merge = {
    .name = "attention_merge",
    .inputs = {{.name = "out_a", .feature_axes = 1},
               {.name = "lse_a"},
               {.name = "out_b", .feature_axes = 1},
               {.name = "lse_b"}},
    .outputs = {{.name = "out", .feature_axes = 1}, {.name = "lse"}},
    .infer = infer_pair,
    .gradient = weft_merge_gradient,
    .masks_seeds = true,
    .reference = reference,
};

const weft_op weft_op_merge_parts = {
    .name = "merge_parts",
    .inputs = {{.name = "outs", .feature_axes = 1}, {.name = "lses"}},
    .outputs = {{.name = "out", .feature_axes = 1}, {.name = "lse"}},
    .attrs = {[WEFT_PARTS_DTYPE] = {.name = "dtype", .kind = WEFT_ATTR_DTYPE}},
    .internal = true,
    .infer = infer_stack,
    .reference = reference,
};
