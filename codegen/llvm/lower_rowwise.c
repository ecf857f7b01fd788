/* The operators that work on one token's row at a time. */
#include "codegen/llvm/lower.h"
#include "graph/ops/rowwise.h"

#include <string.h>

weft_status weft_cpu_lower_embedding(weft_lowering *lowering) {
    const weft_call *call = lowering->call;
    const weft_type *ids = &call->in[WEFT_EMBEDDING_IDS], *table = &call->in[WEFT_EMBEDDING_TABLE];
    cpu_embedding_config config = {
        .width = weft_width(table),
        .id_dtype = ids->dtype,
        .table_dtype = weft_keep_as_stored(lowering, WEFT_EMBEDDING_TABLE),
        .dtype = call->out[0].dtype,
    };
    weft_table_rows rows = weft_call_table_rows(call);
    cpu_embedding_args args = {.tokens = weft_elements(ids),
                               .vocabulary = rows.total,
                               .first_row = rows.first,
                               .rows = rows.count};
    static const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_embedding_args, ids, WEFT_SLOT_IN + WEFT_EMBEDDING_IDS),
        WEFT_POINTER(cpu_embedding_args, table, WEFT_SLOT_IN + WEFT_EMBEDDING_TABLE),
        WEFT_POINTER(cpu_embedding_args, y, WEFT_SLOT_OUT),
        WEFT_POINTER(cpu_embedding_args, fault, WEFT_SLOT_FAULT),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_embedding,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        .tasks = weft_cpu_tasks(lowering, args.tokens, 8 * cpu_vectors(config.width)),
    };
    return weft_cpu_emit(lowering, &launch);
}

weft_status weft_cpu_lower_embedding_backward(weft_lowering *lowering) {
    const weft_call *call = lowering->call;
    const weft_type *ids = &call->in[WEFT_EMBEDDING_IDS], *dy = &call->in[WEFT_EMBEDDING_DY];
    cpu_embedding_config config = {
        .width = weft_width(dy), .id_dtype = ids->dtype, .dtype = dy->dtype};
    weft_table_rows rows = weft_call_table_rows(call);
    cpu_embedding_backward_args args = {.tokens = weft_elements(ids),
                                        .vocabulary = rows.total,
                                        .first_row = rows.first,
                                        .rows = rows.count};
    static const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_embedding_backward_args, ids, WEFT_SLOT_IN + WEFT_EMBEDDING_IDS),
        WEFT_POINTER(cpu_embedding_backward_args, dy, WEFT_SLOT_IN + WEFT_EMBEDDING_DY),
        WEFT_POINTER(cpu_embedding_backward_args, dtable, WEFT_SLOT_OUT),
        WEFT_POINTER(cpu_embedding_backward_args, fault, WEFT_SLOT_FAULT),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_embedding_backward,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        .tasks = 1,
    };
    int64_t wanted =
        weft_cpu_tasks(lowering, args.rows + args.tokens, 8 * cpu_vectors(config.width));
    while (launch.tasks < weft_min(wanted, args.rows))
        launch.tasks *= 2;
    return weft_cpu_emit(lowering, &launch);
}

static cpu_norm_config norm_config(const weft_norm *norm) {
    return (cpu_norm_config){.width = norm->width,
                             .dtype = norm->dtype,
                             .centred = norm->centred,
                             .has_bias = norm->has_bias};
}

weft_status weft_cpu_lower_norm(weft_lowering *lowering) {
    weft_norm norm = weft_call_norm(lowering->call);
    cpu_norm_config config = norm_config(&norm);
    cpu_norm_args args = {
        .rows = norm.rows, .eps = (float)norm.eps, .weight_offset = (float)norm.weight_offset};
    static const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_norm_args, x, WEFT_SLOT_IN + WEFT_NORM_X),
        WEFT_POINTER(cpu_norm_args, weight, WEFT_SLOT_IN + WEFT_NORM_WEIGHT),
        WEFT_POINTER(cpu_norm_args, bias, WEFT_SLOT_IN + WEFT_NORM_BIAS),
        WEFT_POINTER(cpu_norm_args, y, WEFT_SLOT_OUT),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_norm,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        .tasks = weft_cpu_tasks(lowering, norm.rows, 40 + 8 * cpu_vectors(norm.width)),
    };
    return weft_cpu_emit(lowering, &launch);
}

weft_status weft_cpu_lower_norm_backward(weft_lowering *lowering) {
    weft_norm norm = weft_call_norm(lowering->call);
    cpu_norm_config config = norm_config(&norm);
    cpu_norm_backward_args args = {
        .rows = norm.rows, .eps = (float)norm.eps, .weight_offset = (float)norm.weight_offset};
    static const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_norm_backward_args, x, WEFT_SLOT_IN + WEFT_NORM_X),
        WEFT_POINTER(cpu_norm_backward_args, weight, WEFT_SLOT_IN + WEFT_NORM_WEIGHT),
        WEFT_POINTER(cpu_norm_backward_args, dy, WEFT_SLOT_IN + WEFT_NORM_DY),
        WEFT_POINTER(cpu_norm_backward_args, dx, WEFT_SLOT_OUT + WEFT_NORM_DX),
        WEFT_POINTER(cpu_norm_backward_args, scales, WEFT_SLOT_OUT + WEFT_NORM_SCALE),
        WEFT_POINTER(cpu_norm_backward_args, means, WEFT_SLOT_OUT + WEFT_NORM_MEAN),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_norm_backward,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        .tasks = weft_cpu_tasks(lowering, norm.rows, 60 + 14 * cpu_vectors(norm.width)),
    };
    return weft_cpu_emit(lowering, &launch);
}

weft_status weft_cpu_lower_rope(weft_lowering *lowering) {
    weft_rope rope = weft_call_rope(lowering->call);
    if (!rope.has_inv_freq && rope.pairs)
        WEFT_RETURN_IF(weft_lowering_frequencies(lowering, &rope, CPU_LANES));
    cpu_rope_config config = {
        .width = rope.width,
        .start = rope.start,
        .pairs = rope.pairs,
        .dtype = rope.dtype,
        .position_dtype = rope.position_dtype,
        .interleaved = rope.interleaved,
        .has_inv_freq = rope.has_inv_freq,
        .inverse = rope.inverse,
    };
    cpu_rope_args args = {
        .tokens = rope.tokens, .heads = rope.heads, .rank = rope.rank, .scale = (float)rope.scale};
    memcpy(args.dims, rope.dims, sizeof rope.dims);
    memcpy(args.strides, rope.strides, sizeof rope.strides);
    static const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_rope_args, x, WEFT_SLOT_IN + WEFT_ROPE_X),
        WEFT_POINTER(cpu_rope_args, positions, WEFT_SLOT_IN + WEFT_ROPE_POSITIONS),
        WEFT_POINTER(cpu_rope_args, inv_freq, WEFT_SLOT_IN + WEFT_ROPE_INV_FREQ),
        WEFT_POINTER(cpu_rope_args, frequencies, WEFT_SLOT_CONSTANT),
        WEFT_POINTER(cpu_rope_args, y, WEFT_SLOT_OUT),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_rope,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        .tasks =
            weft_cpu_tasks(lowering, rope.tokens, (20 + 4 * rope.heads) * cpu_vectors(rope.width)),
    };
    return weft_cpu_emit(lowering, &launch);
}
