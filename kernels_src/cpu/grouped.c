/* Grouped products that keep their rows apart, and their weight gradients. Every task prices all
 * the groups from their counts and takes an equal run of the total, so a busy group is shared by
 * many tasks, and the weights of an idle one are never read. */
#include "kernels_src/cpu/grouped.h"

/* What reading a weight costs, and also packing it, in multiplications by one row. */
static const int64_t READING_ROWS = 8, PACKING_ROWS = 14;

/* Units are GEMM's tiles or GEMV's columns. */
typedef struct group_work {
    int64_t units, unit_cost;
} group_work;

static group_work work_of(const cpu_linear_args *product) {
    if (CONFIG.x_transposed)
        return (group_work){gemm_tiles(product), product->depth + READING_ROWS};
    if (product->rows == 0)
        return (group_work){0, 1};
    if (takes_gemv(product->rows))
        return (group_work){ceil_div(product->columns, gemv_unit()),
                            gemv_unit() * (product->rows + READING_ROWS)};
    int64_t packing = strip_columns() * PACKING_ROWS / ceil_div(product->rows, MACHINE.tile_rows);
    return (group_work){gemm_tiles(product), strip_columns() * MACHINE.tile_rows + packing};
}

static int64_t total_cost(const cpu_grouped_args *args, int64_t first_row) {
    int64_t total = 0;
    span rows = {0, first_row};
    for (int64_t group = 0; group < args->first.groups; group++) {
        rows = next_rows(args, group, rows);
        cpu_linear_args product = product_of(args, group, rows);
        group_work work = work_of(&product);
        total += work.units * work.unit_cost;
    }
    return total;
}

static int64_t units_before(group_work work, int64_t cost) {
    return min(ceil_div(max(cost, 0), work.unit_cost), work.units);
}

static void clear_rows(void *data, span rows, int64_t width) {
    for (int64_t at = rows.begin * width; at < rows.end * width; at += LANES)
        store(CONFIG.out_dtype, data, at, min(LANES, rows.end * width - at), 0);
}

static void clear_unused_rows(const cpu_grouped_args *args, span unused, int64_t task,
                              int64_t tasks) {
    span mine = share_of(unused.end - unused.begin, task, tasks);
    span rows = {unused.begin + mine.begin, unused.begin + mine.end};
    clear_rows(args->first.y, rows, args->first.columns);
    if (CONFIG.keeps_products)
        clear_rows(args->first.products, rows, 2 * args->first.columns);
}

/* Scattered rows would evict one another while the strips pass over them. */
static void stage_rows(cpu_linear_args *product, cpu_gemm_workspace *work) {
    const int64_t pitch = cpu_staged_pitch(CONFIG.depth) * LANES;
    if (!CONFIG.gathers || CONFIG.x_transposed || product->rows * pitch > CPU_STAGED_FLOATS)
        return;
    for (int64_t row = 0; row < product->rows; row++) {
        int64_t start = x_row(product, row) * CONFIG.depth;
        for (int64_t k = 0; k < CONFIG.depth; k += LANES)
            *(vec *)(work->panels + row * pitch + k) =
                load(CONFIG.dtype, product->x, start + k, lanes_at(k, CONFIG.depth));
    }
    product->staged = work->panels;
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_grouped_args *args = arguments;
    const span used = CONFIG.by_head ? (span){0, args->rows} : check_counts(args, task == 0);
    if (!CONFIG.by_head && !CONFIG.x_transposed && args->clears_spare_rows) {
        clear_unused_rows(args, (span){0, used.begin}, task, tasks);
        clear_unused_rows(args, (span){used.end, args->rows}, task, tasks);
    }
    span mine = share_of(total_cost(args, used.begin), task, tasks), rows = {0, used.begin};
    for (int64_t group = 0, spent = 0; spent < mine.end; group++) {
        rows = next_rows(args, group, rows);
        cpu_linear_args product = product_of(args, group, rows);
        group_work work = work_of(&product);
        span costs = {mine.begin - spent, mine.end - spent};
        spent += work.units * work.unit_cost;
        if (spent <= mine.begin)
            continue;
        span units = {units_before(work, costs.begin), units_before(work, costs.end)};
        if (units.begin == units.end)
            continue;
        if (takes_gemv(product.rows)) {
            run_gemv(&product, gemv_columns(&product, units), workspace);
        } else {
            stage_rows(&product, workspace);
            run_gemm(&product, units, workspace);
        }
    }
}
