/* `linear` for many rows. A strip of weights is widened and transposed once into the workspace,
 * where it stays in the second-level cache while a block of rows passes over it in tiles.
 * The products of the backward pass differ in how their operands get there. */
#include "kernels_src/cpu/linear.h"
#include "kernels_src/cpu/tile.h"

/* When columns are paired, the strip's vectors alternate between gates and ups. */
static const int64_t STRIP_VECTORS = CPU_STRIP / CPU_LANES;

static const int64_t LINE_BYTES = 64, ROWS_AHEAD = 12;

/* Some rows, one strip, and one block of the depth. */
typedef struct gemm_step {
    span rows;
    int64_t column;
    span depth;
} gemm_step;

static int64_t strip_columns(void) {
    return CPU_STRIP / CONFIG.halves;
}

static int64_t depth_of(const cpu_linear_args *args) {
    return CONFIG.x_transposed ? args->depth : CONFIG.depth;
}

static int64_t depth_blocks(const cpu_linear_args *args) {
    return max(ceil_div(depth_of(args), CONFIG.x_transposed ? CPU_GEMM_TOKENS : CPU_GEMM_DEPTH), 1);
}

static int64_t block_depth(const cpu_linear_args *args) {
    if (CONFIG.x_transposed)
        return CPU_GEMM_TOKENS;
    return cpu_vectors(ceil_div(CONFIG.depth, depth_blocks(args))) * LANES;
}

static span depth_block(const cpu_linear_args *args, int64_t block) {
    return (span){block * block_depth(args), min((block + 1) * block_depth(args), depth_of(args))};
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
        vec *to = strip + packed_start(v, block_depth(args));
        for (int64_t k = step->depth.begin; k < step->depth.end; k += LANES) {
            UNROLL (i, LANES)
                prefetch(element(CONFIG.weight_dtype, rows[(v + 1) * LANES + i], k));
            pack_block(to + (k - step->depth.begin) * MACHINE.tile_vectors, CONFIG.weight_dtype,
                       rows + v * LANES, k, CONFIG.depth, 1);
        }
    }
}

/* Transposed weights already have their features in the lanes. Those past the last are zeros. */
static void copy_strip(const cpu_linear_args *args, const gemm_step *step, vec *strip) {
    const int64_t dtype = CONFIG.weight_dtype, width = args->columns - step->column;
    for (int64_t k = step->depth.begin; k < step->depth.end; k++, strip += MACHINE.tile_vectors) {
        const void *from = element(dtype, args->w, k * args->columns + step->column);
        const char *ahead = element(dtype, from, ROWS_AHEAD * args->columns);
        UNROLL (line, CPU_STRIP * size_of(dtype) / LINE_BYTES + 1)
            prefetch(ahead + line * LINE_BYTES);
        UNROLL (v, STRIP_VECTORS)
            strip[packed_start(v, block_depth(args))] =
                load(dtype, from, v * LANES, min(LANES, width - v * LANES));
    }
}

static int64_t panel_floats(void) {
    return MACHINE.tile_rows * CPU_GEMM_TOKENS + CPU_PANEL_SLACK;
}

/* Deals a transposed x out to panels, which each tile then reads in order. */
static void pack_panels(const cpu_linear_args *args, const gemm_step *step, float *panels) {
    for (int64_t k = step->depth.begin; k < step->depth.end; k++, panels += MACHINE.tile_rows) {
        const void *from = element(CONFIG.dtype, args->x, k * args->rows);
        float *to = panels;
        for (int64_t row = step->rows.begin; row < step->rows.end; row += MACHINE.tile_rows) {
            prefetch(element(CONFIG.dtype, from, 2 * args->rows + row));
            vec lanes = load(CONFIG.dtype, from, row, min(LANES, args->rows - row));
            __builtin_memcpy_inline(to, &lanes, sizeof lanes / 2);
            to += panel_floats();
        }
    }
}

/* Points a tile at its rows of x, in f32. Those past the last repeat it. */
static void find_inputs(const cpu_linear_args *args, const gemm_step *step, int64_t row,
                        cpu_gemm_workspace *work, const float **inputs) {
    if (CONFIG.x_transposed) {
        int64_t panel = (row - step->rows.begin) / MACHINE.tile_rows;
        UNROLL (r, MACHINE.tile_rows)
            inputs[r] = work->panels + panel * panel_floats() + r;
        return;
    }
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

/* A bare f32 product can gather its blocks of depth in y. */
static void add_tile(const cpu_linear_args *args, const gemm_step *step, span rows,
                     const vec *sums) {
    for (int64_t row = rows.begin; row < rows.end; row++, sums += STRIP_VECTORS) {
        UNROLL (v, STRIP_VECTORS) {
            int64_t column = step->column + v * LANES, at = row * args->columns + column;
            int64_t count = min(LANES, args->columns - column);
            vec earlier = step->depth.begin ? load(CPU_F32, args->y, at, count) : 0;
            store(CPU_F32, args->y, at, count, earlier + sums[v]);
            prefetch(element(CPU_F32, args->y, at + MACHINE.tile_rows * args->columns));
        }
    }
}

static void run_step(const cpu_linear_args *args, const gemm_step *step, cpu_gemm_workspace *work) {
    static const vec ones[CPU_MAX_TILE_VECTORS] = {1, 1, 1, 1};
    vec *strip = (vec *)work->strip, *sums = (vec *)work->sums;
    bool carries = !CONFIG.x_transposed && depth_blocks(args) > 1;
    if (CONFIG.w_transposed)
        copy_strip(args, step, strip);
    else
        pack_strip(args, step, strip);
    for (int64_t row = step->rows.begin; row < step->rows.end; row += MACHINE.tile_rows) {
        const float *inputs[CPU_MAX_TILE_ROWS];
        find_inputs(args, step, row, work, inputs);
        tile_product tile = {
            .a = inputs,
            .depth = step->depth.end - step->depth.begin,
            .a_step = CONFIG.x_transposed ? MACHINE.tile_rows : 1,
            .sum_stride = STRIP_VECTORS,
            .carry = carries && step->depth.begin ? ones : 0,
        };
        for (int64_t v = 0; v < STRIP_VECTORS; v += MACHINE.tile_vectors) {
            tile.b = strip + v * block_depth(args);
            tile.sums = sums + v;
            multiply_tile(&tile, MACHINE.tile_rows);
        }
        span rows = {row, min(row + MACHINE.tile_rows, step->rows.end)};
        if (CONFIG.x_transposed)
            add_tile(args, step, rows, sums);
        else if (step->depth.end == CONFIG.depth)
            finish_tile(args, rows, step->column, sums);
        if (carries)
            sums += MACHINE.tile_rows * STRIP_VECTORS;
    }
}

/* Tiles are numbered by block of rows, then strip, then row. A task takes a run of them, so tasks
 * are equal whatever the shape, and few strips are packed twice. */
static void run_tiles(const cpu_linear_args *args, int64_t task, int64_t tasks, span blocks,
                      cpu_gemm_workspace *work) {
    const int64_t tile_rows = MACHINE.tile_rows;
    int64_t strips = ceil_div(args->columns, strip_columns());
    int64_t row_tiles = ceil_div(args->rows, tile_rows);
    int64_t block_tiles = ceil_div(row_tiles, ceil_div(args->rows, args->block_rows));
    span mine = share_of(row_tiles * strips, task, tasks), in_panels = {0, 0};
    for (int64_t at = mine.begin; at < mine.end;) {
        int64_t block_start = at / (block_tiles * strips) * block_tiles;
        int64_t height = min(block_tiles, row_tiles - block_start);
        int64_t within = at - block_start * strips;
        int64_t count = min(height - within % height, mine.end - at);
        int64_t row = (block_start + within % height) * tile_rows;
        span rows = {row, min(row + count * tile_rows, args->rows)};
        for (int64_t block = blocks.begin; block < blocks.end; block++) {
            gemm_step step = {rows, within / height * strip_columns(), depth_block(args, block)};
            if (CONFIG.x_transposed &&
                (rows.begin != in_panels.begin || rows.end > in_panels.end)) {
                pack_panels(args, &step, work->panels);
                in_panels = rows;
            }
            run_step(args, &step, work);
        }
        at += count;
    }
}

/* With a transposed x the depth is the outer loop, so that all strips share its panels. */
void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_linear_args *args = arguments;
    int64_t at_once = CONFIG.x_transposed ? 1 : depth_blocks(args);
    for (int64_t block = 0; block < depth_blocks(args); block += at_once)
        run_tiles(args, task, tasks, (span){block, block + at_once}, workspace);
}
