/* `delay_amax` and `fp8_scales`: from the operands' maxima to their scales, on every rank alike. */
#include "graph/ops/checks.h"
#include "graph/ops/quantise.h"

#include <float.h>
#include <math.h>
#include <string.h>

static weft_status infer_delay(const weft_node *node, const weft_type *in, weft_type *out) {
    int64_t entries = in[WEFT_DELAY_HISTORY].dims[0], first = node->attrs[WEFT_DELAY_FIRST].integer;
    WEFT_EXPECT(first >= 0 && first + entries <= WEFT_SCALE_COUNT, WEFT_E_SHAPE,
                "its history has entries that an amax lacks");
    out[WEFT_DELAY_HISTORY] = (weft_type){WEFT_F32, 2, {entries, WEFT_AMAX_HISTORY}};
    out[WEFT_DELAY_AMAX] = weft_vector(WEFT_F32, WEFT_SCALE_COUNT);
    WEFT_RETURN_IF(weft_check_type(node, in, WEFT_DELAY_HISTORY, out[WEFT_DELAY_HISTORY]));
    return weft_check_type(node, in, WEFT_DELAY_AMAX, out[WEFT_DELAY_AMAX]);
}

static weft_status delay_reference(const weft_call *call, const weft_buffers *buffers) {
    float *amax = buffers->out[WEFT_DELAY_AMAX], *history = buffers->out[WEFT_DELAY_HISTORY];
    memcpy(amax, buffers->in[WEFT_DELAY_AMAX], WEFT_SCALE_COUNT * sizeof *amax);
    amax += call->node->attrs[WEFT_DELAY_FIRST].integer;
    for (int64_t entry = 0; entry < call->in[WEFT_DELAY_HISTORY].dims[0]; entry++) {
        float *runs = history + entry * WEFT_AMAX_HISTORY, largest = 0;
        for (int run = 0; run < WEFT_AMAX_HISTORY; run++)
            largest = fmaxf(largest, runs[run]);
        memmove(runs + 1, runs, (WEFT_AMAX_HISTORY - 1) * sizeof *runs);
        runs[0] = amax[entry];
        amax[entry] = largest > 0 ? largest : amax[entry];
    }
    return WEFT_OK;
}

const weft_op weft_op_delay_amax = {
    .name = "delay_amax",
    .inputs = {{.name = "history", .feature_axes = WEFT_WHOLE},
               {.name = "amax", .feature_axes = WEFT_WHOLE}},
    .outputs = {{.name = "y"}, {.name = "amax"}},
    .attrs = {[WEFT_DELAY_FIRST] = {.name = "first", .kind = WEFT_ATTR_INT}},
    .internal = true,
    .updates_state = true,
    .infer = infer_delay,
    .reference = delay_reference,
};

static weft_status infer_scales(const weft_node *node, const weft_type *in, weft_type *out) {
    out[0] = weft_vector(WEFT_F32, WEFT_SCALE_COUNT);
    return weft_check_type(node, in, 0, out[0]);
}

static float scale_for(float amax, weft_dtype codes) {
    return amax > 0 ? fmaxf(amax / (float)weft_largest_fp8(codes), FLT_MIN) : 1;
}

static weft_status scales_reference(const weft_call *call, const weft_buffers *buffers) {
    const float *amax = buffers->in[0];
    float *scales = buffers->out[0];
    for (int entry = WEFT_SCALE_Q; entry <= WEFT_SCALE_DOUT; entry++)
        scales[entry] =
            scale_for(amax[entry], entry == WEFT_SCALE_DOUT ? WEFT_F8E5M2 : WEFT_F8E4M3);
    double bound =
        call->node->attrs[WEFT_SCALES_TERMS].real * amax[WEFT_SCALE_DOUT] * amax[WEFT_SCALE_V] +
        amax[WEFT_SCALE_DS];
    double least = scale_for((float)fmin(bound, FLT_MAX), WEFT_F8E5M2);
    scales[WEFT_SCALE_DS] = (float)exp2(ceil(log2(least)));
    return WEFT_OK;
}

const weft_op weft_op_fp8_scales = {
    .name = "fp8_scales",
    .inputs = {{.name = "amax", .feature_axes = WEFT_WHOLE}},
    .outputs = {{.name = "y"}},
    .attrs = {[WEFT_SCALES_TERMS] = {.name = "terms", .kind = WEFT_ATTR_FLOAT}},
    .internal = true,
    .infer = infer_scales,
    .reference = scales_reference,
};
