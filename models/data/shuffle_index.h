/* An epoch's order, shared through a file beside the data set where that works. */
#ifndef WEFT_MODELS_DATA_SHUFFLE_INDEX_H
#define WEFT_MODELS_DATA_SHUFFLE_INDEX_H

#include "models/data/order.h"

typedef struct weft_shuffle_index {
    const int64_t *words; /* Null if none is loaded; else in one of the two below. */
    weft_mapping file;
    int64_t *memory;
    int64_t epoch;
} weft_shuffle_index;

/* Replaces the index with that epoch's. Rank 0 builds it, and the others wait for that. The context
 * may be null. */
weft_status weft_shuffle_index_load(weft_context *context, const weft_order_rule *rule,
                                    int64_t epoch, weft_shuffle_index *index);
void weft_shuffle_index_release(weft_shuffle_index *index);

#endif
