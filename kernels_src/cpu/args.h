/* What the host and the CPU kernels agree on.
 *
 * A kernel has a `config`, which becomes a constant before it is compiled and so holds only
 * int64_t, and `args`, which it reads on each launch. Strides and offsets count elements. */
#ifndef WEFT_KERNELS_CPU_ARGS_H
#define WEFT_KERNELS_CPU_ARGS_H

#include <stdint.h>

enum { CPU_LANES = 16, CPU_MAX_AXES = 9, CPU_MAX_OPERANDS = 12 };

/* The values of weft_dtype. */
enum { CPU_F32 = 1, CPU_F16, CPU_BF16, CPU_I32, CPU_I64, CPU_BOOL, CPU_F8E4M3 };

/* A kernel runs once per task, with a 64-byte aligned workspace that no other thread is using. */
typedef void cpu_kernel(const void *args, int64_t task, int64_t tasks, void *workspace);

enum { CPU_MAX_TILE_ROWS = 6, CPU_MAX_TILE_VECTORS = 4 };

/* A second constant of every kernel. */
typedef struct cpu_machine {
    int64_t tile_rows, tile_vectors; /* The block of sums that fits in registers. */
    int64_t converts_f16;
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

typedef struct cpu_copy_args {
    char *to;
    const char *from;
    int64_t to_pitch, from_pitch, rows, row_bytes;
} cpu_copy_args;

enum { CPU_MAX_EXTRAS = 4, CPU_EPILOGUE_EXTRA = 2 };

/* `gemm` works on strips of this many features, and on blocks of at most this size. */
enum { CPU_STRIP = 64, CPU_GEMM_ROWS = 516, CPU_GEMM_DEPTH = 768 };

typedef struct cpu_linear_config {
    int64_t depth;
    int64_t dtype, weight_dtype, out_dtype;
    int64_t has_bias;
    int64_t halves; /* Features per column: 2 for a gate and its up, else 1. */
    int64_t extra_count;
    cpu_operand extras[CPU_MAX_EXTRAS];
    int64_t interleaved;
    int64_t rows_at_once; /* `gemv` only. */
} cpu_linear_config;

typedef struct cpu_linear_args {
    const void *x, *w, *bias;
    void *y;
    int64_t rows, columns;
    struct {
        const void *data;
        int64_t row_stride;
    } extras[CPU_MAX_EXTRAS];
} cpu_linear_args;

typedef struct cpu_gemm_workspace {
    float strip[CPU_GEMM_DEPTH * CPU_STRIP];
    float sums[CPU_GEMM_ROWS * CPU_STRIP];
    float x[CPU_MAX_TILE_ROWS][CPU_GEMM_DEPTH];
} cpu_gemm_workspace;

typedef struct cpu_embedding_config {
    int64_t width, id_dtype, table_dtype, dtype;
} cpu_embedding_config;

typedef struct cpu_embedding_args {
    const void *ids, *table;
    void *y;
    cpu_fault *fault;
    int64_t tokens, vocabulary;
} cpu_embedding_args;

typedef struct cpu_norm_config {
    int64_t width, dtype, centred, has_bias;
} cpu_norm_config;

typedef struct cpu_norm_args {
    const void *x, *weight, *bias;
    void *y;
    int64_t rows;
    float eps, weight_offset;
} cpu_norm_args;

typedef struct cpu_rope_config {
    int64_t width, start, pairs;
    int64_t dtype, position_dtype;
    int64_t interleaved, has_inv_freq;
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

/* `mask`, `class_weights` and `weights` may be null. */
typedef struct cpu_loss_args {
    const void *logits, *targets;
    const uint8_t *mask;
    const float *class_weights;
    float *losses, *weights;
    cpu_fault *fault;
    int64_t tokens, ignore_index;
} cpu_loss_args;

typedef struct cpu_loss_total_args {
    const float *losses, *weights;
    float *loss, *weight; /* `weight` may be null. */
    int64_t tokens, mean;
} cpu_loss_total_args;

/* See weft_paging. */
typedef struct cpu_paging {
    const int32_t *table, *positions;
    cpu_fault *fault;
    int64_t pages, table_width;
    int64_t page_size, first_slot, slot_count;
} cpu_paging;

/* The queries' or the keys' half of a weft_packing. */
typedef struct cpu_packed_side {
    const int32_t *lengths, *starts;
    int64_t rows;    /* Of all ranks. */
    int64_t longest; /* The most tokens of a sequence that the bias covers. */
} cpu_packed_side;

typedef struct cpu_packing {
    cpu_packed_side queries, keys;
    cpu_fault *fault;
    int64_t sequences;
} cpu_packing;

/* See weft_token_strides. */
typedef struct cpu_token_strides {
    int64_t batch, token;
} cpu_token_strides;

/* A task of `attention` owns up to this many rows, each a query's head, and lists this many keys
 * at a time. */
enum { CPU_ATTENTION_ROWS = 128, CPU_ATTENTION_KEYS = 96 };

typedef struct cpu_attention_config {
    int64_t key_width, value_width;
    int64_t dtype, out_dtype;
    int64_t paged, has_key_mask;
    int64_t narrow_rows; /* With few queries, how many rows go at once; else 0. */
    int64_t latent, packed_queries, packed_keys;
    int64_t bias_dtype; /* 0 without a bias. */
    int64_t has_softcap, has_slopes, has_sink, has_dropout;
} cpu_attention_config;

/* With several `parts`, each takes a share of the keys, and the results gain a leading axis. */
typedef struct cpu_attention_args {
    const void *q, *k, *v;
    const uint8_t *key_mask;
    void *out;
    float *lse, *row_max; /* Either may be null. */
    int64_t batch, queries, heads, kv_heads, keys, parts;
    int64_t group; /* Heads per KV head. */
    int64_t left, right, diagonal;
    /* Unless paged: queries before `first_count` have global indices from the first of these, and
     * the others from the second. */
    int64_t first_count, query_starts[2];
    cpu_token_strides query_strides, key_strides;
    cpu_paging paging;
    cpu_packing packing;
    const void *bias;
    struct {
        int64_t batch, head, query;
    } bias_strides;
    const float *slopes;
    int64_t slope_stride;
    const float *sinks;  /* Null for sinks of 0. */
    const uint64_t *rng; /* The seed and the offset. */
    uint32_t drop_threshold;
    float scale, softcap, inverse_softcap, keep_scale;
} cpu_attention_args;

/* Where each part of the workspace starts, in vectors. */
typedef struct cpu_attention_layout {
    int64_t queries, outs, scores, keys, values, end;
} cpu_attention_layout;

static inline cpu_attention_layout cpu_lay_out_attention(int64_t key_width, int64_t value_width) {
    /* A tile of keys may reach past the end of the list. */
    int64_t keys = CPU_ATTENTION_KEYS + CPU_MAX_TILE_ROWS;
    cpu_attention_layout at;
    at.queries = 0;
    at.outs = at.queries + CPU_ATTENTION_ROWS * cpu_vectors(key_width);
    at.scores = at.outs + CPU_ATTENTION_ROWS * cpu_vectors(value_width);
    at.keys = at.scores + keys * CPU_MAX_TILE_VECTORS;
    at.values = at.keys + keys * cpu_vectors(key_width);
    at.end = at.values + keys * cpu_vectors(value_width);
    return at;
}

typedef struct cpu_column_max_args {
    const float *x;
    float *y;
    int64_t rows, columns;
} cpu_column_max_args;

typedef struct cpu_append_config {
    int64_t row_bytes;
} cpu_append_config;

typedef struct cpu_append_args {
    char *cache;
    const char *x;
    int64_t batch, queries, kv_heads;
    cpu_paging paging;
} cpu_append_args;

typedef struct cpu_merge_config {
    int64_t width, part_dtype, dtype;
} cpu_merge_config;

/* The first two parts. Any others follow at the same spacing. The workspace is a vector a part. */
typedef struct cpu_merge_args {
    const void *outs[2], *lses[2];
    void *out;
    float *lse; /* May be null. */
    int64_t parts, rows;
} cpu_merge_args;

#endif
