/* The one argument of each CUDA kernel. Both C and NVRTC read this file, so it includes nothing.
 * Offsets and strides count elements unless their names say bytes. */
#ifndef WEFT_KERNELS_CUDA_ARGS_H
#define WEFT_KERNELS_CUDA_ARGS_H

enum {
    WEFT_CUDA_MAX_AXES = 9,
    WEFT_CUDA_MAX_OPERANDS = 12,
    WEFT_CUDA_MAX_EXTRAS = 4,
    WEFT_CUDA_MAX_PIECES = 32,
};

/* Laid out as weft_fault. */
typedef struct weft_cuda_fault {
    long long raised, index;
} weft_cuda_fault;

typedef struct weft_cuda_indices {
    const void *data;
    int is_i64; /* Otherwise i32. */
} weft_cuda_indices;

/* The innermost axis is cut into runs, and each thread computes one. */
typedef struct weft_cuda_map_args {
    void *y;
    long long runs, width;
    int rank;
    long long dims[WEFT_CUDA_MAX_AXES]; /* The innermost counts runs. */
    const void *operands[WEFT_CUDA_MAX_OPERANDS];
    long long offsets[WEFT_CUDA_MAX_OPERANDS];
    long long strides[WEFT_CUDA_MAX_OPERANDS][WEFT_CUDA_MAX_AXES]; /* The innermost is per run. */
} weft_cuda_map_args;

/* A unit is the 1, 2, 4, 8 or 16 bytes that a thread moves at once. */
typedef struct weft_cuda_piece {
    const void *from;
    long long to_offset, from_offset, to_pitch, from_pitch; /* In units. */
    long long units, row_units;
    int unit_bytes;
} weft_cuda_piece;

typedef struct weft_cuda_copy_args {
    void *to;
    weft_cuda_piece pieces[WEFT_CUDA_MAX_PIECES];
} weft_cuda_copy_args;

typedef struct weft_cuda_linear_args {
    const void *x, *w, *bias; /* The bias may be null. */
    void *y;
    const void *extras[WEFT_CUDA_MAX_EXTRAS];
    long long extra_row_strides[WEFT_CUDA_MAX_EXTRAS];
    long long rows;
    int depth, features, columns;
    int row_tiles, feature_tiles;
} weft_cuda_linear_args;

typedef struct weft_cuda_embedding_args {
    weft_cuda_indices ids;
    const void *table;
    void *y;
    weft_cuda_fault *fault;
    long long tokens, vocabulary, row_runs;
} weft_cuda_embedding_args;

typedef struct weft_cuda_norm_args {
    const void *x, *weight, *bias; /* The bias may be null. */
    void *y;
    long long rows;
    int width;
    float eps, weight_offset;
} weft_cuda_norm_args;

/* A thread takes one slot of a few heads: a run of pairs, or a run of channels that are copied. */
typedef struct weft_cuda_rope_args {
    const void *x;
    weft_cuda_indices positions;
    const float *inv_freq;
    const double *frequencies; /* Used if inv_freq is null. */
    void *y;
    long long tokens;
    int heads, head_groups, slots, width, start, pairs;
    float scale;
    int rank;
    long long dims[WEFT_CUDA_MAX_AXES], strides[WEFT_CUDA_MAX_AXES];
} weft_cuda_rope_args;

typedef struct weft_cuda_loss_args {
    const void *logits;
    weft_cuda_indices targets;
    const unsigned char *mask;  /* May be null, */
    const float *class_weights; /* as may this */
    float *losses, *weights;    /* and the weights. */
    weft_cuda_fault *fault;
    long long classes, ignore_index;
} weft_cuda_loss_args;

typedef struct weft_cuda_loss_total_args {
    const float *losses, *weights;
    float *loss, *weight; /* The weight may be null. */
    long long tokens;
    int is_mean;
} weft_cuda_loss_total_args;

typedef struct weft_cuda_pages {
    const int *table, *positions;
    weft_cuda_fault *fault;
    int count, table_width;
    int page_size, first_slot, slot_count;
} weft_cuda_pages;

/* The queries or the keys of packed sequences, as in weft_packing. */
typedef struct weft_cuda_packed_side {
    const int *lengths, *starts; /* Null for shared keys. */
    int tokens;                  /* On all ranks. */
    int longest;                 /* The most that the bias covers. */
} weft_cuda_packed_side;

typedef struct weft_cuda_packing {
    weft_cuda_packed_side queries, keys;
    weft_cuda_fault *fault;
    int sequences;
} weft_cuda_packing;

typedef struct weft_cuda_bias {
    const void *data;
    long long batch_stride, head_stride, query_stride;
} weft_cuda_bias;

typedef struct weft_cuda_dropout {
    const long long *rng;
    unsigned threshold;
    float gain;
} weft_cuda_dropout;

/* With several splits of the keys, `out`, `lse` and `row_max` have one part for each. */
typedef struct weft_cuda_attention_args {
    const void *q, *k, *v;
    const unsigned char *key_mask;
    weft_cuda_pages pages;
    weft_cuda_packing packing;
    weft_cuda_bias bias;
    weft_cuda_dropout dropout;
    const float *slopes, *sinks;
    long long slope_stride;
    void *out;
    float *lse, *row_max; /* Either may be null. */
    long long queries;
    long long part_rows; /* Batch times queries times heads. */
    /* Unless paged, the queries are two runs, and unsharded, query i is i + its run's shift. */
    long long first_run, shifts[2];
    /* These count rows of one head. The batch strides are 0 if the sequences are packed. */
    long long query_batch_stride, query_stride, key_batch_stride, mask_batch_stride;
    int key_stride;
    int kv_heads, group, key_width, value_width;
    int value_pitch; /* The width of the tensor that holds the values. */
    int keys;        /* Of one sequence or of all packed ones, on this rank. */
    int diagonal, left, right;
    int row_tiles, kv_streams; /* The latter is batch times kv_heads. */
    int out_is_f32;
    float scale, softcap, scale_over_softcap;
} weft_cuda_attention_args;

typedef struct weft_cuda_append_args {
    void *cache;
    const void *x;
    weft_cuda_pages pages;
    long long units, sequence_tokens;
    int kv_heads, row_units, unit_bytes;
} weft_cuda_append_args;

/* These point at the first two parts. Further ones follow at the same distance. */
typedef struct weft_cuda_merge_args {
    const void *outs[2];
    const float *lses[2];
    void *out;
    float *lse; /* May be null. */
    long long rows;
    int parts, width;
} weft_cuda_merge_args;

typedef struct weft_cuda_column_max_args {
    const float *x;
    float *y;
    long long rows;
} weft_cuda_column_max_args;

#endif
