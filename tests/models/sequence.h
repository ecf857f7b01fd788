/* Made-up sequences with the logits that scoring gives them. Scoring uses no cache, and other tests
 * hold it to transformers. Inline, as fixture.h is. */
#ifndef WEFT_TESTS_MODELS_SEQUENCE_H
#define WEFT_TESTS_MODELS_SEQUENCE_H

#include "tests/models/fixture.h"

#include "base/random.h"

#include <math.h>

enum { LONGEST_SEQUENCE = 512, LARGEST_VOCABULARY = 256 };

typedef struct sequence {
    int32_t ids[LONGEST_SEQUENCE];
    int64_t vocabulary;
    weft_outputs *scores;
} sequence;

/* Ids that every fixture has. */
static inline void make_up_ids(int32_t *ids, size_t count, uint64_t seed) {
    for (size_t i = 0; i < count; i++)
        ids[i] = (int32_t)(weft_random_bits(&seed) % 67);
}

/* It shares its first `shared` ids with all others. */
static inline sequence make_sequence(weft_model *model, int64_t length, size_t shared,
                                     uint64_t seed) {
    sequence made = {.vocabulary = weft_model_vocabulary_size(model)};
    make_up_ids(made.ids, LONGEST_SEQUENCE, seed);
    make_up_ids(made.ids, shared, 0);
    weft_tensor input =
        weft_host_tensor_of("input_ids", WEFT_I32, made.ids, (int64_t[]){1, length}, 2);
    assert_ok(weft_model_run(model, &input, 1, &made.scores));
    return made;
}

static inline weft_tokens part_of(const sequence *s, int64_t begin, int64_t end) {
    return (weft_tokens){s->ids + begin, (size_t)(end - begin)};
}

static inline const float *logits_after(const sequence *s, int64_t length) {
    return (const float *)output_of(s->scores, "logits")->data + (length - 1) * s->vocabulary;
}

static inline void assert_logits(const float *got, const sequence *s, int64_t length) {
    for (int64_t id = 0; id < s->vocabulary; id++)
        if (!(fabsf(got[id] - logits_after(s, length)[id]) <= 5e-4F))
            fail_at(__FILE__, __LINE__, "after %lld tokens, logit %lld is %g instead of %g",
                    (long long)length, (long long)id, got[id], logits_after(s, length)[id]);
}

/* Reads each row r on to `ends[r]` of its sequence, and checks the logits of those that move. */
static inline void read_rows(weft_cache *cache, const sequence *rows, const int64_t *ends,
                             int64_t chunk_tokens) {
    enum { MOST_ROWS = 4 };
    size_t count = weft_cache_rows(cache);
    weft_tokens tokens[MOST_ROWS] = {0};
    float logits[MOST_ROWS * LARGEST_VOCABULARY];
    require(count <= MOST_ROWS);
    for (size_t r = 0; r < count; r++)
        tokens[r] = part_of(&rows[r], (int64_t)weft_cache_tokens(cache, r).count, ends[r]);
    weft_read_options options = {.size = sizeof options, .chunk_tokens = chunk_tokens};
    assert_ok(weft_cache_read(cache, tokens, count, &options, logits));
    for (size_t r = 0; r < count; r++) {
        assert_int_equal(weft_cache_tokens(cache, r).count, ends[r]);
        assert_memory_equal(weft_cache_tokens(cache, r).ids, rows[r].ids,
                            (size_t)ends[r] * sizeof(int32_t));
        if (tokens[r].count)
            assert_logits(logits + r * (size_t)rows[r].vocabulary, &rows[r], ends[r]);
    }
}

static inline void read_to(weft_cache *cache, const sequence *row, int64_t end) {
    read_rows(cache, row, &end, 0);
}

static inline weft_cache *new_cache(weft_model *model, size_t rows) {
    weft_cache *cache = NULL;
    assert_ok(weft_cache_create(model, rows, &cache));
    return cache;
}

#endif
