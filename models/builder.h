/* Turns a description into a graph. */
#ifndef WEFT_MODELS_BUILDER_H
#define WEFT_MODELS_BUILDER_H

#include "models/catalog.h"
#include "models/description.h"
#include "models/training/form.h"

/* The inputs of a model's graphs, all [B,S] and i32 unless said otherwise. */
#define WEFT_INPUT_IDS "input_ids"
#define WEFT_INPUT_POSITIONS "positions"             /* Never negative. */
#define WEFT_INPUT_KEY_MASK "key_mask"               /* bool */
#define WEFT_INPUT_TARGETS "targets"                 /* Already shifted. */
#define WEFT_INPUT_CACHE_POSITIONS "cache_positions" /* -1 at padding. */
#define WEFT_INPUT_PAGE_TABLE "page_table.%zu"       /* [B,table_width], for each pool. */
#define WEFT_DIM_TOKENS "S"

typedef enum weft_graph_purpose {
    WEFT_FOR_SCORING, /* Every position's logits, with no cache. */
    WEFT_FOR_PREFILL, /* The last position's logits, while it fills an empty cache. */
    WEFT_FOR_EXTEND,  /* The same, for a cache that may already hold tokens. */
    WEFT_FOR_DECODE,  /* One token of each row, against the cache. */
} weft_graph_purpose;

/* Which of a model's graphs to build. */
typedef struct weft_graph_form {
    weft_graph_purpose purpose;
    weft_dtype dtype;
    int64_t batch;
    bool has_key_mask;
    bool has_loss;      /* With a cache, it is each token's, and takes the place of the logits. */
    bool has_gradients; /* Of the loss, for every stored parameter. */
    int64_t page_size, table_width;
    const int64_t *pages;               /* In each pool of the catalog's cache. */
    const weft_training_form *training; /* Or null. Its outputs are the sums of the losses. */
} weft_graph_form;

/* Whether attention reads its keys from the cache, the new ones included. */
static inline bool weft_attends_to_cache(const weft_graph_form *form) {
    return form->purpose == WEFT_FOR_EXTEND || form->purpose == WEFT_FOR_DECODE;
}

/* The graph's outputs are "logits" and perhaps "loss". Its parameters are entered in `catalog`. */
weft_status weft_build_model(const weft_description *description, weft_catalog *catalog,
                             const weft_graph_form *form, weft_graph **out);

/* What the parts build with. Like its graph, it keeps its first error. */
struct weft_model_builder {
    weft_graph *graph;
    const weft_description *description;
    weft_graph_form form;
    int64_t tokens; /* S, for shapes. */
    int64_t layer;  /* -1 outside the layers. */
    weft_value positions, key_mask, cache_positions;
    size_t pool; /* Of the current layer, as is the table. */
    weft_value page_table;
    weft_value selection;           /* The keys that the latest indexer picked. */
    bool in_indexer, in_vocabulary; /* What the weights that it now declares belong to. */
    weft_training_values training;

    weft_status status;
    weft_catalog *catalog;
    weft_table parameters; /* Values by name, so that a tensor used twice is one parameter. */
    weft_table page_tables;
    weft_arena arena;
};

/* A parameter of the current layer, or WEFT_NO_VALUE if the request names no tensor. Operators see
 * it in `dtype`, or else in the activations'. */
weft_value weft_build_stored_as(weft_model_builder *builder, const weft_stored_request *request,
                                weft_dtype dtype);
weft_value weft_build_stored(weft_model_builder *builder, const weft_stored_request *request);
weft_value weft_build_computed(weft_model_builder *builder, const weft_computed_request *request,
                               weft_dtype dtype);

/* Says how many of the latest keys the current layer sees, or 0 for all, before it caches any. */
void weft_build_enter_window(weft_model_builder *builder, int64_t window);

/* Appends x [B,S,heads,width] to the current layer's cache of that name, and returns the cache.
 * A graph without a cache gets WEFT_NO_VALUE. */
weft_value weft_build_cache(weft_model_builder *builder, const char *name, weft_value x,
                            int64_t heads, int64_t width);

/* x as [B,S,heads,width]. */
weft_value weft_build_heads(weft_model_builder *builder, weft_value x, int64_t heads,
                            int64_t width);

/* Where documents are packed, attention takes x [1,S,heads,width] as [S,heads,width], and these
 * arguments. Otherwise they change nothing. */
weft_value weft_build_packed(weft_model_builder *builder, weft_value x, int64_t heads,
                             int64_t width);
#define WEFT_PACKING(builder)                                                \
    WEFT_TEXT("layout", (builder)->training.document_ends ? "thd" : "bshd"), \
        WEFT_IN("cu_seqlens_q", (builder)->training.document_ends),          \
        WEFT_IN("cu_seqlens_q_padded", (builder)->training.document_rows)

/* A run of the last axis. */
weft_value weft_build_channels(weft_model_builder *builder, weft_value x, int64_t start,
                               int64_t count);

/* An activation times `factor`, in `dtype`. It adds no node where that is `x` itself. */
weft_value weft_build_scaled(weft_model_builder *builder, weft_value x, double factor,
                             weft_dtype dtype);

#endif
