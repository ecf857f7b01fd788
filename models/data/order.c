#include "models/data/order.h"

#include "base/array.h"
#include "base/random.h"

#include <xxhash.h>

int64_t weft_order_examples(const weft_order_rule *rule) {
    const weft_dataset *d = rule->dataset;
    return weft_is_stream(rule) ? weft_ceil_div(d->token_count - 1, rule->length)
                                : d->sequence_count;
}

size_t weft_order_words(const weft_order_rule *rule) {
    int64_t examples = weft_order_examples(rule);
    return (size_t)(weft_is_stream(rule) ? rule->dataset->document_count + 2 * examples : examples);
}

uint64_t weft_order_key(const weft_order_rule *rule) {
    uint64_t parts[] = {rule->dataset->fingerprint, (uint64_t)rule->length, rule->in_order,
                        rule->in_order ? 0 : rule->seed};
    return XXH3_64bits(parts, sizeof parts);
}

/* Fisher and Yates's, on items of `width` words. The remainder's bias is below count / 2^64. */
static void shuffle(int64_t *words, int64_t count, int64_t width, uint64_t *state) {
    for (int64_t last = count - 1; last > 0; last--) {
        int64_t other = (int64_t)(weft_random_bits(state) % (uint64_t)(last + 1));
        for (int64_t k = 0; k < width; k++) {
            int64_t held = words[last * width + k];
            words[last * width + k] = words[other * width + k];
            words[other * width + k] = held;
        }
    }
}

static void cut_stream(const weft_order_rule *rule, const int64_t *documents, int64_t *starts) {
    const int64_t *end = starts + 2 * weft_order_examples(rule);
    for (int64_t place = 0, skipped = 0; starts < end; place++) {
        int64_t size = weft_dataset_document_start(rule->dataset, documents[place] + 1) -
                       weft_dataset_document_start(rule->dataset, documents[place]);
        for (; skipped < size && starts < end; skipped += rule->length) {
            *starts++ = place;
            *starts++ = skipped;
        }
        skipped -= size;
    }
}

void weft_order_build(const weft_order_rule *rule, int64_t epoch, int64_t *words) {
    /* Mixed twice, so that neighbouring seeds and epochs share no run of numbers. */
    uint64_t state = rule->seed;
    state = weft_random_bits(&state) + (uint64_t)epoch;
    state = weft_random_bits(&state);
    int64_t examples = weft_order_examples(rule);
    int64_t units = weft_is_stream(rule) ? rule->dataset->document_count : examples;
    for (int64_t i = 0; i < units; i++)
        words[i] = i;
    if (!rule->in_order)
        shuffle(words, units, 1, &state);
    if (!weft_is_stream(rule))
        return;
    cut_stream(rule, words, words + units);
    if (!rule->in_order)
        shuffle(words + units, examples, 2, &state);
}
