/* A model's parameters, and the stored tensors behind each. Graphs fill it as they are built, so
 * the builder is the only code that knows which tensors a description needs. */
#ifndef WEFT_MODELS_CATALOG_H
#define WEFT_MODELS_CATALOG_H

#include "base/array.h"
#include "base/table.h"
#include "models/checkpoint.h"

#include <weft/runtime.h>

enum { WEFT_MAX_JOINED = 2 };

/* A matrix has two axes and the others one. The role also sets the size of random values. */
typedef enum weft_role {
    WEFT_ROLE_MATRIX,
    WEFT_ROLE_GAIN,
    WEFT_ROLE_BIAS,
    WEFT_ROLE_COMPUTED,
} weft_role;

/* Stored tensors of one shape, joined along axis 0. */
typedef struct weft_stored_request {
    weft_role role;
    const char *names[WEFT_MAX_JOINED]; /* Null after the last. */
    int64_t shape[2];                   /* Of each, as the graph sees it. */
    bool transposed;
} weft_stored_request;

/* An f32 vector that follows from the description. Its `settings` identify it. */
typedef struct weft_computed_request {
    const char *name;
    int64_t count;
    double (*element)(const void *settings, int64_t index);
    const void *settings;
} weft_computed_request;

typedef struct weft_catalog_entry {
    const char *name;
    weft_role role;
    weft_dtype storage;
    int rank;
    int64_t shape[2], part_shape[2], strides[2];
    size_t part_count;
    const char *part_names[WEFT_MAX_JOINED];
    DLTensor parts[WEFT_MAX_JOINED]; /* Their data is null until there are weights. */
} weft_catalog_entry;

typedef struct weft_catalog {
    const weft_checkpoint *checkpoint; /* Or null; then every tensor has the dtype `storage`. */
    weft_dtype storage;
    WEFT_ARRAY(weft_catalog_entry *) entries;
    weft_table by_name, by_settings, used_tensors;
    void *drawn; /* The data of random weights. */
    weft_arena arena;
} weft_catalog;

/* These find an entry or add it. A new one is checked against the checkpoint. */
weft_status weft_catalog_stored(weft_catalog *catalog, const weft_stored_request *request,
                                const weft_catalog_entry **out);
weft_status weft_catalog_computed(weft_catalog *catalog, const weft_computed_request *request,
                                  const weft_catalog_entry **out);

/* Refuses the checkpoint if no entry uses a ".weight" that starts with `length` bytes of `prefix`.
 */
weft_status weft_catalog_refuse_unused_weights(const weft_catalog *catalog, const char *prefix,
                                               size_t length);

/* The same for the ".bias" beside each ".weight" that is in use. */
weft_status weft_catalog_refuse_unused_biases(weft_catalog *catalog);

/* Gives random data to the entries of a catalog without a checkpoint. A tensor's values depend on
 * the seed and its name alone. */
weft_status weft_catalog_draw(weft_catalog *catalog, uint64_t seed);

/* Defines every entry in `weights`, which the catalog must outlive. */
weft_status weft_catalog_bind(const weft_catalog *catalog, weft_weights *weights);

void weft_catalog_release(weft_catalog *catalog);

#endif
