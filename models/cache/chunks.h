/* Cuts rows of unequal length into the rectangles that a model reads at once. */
#ifndef WEFT_MODELS_CACHE_CHUNKS_H
#define WEFT_MODELS_CACHE_CHUNKS_H

#include "base/array.h"

/* A row, and how many tokens it is to read. */
typedef struct weft_chunk_row {
    size_t row;
    int64_t count;
} weft_chunk_row;

/* The rows of a chunk end together: `after` tokens of each follow it, and it is `tokens` wide. A
 * row with fewer than that left is padded on the left. */
typedef struct weft_chunk {
    const weft_chunk_row *rows;
    size_t row_count;
    int64_t tokens, after;
} weft_chunk;

typedef struct weft_chunker {
    const weft_chunk_row *rest; /* The rows that no chunk has had yet. */
    size_t rest_count;
    int64_t limit, width;
    weft_chunk chunk;
} weft_chunker;

/* Sorts the rows, which it borrows. A chunk has at most `limit` tokens, padding included, except
 * that a decode step, which has at most one token a row, always takes all rows in their order. */
weft_chunker weft_chunker_of(weft_chunk_row *rows, size_t count, int64_t limit);

/* Moves `chunk` to the next. False when there is none. */
bool weft_chunker_next(weft_chunker *chunker);

/* How many of its tokens the chunk's index-th row has there. */
static inline int64_t weft_chunk_share(const weft_chunk *chunk, size_t index) {
    return weft_min(weft_max(chunk->rows[index].count - chunk->after, 0), chunk->tokens);
}

#endif
