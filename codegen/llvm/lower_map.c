/* Elementwise formulas and copies. */
#include "codegen/llvm/lower.h"

#include <string.h>

weft_status weft_cpu_lower_map(weft_lowering *lowering, const weft_map *map) {
    cpu_map_config config = {
        .dtype = map->dtype, .rank = map->rank, .operand_count = map->operand_count};
    cpu_map_args args = {.elements = 1};
    weft_pointer pointers[1 + CPU_MAX_OPERANDS] = {WEFT_POINTER(cpu_map_args, y, WEFT_SLOT_OUT)};
    for (int axis = 0; axis < map->rank; axis++) {
        args.dims[axis] = map->dims[axis];
        args.elements *= map->dims[axis];
    }
    for (int i = 0; i < map->operand_count; i++) {
        const struct weft_map_operand *operand = &map->operands[i];
        config.operands[i] = (cpu_operand){operand->dtype, operand->strides[map->rank - 1]};
        args.operands[i].data =
            weft_slot_offset(operand->offset * (int64_t)weft_dtype_size(operand->dtype));
        memcpy(args.operands[i].strides, operand->strides, sizeof operand->strides);
        pointers[1 + i] = (weft_pointer)WEFT_POINTER(cpu_map_args, operands[i].data,
                                                     WEFT_SLOT_IN + operand->port);
    }
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_map,
        WEFT_CPU_CONFIG(config),
        .formula = &map->expr,
        .args = &args,
        .args_size = offsetof(cpu_map_args, operands[map->operand_count]),
        .pointers = pointers,
        .pointer_count = 1 + (size_t)map->operand_count,
        .tasks = weft_cpu_tasks(lowering, cpu_vectors(args.elements), 4 + 2 * map->expr.count),
    };
    return weft_cpu_emit(lowering, &launch);
}

weft_status weft_cpu_lower_moves(weft_lowering *lowering, const weft_move *moves, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const weft_box *box = &moves[i].box;
        cpu_copy_args args = {
            .to = weft_slot_offset(box->to_offset),
            .from = weft_slot_offset(box->from_offset),
            .to_pitch = box->to_strides[2],
            .from_pitch = box->from_strides[2],
            .rows = box->counts[2],
            .row_bytes = box->row_bytes,
        };
        const weft_pointer pointers[] = {
            WEFT_POINTER(cpu_copy_args, to, WEFT_SLOT_OUT),
            WEFT_POINTER(cpu_copy_args, from, moves[i].from_slot),
        };
        int64_t vectors = box->counts[2] * weft_ceil_div(box->row_bytes, WEFT_VECTOR_BYTES);
        weft_cpu_launch launch = {
            .kernel = WEFT_CPU_copy,
            WEFT_CPU_ARGS(args, pointers),
            .tasks = weft_cpu_tasks(lowering, vectors, 4),
        };
        WEFT_RETURN_IF(weft_cpu_emit(lowering, &launch));
    }
    return WEFT_OK;
}
