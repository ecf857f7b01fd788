#include "models/cache/chunks.h"

/* Rows are read together while padding stays below so many tokens, or that part of the real ones.
 * Beyond that, another plan and another pass over the weights cost less. */
enum { FREE_PADDING = 128, PADDING_DIVISOR = 4 };

static int longest_first(const void *a, const void *b) {
    const weft_chunk_row *x = a, *y = b;
    if (x->count != y->count)
        return x->count > y->count ? -1 : 1;
    return x->row < y->row ? -1 : 1;
}

weft_chunker weft_chunker_of(weft_chunk_row *rows, size_t count, int64_t limit) {
    int64_t longest = 0;
    for (size_t i = 0; i < count; i++)
        longest = weft_max(longest, rows[i].count);
    if (longest <= 1)
        return (weft_chunker){.width = 1, .chunk = {rows, count, .after = longest}};
    qsort(rows, count, sizeof *rows, longest_first);
    while (rows[count - 1].count == 0)
        count--;
    return (weft_chunker){.rest = rows, .rest_count = count, .limit = limit};
}

static void start_group(weft_chunker *chunker) {
    const weft_chunk_row *rows = chunker->rest;
    int64_t longest = rows[0].count, real = longest, count = 1;
    for (; count < weft_min((int64_t)chunker->rest_count, chunker->limit); count++) {
        real += rows[count].count;
        if ((count + 1) * longest - real > weft_max(FREE_PADDING, real / PADDING_DIVISOR))
            break;
    }
    /* Equal chunks share a plan, and the first has what is left over. */
    chunker->width = weft_ceil_div(longest, weft_ceil_div(longest, chunker->limit / count));
    chunker->chunk = (weft_chunk){rows, (size_t)count, .after = longest};
    chunker->rest += count;
    chunker->rest_count -= (size_t)count;
}

bool weft_chunker_next(weft_chunker *chunker) {
    weft_chunk *chunk = &chunker->chunk;
    if (chunk->after == 0 && chunker->rest_count == 0)
        return false;
    if (chunk->after == 0)
        start_group(chunker);
    chunk->tokens = (chunk->after - 1) % chunker->width + 1;
    chunk->after -= chunk->tokens;
    return true;
}
