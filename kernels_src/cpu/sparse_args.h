/* The arguments and workspaces of the sparse kernels. See weft_sparse. */
#ifndef WEFT_KERNELS_CPU_SPARSE_ARGS_H
#define WEFT_KERNELS_CPU_SPARSE_ARGS_H

#include "kernels_src/cpu/token_args.h"

/* Keys are listed this many at a time. Every register tile's rows divide it. */
enum { CPU_SPARSE_KEYS = 96 };

/* See WEFT_INDEX_FAULT. */
#define CPU_INDEX_FAULT ((int64_t)1 << 40)

typedef struct cpu_sparse_config {
    int64_t key_width, value_width, dtype, out_dtype;
    int64_t panel; /* The heads that are worked on at once: a power of two. */
} cpu_sparse_config;

/* A unit is one query and one KV head, whose `group` heads make `panels` panels. Units are numbered
 * by entry of the batch, then KV head, then query. */
typedef struct cpu_sparse_args {
    cpu_tokens tokens;
    const void *q, *k, *v, *sink_k, *sink_v;
    const int32_t *indices;
    cpu_fault *fault;
    int64_t kv_heads, group, slots, sinks;
    int64_t causal, latent, latent_sinks;
    int64_t panels, head_parts; /* A unit's panels are shared among that many tasks. */
    float scale, sink_scale;
} cpu_sparse_args;

/* Each of the `slot_parts` has results of its own, one after the other. The last has the sinks. */
typedef struct cpu_sparse_forward_args {
    cpu_sparse_args in;
    void *out;
    float *lse, *slots_lse; /* Either may be null. */
    int64_t slot_parts;
} cpu_sparse_forward_args;

/* What a unit's backward pass leaves for `sparse_scatter`, in vectors from the start of its record:
 * a cpu_sparse_entries, then the weights p and the scaled dz, each [entries,heads]. */
typedef struct cpu_sparse_record {
    int64_t heads, weights, slopes, end;
} cpu_sparse_record;

/* The used slots come first, then the sinks. Each has its row of dk, or of dsinks. */
typedef struct cpu_sparse_entries {
    int64_t count, slots;
    int64_t rows[];
} cpu_sparse_entries;

/* Both kernels of the backward pass, which take `units` from `first_unit` on. */
typedef struct cpu_sparse_backward_args {
    cpu_sparse_args in;
    const void *dout;
    const float *lse, *delta, *slots_lse, *dslots_lse; /* The last two may be null. */
    void *dq;
    float *dk, *dv, *dsinks; /* Any may be null, and so are the records if all are. */
    void *records;
    cpu_sparse_record record;
    int64_t first_unit, units;
    int64_t colours, channel_parts; /* A scatter task owns some channels of one colour's rows. */
} cpu_sparse_backward_args;

typedef struct cpu_sparse_loss_args {
    cpu_sparse_args in;
    const float *scores;
    float *losses, *dscores; /* One for each query; and null if not wanted. */
    double coeff;
    int64_t mean;
} cpu_sparse_loss_args;

/* Offsets in a thread's workspace, in vectors. */
typedef struct cpu_sparse_layout {
    int64_t scores, products, staged_keys, staged_values, queries, douts, sums, statistics, end;
} cpu_sparse_layout;

enum { CPU_SPARSE_STATISTICS = 4 }; /* For each head. */

/* Wide panels broadcast a key's channels, which they can do in place only with f32. */
static inline int64_t cpu_sparse_stages(const cpu_sparse_config *config) {
    return config->panel >= CPU_LANES && config->dtype != CPU_F32;
}

static inline cpu_sparse_layout cpu_lay_out_sparse(const cpu_sparse_config *config,
                                                   int64_t panels) {
    int64_t heads = panels * config->panel, staged = cpu_sparse_stages(config) * CPU_SPARSE_KEYS;
    int64_t keys = cpu_vectors(config->key_width), values = cpu_vectors(config->value_width);
    cpu_sparse_layout at = {.products = cpu_vectors(CPU_SPARSE_KEYS * config->panel)};
    at.staged_keys = 2 * at.products;
    at.staged_values = at.staged_keys + staged * cpu_staged_pitch(config->key_width);
    at.queries = at.staged_values + staged * cpu_staged_pitch(config->value_width);
    at.douts = at.queries + heads * keys;
    at.sums = at.douts + heads * values;
    at.statistics = at.sums + heads * (keys > values ? keys : values);
    at.end = at.statistics + panels * CPU_SPARSE_STATISTICS * cpu_vectors(config->panel);
    return at;
}

/* The loss keeps one panel's logits for all slots, in this many vectors. After the workspace above
 * come those of all panels, as many for the targets, and a float for each slot. */
static inline int64_t cpu_loss_panel_vectors(const cpu_sparse_config *config, int64_t slots) {
    return cpu_vectors(slots) * config->panel;
}

/* The scatter packs a unit's q and dout in groups of the register tile's columns. */
static inline int64_t cpu_scatter_vectors(int64_t width, int64_t group) {
    return (cpu_vectors(width) + CPU_MAX_TILE_VECTORS) * group;
}

#endif
