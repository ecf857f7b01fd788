/* The layout of Megatron's .idx and .bin, which docs/data.md sets out. */
#ifndef WEFT_MODELS_DATA_MEGATRON_H
#define WEFT_MODELS_DATA_MEGATRON_H

#include "models/mapping.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the files are little-endian");

#define WEFT_INDEX_MAGIC "MMIDIDX\0\0"

typedef enum weft_token_type {
    WEFT_TOKEN_U8 = 1,
    WEFT_TOKEN_I8,
    WEFT_TOKEN_I16,
    WEFT_TOKEN_I32,
    WEFT_TOKEN_I64,
    WEFT_TOKEN_F64,
    WEFT_TOKEN_F32,
    WEFT_TOKEN_U16,
} weft_token_type;

typedef struct __attribute__((packed)) weft_index_header {
    char magic[9];
    uint64_t version;
    uint8_t token_type;
    uint64_t sequences, document_bounds;
} weft_index_header;

/* In bytes, or 0 for a number that is no type. */
static inline int64_t weft_token_size(unsigned type) {
    static const uint8_t sizes[] = {0, 1, 1, 2, 4, 8, 8, 4, 2};
    return type < WEFT_COUNT(sizes) ? sizes[type] : 0;
}

/* An element of an array that need not be aligned. */
#define WEFT_UNALIGNED(type, array, i) \
    (*(type *)memcpy(&(type){0}, (array) + (size_t)(i) * sizeof(type), sizeof(type)))

/* Of the whole index and at most a megabyte of the tokens. Files and checkpoints hold it, so the
 * method must never change. */
uint64_t weft_megatron_fingerprint(const weft_mapping *index, const weft_mapping *tokens);

/* Converts tokens to ids. It stops before one that is no id, and returns how many it has done. */
int64_t weft_tokens_to_ids(weft_token_type type, const char *tokens, int64_t count, int32_t *ids);

#endif
