/* Embeddings, norms and rotary positions. */
#include "codegen/nvrtc/instance.h"
#include "codegen/nvrtc/rules.h"
#include "graph/ops/rowwise.h"

weft_status weft_nvrtc_lower_embedding(weft_lowering *lowering) {
    const weft_call *call = lowering->call;
    const weft_type *table = &call->in[WEFT_EMBEDDING_TABLE];
    int run = weft_nvrtc_run(table->dims[1], weft_nvrtc_full_run(call->out[0].dtype));
    weft_table_rows rows = weft_call_table_rows(call);
    weft_cuda_embedding_args args = {
        .tokens = weft_elements(&call->in[WEFT_EMBEDDING_IDS]),
        .vocabulary = rows.total,
        .first_row = rows.first,
        .rows = rows.count,
        .row_runs = table->dims[1] / run,
    };
    weft_instance instance = WEFT_INSTANCE("embedding", args);
    weft_instance_indices(&instance, &args.ids, call, WEFT_EMBEDDING_IDS);
    weft_instance_input(&instance, &args.table, WEFT_EMBEDDING_TABLE);
    weft_instance_output(&instance, &args.y, 0);
    weft_instance_point(&instance, &args.fault, WEFT_SLOT_FAULT, 0);
    weft_instance_type(&instance, "W", weft_nvrtc_keep_narrow(lowering, WEFT_EMBEDDING_TABLE));
    weft_instance_type(&instance, "Out", call->out[0].dtype);
    weft_instance_int(&instance, "run", run);
    return weft_instance_launch_threads(&instance, lowering, args.tokens * args.row_runs);
}

weft_status weft_nvrtc_lower_embedding_backward(weft_lowering *lowering) {
    /* Every warp reads all the ids, so there are no more of them than the card runs at once. */
    enum { WARPS_PER_PROCESSOR = 32 };
    const weft_call *call = lowering->call;
    const weft_type *dy = &call->in[WEFT_EMBEDDING_DY];
    int run = weft_nvrtc_run(weft_width(dy), 4);
    weft_table_rows rows = weft_call_table_rows(call);
    weft_cuda_embedding_backward_args args = {
        .vocabulary = rows.total, .first_row = rows.first, .rows = rows.count};
    weft_instance instance = WEFT_INSTANCE("embedding_backward", args);
    args.tokens = weft_instance_size(&instance, weft_rows(dy), "the number of tokens");
    args.width = weft_instance_size(&instance, weft_width(dy), "the width");
    int64_t slices = weft_ceil_div(args.width / run, 32), owners = 1;
    while (owners < args.rows &&
           2 * owners * slices <= (int64_t)WARPS_PER_PROCESSOR * lowering->target->processors)
        owners *= 2;
    args.owner_mask = (int)owners - 1;
    weft_instance_indices(&instance, &args.ids, call, WEFT_EMBEDDING_IDS);
    weft_instance_input(&instance, &args.dy, WEFT_EMBEDDING_DY);
    weft_instance_output(&instance, &args.dtable, 0);
    weft_instance_point(&instance, &args.fault, WEFT_SLOT_FAULT, 0);
    weft_instance_type(&instance, "T", dy->dtype);
    weft_instance_int(&instance, "run", run);
    return weft_instance_launch_threads(&instance, lowering, 32 * owners * slices);
}

/* Enough threads that each has about two runs. Only a few sizes, so that widths share kernels. */
static int norm_team(int64_t runs) {
    if (runs <= 16)
        return 8;
    if (runs <= 128)
        return 32;
    return runs <= 256 ? 128 : runs <= 512 ? 256 : 512;
}

static weft_status launch_norm(weft_instance *instance, weft_lowering *lowering,
                               const weft_norm *norm) {
    int run = weft_nvrtc_run(norm->width, weft_nvrtc_full_run(norm->dtype));
    int team = norm_team(norm->width / run);
    instance->threads = (int)weft_max(team, 128);
    weft_instance_type(instance, "T", norm->dtype);
    weft_instance_int(instance, "centred", norm->centred);
    weft_instance_int(instance, "team", team);
    weft_instance_int(instance, "run", run);
    return weft_instance_launch_threads(instance, lowering, norm->rows * team);
}

weft_status weft_nvrtc_lower_norm(weft_lowering *lowering) {
    weft_norm norm = weft_call_norm(lowering->call);
    weft_cuda_norm_args args = {
        .rows = norm.rows, .eps = (float)norm.eps, .weight_offset = (float)norm.weight_offset};
    weft_instance instance = WEFT_INSTANCE("norm", args);
    args.width = weft_instance_size(&instance, norm.width, "the width");
    weft_instance_input(&instance, &args.x, WEFT_NORM_X);
    weft_instance_input(&instance, &args.weight, WEFT_NORM_WEIGHT);
    weft_instance_input(&instance, &args.bias, WEFT_NORM_BIAS);
    weft_instance_output(&instance, &args.y, 0);
    return launch_norm(&instance, lowering, &norm);
}

weft_status weft_nvrtc_lower_norm_backward(weft_lowering *lowering) {
    weft_norm norm = weft_call_norm(lowering->call);
    weft_cuda_norm_backward_args args = {
        .rows = norm.rows, .eps = (float)norm.eps, .weight_offset = (float)norm.weight_offset};
    weft_instance instance = WEFT_INSTANCE("norm_backward", args);
    args.width = weft_instance_size(&instance, norm.width, "the width");
    weft_instance_input(&instance, &args.x, WEFT_NORM_X);
    weft_instance_input(&instance, &args.weight, WEFT_NORM_WEIGHT);
    weft_instance_input(&instance, &args.dy, WEFT_NORM_DY);
    weft_instance_output(&instance, &args.dx, WEFT_NORM_DX);
    weft_instance_output(&instance, &args.scales, WEFT_NORM_SCALE);
    weft_instance_output(&instance, &args.means, WEFT_NORM_MEAN);
    return launch_norm(&instance, lowering, &norm);
}

weft_status weft_nvrtc_lower_rope(weft_lowering *lowering) {
    enum { HEADS_PER_THREAD = 4 };
    weft_rope rope = weft_call_rope(lowering->call);
    bool has_table = !rope.has_inv_freq && rope.pairs > 0;
    if (has_table)
        WEFT_RETURN_IF(weft_lowering_frequencies(lowering, &rope, 1));

    int run = weft_nvrtc_run(rope.width | rope.start | rope.pairs, 4);
    weft_cuda_rope_args args = {
        .tokens = rope.tokens, .scale = (float)rope.scale, .rank = rope.rank};
    weft_instance instance = WEFT_INSTANCE("rope", args);
    (void)weft_instance_size(&instance, rope.heads * rope.width, "the width of all heads");
    args.heads = (int)rope.heads;
    args.head_groups = (int)weft_ceil_div(rope.heads, HEADS_PER_THREAD);
    args.slots = (int)((rope.width - rope.pairs) / run);
    args.width = (int)rope.width;
    args.start = (int)rope.start;
    args.pairs = (int)rope.pairs;
    for (int axis = 0; axis < rope.rank; axis++) {
        args.dims[axis] = rope.dims[axis];
        args.strides[axis] = rope.strides[axis];
    }
    weft_instance_input(&instance, &args.x, WEFT_ROPE_X);
    weft_instance_indices(&instance, &args.positions, lowering->call, WEFT_ROPE_POSITIONS);
    weft_instance_input(&instance, &args.inv_freq, WEFT_ROPE_INV_FREQ);
    if (has_table)
        weft_instance_point(&instance, &args.frequencies, WEFT_SLOT_CONSTANT, 0);
    weft_instance_output(&instance, &args.y, 0);
    weft_instance_type(&instance, "T", rope.dtype);
    weft_instance_int(&instance, "interleaved", rope.interleaved);
    weft_instance_int(&instance, "inverse", rope.inverse);
    weft_instance_int(&instance, "heads_per_thread", HEADS_PER_THREAD);
    weft_instance_int(&instance, "run", run);
    return weft_instance_launch_threads(&instance, lowering,
                                        rope.tokens * args.head_groups * args.slots);
}
