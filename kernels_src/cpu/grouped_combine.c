/* Grouped products whose rows are added up by token. A task owns blocks of y, each some tokens by
 * some columns. It walks the experts in order, adds their rows to f32 sums in its workspace, and
 * stores each result once. So no row is stored, and no two tasks share a sum. */
#include "kernels_src/cpu/grouped.h"

typedef struct y_block {
    span tokens, columns;
} y_block;

/* With few tokens, blocks are narrower than GEMM's strips, so that all threads get one. */
static bool has_few_tokens(const cpu_grouped_args *args) {
    return takes_gemv(args->tokens);
}

/* The first of a group's rows that belongs to `token` or a later one. */
static int64_t first_row_from(const cpu_grouped_args *args, span rows, int64_t token) {
    while (rows.begin < rows.end) {
        int64_t middle = (rows.begin + rows.end) / 2;
        if (args->first.slots[middle] < token * args->first.top_k)
            rows.begin = middle + 1;
        else
            rows.end = middle;
    }
    return rows.begin;
}

static void multiply_block(const cpu_linear_args *product, span columns, cpu_gemm_workspace *work) {
    int64_t tiles = ceil_div(product->rows, MACHINE.tile_rows);
    int64_t height = block_tiles_of(product, tiles) * MACHINE.tile_rows;
    for (int64_t row = 0; row < product->rows; row += height)
        for (int64_t column = columns.begin; column < columns.end; column += CPU_STRIP)
            for (int64_t block = 0; block < depth_blocks(product); block++) {
                span rows = {row, min(row + height, product->rows)};
                run_step(product, &(gemm_step){rows, column, depth_block(product, block)}, work);
            }
}

static void run_block(const cpu_grouped_args *args, y_block block, void *workspace) {
    vec *sums = (vec *)((char *)workspace + args->sums_offset);
    int64_t vectors = cpu_vectors(block.columns.end - block.columns.begin);
    for (int64_t i = 0; i < (block.tokens.end - block.tokens.begin) * vectors; i++)
        sums[i] = 0;

    span all = {0, 0};
    for (int64_t group = 0; group < args->first.groups; group++) {
        all = next_rows(args, group, all);
        span rows = {first_row_from(args, all, block.tokens.begin),
                     first_row_from(args, all, block.tokens.end)};
        cpu_linear_args product = product_of(args, group, rows);
        product.y = sums;
        product.sums_stride = vectors * LANES;
        product.sums_start = block.tokens.begin * product.sums_stride + block.columns.begin;
        if (has_few_tokens(args) || takes_gemv(product.rows))
            run_gemv(&product, block.columns, workspace);
        else
            multiply_block(&product, block.columns, workspace);
    }

    for (int64_t token = block.tokens.begin; token < block.tokens.end; token++)
        for (int64_t at = block.columns.begin; at < block.columns.end; at += LANES)
            store(CONFIG.out_dtype, args->first.y, token * args->first.columns + at,
                  min(LANES, block.columns.end - at), *sums++);
}

/* Work is numbered by panel of columns, then token. A task takes a run of it, which is even
 * however the experts were chosen, and joins as many whole panels as its sums have room for. */
void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_grouped_args *args = arguments;
    (void)check_counts(args, task == 0);
    const int64_t tokens = args->tokens, width = has_few_tokens(args) ? LANES : CPU_STRIP;
    int64_t panels = ceil_div(args->first.columns, width);
    int64_t grain = has_few_tokens(args) ? tokens : 1;
    int64_t narrow = args->narrow_columns / width * tokens / grain;
    int64_t wide = panels * tokens / grain - narrow;
    span mine = share_of(wide, task, args->wide_tasks);
    if (task >= args->wide_tasks) {
        mine = share_of(narrow, task - args->wide_tasks, tasks - args->wide_tasks);
        mine = (span){wide + mine.begin, wide + mine.end};
    }
    int64_t most_tokens = ceil_div(tokens, ceil_div(tokens, CPU_COMBINED_TOKENS));
    for (int64_t at = mine.begin * grain; at < mine.end * grain;) {
        int64_t panel = at / tokens, first = at % tokens, left = mine.end * grain - at;
        int64_t count = min(min(tokens - first, left), most_tokens);
        int64_t joined = count < tokens ? 1 : min(left, args->sums_capacity / width) / tokens;
        span columns = {panel * width, min((panel + joined) * width, args->first.columns)};
        run_block(args, (y_block){{first, first + count}, columns}, workspace);
        at += joined * count;
    }
}
