/* A product with a few rows, where reading the weights is all the cost. A core needs several
 * sequential streams in flight to reach its bandwidth, so a task cuts its columns into runs and
 * walks them side by side. When columns are paired, gates and ups are streams of their own.
 * Transposed weights are cut along the depth instead. */
#ifndef WEFT_KERNELS_CPU_GEMV_H
#define WEFT_KERNELS_CPU_GEMV_H

#include "kernels_src/cpu/fp8.h"
#include "kernels_src/cpu/linear.h"
#include "kernels_src/cpu/mxfp4.h"

enum { MAX_STREAMS = 4, MAX_ROWS = 4 };
enum { DEPTH_PREFETCH_BYTES = 2048, PACE_UNIT = 16 };

typedef vec stream_sums[MAX_ROWS][MAX_STREAMS];
typedef vec dot_products[MAX_ROWS][MAX_STREAMS][CPU_LANES];

static inline bool looks_up(void) {
    return CONFIG.weight_dtype == CPU_MXFP4 && MACHINE.shuffles_bytes && !CONFIG.w_transposed;
}

static inline bool shifts_runs(void) {
    return CONFIG.weight_dtype == CPU_F8E4M3 && MACHINE.fast_subnormals && !CONFIG.w_transposed &&
           CONFIG.scale_block >= FP8_RUN && CONFIG.depth % FP8_RUN == 0;
}

/* A 32-bit word holds two bf16, which a shift and a mask widen more cheaply than a shuffle does if
 * a vector is several registers. So many vectors are read that way, with their even elements in
 * the first half. One row waits for memory anyway. */
static inline int64_t paired_vectors(void) {
    bool pairs = CONFIG.weight_dtype == CPU_BF16 && !CONFIG.w_transposed &&
                 MACHINE.tile_vectors == 1 && CONFIG.rows_at_once > 1;
    return pairs ? CONFIG.depth / LANES / 2 * 2 : 0;
}

/* As many as the registers hold. Several rows, MXFP4 and narrow registers each crowd them. */
static inline int64_t streams(void) {
    int reasons = (CONFIG.rows_at_once > 1) + (CONFIG.weight_dtype == CPU_MXFP4) +
                  (MACHINE.tile_vectors == 1);
    return reasons > 1 ? 2 : MAX_STREAMS;
}

/* The next row of each stream. What is prefetched starts `ahead` bytes from there, and moves on by
 * `pace` for every PACE_UNIT bytes that are read. */
typedef struct stream_rows {
    weight_row of[MAX_STREAMS];
    int64_t ahead, pace;
} stream_rows;

static inline int64_t x_stride(void) {
    return cpu_vectors(CONFIG.depth);
}

static inline void prefetch_streams(const stream_rows *weights, int64_t k) {
    int64_t units =
        weight_bytes(LANES) >= PACE_UNIT ? k * (weight_bytes(LANES) / PACE_UNIT) : k >> 1;
    UNROLL (s, streams())
        prefetch(weights->of[s].elements + weights->ahead + units * weights->pace);
}

static inline void add_products(stream_sums sums, int64_t s, vec w, const vec *x) {
    UNROLL (r, CONFIG.rows_at_once)
        sums[r][s] += w * x[r * x_stride()];
}

static inline void accumulate(stream_sums sums, const stream_rows *weights, const vec *x, int64_t k,
                              int64_t count) {
    prefetch_streams(weights, k);
    UNROLL (s, streams())
        add_products(sums, s, load_weights(weights->of[s], k * LANES, count), x + k);
}

static inline void accumulate_pairs(stream_sums sums, const stream_rows *weights, const vec *x) {
    typedef uint32_t half_words __attribute__((ext_vector_type(8)));
    for (int64_t k = 0; k < paired_vectors(); k += 2) {
        prefetch_streams(weights, k);
        UNROLL (i, 2 * streams()) {
            int64_t s = i % streams(), at = k + i / streams();
            half_words pairs;
            __builtin_memcpy_inline(&pairs, weight_address(weights->of[s], at * LANES),
                                    sizeof pairs);
            uvec w;
            w.lo = pairs << 16;
            w.hi = pairs & 0xffff0000;
            add_products(sums, s, (vec)w, x + at);
        }
    }
}

static inline bool splits_sums(void) {
    return CONFIG.rows_at_once == 1;
}

/* One row has too few sums to hide the latency of additions, so each vector of a block gets its
 * own. */
static inline void accumulate_mxfp4(stream_sums sums, const stream_rows *weights, const vec *x) {
    stream_sums second = {0};
    for (int64_t block = 0; block < x_stride() / 2; block++) {
        prefetch_streams(weights, 2 * block);
        UNROLL (s, streams()) {
            vec w[2];
            look_up_block(weights->of[s], block, w);
            add_products(sums, s, w[0], x + 2 * block);
            add_products(splits_sums() ? second : sums, s, w[1], x + 2 * block + 1);
        }
    }
    UNROLL (s, splits_sums() ? streams() : 0)
        sums[0][s] += second[0][s];
}

/* A block's codes are summed before they are scaled. */
static inline void add_fp8_block(stream_sums sums, int64_t s, weight_row weights, const vec *x,
                                 span block) {
    const int64_t step = shifts_runs() ? FP8_RUN_VECTORS : 1;
    stream_sums unscaled = {0};
    for (int64_t k = block.begin; k < block.end; k += step) {
        vec w[FP8_RUN_VECTORS];
        if (shifts_runs())
            shift_run(weights, k * LANES, w);
        else
            w[0] = load_fp8_codes(weights, k * LANES);
        UNROLL (i, step)
            add_products(unscaled, s, w[i], x + k + i);
    }
    vec scale = block_scale(weights, block.begin * LANES) * (shifts_runs() ? 1 : FP8_SHORTFALL);
    UNROLL (r, CONFIG.rows_at_once)
        sums[r][s] += unscaled[r][s] * scale;
}

static inline void accumulate_fp8(stream_sums sums, const stream_rows *weights, const vec *x) {
    const int64_t block = CONFIG.scale_block / LANES;
    for (int64_t first = 0; first < x_stride(); first += block) {
        UNROLL (line, ceil_div(block, 4))
            prefetch_streams(weights, first + 4 * line);
        UNROLL (s, streams())
            add_fp8_block(sums, s, weights->of[s], x,
                          (span){first, min(first + block, x_stride())});
    }
}

/* Rows of x take several passes over 16 columns. If only the first pass fetched anything, memory
 * would idle in the others, so together they fetch the next 16 at an even pace. */
static inline stream_rows plan_prefetch(const cpu_linear_args *args, int64_t slot, int64_t pass,
                                        int64_t passes) {
    if (CONFIG.rows_at_once == 1 || passes == 1)
        return (stream_rows){.ahead = MACHINE.stream_ahead, .pace = PACE_UNIT};
    int64_t pitch = args->w_row_bytes * (1 + CONFIG.interleaved);
    int64_t pace = (int32_t)(PACE_UNIT + passes - 1) / (int32_t)passes;
    return (stream_rows){.ahead = (LANES - slot) * pitch +
                                  (pass * LANES + slot) * pitch * pace / PACE_UNIT,
                         .pace = pace * (1 + CONFIG.interleaved)};
}

/* Multiplies the next column of each run by the rows at `x`, leaving the lanes to be summed. */
static inline void multiply_columns(const cpu_linear_args *args, const vec *x, int64_t column,
                                    int64_t run_length, stream_rows *weights, dot_products dots,
                                    int64_t slot) {
    UNROLL (s, streams()) {
        int64_t own = min(column + s / CONFIG.halves * run_length, args->columns - 1);
        weights->of[s] = weights_of(args, own, s % CONFIG.halves);
        if (CONFIG.scale_block)
            prefetch((const char *)weights->of[s].scales + MACHINE.stream_ahead / 4);
    }
    stream_sums sums = {0};
    if (looks_up()) {
        accumulate_mxfp4(sums, weights, x);
    } else if (CONFIG.weight_dtype == CPU_F8E4M3) {
        accumulate_fp8(sums, weights, x);
    } else {
        accumulate_pairs(sums, weights, x);
        for (int64_t k = paired_vectors(); k < CONFIG.depth / LANES; k++)
            accumulate(sums, weights, x, k, LANES);
        if (CONFIG.depth % LANES)
            accumulate(sums, weights, x, CONFIG.depth / LANES, CONFIG.depth % LANES);
    }
    UNROLL (i, CONFIG.rows_at_once * streams())
        dots[i / streams()][i % streams()][slot] = sums[i / streams()][i % streams()];
}

static inline void stream_columns(const cpu_linear_args *args, span rows, span columns, vec *x) {
    float units[CPU_GEMV_ROWS];
    for (int64_t r = 0; r < rows.end - rows.begin; r++) {
        if (shifts_runs())
            units[r] = prepare_for_runs(x + r * x_stride(), x_stride());
        for (int64_t k = 0; looks_up() && k < x_stride(); k += 2)
            order_as_block(x + r * x_stride() + k);
        for (int64_t k = 0; k < paired_vectors(); k++)
            x[r * x_stride() + k] = x[r * x_stride() + k].s02468ace13579bdf;
    }
    const int64_t runs = streams() / CONFIG.halves;
    int64_t run_length = ceil_div(columns.end - columns.begin, runs);
    dot_products dots;
    for (int64_t done = 0; done < run_length; done += LANES) {
        int64_t count = min(LANES, run_length - done);
        for (int64_t first = rows.begin; first < rows.end; first += CONFIG.rows_at_once) {
            for (int64_t i = 0; i < count; i++) {
                stream_rows weights =
                    plan_prefetch(args, i, (first - rows.begin) / CONFIG.rows_at_once,
                                  ceil_div(rows.end - rows.begin, CONFIG.rows_at_once));
                multiply_columns(args, x + (first - rows.begin) * x_stride(),
                                 columns.begin + done + i, run_length, &weights, dots, i);
            }
            for (int64_t i = 0; i < min(CONFIG.rows_at_once, rows.end - first) * runs; i++) {
                int64_t r = i / runs, run = i % runs;
                int64_t column = columns.begin + run * run_length + done;
                float unit = shifts_runs() ? units[first - rows.begin + r] : 1;
                vec products[2];
                for (int64_t half = 0; half < CONFIG.halves; half++)
                    products[half] = sum_each(dots[r][run * CONFIG.halves + half]) * unit;
                if (column < columns.end)
                    finish_columns(args, first + r, column, min(count, columns.end - column),
                                   products);
            }
        }
    }
}

/* Rows of transposed weights that are read side by side, and the elements of x that they take. */
typedef struct depth_streams {
    weight_row weights[MAX_STREAMS];
    const float *x;
    int64_t ahead; /* In bytes. */
} depth_streams;

static inline int64_t depth_run(void) {
    return ceil_div(CONFIG.depth, MAX_STREAMS);
}

/* Adds to the sums of up to 16 columns, where each row of x has `stride` vectors of them. */
static inline void add_across(const cpu_linear_args *args, const depth_streams *from, int64_t rows,
                              int64_t column, bool whole, vec *restrict sums, int64_t stride) {
    UNROLL (half, CONFIG.halves) {
        int64_t at = across_start(args, column, half);
        vec w[MAX_STREAMS];
        UNROLL (s, MAX_STREAMS) {
            prefetch(weight_address(from->weights[s], at) + from->ahead);
            w[s] = whole ? load_weights(from->weights[s], at, LANES)
                         : load_across(args, from->weights[s], column, half);
        }
        for (int64_t r = 0; r < rows; r++) {
            vec sum = sums[r * stride + half];
            UNROLL (s, MAX_STREAMS)
                sum += w[s] * from->x[r * x_stride() * LANES + s * depth_run()];
            sums[r * stride + half] = sum;
        }
    }
}

static inline void add_depths(const cpu_linear_args *args, int64_t rows, span columns,
                              int64_t stride, const float *restrict x, vec *restrict sums) {
    int64_t rows_ahead = ceil_div(DEPTH_PREFETCH_BYTES, weight_bytes(stride * LANES));
    for (int64_t k = 0; k < depth_run(); k++) {
        depth_streams from = {.x = x + k, .ahead = rows_ahead * args->w_row_bytes};
        UNROLL (s, MAX_STREAMS) /* Past the depth, x is zero. */
            from.weights[s] = weight_row_at(args, min(s * depth_run() + k, CONFIG.depth - 1));
        vec *to = sums;
        int64_t column = columns.begin;
        for (; column + LANES <= columns.end; column += LANES, to += CONFIG.halves)
            add_across(args, &from, rows, column, true, to, stride);
        if (column < columns.end)
            add_across(args, &from, rows, column, false, to, stride);
    }
}

static inline void stream_depths(const cpu_linear_args *args, span rows, span columns,
                                 cpu_gemv_workspace *work) {
    int64_t height = CONFIG.rows_at_once == 1 ? 1 : rows.end - rows.begin;
    int64_t width = CPU_GEMV_SUMS / LANES / CONFIG.halves / height * LANES;
    vec *sums = (vec *)work->sums;
    for (int64_t column = columns.begin; column < columns.end; column += width) {
        span part = {column, min(column + width, columns.end)};
        int64_t vectors = cpu_vectors(part.end - part.begin) * CONFIG.halves;
        for (int64_t i = 0; i < height * vectors; i++)
            sums[i] = 0;
        add_depths(args, height, part, vectors, work->x, sums);
        for (int64_t r = 0; r < height; r++)
            finish_row(args, rows.begin + r, part, sums + r * vectors);
    }
}

/* Tasks share out the columns in multiples of this. */
static inline int64_t gemv_unit(void) {
    return CONFIG.w_transposed ? LANES : 1;
}

static inline span gemv_columns(const cpu_linear_args *args, span units) {
    return (span){units.begin * gemv_unit(), min(units.end * gemv_unit(), args->columns)};
}

/* Reads the columns' weights once for every CPU_GEMV_ROWS rows, or for every row if it takes only
 * one at once. */
static inline void run_gemv(const cpu_linear_args *args, span columns, cpu_gemv_workspace *work) {
    const int64_t most = CONFIG.rows_at_once == 1 ? 1 : CPU_GEMV_ROWS;
    for (int64_t first = 0; first < args->rows; first += most) {
        span rows = {first, min(first + most, args->rows)};
        int64_t padded = ceil_div(rows.end - first, CONFIG.rows_at_once) * CONFIG.rows_at_once;
        vec *x = (vec *)work->x;
        for (int64_t r = 0; r < padded; r++)
            load_row(x + r * x_stride(), CONFIG.dtype, args->x,
                     x_row(args, min(first + r, rows.end - 1)) * CONFIG.depth, CONFIG.depth);

        if (CONFIG.w_transposed)
            stream_depths(args, rows, columns, work);
        else
            stream_columns(args, rows, columns, x);
    }
}

#endif
