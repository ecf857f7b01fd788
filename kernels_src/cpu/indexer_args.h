/* Arguments of the indexer's kernels; see args.h. */
#ifndef WEFT_KERNELS_CPU_INDEXER_ARGS_H
#define WEFT_KERNELS_CPU_INDEXER_ARGS_H

#include "kernels_src/cpu/token_args.h"

enum {
    CPU_INDEXER_QUERIES = 32, /* The most that share a pass over the keys. */
    CPU_INDEXER_PANELS = 3,   /* Of the keys that the backward pass takes at a time. */
};

typedef struct cpu_indexer_config {
    int64_t heads, width, dtype;
} cpu_indexer_config;

typedef struct cpu_indexer_inputs {
    const void *q, *k, *weights;
    cpu_tokens tokens;
    int64_t causal;
    float scale;
} cpu_indexer_inputs;

/* Rows of `top_k` winners, chosen with lists of `capacity` candidates. */
typedef struct cpu_choice {
    int32_t *indices;
    float *scores; /* May be null. */
    int64_t top_k, capacity;
} cpu_choice;

/* A list that is cut down only when it has doubled costs a constant time for each key. */
static inline int64_t cpu_list_capacity(int64_t top_k) {
    return (2 * cpu_vectors(top_k) + 4) * CPU_LANES;
}

/* With several `parts`, each takes a share of a query's keys and has its own row of the choice. */
typedef struct cpu_indexer_args {
    cpu_indexer_inputs in;
    const uint8_t *key_mask; /* May be null. */
    cpu_choice choice;
    int64_t block_queries, parts;
} cpu_indexer_args;

/* The parts of a row follow each other, and have `offered` slots in all. */
typedef struct cpu_indexer_merge_args {
    const int32_t *indices;
    const float *scores;
    cpu_choice choice;
    int64_t rows, offered;
} cpu_indexer_merge_args;

/* See `merge_choices`. The workspace holds CPU_CHOICE_LISTS lists. */
enum { CPU_CHOICE_LISTS = 3 };
typedef struct cpu_merge_choices_args {
    const int32_t *indices;
    const float *scores;
    cpu_choice choice;
    int64_t rows, parts;
} cpu_merge_choices_args;

/* Each entry of the batch is dealt to `copies` tasks, each of which adds to its own copy of dk. */
typedef struct cpu_indexer_backward_args {
    cpu_indexer_inputs in;
    const int32_t *indices;
    const float *dscores;
    void *dq, *dweights; /* The latter may be null, and so may dk. */
    float *dk;
    int64_t top_k, copies;
} cpu_indexer_backward_args;

/* The rest gives the parts of a workspace, in vectors. First, a transposed panel of keys. */
static inline int64_t cpu_indexer_panel(const cpu_indexer_config *config) {
    return cpu_vectors(config->width) * CPU_LANES * CPU_MAX_TILE_VECTORS;
}

/* One query's heads, and then their weights. */
static inline int64_t cpu_indexer_query(const cpu_indexer_config *config) {
    return config->heads * cpu_vectors(config->width) + cpu_vectors(config->heads);
}

static inline int64_t cpu_indexer_list(const cpu_choice *choice) {
    return 2 * cpu_vectors(choice->capacity);
}

typedef struct cpu_indexer_backward_layout {
    int64_t query, packed_query, packed_keys, ddots, dq, dweights, end;
} cpu_indexer_backward_layout;

/* The panel comes first. */
static inline cpu_indexer_backward_layout
cpu_lay_out_indexer_backward(const cpu_indexer_config *config) {
    int64_t row = cpu_vectors(config->width) + CPU_MAX_TILE_VECTORS - 1;
    int64_t key_vectors = (int64_t)CPU_INDEXER_PANELS * CPU_MAX_TILE_VECTORS;
    cpu_indexer_backward_layout at;
    at.query = cpu_indexer_panel(config);
    at.packed_query = at.query + cpu_indexer_query(config);
    at.packed_keys = at.packed_query + config->heads * row;
    at.ddots = at.packed_keys + key_vectors * CPU_LANES * row;
    at.dq = at.ddots + config->heads * key_vectors;
    at.dweights = at.dq + config->heads * row;
    at.end = at.dweights + config->heads;
    return at;
}

#endif
