/* What the host and the CPU kernels agree on.
 *
 * A kernel has a `config`, which becomes a constant before it is compiled and so holds only
 * int64_t, and `args`, which it reads on each launch. Strides and offsets count elements. */
#ifndef WEFT_KERNELS_CPU_ARGS_H
#define WEFT_KERNELS_CPU_ARGS_H

#include <stdint.h>

enum { CPU_LANES = 16, CPU_MAX_AXES = 9, CPU_MAX_OPERANDS = 16 };

/* The values of weft_dtype. */
enum { CPU_F32 = 1, CPU_F16, CPU_BF16, CPU_I32, CPU_I64, CPU_BOOL, CPU_F8E4M3, CPU_F8E5M2 };
enum { CPU_MXFP4 = -1 }; /* The codes of quantised weights are this or CPU_F8E4M3. */

/* A kernel runs once per task, with a 64-byte aligned workspace that no other thread is using. */
typedef void cpu_kernel(const void *args, int64_t task, int64_t tasks, void *workspace);

enum { CPU_MAX_TILE_ROWS = 6, CPU_MAX_TILE_VECTORS = 4 };

/* A second constant of every kernel. */
typedef struct cpu_machine {
    int64_t tile_rows, tile_vectors; /* The block of sums that fits in registers. */
    int64_t converts_f16;
    int64_t shuffles_bytes;  /* Has AVX2's table look-up. */
    int64_t shuffles_floats; /* Has AVX-512's, which picks among 16 floats. */
    int64_t fast_subnormals; /* Multiplies them at full speed. */
    int64_t cache_bytes;     /* Of a core's second-level cache. */
    int64_t stream_ahead;    /* How many bytes ahead a stream of weights is prefetched. */
} cpu_machine;

/* The layout of weft_fault. */
typedef struct cpu_fault {
    int64_t raised, index;
} cpu_fault;

static inline int64_t cpu_vectors(int64_t elements) {
    return (elements + CPU_LANES - 1) / CPU_LANES;
}

/* An operand of a generated formula. `step` is the distance between its columns: 0, 1 or 2. */
typedef struct cpu_operand {
    int64_t dtype, step;
} cpu_operand;

typedef struct cpu_map_config {
    int64_t dtype, rank, operand_count;
    cpu_operand operands[CPU_MAX_OPERANDS];
} cpu_map_config;

typedef struct cpu_map_args {
    void *y;
    int64_t elements;
    int64_t dims[CPU_MAX_AXES];
    struct {
        const void *data;
        int64_t strides[CPU_MAX_AXES];
    } operands[CPU_MAX_OPERANDS];
} cpu_map_args;

enum { CPU_MAX_SUMMANDS = 4, CPU_SUM_COLUMNS = 1024 };

typedef struct cpu_sum_config {
    int64_t along_rows, operand_count;
    cpu_operand operands[CPU_MAX_SUMMANDS];
} cpu_sum_config;

typedef struct cpu_sum_walk {
    int64_t rank, count;
    int64_t dims[CPU_MAX_AXES], strides[CPU_MAX_SUMMANDS][CPU_MAX_AXES];
} cpu_sum_walk;

/* The reduced walk is cut into `parts` runs, and y holds the sums of one after those of another. */
typedef struct cpu_sum_args {
    const void *operands[CPU_MAX_SUMMANDS];
    float *y;
    int64_t parts;
    cpu_sum_walk kept, reduced;
} cpu_sum_args;

typedef struct cpu_sum_workspace {
    float recent[CPU_SUM_COLUMNS];
    double totals[CPU_SUM_COLUMNS];
} cpu_sum_workspace;

enum { CPU_MAX_EXTRAS = 4, CPU_EPILOGUE_EXTRA = 2 };

/* `gemm` works on strips of this many features, and on blocks of at most this size. */
enum { CPU_STRIP = 64, CPU_GEMM_ROWS = 516, CPU_GEMM_DEPTH = 768 };
/* The depth of a block when x is transposed. A panel is a tile's rows of x, with room for a store
 * to overshoot, which also keeps panels from sharing cache sets. */
enum { CPU_GEMM_TOKENS = 256, CPU_PANEL_SLACK = 16 };

/* Up to this many rows, dot products cost less than transposing the weights would. Transposed
 * weights are added to this many sums at a time. */
enum { CPU_GEMV_ROWS = 12, CPU_GEMV_SUMS = 4096 };

typedef struct cpu_linear_config {
    int64_t depth; /* Unless x is transposed. */
    int64_t dtype, weight_dtype, out_dtype;
    int64_t has_bias;
    int64_t halves; /* Features per column: 2 for a gate and its up, else 1. */
    int64_t extra_count;
    cpu_operand extras[CPU_MAX_EXTRAS];
    int64_t interleaved;
    int64_t rows_at_once;               /* For GEMV. */
    int64_t w_transposed, x_transposed; /* As in weft_matmul. */
    int64_t scale_block;                /* Weights per scale, or 0 if they are floats. */
    int64_t by_head, gathers, gathers_right, combines, weighted,
        keeps_products; /* weft_grouped's. */
} cpu_linear_config;

typedef struct cpu_linear_args {
    const void *x, *w, *scales, *bias;
    const float *addend; /* With a transposed x: null, or what y starts from. It may be y. */
    void *y, *products;
    int64_t rows, columns, depth;
    int64_t w_row_bytes, scales_row_bytes;
    int64_t block_rows; /* For GEMM: whole tiles, and at most CPU_GEMM_ROWS. */

    /* For one group of a grouped product. */
    const int32_t *slots;
    const float *slot_weights;
    int64_t groups, top_k, first_row;
    int64_t sums_stride, sums_start; /* A token's sum is y[token * stride + column - start]. */

    struct {
        const void *data;
        int64_t row_stride;
    } extras[CPU_MAX_EXTRAS];
    const float *staged; /* If not null, x's rows in order and in f32, cpu_staged_pitch apart. */
} cpu_linear_args;

/* In vectors. Odd, so that the same channels of many rows do not meet in one cache set. */
static inline int64_t cpu_staged_pitch(int64_t width) {
    return cpu_vectors(width) | 1;
}

typedef struct cpu_gemm_workspace {
    float strip[CPU_GEMM_DEPTH * CPU_STRIP];
    float sums[CPU_GEMM_ROWS * CPU_STRIP];
    float x[CPU_MAX_TILE_ROWS][CPU_GEMM_DEPTH];
    float panels[]; /* Of a block of rows, when x is transposed. */
} cpu_gemm_workspace;

typedef struct cpu_gemv_workspace {
    float sums[CPU_GEMV_SUMS];
    float x[]; /* Rows of whole vectors. */
} cpu_gemv_workspace;

typedef struct cpu_embedding_config {
    int64_t width, id_dtype, table_dtype, dtype;
} cpu_embedding_config;

typedef struct cpu_embedding_args {
    const void *ids, *table;
    void *y;
    cpu_fault *fault;
    int64_t tokens, vocabulary;
    int64_t first_row, rows; /* Those that the table has. */
} cpu_embedding_args;

/* The number of tasks is a power of two. */
typedef struct cpu_embedding_backward_args {
    const void *ids, *dy;
    float *dtable;
    cpu_fault *fault;
    int64_t tokens, vocabulary, first_row, rows;
} cpu_embedding_backward_args;

typedef struct cpu_norm_config {
    int64_t width, dtype, centred, has_bias;
} cpu_norm_config;

typedef struct cpu_norm_args {
    const void *x, *weight, *bias;
    void *y;
    int64_t rows;
    float eps, weight_offset;
} cpu_norm_args;

typedef struct cpu_norm_backward_args {
    const void *x, *weight, *dy;
    void *dx;
    float *scales, *means; /* Either may be null. */
    int64_t rows;
    float eps, weight_offset;
} cpu_norm_backward_args;

typedef struct cpu_rope_config {
    int64_t width, start, pairs;
    int64_t dtype, position_dtype;
    int64_t interleaved, has_inv_freq, inverse;
} cpu_rope_config;

typedef struct cpu_rope_args {
    const void *x, *positions;
    const float *inv_freq;
    const double *frequencies; /* Without inv_freq. Padded to whole vectors. */
    void *y;
    int64_t tokens, heads;
    int64_t rank, dims[CPU_MAX_AXES], strides[CPU_MAX_AXES]; /* From a token to its position. */
    float scale;
} cpu_rope_args;

typedef struct cpu_loss_config {
    int64_t classes, dtype, target_dtype;
} cpu_loss_config;

typedef struct cpu_loss_inputs {
    const void *logits, *targets;
    const uint8_t *mask;        /* May be null, */
    const float *class_weights; /* as may this. */
    cpu_fault *fault;
    int64_t tokens, ignore_index;
    int64_t first_class, vocabulary; /* A row has the config's classes from the first on. */
} cpu_loss_inputs;

typedef struct cpu_loss_args {
    cpu_loss_inputs in;
    float *losses, *weights; /* `weights` may be null. */
} cpu_loss_args;

typedef struct cpu_class_statistics_args {
    cpu_loss_inputs in;
    float *tops, *totals, *picked, *weights; /* The last two may be null. */
} cpu_class_statistics_args;

/* The workspace holds a row of f32. */
typedef struct cpu_loss_backward_args {
    cpu_loss_inputs in;
    const float *seeds;
    const float *tops, *totals; /* Of whole rows, or null if the rows are whole. */
    void *dlogits;
    int64_t seed_stride;
} cpu_loss_backward_args;

typedef struct cpu_loss_total_args {
    const float *losses, *weights;
    float *loss, *weight; /* `weight` may be null. */
    int64_t tokens, mean;
} cpu_loss_total_args;

#endif
