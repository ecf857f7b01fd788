#include "models/data/megatron.h"

#include <xxhash.h>

enum { SAMPLES = 256, SAMPLE_SIZE = 4096 };

uint64_t weft_megatron_fingerprint(const weft_mapping *index, const weft_mapping *tokens) {
    uint64_t hash = XXH3_64bits(index->data, index->size);
    if (tokens->size / SAMPLES < SAMPLE_SIZE)
        return XXH3_64bits_withSeed(tokens->data, tokens->size, hash);
    for (size_t i = 0; i < SAMPLES; i++) {
        size_t offset = i * (tokens->size - SAMPLE_SIZE) / (SAMPLES - 1);
        hash = XXH3_64bits_withSeed(tokens->data + offset, SAMPLE_SIZE, hash);
    }
    return hash;
}

static double token_at(weft_token_type type, const char *tokens, int64_t i) {
    switch (type) {
    case WEFT_TOKEN_U8:
        return WEFT_UNALIGNED(uint8_t, tokens, i);
    case WEFT_TOKEN_I8:
        return WEFT_UNALIGNED(int8_t, tokens, i);
    case WEFT_TOKEN_I16:
        return WEFT_UNALIGNED(int16_t, tokens, i);
    case WEFT_TOKEN_I32:
        return WEFT_UNALIGNED(int32_t, tokens, i);
    case WEFT_TOKEN_I64:
        return (double)WEFT_UNALIGNED(int64_t, tokens, i);
    case WEFT_TOKEN_F64:
        return WEFT_UNALIGNED(double, tokens, i);
    case WEFT_TOKEN_F32:
        return WEFT_UNALIGNED(float, tokens, i);
    case WEFT_TOKEN_U16:
        return WEFT_UNALIGNED(uint16_t, tokens, i);
    }
    return -1;
}

int64_t weft_tokens_to_ids(weft_token_type type, const char *tokens, int64_t count, int32_t *ids) {
    for (int64_t i = 0; i < count; i++) {
        double token = token_at(type, tokens, i);
        if (!(token >= 0 && token <= INT32_MAX) || (ids[i] = (int32_t)token) != token)
            return i;
    }
    return count;
}
