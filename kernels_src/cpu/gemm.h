/* A product with many rows. A strip of weights is widened and transposed once into the workspace,
 * where it stays in the second-level cache while a block of rows passes over it in tiles.
 * The products of the backward pass differ in how their operands get there. */
#ifndef WEFT_KERNELS_CPU_GEMM_H
#define WEFT_KERNELS_CPU_GEMM_H

#include "kernels_src/cpu/linear.h"
#include "kernels_src/cpu/tile.h"

/* When columns are paired, the strip's vectors alternate between gates and ups. */
static const int64_t STRIP_VECTORS = CPU_STRIP / CPU_LANES;

static const int64_t ROWS_AHEAD = 12;

/* Some rows, one strip, and one block of the depth. */
typedef struct gemm_step {
    span rows;
    int64_t column;
    span depth;
} gemm_step;

static inline int64_t strip_columns(void) {
    return CPU_STRIP / CONFIG.halves;
}

static inline int64_t depth_of(const cpu_linear_args *args) {
    return CONFIG.x_transposed ? args->depth : CONFIG.depth;
}

/* A strip takes three eighths of the cache. Rows of x and the next weights pass through the rest.
 */
static inline int64_t deepest_strip(void) {
    int64_t vectors = MACHINE.cache_bytes * 3 / 8 / (CPU_STRIP * (int64_t)sizeof(vec));
    return min(max(vectors * LANES, CPU_GEMM_TOKENS), CPU_GEMM_DEPTH);
}

static inline int64_t depth_blocks(const cpu_linear_args *args) {
    return max(ceil_div(depth_of(args), CONFIG.x_transposed ? CPU_GEMM_TOKENS : deepest_strip()),
               1);
}

static inline int64_t block_depth(const cpu_linear_args *args) {
    if (CONFIG.x_transposed)
        return CPU_GEMM_TOKENS;
    return cpu_vectors(ceil_div(CONFIG.depth, depth_blocks(args))) * LANES;
}

static inline span depth_block(const cpu_linear_args *args, int64_t block) {
    return (span){block * block_depth(args), min((block + 1) * block_depth(args), depth_of(args))};
}

/* Features past the last column repeat it, and their sums are dropped. */
static inline weight_row strip_weights(const cpu_linear_args *args, int64_t column,
                                       int64_t feature) {
    int64_t vector = feature / LANES;
    column += vector / CONFIG.halves * LANES + feature % LANES;
    return weights_of(args, min(column, args->columns - 1), vector % CONFIG.halves);
}

/* Transposes the vectors at `k` of 16 rows of weights, and asks for those of the next 16. */
static inline void pack_weights(vec *to, const weight_row *rows, int64_t k) {
    vec decoded[CPU_LANES];
    const void *from[CPU_LANES];
    UNROLL (i, LANES) {
        prefetch(weight_address(rows[LANES + i], k));
        from[i] = CONFIG.scale_block ? (const void *)&decoded[i] : rows[i].elements;
    }
    if (!CONFIG.scale_block) {
        pack_block(to, CONFIG.weight_dtype, from, k, CONFIG.depth, 1);
        return;
    }
    for (int64_t i = 0; i < LANES; i++)
        decoded[i] = load_weights(rows[i], k, LANES);
    pack_block(to, CPU_F32, from, 0, LANES, 1);
}

/* Weights come from main memory in more streams than the hardware would follow, so it prefetches
 * 16 features ahead. */
static inline void pack_strip(const cpu_linear_args *args, const gemm_step *step, vec *strip) {
    weight_row rows[CPU_STRIP + CPU_LANES]; /* The last ones start the next strip. */
    for (int64_t i = 0; i < CPU_STRIP + LANES; i++)
        rows[i] = strip_weights(args, step->column, i);
    for (int64_t v = 0; v < STRIP_VECTORS; v++) {
        vec *to = strip + packed_start(v, block_depth(args));
        for (int64_t k = step->depth.begin; k < step->depth.end; k += LANES)
            pack_weights(to + (k - step->depth.begin) * MACHINE.tile_vectors, rows + v * LANES, k);
    }
}

/* With a transposed x, w is the right operand of a weight gradient, and has a row like x's. */
static inline weight_row transposed_row(const cpu_linear_args *args, int64_t k) {
    if (!CONFIG.x_transposed)
        return weight_row_at(args, k);
    return weight_row_at(args, CONFIG.gathers_right ? token_of(args, k) : own_row(args, k));
}

/* Asks for the part of a row of transposed weights that lies in one strip. */
static inline void prefetch_across(const cpu_linear_args *args, weight_row row, int64_t column) {
    const int64_t runs = CONFIG.interleaved ? 1 : CONFIG.halves;
    const int64_t lines = ceil_div(weight_bytes(CPU_STRIP / runs), LINE_BYTES) + 1;
    UNROLL (i, runs * lines)
        prefetch(weight_address(row, across_start(args, column, i / lines)) +
                 i % lines * LINE_BYTES);
}

/* Transposed weights already have their features in the lanes. */
static inline void copy_strip(const cpu_linear_args *args, const gemm_step *step, vec *strip) {
    for (int64_t k = step->depth.begin; k < step->depth.end; k++, strip += MACHINE.tile_vectors) {
        prefetch_across(args, transposed_row(args, min(k + ROWS_AHEAD, depth_of(args) - 1)),
                        step->column);
        weight_row row = transposed_row(args, k);
        UNROLL (v, STRIP_VECTORS)
            strip[packed_start(v, block_depth(args))] =
                load_across(args, row, step->column + v / CONFIG.halves * LANES, v % CONFIG.halves);
    }
}

static inline int64_t panel_floats(void) {
    return MACHINE.tile_rows * CPU_GEMM_TOKENS + CPU_PANEL_SLACK;
}

/* Deals a transposed x out to panels, which each tile then reads in order. */
static inline void pack_panels(const cpu_linear_args *args, const gemm_step *step, float *panels) {
    for (int64_t k = step->depth.begin; k < step->depth.end; k++, panels += MACHINE.tile_rows) {
        const void *from = element(CONFIG.dtype, args->x, x_row(args, k) * args->rows);
        int64_t ahead = x_row(args, min(k + 2, args->depth - 1)) * args->rows;
        float *to = panels;
        for (int64_t row = step->rows.begin; row < step->rows.end; row += MACHINE.tile_rows) {
            prefetch(element(CONFIG.dtype, args->x, ahead + row));
            vec lanes = load(CONFIG.dtype, from, row, min(LANES, args->rows - row));
            __builtin_memcpy_inline(to, &lanes, sizeof lanes / 2);
            to += panel_floats();
        }
    }
}

/* Points a tile at its rows of x, in f32. Those past the last repeat it. */
static inline void find_inputs(const cpu_linear_args *args, const gemm_step *step, int64_t row,
                               cpu_gemm_workspace *work, const float **inputs) {
    if (CONFIG.x_transposed) {
        int64_t panel = (row - step->rows.begin) / MACHINE.tile_rows;
        UNROLL (r, MACHINE.tile_rows)
            inputs[r] = work->panels + panel * panel_floats() + r;
        return;
    }
    if (CONFIG.gathers && args->staged) {
        UNROLL (r, MACHINE.tile_rows)
            inputs[r] = args->staged +
                        min(row + r, args->rows - 1) * cpu_staged_pitch(CONFIG.depth) * LANES +
                        step->depth.begin;
        return;
    }
    if (CONFIG.dtype != CPU_F32) {
        for (int64_t r = 0; r < MACHINE.tile_rows; r++) {
            int64_t start = x_row(args, min(row + r, args->rows - 1)) * CONFIG.depth;
            vec *to = (vec *)work->x[r];
            for (int64_t k = step->depth.begin; k < step->depth.end; k += LANES)
                *to++ = load(CONFIG.dtype, args->x, start + k, lanes_at(k, CONFIG.depth));
        }
    }
    UNROLL (r, MACHINE.tile_rows) {
        int64_t start =
            x_row(args, min(row + r, args->rows - 1)) * CONFIG.depth + step->depth.begin;
        inputs[r] = CONFIG.dtype == CPU_F32 ? (const float *)args->x + start : work->x[r];
    }
}

/* The sums of a tile's tokens lie anywhere, so they are asked for while it is multiplied. */
static inline void prefetch_sums(const cpu_linear_args *args, int64_t first_row, int64_t column) {
    for (int64_t row = first_row; row < min(first_row + MACHINE.tile_rows, args->rows); row++) {
        UNROLL (v, STRIP_VECTORS)
            prefetch(element(CPU_F32, args->y, token_sums(args, row) + column + v * LANES));
    }
}

static inline void finish_tile(const cpu_linear_args *args, span rows, int64_t first_column,
                               const vec *sums) {
    span columns = {first_column, min(first_column + strip_columns(), args->columns)};
    for (int64_t row = rows.begin; row < rows.end; row++, sums += STRIP_VECTORS)
        finish_row(args, row, columns, sums);
}

/* A bare f32 product can gather its blocks of depth in y. */
static inline void add_tile(const cpu_linear_args *args, const gemm_step *step, span rows,
                            const vec *sums) {
    const void *before = step->depth.begin ? args->y : args->addend;
    for (int64_t row = rows.begin; row < rows.end; row++, sums += STRIP_VECTORS) {
        UNROLL (v, STRIP_VECTORS) {
            int64_t column = step->column + v * LANES, at = row * args->columns + column;
            int64_t count = min(LANES, args->columns - column);
            vec earlier = before ? load(CPU_F32, before, at, count) : 0;
            store(CPU_F32, args->y, at, count, earlier + sums[v]);
            prefetch(element(CPU_F32, args->y, at + MACHINE.tile_rows * args->columns));
        }
    }
}

/* Packing would wait for memory, so the tiles of a step each ask for some of the next step's
 * weights: these, of its rows of w. */
static inline void prefetch_next_step(const cpu_linear_args *args, const gemm_step *step,
                                      span part) {
    bool is_last = step->depth.end == CONFIG.depth;
    int64_t column = step->column + (is_last ? strip_columns() : 0);
    int64_t k = is_last ? 0 : step->depth.end;
    for (int64_t i = part.begin; i < part.end; i++) {
        if (CONFIG.w_transposed) {
            prefetch_across(args, weight_row_at(args, k + i), column);
            continue;
        }
        const char *from = weight_address(strip_weights(args, column, i), k);
        prefetch_bytes(from, weight_bytes(block_depth(args)));
    }
}

static inline void run_step(const cpu_linear_args *args, const gemm_step *step,
                            cpu_gemm_workspace *work) {
    static const vec ones[CPU_MAX_TILE_VECTORS] = {1, 1, 1, 1};
    vec *strip = (vec *)work->strip, *sums = (vec *)work->sums;
    bool carries = !CONFIG.x_transposed && depth_blocks(args) > 1;
    if (CONFIG.w_transposed)
        copy_strip(args, step, strip);
    else
        pack_strip(args, step, strip);
    const int64_t next_rows = CONFIG.w_transposed ? block_depth(args) : CPU_STRIP;
    const int64_t products = ceil_div(step->rows.end - step->rows.begin, MACHINE.tile_rows) *
                             (STRIP_VECTORS / MACHINE.tile_vectors);
    const int64_t each = ceil_div(next_rows, max(products, 1));
    int64_t unasked = products * each; /* The last products ask, so that nothing is evicted. */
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
        if (CONFIG.combines && step->depth.end == CONFIG.depth)
            prefetch_sums(args, row, step->column);
        for (int64_t v = 0; v < STRIP_VECTORS; v += MACHINE.tile_vectors) {
            if (!CONFIG.x_transposed && unasked - each < next_rows)
                prefetch_next_step(args, step, (span){unasked - each, min(unasked, next_rows)});
            unasked -= each;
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

static inline int64_t gemm_tiles(const cpu_linear_args *args) {
    return ceil_div(args->rows, MACHINE.tile_rows) * ceil_div(args->columns, strip_columns());
}

/* The height of equal blocks of rows, in tiles. */
static inline int64_t block_tiles_of(const cpu_linear_args *args, int64_t row_tiles) {
    return ceil_div(row_tiles, ceil_div(args->rows, args->block_rows));
}

/* Tiles are numbered by block of rows, then strip, then row. A task takes a run of them, so tasks
 * are equal whatever the shape, and few strips are packed twice. */
static inline void run_tiles(const cpu_linear_args *args, span mine, span blocks,
                             cpu_gemm_workspace *work) {
    const int64_t tile_rows = MACHINE.tile_rows;
    int64_t strips = ceil_div(args->columns, strip_columns());
    int64_t row_tiles = ceil_div(args->rows, tile_rows);
    int64_t block_tiles = block_tiles_of(args, row_tiles);
    span in_panels = {0, 0};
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
static inline void run_gemm(const cpu_linear_args *args, span tiles, cpu_gemm_workspace *work) {
    int64_t at_once = CONFIG.x_transposed ? 1 : depth_blocks(args);
    for (int64_t block = 0; block < depth_blocks(args); block += at_once)
        run_tiles(args, tiles, (span){block, block + at_once}, work);
}

#endif
