/* The maxima, scales and codes of FP8 attention's operands. */
#include "codegen/llvm/lower_tokens.h"
#include "graph/ops/quantise.h"
#include "kernels_src/cpu/quantise_args.h"

#include <assert.h>

static_assert((int)CPU_MX_BLOCK == WEFT_MX_BLOCK && (int)CPU_AMAX_HISTORY == WEFT_AMAX_HISTORY &&
                  (int)CPU_SCALE_DS == WEFT_SCALE_DS && (int)CPU_P_SCALE == WEFT_P_SCALE &&
                  (int)CPU_FP8_BLOCKS == WEFT_FP8_BLOCKS,
              "kernels have the operators' constants");

/* Gives the number of tasks, which is 0 without tokens. */
static weft_status emit_over_tokens(weft_lowering *lowering, weft_cpu_kernel kernel,
                                    cpu_quantise_config config, int y_slot, int64_t *tasks) {
    weft_quantised_rows rows = weft_call_quantised_rows(lowering->call);
    int64_t entry = lowering->call->node->attrs[WEFT_QUANTISE_ENTRY].integer;
    cpu_quantise_args args = {
        .scale = weft_slot_offset(entry * (int64_t)sizeof(float)),
        .packing = {.queries = {.rows = rows.share.total, .longest = INT64_MAX},
                    .sequences = rows.sequences},
        .share = weft_cpu_share(&rows.share),
        .strides = {rows.strides.batch, rows.strides.token},
        .batch = rows.batch,
        .tokens = rows.tokens,
        .row_elements = rows.row_elements,
        .width = rows.width,
    };
    const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_quantise_args, x, WEFT_SLOT_IN + WEFT_QUANTISE_X),
        WEFT_POINTER(cpu_quantise_args, y, y_slot),
        WEFT_POINTER(cpu_quantise_args, scale, WEFT_SLOT_IN + WEFT_QUANTISE_VECTOR),
        WEFT_POINTER(cpu_quantise_args, mask, WEFT_SLOT_IN + WEFT_QUANTISE_MASK),
        WEFT_POINTER(cpu_quantise_args, packing.queries.lengths,
                     WEFT_SLOT_IN + WEFT_QUANTISE_LENGTHS),
        WEFT_POINTER(cpu_quantise_args, packing.queries.starts,
                     WEFT_SLOT_IN + WEFT_QUANTISE_STARTS),
    };
    *tasks = weft_cpu_tasks(lowering, rows.batch * rows.tokens,
                            20 + 10 * cpu_vectors(rows.row_elements));
    weft_cpu_launch launch = {
        .kernel = kernel, WEFT_CPU_CONFIG(config), WEFT_CPU_ARGS(args, pointers), .tasks = *tasks};
    return weft_cpu_emit(lowering, &launch);
}

static weft_status emit_on_scales(weft_lowering *lowering, weft_cpu_kernel kernel,
                                  cpu_scales_args args, int x_port, int y_port, int values_slot) {
    const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_scales_args, x, WEFT_SLOT_IN + x_port),
        WEFT_POINTER(cpu_scales_args, y, WEFT_SLOT_OUT + y_port),
        WEFT_POINTER(cpu_scales_args, values, values_slot),
    };
    weft_cpu_launch launch = {.kernel = kernel, WEFT_CPU_ARGS(args, pointers), .tasks = 1};
    return weft_cpu_emit(lowering, &launch);
}

weft_status weft_cpu_lower_amax(weft_lowering *lowering) {
    const weft_call *call = lowering->call;
    cpu_quantise_config config = {call->in[WEFT_QUANTISE_X].dtype};
    cpu_scales_args args = {.entries = call->node->attrs[WEFT_QUANTISE_ENTRIES].integer};
    WEFT_RETURN_IF(
        emit_over_tokens(lowering, WEFT_CPU_amax, config, WEFT_SLOT_SCRATCH, &args.count));
    weft_cpu_take_floats(lowering, args.count);
    return emit_on_scales(lowering, WEFT_CPU_amax_total, args, WEFT_QUANTISE_VECTOR, 0,
                          WEFT_SLOT_SCRATCH);
}

weft_status weft_cpu_lower_delay(weft_lowering *lowering) {
    cpu_scales_args args = {.entries = weft_delayed_entries(lowering->call)};
    return emit_on_scales(lowering, WEFT_CPU_delay_amax, args, WEFT_DELAY_AMAX, WEFT_DELAY_AMAX,
                          WEFT_SLOT_OUT + WEFT_DELAY_HISTORY);
}

weft_status weft_cpu_lower_scales(weft_lowering *lowering) {
    cpu_scales_args args = {.terms = (float)lowering->call->node->attrs[WEFT_SCALES_TERMS].real};
    return emit_on_scales(lowering, WEFT_CPU_fp8_scales, args, 0, 0, WEFT_SLOT_SCRATCH);
}

weft_status weft_cpu_lower_quantise(weft_lowering *lowering) {
    const weft_call *call = lowering->call;
    cpu_quantise_config config = {call->in[WEFT_QUANTISE_X].dtype, call->out[0].dtype,
                                  call->node->attrs[WEFT_QUANTISE_ALONG_TOKENS].integer};
    int64_t tasks = 0;
    return emit_over_tokens(lowering, WEFT_CPU_quantise, config, WEFT_SLOT_OUT, &tasks);
}
