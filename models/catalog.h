/* A model's parameters, and the stored tensors behind each. Graphs fill it as they are built, so
 * the builder is the only code that knows which tensors a description needs. */
#ifndef WEFT_MODELS_CATALOG_H
#define WEFT_MODELS_CATALOG_H

#include "base/array.h"
#include "base/random.h"
#include "base/table.h"
#include "models/cache/layout.h"
#include "models/checkpoint.h"
#include "runtime/consensus.h"

#include <weft/runtime.h>

enum { WEFT_MAX_JOINED = 2 };

/* A matrix has two axes and the others one. The role also sets the size of random values. */
typedef enum weft_role {
    WEFT_ROLE_MATRIX,
    WEFT_ROLE_GAIN,
    WEFT_ROLE_BIAS,
    WEFT_ROLE_COMPUTED,
} weft_role;

#define WEFT_EXPERT_MARK "{expert}"

/* `pattern` with `number` for each `mark`, or null when memory runs out. */
const char *weft_numbered_name(weft_arena *arena, const char *pattern, const char *mark,
                               int64_t number);

/* Stored tensors of one shape, joined along axis 0. With `experts`, the parameter has a first axis
 * of so many, and the joining is within each. A name with WEFT_EXPERT_MARK then stands for a tensor
 * per expert, and any other name for one tensor that has that axis too. */
typedef struct weft_stored_request {
    weft_role role;
    const char *names[WEFT_MAX_JOINED]; /* Null after the last. */
    int64_t shape[2];                   /* Of each, for one expert, as the graph sees it. */
    bool transposed;
    int64_t experts;
    bool frozen; /* It has no gradient. */
    bool never_decays, of_indexer, of_vocabulary;
    weft_dtype dtype; /* In which operators see it. */
    bool quantisable; /* Without a checkpoint, an FP8 model quantises it, as it does experts. */
} weft_stored_request;

typedef enum weft_quantisation_kind {
    WEFT_UNQUANTISED,
    WEFT_QUANTISED_MXFP4, /* T is stored as T_blocks and T_scales. */
    WEFT_QUANTISED_FP8,   /* T has T_scale_inv beside it. */
} weft_quantisation_kind;

/* How a model's matrices may be stored. Those without scales are plain. */
typedef struct weft_quantisation {
    weft_quantisation_kind kind;
    int64_t block[2]; /* The rows and columns of an FP8 block. */
} weft_quantisation;

/* WEFT_DTYPE_NONE if kernels have no encoding for it. */
weft_dtype weft_quantisation_encoding(const weft_quantisation *quantisation);

/* An f32 vector that follows from the description. Its `settings` identify it. */
typedef struct weft_computed_request {
    const char *name;
    int64_t count, most; /* A larger count is refused. */
    double (*element)(const void *settings, int64_t index);
    const void *settings;
} weft_computed_request;

/* The stored tensor that a part is, or is one expert of. */
typedef struct weft_part_origin {
    const char *name;
    int64_t stack; /* The tensor's experts, or 0 if it has no such axis. */
    int64_t place; /* Which of them this is. */
} weft_part_origin;

typedef struct weft_catalog_entry {
    const char *name;
    weft_role role;
    size_t index;
    weft_dtype storage, dtype;
    bool has_gradient, decays, of_indexer;
    weft_sharing sharing;
    int rank;
    int64_t shape[3];

    bool transposed;
    int64_t experts;
    size_t part_count;
    weft_part_origin *origins;
    weft_scaled_matrix *parts; /* Their data is null until there are weights. */
    int64_t part_shape[2], strides[2], code_shape[2], scale_shape[2]; /* What the parts point at. */
    weft_random_matrix *random; /* Stands for the parts of a quantised entry that was drawn. */
} weft_catalog_entry;

static inline int64_t weft_entry_elements(const weft_catalog_entry *entry) {
    int64_t count = 1;
    for (int axis = 0; axis < entry->rank; axis++)
        count *= entry->shape[axis];
    return count;
}

static inline bool weft_has_scales(const weft_scaled_matrix *part) {
    return part->scales.ndim > 0;
}

typedef struct weft_catalog {
    const weft_checkpoint *checkpoint; /* Or null. */
    weft_dtype storage;                /* Of every plain tensor, if there is no checkpoint. */
    weft_quantisation quantisation;
    bool shares_experts, shares_vocabulary, shares_matrices; /* Among the ranks. */
    WEFT_ARRAY(weft_catalog_entry *) entries;
    size_t part_count; /* Of all the stored entries. */
    weft_table by_name, by_settings, used_tensors;
    weft_cache_layout cache;
    void *drawn; /* The data of random weights. Only the pages that were drawn take memory. */
    size_t drawn_bytes;
    int drawn_shares; /* It has one of so many shares, or nothing yet. */
    weft_arena arena;
} weft_catalog;

/* These find an entry or add it. A new one is checked against the checkpoint. */
weft_status weft_catalog_stored(weft_catalog *catalog, const weft_stored_request *request,
                                const weft_catalog_entry **out);
weft_status weft_catalog_computed(weft_catalog *catalog, const weft_computed_request *request,
                                  const weft_catalog_entry **out);

/* Gives random data to the entries of a catalog without a checkpoint. A tensor's values depend on
 * the seed and its name alone. */
weft_status weft_catalog_draw(weft_catalog *catalog, uint64_t seed);

/* The same values, but of an entry that ranks share, only the rows of one share. */
weft_status weft_catalog_draw_share(weft_catalog *catalog, uint64_t seed, weft_process_share share);

/* Gives the entries the addresses of their random data, and draws nothing. */
weft_status weft_catalog_place_random(weft_catalog *catalog);

/* An integer could overflow, and whatever fits in memory is exact. */
typedef struct weft_drawn_bytes {
    double shared, common; /* What processes share out, and what each of them draws. */
} weft_drawn_bytes;
weft_drawn_bytes weft_catalog_drawn_bytes(const weft_catalog *catalog);

/* Defines every entry in `weights`, which the catalog must outlive. */
weft_status weft_catalog_bind(const weft_catalog *catalog, weft_weights *weights);

void weft_catalog_release(weft_catalog *catalog);

#endif
