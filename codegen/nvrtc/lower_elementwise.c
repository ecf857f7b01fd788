/* Maps. */
#include "codegen/nvrtc/instance.h"
#include "codegen/nvrtc/rules.h"

#include <assert.h>

static_assert((int)WEFT_CUDA_MAX_OPERANDS >= (int)WEFT_MAX_INPUTS, "every input can be an operand");
static_assert(WEFT_CUDA_MAX_AXES > WEFT_MAX_RANK, "a map can have one more axis than a tensor");

/* The longest run that starts on an aligned address in every tensor. A map with one axis may end
 * in a short run, so that its kernel does not depend on the number of tokens. */
static int map_run(const weft_map *map) {
    int inner = map->rank - 1;
    int run = weft_nvrtc_run(inner > 0 ? map->dims[inner] : 0, weft_nvrtc_full_run(map->dtype));
    for (int k = 0; k < map->operand_count; k++) {
        const struct weft_map_operand *operand = &map->operands[k];
        int step = (int)operand->strides[inner];
        if (step == 0)
            continue;
        int64_t starts = operand->offset - operand->offset % step;
        for (int axis = 0; axis < inner; axis++)
            starts |= operand->strides[axis];
        run = (int)weft_max(weft_nvrtc_run(starts, run * step) / step, 1);
    }
    return run;
}

weft_status weft_nvrtc_lower_map(weft_lowering *lowering, const weft_map *map) {
    int inner = map->rank - 1;
    int run = map_run(map);
    weft_cuda_map_args args = {.runs = 1, .width = map->dims[inner], .rank = map->rank};
    for (int axis = 0; axis < map->rank; axis++) {
        args.dims[axis] = weft_ceil_div(map->dims[axis], axis == inner ? run : 1);
        args.runs *= args.dims[axis];
    }

    weft_instance instance = WEFT_INSTANCE("map", args);
    bool in_place = lowering->call->node->op->updates_state;
    weft_instance_operand operands[WEFT_MAX_INPUTS] = {0};
    for (int k = 0; k < map->operand_count; k++) {
        const struct weft_map_operand *operand = &map->operands[k];
        int step = (int)operand->strides[inner];
        int phase = step == 2 ? (int)(operand->offset % 2) : 0;
        operands[k] = (weft_instance_operand){operand->dtype, step, phase, in_place};
        args.offsets[k] = operand->offset;
        for (int axis = 0; axis < map->rank; axis++)
            args.strides[k][axis] = operand->strides[axis] * (axis == inner ? run : 1);
        weft_instance_input(&instance, &args.operands[k], operand->port);
    }
    weft_instance_output(&instance, &args.y, 0);
    weft_instance_type(&instance, "Out", map->dtype);
    weft_instance_int(&instance, "run", run);
    weft_instance_formula(&instance, &map->expr, operands, map->operand_count);
    return weft_instance_launch_threads(&instance, lowering, args.runs);
}
