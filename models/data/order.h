/* The order of one epoch. Checkpoints store only a place in it, so it must never change.
 *
 * Its words are, for whole sequences, their numbers. For a stream they are the documents' numbers,
 * and then for each example a place among those and the tokens to skip in that document. */
#ifndef WEFT_MODELS_DATA_ORDER_H
#define WEFT_MODELS_DATA_ORDER_H

#include "models/data/dataset.h"

/* All that decides an order, but the epoch. */
typedef struct weft_order_rule {
    const weft_dataset *dataset;
    int64_t length; /* Of an example. */
    uint64_t seed;
    bool in_order;
} weft_order_rule;

static inline bool weft_is_stream(const weft_order_rule *rule) {
    return rule->length != rule->dataset->packed_length;
}

int64_t weft_order_examples(const weft_order_rule *rule);
size_t weft_order_words(const weft_order_rule *rule);
uint64_t weft_order_key(const weft_order_rule *rule);
void weft_order_build(const weft_order_rule *rule, int64_t epoch, int64_t *words);

#endif
