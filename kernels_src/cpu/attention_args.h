/* Configs and arguments of the kernels for attention, its cache and its merges; see args.h. */
#ifndef WEFT_KERNELS_CPU_ATTENTION_ARGS_H
#define WEFT_KERNELS_CPU_ATTENTION_ARGS_H

#include "kernels_src/cpu/args.h"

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

/* See weft_share. */
typedef struct cpu_share {
    int64_t total;
    int64_t start[2], count[2];
} cpu_share;

/* See weft_token_strides. */
typedef struct cpu_token_strides {
    int64_t batch, token;
} cpu_token_strides;

/* A task of `attention` owns up to this many rows, each a query's head, and lists this many keys
 * at a time. */
enum { CPU_ATTENTION_ROWS = 512, CPU_ATTENTION_KEYS = 96 };

/* See weft_fp8_products. */
enum { CPU_UNQUANTISED, CPU_FP8_PER_TENSOR, CPU_FP8_BLOCKS };
enum { CPU_SCALE_Q, CPU_SCALE_K, CPU_SCALE_V, CPU_SCALE_DOUT, CPU_SCALE_DS, CPU_SCALE_COUNT };
enum { CPU_P_SCALE = 256 };

typedef struct cpu_attention_config {
    int64_t key_width, value_width;
    int64_t dtype, out_dtype;
    int64_t paged, has_key_mask;
    int64_t narrow_rows; /* With few queries, how many rows go at once; else 0. */
    int64_t latent, packed_queries, packed_keys;
    int64_t bias_dtype; /* 0 without a bias. */
    int64_t has_softcap, has_slopes, has_sink, has_dropout;
    int64_t fp8;
} cpu_attention_config;

/* With several `parts`, each takes a share of the keys, and the results gain a leading axis. */
typedef struct cpu_attention_args {
    const void *q, *k, *v;
    const float *scales;
    const uint8_t *key_mask;
    void *out;
    float *lse, *row_max; /* Either may be null. */
    int64_t batch, queries, heads, kv_heads, keys, parts;
    int64_t group;      /* Heads per KV head. */
    int64_t block_rows; /* CPU_ATTENTION_ROWS, or half as many. */
    /* A sequence's rows in a block are for the narrow kernel if they are at most this many, and
     * otherwise for the wide one. */
    int64_t narrow_limit;
    int64_t left, right, diagonal;
    int64_t first_head, all_heads;
    cpu_share query_share, key_share; /* Unless paged. */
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

static inline int64_t cpu_blocks_per_kv_head(const cpu_attention_args *args) {
    return (args->queries * args->group + args->block_rows - 1) / args->block_rows;
}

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

/* How `attention_backward` is cut into tasks, of which no two in a launch add to the same sum.
 *
 * A unit is a range of the batch and of the KV heads that shares no gradient with another. Its
 * blocks of rows are dealt to rounds * key_copies strands, and its stripes of keys to rounds *
 * query_copies colours. A task takes one strand and one colour, and each round, which is a launch,
 * pairs them differently. If keys or queries are too few for that, their gradients have several
 * copies, to be summed at the end. */
typedef struct cpu_backward_division {
    int64_t units, unit_entries, unit_kv_heads;
    int64_t rounds, query_copies, key_copies;
    int64_t stripe; /* A multiple of 16 keys. */
} cpu_backward_division;

/* How many pairs of a strand and a colour a round has. */
static inline int64_t cpu_backward_pieces(const cpu_backward_division *division) {
    return division->units * division->rounds * division->query_copies * division->key_copies;
}

/* The kernel has attention's config, where out_dtype is dq's. */
typedef struct cpu_backward_args {
    cpu_attention_args forward; /* Its `out` is dq, which round 0 writes and the others add to. */
    const void *dout;
    const float *lse, *delta;
    float *dk, *dv, *dbias; /* Added to. Any may be null; in the latent form dv is dk. */
    int64_t key_rows;       /* Of k, and of each copy of dk and dv. */
    cpu_backward_division division;
    int64_t round;
} cpu_backward_args;

/* The rows of a matrix over keys and a block's rows are this many vectors apart. A power of two
 * would put a column in few sets of the cache. */
enum { CPU_BACKWARD_PITCH = CPU_ATTENTION_ROWS / CPU_LANES + 1 };

/* What follows attention's workspace, whose `outs` here hold dout. */
typedef struct cpu_backward_layout {
    int64_t query_rows, dout_rows, dq, dscores, factors, weights, gradients, end;
} cpu_backward_layout;

static inline cpu_backward_layout cpu_lay_out_backward(int64_t key_width, int64_t value_width) {
    int64_t keys = CPU_ATTENTION_KEYS + CPU_MAX_TILE_ROWS, spare = CPU_MAX_TILE_VECTORS - 1;
    cpu_backward_layout at;
    at.query_rows = cpu_lay_out_attention(key_width, value_width).end;
    at.dout_rows = at.query_rows + CPU_ATTENTION_ROWS * (cpu_vectors(key_width) + spare);
    at.dq = at.dout_rows + CPU_ATTENTION_ROWS * (cpu_vectors(value_width) + spare);
    at.dscores = at.dq + CPU_ATTENTION_ROWS * cpu_vectors(key_width);
    at.factors = at.dscores + keys * CPU_MAX_TILE_VECTORS;
    at.weights = at.factors + keys * CPU_MAX_TILE_VECTORS;
    at.gradients = at.weights + keys * CPU_BACKWARD_PITCH;
    at.end = at.gradients + keys * CPU_BACKWARD_PITCH;
    return at;
}

typedef struct cpu_sum_copies_config {
    int64_t dtype;
} cpu_sum_copies_config;

/* The copies lie one after the other. Without any, y is zeros. */
typedef struct cpu_sum_copies_args {
    const float *x;
    void *y;
    int64_t copies, elements;
} cpu_sum_copies_args;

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
