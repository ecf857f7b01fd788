/* Elementwise formulas. A task is a run of the output, cut into pieces of rows. */
#include "kernels_src/cpu/formula.h"

extern const cpu_map_config CONFIG;

static void find_row(const cpu_map_args *args, int64_t row, int64_t starts[CPU_MAX_OPERANDS]) {
    UNROLL (i, CONFIG.operand_count)
        starts[i] = 0;
    UNROLL (i, CONFIG.rank - 1) {
        int64_t axis = CONFIG.rank - 2 - i;
        int64_t index = axis ? row % args->dims[axis] : row;
        row /= args->dims[axis];
        UNROLL (j, CONFIG.operand_count)
            starts[j] += index * args->operands[j].strides[axis];
    }
}

static void map_row(const cpu_map_args *args, int64_t row, int64_t width, span columns) {
    int64_t starts[CPU_MAX_OPERANDS];
    find_row(args, row, starts);
    for (int64_t column = columns.begin; column < columns.end; column += LANES) {
        int64_t count = min(LANES, columns.end - column);
        vec operands[CPU_MAX_OPERANDS], result;
        UNROLL (i, CONFIG.operand_count) {
            cpu_operand operand = CONFIG.operands[i];
            operands[i] = load_spaced(operand.dtype, operand.step, args->operands[i].data,
                                      starts[i] + column * operand.step, count);
        }
        weft_formula(&result, operands);
        store(CONFIG.dtype, args->y, row * width + column, count, result);
    }
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_map_args *args = arguments;
    int64_t width = args->dims[CONFIG.rank - 1];
    span vectors = share_of(cpu_vectors(args->elements), task, tasks);
    int64_t begin = vectors.begin * LANES, end = min(vectors.end * LANES, args->elements);
    for (int64_t row = begin / width; row * width < end; row++)
        map_row(args, row, width,
                (span){max(begin - row * width, 0), min(end - row * width, width)});
}
