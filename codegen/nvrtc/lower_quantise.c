/* The maxima, scales and codes of FP8 attention's operands. */
#include "codegen/nvrtc/lower_tokens.h"
#include "codegen/nvrtc/rules.h"
#include "graph/ops/quantise.h"
#include "kernels_src/cuda/quantise_args.h"

#include <assert.h>

static_assert((int)WEFT_CUDA_MX_BLOCK == WEFT_MX_BLOCK &&
                  (int)WEFT_CUDA_AMAX_HISTORY == WEFT_AMAX_HISTORY &&
                  (int)WEFT_CUDA_SCALE_V == WEFT_SCALE_V &&
                  (int)WEFT_CUDA_SCALE_COUNT == WEFT_SCALE_COUNT,
              "kernels have the operators' constants");

enum { BLOCKS_PER_PROCESSOR = 8 };

/* Starts a launch over x, with a piece for each run of it. */
static void read_operand(weft_instance *instance, weft_cuda_quantise_args *args,
                         const weft_call *call) {
    weft_quantised_rows rows = weft_call_quantised_rows(call);
    weft_dtype dtype = call->in[WEFT_QUANTISE_X].dtype;
    int run = weft_nvrtc_run(rows.width, weft_nvrtc_full_run(dtype));
    weft_tokens tokens = {
        .batch = rows.batch,
        .queries = rows.tokens,
        .share = rows.share,
        .key_share = {.total = rows.share.total, .count = {rows.share.total}},
        .query_strides = rows.strides,
        .packed = rows.packed,
        .packing = {rows.sequences, WEFT_QUANTISE_LENGTHS, WEFT_QUANTISE_STARTS,
                    WEFT_QUANTISE_LENGTHS, WEFT_QUANTISE_STARTS},
    };
    args->row_elements =
        weft_instance_size(instance, rows.row_elements, "the size of a token's heads");
    args->width = weft_instance_size(instance, rows.width, "the width");
    args->row_pieces = args->row_elements / run;
    args->pieces = rows.batch * rows.tokens * args->row_pieces;
    weft_instance_tokens(instance, &args->tokens, &tokens);
    weft_instance_input(instance, &args->x, WEFT_QUANTISE_X);
    weft_instance_input(instance, &args->mask, WEFT_QUANTISE_MASK);
    weft_instance_type(instance, "In", dtype);
    weft_instance_int(instance, "run", run);
}

weft_status weft_nvrtc_lower_amax(weft_lowering *lowering) {
    const weft_call *call = lowering->call;
    weft_cuda_quantise_args args = {0};
    weft_instance instance = WEFT_INSTANCE("amax", args);
    read_operand(&instance, &args, call);
    weft_instance_point(&instance, &args.y, WEFT_SLOT_SCRATCH, 0);
    int64_t blocks = weft_min(weft_ceil_div(args.pieces, instance.threads),
                              (int64_t)lowering->target->processors * BLOCKS_PER_PROCESSOR);
    lowering->scratch_bytes = blocks * (int64_t)sizeof(float);
    WEFT_RETURN_IF(weft_instance_launch(&instance, lowering, blocks, 1, 1));

    weft_cuda_scales_args maxima = {
        .count = (int)blocks, .entries = (int)call->node->attrs[WEFT_QUANTISE_ENTRIES].integer};
    weft_instance total = WEFT_INSTANCE("amax_total", maxima);
    weft_instance_input(&total, &maxima.x, WEFT_QUANTISE_VECTOR);
    weft_instance_output(&total, &maxima.y, 0);
    weft_instance_point(&total, &maxima.values, WEFT_SLOT_SCRATCH, 0);
    return weft_instance_launch(&total, lowering, 1, 1, 1);
}

weft_status weft_nvrtc_lower_delay(weft_lowering *lowering) {
    weft_cuda_scales_args args = {.entries = weft_delayed_entries(lowering->call)};
    weft_instance instance = WEFT_INSTANCE("delay_amax", args);
    weft_instance_input(&instance, &args.x, WEFT_DELAY_AMAX);
    weft_instance_output(&instance, &args.y, WEFT_DELAY_AMAX);
    weft_instance_output(&instance, &args.values, WEFT_DELAY_HISTORY);
    return weft_instance_launch(&instance, lowering, WEFT_SCALE_COUNT, 1, 1);
}

weft_status weft_nvrtc_lower_scales(weft_lowering *lowering) {
    weft_cuda_scales_args args = {.terms =
                                      (float)lowering->call->node->attrs[WEFT_SCALES_TERMS].real};
    weft_instance instance = WEFT_INSTANCE("fp8_scales", args);
    instance.threads = 32;
    weft_instance_input(&instance, &args.x, 0);
    weft_instance_output(&instance, &args.y, 0);
    return weft_instance_launch(&instance, lowering, 1, 1, 1);
}

weft_status weft_nvrtc_lower_quantise(weft_lowering *lowering) {
    const weft_call *call = lowering->call;
    const weft_attr *attrs = call->node->attrs;
    weft_cuda_quantise_args args = {0};
    weft_instance instance = WEFT_INSTANCE(call->node->op->name, args);
    read_operand(&instance, &args, call);
    weft_instance_output(&instance, &args.y, 0);
    weft_instance_type(&instance, "Out", call->out[0].dtype);
    if (call->node->op == &weft_op_quantise) {
        weft_instance_point(&instance, &args.scale, WEFT_SLOT_IN + WEFT_QUANTISE_VECTOR,
                            attrs[WEFT_QUANTISE_ENTRY].integer * (int64_t)sizeof(float));
        return weft_instance_launch_threads(&instance, lowering, args.pieces);
    }
    int64_t rows = args.tokens.held_queries;
    if (attrs[WEFT_QUANTISE_ALONG_TOKENS].integer)
        rows = weft_ceil_div(rows, WEFT_MX_BLOCK);
    else
        args.row_pieces =
            args.row_elements / args.width * (int)weft_ceil_div(args.width, WEFT_MX_BLOCK);
    args.pieces = args.tokens.batch * rows * args.row_pieces;
    weft_instance_int(&instance, "along_tokens", attrs[WEFT_QUANTISE_ALONG_TOKENS].integer);
    return weft_instance_launch_threads(&instance, lowering, args.pieces);
}
