/* `linear` for many rows. A strip of weights is widened and transposed once into the workspace,
 * where it stays in the second-level cache while a block of rows passes over it in tiles. */
#include "kernels_src/cpu/linear.h"
#include "kernels_src/cpu/tile.h"

/* When columns are paired, the strip's vectors alternate between gates and ups. */
static const int64_t STRIP_VECTORS = CPU_STRIP / CPU_LANES;

/* Some rows, one strip, and one block of the depth. */
typedef struct gemm_step {
    span rows;
    int64_t column;
    span depth;
} gemm_step;

static int64_t strip_columns(void) {
    return CPU_STRIP / CONFIG.halves;
}

static int64_t depth_blocks(void) {
    return max(ceil_div(CONFIG.depth, CPU_GEMM_DEPTH), 1);
}

static int64_t block_depth(void) {
    return cpu_vectors(ceil_div(CONFIG.depth, depth_blocks())) * LANES;
}

static span depth_block(int64_t block) {
    return (span){block * block_depth(), min((block + 1) * block_depth(), CONFIG.depth)};
}

/* Features past the last column repeat it, and their sums are dropped. */
static const void *strip_weights(const cpu_linear_args *args, int64_t column, int64_t feature) {
    int64_t vector = feature / LANES;
    column += vector / CONFIG.halves * LANES + feature % LANES;
    return weights_of(args, min(column, args->columns - 1), vector % CONFIG.halves);
}

/* Weights come from main memory in more streams than the hardware would follow, so it prefetches
 * 16 features ahead. */
static void pack_strip(const cpu_linear_args *args, const gemm_step *step, vec *strip) {
    const void *rows[CPU_STRIP + CPU_LANES]; /* The last ones start the next strip. */
    for (int64_t i = 0; i < CPU_STRIP + LANES; i++)
        rows[i] = strip_weights(args, step->column, i);
    for (int64_t v = 0; v < STRIP_VECTORS; v++) {
        vec *to = strip + packed_start(v, block_depth());
        for (int64_t k = step->depth.begin; k < step->depth.end; k += LANES) {
            UNROLL (i, LANES)
                prefetch(element(CONFIG.weight_dtype, rows[(v + 1) * LANES + i], k));
            pack_block(to + (k - step->depth.begin) * MACHINE.tile_vectors, CONFIG.weight_dtype,
                       rows + v * LANES, k, CONFIG.depth, 1);
        }
    }
}

/* Points a tile at its rows of x, in f32. Those past the last repeat it. */
static void find_inputs(const cpu_linear_args *args, const gemm_step *step, int64_t row,
                        cpu_gemm_workspace *work, const float **inputs) {
    if (CONFIG.dtype != CPU_F32) {
        for (int64_t r = 0; r < MACHINE.tile_rows; r++) {
            int64_t start = min(row + r, args->rows - 1) * CONFIG.depth;
            vec *to = (vec *)work->x[r];
            for (int64_t k = step->depth.begin; k < step->depth.end; k += LANES)
                *to++ = load(CONFIG.dtype, args->x, start + k, lanes_at(k, CONFIG.depth));
        }
    }
    UNROLL (r, MACHINE.tile_rows) {
        int64_t start = min(row + r, args->rows - 1) * CONFIG.depth + step->depth.begin;
        inputs[r] = CONFIG.dtype == CPU_F32 ? (const float *)args->x + start : work->x[r];
    }
}

static void finish_tile(const cpu_linear_args *args, span rows, int64_t first_column,
                        const vec *sums) {
    int64_t end = min(first_column + strip_columns(), args->columns);
    for (int64_t row = rows.begin; row < rows.end; row++, sums += STRIP_VECTORS) {
        const vec *products = sums;
        for (int64_t column = first_column; column < end; column += LANES) {
            finish_columns(args, row, column, min(LANES, end - column), products);
            products += CONFIG.halves;
        }
    }
}

static void run_step(const cpu_linear_args *args, const gemm_step *step, cpu_gemm_workspace *work) {
    static const vec ones[CPU_MAX_TILE_VECTORS] = {1, 1, 1, 1};
    vec *strip = (vec *)work->strip, *sums = (vec *)work->sums;
    pack_strip(args, step, strip);
    for (int64_t row = step->rows.begin; row < step->rows.end; row += MACHINE.tile_rows) {
        const float *inputs[CPU_MAX_TILE_ROWS];
        find_inputs(args, step, row, work, inputs);
        tile_product tile = {
            .a = inputs,
            .depth = step->depth.end - step->depth.begin,
            .a_step = 1,
            .sum_stride = STRIP_VECTORS,
            .carry = step->depth.begin ? ones : 0,
        };
        for (int64_t v = 0; v < STRIP_VECTORS; v += MACHINE.tile_vectors) {
            tile.b = strip + v * block_depth();
            tile.sums = sums + v;
            multiply_tile(&tile, MACHINE.tile_rows);
        }
        if (step->depth.end == CONFIG.depth)
            finish_tile(args, (span){row, min(row + MACHINE.tile_rows, step->rows.end)},
                        step->column, sums);
        if (depth_blocks() > 1)
            sums += MACHINE.tile_rows * STRIP_VECTORS;
    }
}

/* Tiles are numbered by block of rows, then strip, then row. A task takes a run of them, so tasks
 * are equal whatever the shape, and few strips are packed twice. */
void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_linear_args *args = arguments;
    const int64_t tile_rows = MACHINE.tile_rows;
    int64_t strips = ceil_div(args->columns, strip_columns());
    int64_t row_tiles = ceil_div(args->rows, tile_rows);
    int64_t block_tiles = ceil_div(row_tiles, ceil_div(args->rows, CPU_GEMM_ROWS));
    span mine = share_of(row_tiles * strips, task, tasks);
    for (int64_t at = mine.begin; at < mine.end;) {
        int64_t block_start = at / (block_tiles * strips) * block_tiles;
        int64_t height = min(block_tiles, row_tiles - block_start);
        int64_t within = at - block_start * strips;
        int64_t count = min(height - within % height, mine.end - at);
        int64_t row = (block_start + within % height) * tile_rows;
        span rows = {row, min(row + count * tile_rows, args->rows)};
        for (int64_t block = 0; block < depth_blocks(); block++) {
            gemm_step step = {rows, within / height * strip_columns(), depth_block(block)};
            run_step(args, &step, workspace);
        }
        at += count;
    }
}
