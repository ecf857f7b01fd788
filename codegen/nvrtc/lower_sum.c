/* `sum`, in two steps when there are too few results to fill the card. */
#include "codegen/nvrtc/instance.h"
#include "codegen/nvrtc/rules.h"
#include "graph/ops/sum.h"

#include <assert.h>

static_assert((int)WEFT_CUDA_MAX_SUMMANDS == (int)WEFT_MAX_SUMMANDS,
              "every operand needs a pointer");

enum { TERMS_PER_THREAD = 4, BLOCKS_PER_PROCESSOR = 4 };

static weft_cuda_sum_walk walk_of(const weft_sum_walk *walk, int run) {
    weft_cuda_sum_walk runs = {.count = walk->count / run, .rank = walk->rank};
    for (int axis = 0; axis < walk->rank; axis++) {
        int scale = axis == walk->rank - 1 ? run : 1;
        runs.dims[axis] = walk->dims[axis] / scale;
        for (int k = 0; k < WEFT_MAX_SUMMANDS; k++)
            runs.strides[k][axis] = walk->strides[k][axis] * scale;
    }
    return runs;
}

/* The least power of two that is no less than `size`, up to `most`. */
static int power_of_two(int64_t size, int most) {
    int power = 1;
    while (power < size && power < most)
        power *= 2;
    return power;
}

/* Either way, a warp reads whole lines where the rows are long enough. */
static int choose_team(const weft_sum *sum, const weft_cuda_sum_args *args) {
    int64_t terms = args->reduced.count, wanted = weft_ceil_div(terms, TERMS_PER_THREAD);
    if (sum->along_rows)
        return power_of_two(weft_max(wanted, weft_min(terms, 8)), WEFT_NVRTC_THREADS);
    return power_of_two(wanted, WEFT_NVRTC_THREADS / power_of_two(args->kept.count, 32));
}

/* The axis may count tokens, so there are only two lengths of run. */
static int choose_run(const weft_sum *sum) {
    const weft_sum_walk *inner = sum->along_rows ? &sum->reduced : &sum->kept;
    int run = weft_nvrtc_full_run(sum->dtypes[0]);
    return inner->dims[inner->rank - 1] % run == 0 ? run : 1;
}

static weft_cuda_sum_args arguments_of(const weft_sum *sum) {
    int run = choose_run(sum);
    weft_cuda_sum_args args = {.kept = walk_of(&sum->kept, sum->along_rows ? 1 : run),
                               .reduced = walk_of(&sum->reduced, sum->along_rows ? run : 1)};
    args.team = choose_team(sum, &args);
    return args;
}

static int64_t count_blocks(const weft_cuda_sum_args *args) {
    return weft_ceil_div(args->kept.count * args->team, WEFT_NVRTC_THREADS);
}

/* The instance's pointers are set. */
static weft_status launch(weft_instance *instance, weft_lowering *lowering, const weft_sum *sum,
                          weft_cuda_sum_args *args, int64_t parts) {
    const weft_sum_walk *inner = sum->along_rows ? &sum->reduced : &sum->kept;
    weft_instance_operand operands[WEFT_MAX_SUMMANDS] = {0};
    for (int k = 0; k < sum->operand_count; k++)
        operands[k] = (weft_instance_operand){.dtype = sum->dtypes[k],
                                              .step = (int)inner->strides[k][inner->rank - 1]};
    args->part_terms = weft_round_up(weft_ceil_div(args->reduced.count, parts), args->team);
    /* Left to itself, ptxas spills a batch of loads to fit more blocks. */
    instance->resident = 2;
    weft_instance_int(instance, "along_rows", sum->along_rows);
    weft_instance_int(instance, "run", choose_run(sum));
    weft_instance_formula(instance, &sum->formula, operands, sum->operand_count);
    return weft_instance_launch(instance, lowering, count_blocks(args), parts, 1);
}

weft_status weft_nvrtc_add_parts(weft_lowering *lowering, int64_t parts, int64_t offset, int port) {
    const weft_type *y = &lowering->call->out[port];
    weft_sum sum = weft_sum_of_parts(parts, weft_elements(y));
    weft_cuda_sum_args args = arguments_of(&sum);
    weft_instance instance = WEFT_INSTANCE("sum", args);
    weft_instance_point(&instance, &args.operands[0], WEFT_SLOT_SCRATCH, offset);
    weft_instance_output(&instance, &args.y, port);
    weft_instance_type(&instance, "Out", y->dtype);
    return launch(&instance, lowering, &sum, &args, 1);
}

weft_status weft_nvrtc_lower_sum(weft_lowering *lowering) {
    weft_sum sum = weft_call_sum(lowering->call);
    weft_cuda_sum_args args = arguments_of(&sum);
    int64_t room = (int64_t)lowering->target->processors * BLOCKS_PER_PROCESSOR;
    int64_t worthwhile = args.reduced.count / ((int64_t)args.team * 2 * TERMS_PER_THREAD);
    int64_t parts = weft_max(weft_min(room / count_blocks(&args), worthwhile), 1);

    weft_instance instance = WEFT_INSTANCE("sum", args);
    for (int k = 0; k < sum.operand_count; k++)
        weft_instance_input(&instance, &args.operands[k], k);
    weft_instance_point(&instance, &args.y, parts > 1 ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT, 0);
    weft_instance_type(&instance, "Out", WEFT_F32);
    WEFT_RETURN_IF(launch(&instance, lowering, &sum, &args, parts));
    if (parts == 1)
        return WEFT_OK;
    lowering->scratch_bytes = parts * weft_type_bytes(&lowering->call->out[0]);
    return weft_nvrtc_add_parts(lowering, parts, 0, 0);
}
