/* Mutations that keep a file well formed, so that it reaches the checks behind its parser. Those of
 * bytes take the arguments of LLVMFuzzerCustomMutator, and now and then ignore the format. */
#ifndef WEFT_TESTS_MUTATE_H
#define WEFT_TESTS_MUTATE_H

#include "base/json.h"
#include "base/random.h"
#include "tests/fuzz/fuzzing.h"

static inline size_t random_below(uint64_t *random, size_t limit) {
    return (size_t)(weft_random_bits(random) % limit);
}

/* Changes, adds or removes one value somewhere in an object or array. */
void mutate_tree(json_t *root, uint64_t *random);

size_t mutate_json(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t mutate_safetensors(uint8_t *data, size_t size, size_t capacity, unsigned seed);

#endif
