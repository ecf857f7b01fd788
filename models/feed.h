/* The host arrays behind the inputs of one of a model's graphs. */
#ifndef WEFT_MODELS_FEED_H
#define WEFT_MODELS_FEED_H

#include "models/builder.h"

enum { WEFT_IGNORED_LABEL = -100 };

/* What the names of seeds and gradients start with. */
#define WEFT_GRAD "grad."

/* The loss's seed, which is 1. The logits get none. */
weft_tensor weft_loss_seed(void);

/* It points into itself, so it must stay where it is. A zeroed one can be released. */
typedef struct weft_feed {
    int64_t shape[2], table_shape[2];
    int32_t *ids, *positions;
    int32_t *targets, *cache_positions; /* Null where the graph has no such input. */
    bool *key_mask;
    int32_t **page_tables; /* For each pool. */
    weft_tensor *tensors;
    size_t count;
    weft_arena arena;
} weft_feed;

/* All tokens start as padding. A graph without a cache has no pools. */
weft_status weft_feed_create(const weft_graph_form *form, int64_t tokens, size_t pools,
                             weft_feed *out);
void weft_feed_release(weft_feed *feed);

/* Sets the token at flat `index` of [B,S]. A negative position makes it padding. */
void weft_feed_set(weft_feed *feed, int64_t index, int32_t id, int64_t position);

#endif
