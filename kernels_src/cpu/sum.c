/* `sum`. Short runs are added in f32 and their totals in double, in an order that the shapes fix.
 */
#include "kernels_src/cpu/formula.h"

extern const cpu_sum_config CONFIG;

/* How many terms each lane adds in f32. */
static const int64_t RUN = 64;

typedef struct offsets {
    int64_t at[CPU_MAX_SUMMANDS];
} offsets;

/* Moves the operands on to the index-th element of a walk. */
static offsets advanced(offsets from, const cpu_sum_walk *walk, int64_t index) {
    for (int64_t axis = walk->rank - 1; axis > 0; axis--) {
        UNROLL (k, CONFIG.operand_count)
            from.at[k] += index % walk->dims[axis] * walk->strides[k][axis];
        index /= walk->dims[axis];
    }
    UNROLL (k, CONFIG.operand_count)
        from.at[k] += index * walk->strides[k][0];
    return from;
}

/* `count` terms, from `skipped` elements along the innermost axis. Other lanes hold anything. */
static vec terms_at(const cpu_sum_args *args, offsets from, int64_t skipped, int64_t count) {
    vec operands[CPU_MAX_SUMMANDS], result;
    UNROLL (k, CONFIG.operand_count) {
        cpu_operand operand = CONFIG.operands[k];
        operands[k] = load_spaced(operand.dtype, operand.step, args->operands[k],
                                  from.at[k] + skipped * operand.step, count);
    }
    weft_formula(&result, operands);
    return result;
}

static float sum_along_rows(const cpu_sum_args *args, offsets start, span terms) {
    const cpu_sum_walk *walk = &args->reduced;
    int64_t width = walk->dims[walk->rank - 1];
    double total = 0;
    for (int64_t next = terms.begin; next < terms.end;) {
        int64_t length = min(terms.end - next, RUN * LANES), i = 0;
        if (walk->rank > 1)
            length = min(length, width - next % width);
        offsets from = advanced(start, walk, next);
        vec recent = 0;
        for (; i + LANES <= length; i += LANES)
            recent += terms_at(args, from, i, LANES);
        if (i < length)
            recent += pick(first_lanes(length - i), terms_at(args, from, i, length - i), 0);
        total += sum_lanes(recent);
        next += length;
    }
    return (float)total;
}

/* Gives `width` neighbouring results, which are at most CPU_SUM_COLUMNS. */
static void sum_down_columns(const cpu_sum_args *args, offsets start, span terms, int64_t width,
                             float *y, cpu_sum_workspace *work) {
    vec *recent = (vec *)work->recent;
    double *totals = work->totals;
    int64_t whole = width / LANES, vectors = cpu_vectors(width);
    for (int64_t v = 0; v < vectors; v++)
        recent[v] = 0;
    for (int64_t first = terms.begin;; first += RUN) {
        for (int64_t term = first; term < min(first + RUN, terms.end); term++) {
            offsets from = advanced(start, &args->reduced, term);
            for (int64_t v = 0; v < whole; v++)
                recent[v] += terms_at(args, from, v * LANES, LANES);
            if (whole < vectors)
                recent[whole] += terms_at(args, from, whole * LANES, width % LANES);
        }
        bool is_last = first + RUN >= terms.end;
        for (int64_t v = 0; v < vectors; v++) {
            dvec total = 0;
            if (first > terms.begin)
                __builtin_memcpy_inline(&total, totals + v * LANES, sizeof total);
            total += __builtin_convertvector(recent[v], dvec);
            __builtin_memcpy_inline(totals + v * LANES, &total, sizeof total);
            recent[v] = 0;
            if (is_last)
                store(CPU_F32, y, v * LANES, min(LANES, width - v * LANES),
                      __builtin_convertvector(total, vec));
        }
        if (is_last)
            return;
    }
}

/* A task takes a run of y, whose rows are the parts. */
void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_sum_args *args = arguments;
    const int64_t count = args->kept.count, width = args->kept.dims[args->kept.rank - 1];
    span mine = share_of(args->parts * count, task, tasks);
    for (int64_t part = mine.begin / count; part * count < mine.end; part++) {
        span terms = share_of(args->reduced.count, part, args->parts);
        float *y = args->y + part * count;
        int64_t end = min(mine.end - part * count, count);
        for (int64_t i = max(mine.begin - part * count, 0); i < end;) {
            offsets start = advanced((offsets){0}, &args->kept, i);
            if (CONFIG.along_rows) {
                y[i++] = sum_along_rows(args, start, terms);
            } else {
                int64_t columns = min(min(end - i, width - i % width), CPU_SUM_COLUMNS);
                sum_down_columns(args, start, terms, columns, y + i, workspace);
                i += columns;
            }
        }
    }
}
