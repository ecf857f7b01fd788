/* Sums. `sum` takes two steps when there are too few results to occupy the threads. */
#include "codegen/llvm/lower.h"
#include "graph/ops/sum.h"

#include <assert.h>
#include <string.h>

static_assert((int)CPU_MAX_SUMMANDS == (int)WEFT_MAX_SUMMANDS, "every operand needs a pointer");

/* The parts follow from the shapes alone, so a sum is the same on any number of threads. */
static int64_t count_parts(const weft_sum *sum) {
    static const int64_t ENOUGH_PIECES = 128, FEWEST_TERMS = 64, FEWEST_ELEMENTS = 32768;
    int64_t pieces =
        sum->along_rows ? sum->kept.count : weft_ceil_div(sum->kept.count, CPU_SUM_COLUMNS);
    int64_t worthwhile = weft_min(sum->reduced.count / FEWEST_TERMS,
                                  sum->reduced.count * sum->kept.count / FEWEST_ELEMENTS);
    return weft_max(weft_min(ENOUGH_PIECES / pieces, worthwhile), 1);
}

static cpu_sum_walk walk_of(const weft_sum_walk *walk) {
    cpu_sum_walk copy = {.rank = walk->rank, .count = walk->count};
    memcpy(copy.dims, walk->dims, sizeof walk->dims);
    for (int k = 0; k < WEFT_MAX_SUMMANDS; k++)
        memcpy(copy.strides[k], walk->strides[k], sizeof walk->strides[k]);
    return copy;
}

/* Operand k is in slot `from` + k. */
static weft_status emit(weft_lowering *lowering, const weft_sum *sum, int64_t parts, int from,
                        int to) {
    const weft_sum_walk *inner = sum->along_rows ? &sum->reduced : &sum->kept;
    cpu_sum_config config = {.along_rows = sum->along_rows, .operand_count = sum->operand_count};
    cpu_sum_args args = {
        .parts = parts, .kept = walk_of(&sum->kept), .reduced = walk_of(&sum->reduced)};
    weft_pointer pointers[1 + CPU_MAX_SUMMANDS] = {WEFT_POINTER(cpu_sum_args, y, to)};
    for (int k = 0; k < sum->operand_count; k++) {
        config.operands[k] = (cpu_operand){sum->dtypes[k], inner->strides[k][inner->rank - 1]};
        pointers[1 + k] = (weft_pointer)WEFT_POINTER(cpu_sum_args, operands[k], from + k);
    }
    int64_t terms = sum->reduced.count / parts, cycles = 4 + 2 * sum->formula.count;
    int64_t units = sum->along_rows ? sum->kept.count : cpu_vectors(sum->kept.count);
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_sum,
        WEFT_CPU_CONFIG(config),
        .formula = &sum->formula,
        .args = &args,
        .args_size = sizeof args,
        .pointers = pointers,
        .pointer_count = 1 + (size_t)sum->operand_count,
        .tasks = weft_cpu_tasks(lowering, parts * units,
                                20 + cycles * (sum->along_rows ? cpu_vectors(terms) : terms)),
        .workspace_bytes = sizeof(cpu_sum_workspace),
    };
    return weft_cpu_emit(lowering, &launch);
}

weft_status weft_cpu_lower_sum(weft_lowering *lowering) {
    weft_sum sum = weft_call_sum(lowering->call);
    int64_t parts = count_parts(&sum);
    if (parts == 1)
        return emit(lowering, &sum, 1, WEFT_SLOT_IN, WEFT_SLOT_OUT);
    weft_sum total = weft_sum_of_parts(parts, sum.kept.count);
    lowering->scratch_bytes = parts * sum.kept.count * (int64_t)sizeof(float);
    WEFT_RETURN_IF(emit(lowering, &sum, parts, WEFT_SLOT_IN, WEFT_SLOT_SCRATCH));
    return emit(lowering, &total, 1, WEFT_SLOT_SCRATCH, WEFT_SLOT_OUT);
}

weft_status weft_cpu_add_copies(weft_lowering *lowering, weft_cpu_source from, int64_t copies,
                                int64_t elements, weft_cpu_source to, weft_dtype dtype) {
    cpu_sum_copies_config config = {dtype};
    cpu_sum_copies_args args = {.x = weft_slot_offset(from.offset),
                                .y = weft_slot_offset(to.offset),
                                .copies = copies,
                                .elements = elements};
    const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_sum_copies_args, x, from.slot),
        WEFT_POINTER(cpu_sum_copies_args, y, to.slot),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_sum_copies,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        .tasks = weft_cpu_tasks(lowering, cpu_vectors(args.elements), 4 * (1 + args.copies)),
    };
    return weft_cpu_emit(lowering, &launch);
}
