/* `linear` for a few rows, where reading the weights is all the cost. A core needs several
 * sequential streams in flight to reach its bandwidth, so a task cuts its columns into runs and
 * walks them side by side. When columns are paired, gates and ups are streams of their own. */
#include "kernels_src/cpu/linear.h"

enum { MAX_STREAMS = 4, MAX_ROWS = 4, PREFETCH_BYTES = 2048 };

typedef vec dot_products[MAX_ROWS][MAX_STREAMS][CPU_LANES];

static int64_t streams(void) {
    return CONFIG.rows_at_once > 1 && MACHINE.tile_vectors == 1 ? 2 : MAX_STREAMS;
}

static void accumulate(vec sums[MAX_ROWS][MAX_STREAMS], const void *const *weights, const vec *x,
                       int64_t k, int64_t count) {
    UNROLL (s, streams()) {
        const char *here = element(CONFIG.weight_dtype, weights[s], k * LANES);
        prefetch(here + PREFETCH_BYTES);
        vec w = load(CONFIG.weight_dtype, here, 0, count);
        UNROLL (r, CONFIG.rows_at_once)
            sums[r][s] += w * x[r * cpu_vectors(CONFIG.depth) + k];
    }
}

/* Multiplies the next column of each run by the rows at `x`, leaving the lanes to be summed. */
static void multiply_columns(const cpu_linear_args *args, const vec *x, int64_t column,
                             int64_t run_length, dot_products dots, int64_t slot) {
    const void *weights[MAX_STREAMS];
    UNROLL (s, streams()) {
        int64_t own = min(column + s / CONFIG.halves * run_length, args->columns - 1);
        weights[s] = weights_of(args, own, s % CONFIG.halves);
    }
    vec sums[MAX_ROWS][MAX_STREAMS] = {0};
    for (int64_t k = 0; k < CONFIG.depth / LANES; k++)
        accumulate(sums, weights, x, k, LANES);
    if (CONFIG.depth % LANES)
        accumulate(sums, weights, x, CONFIG.depth / LANES, CONFIG.depth % LANES);
    UNROLL (i, CONFIG.rows_at_once * streams())
        dots[i / streams()][i % streams()][slot] = sums[i / streams()][i % streams()];
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_linear_args *args = arguments;
    const int64_t x_stride = cpu_vectors(CONFIG.depth), runs = streams() / CONFIG.halves;
    vec *x = workspace;
    int64_t padded_rows = ceil_div(args->rows, CONFIG.rows_at_once) * CONFIG.rows_at_once;
    for (int64_t row = 0; row < padded_rows; row++)
        load_row(x + row * x_stride, CONFIG.dtype, args->x, min(row, args->rows - 1) * CONFIG.depth,
                 CONFIG.depth);

    span mine = share_of(args->columns, task, tasks);
    int64_t run_length = ceil_div(mine.end - mine.begin, runs);
    dot_products dots;
    for (int64_t done = 0; done < run_length; done += LANES) {
        int64_t count = min(LANES, run_length - done);
        for (int64_t first = 0; first < args->rows; first += CONFIG.rows_at_once) {
            for (int64_t i = 0; i < count; i++)
                multiply_columns(args, x + first * x_stride, mine.begin + done + i, run_length,
                                 dots, i);
            for (int64_t i = 0; i < min(CONFIG.rows_at_once, args->rows - first) * runs; i++) {
                int64_t r = i / runs, run = i % runs;
                int64_t column = mine.begin + run * run_length + done;
                vec products[2];
                for (int64_t half = 0; half < CONFIG.halves; half++)
                    products[half] = sum_each(dots[r][run * CONFIG.halves + half]);
                if (column < mine.end)
                    finish_columns(args, first + r, column, min(count, mine.end - column),
                                   products);
            }
        }
    }
}
