#include "passes/repack.h"

#include <string.h>

/* An attempt is quadratic, and a plan should take milliseconds. */
enum { MOST_PAIRS = 4096 * 4096, MOST_ATTEMPTS = 32 };

static int largest_first(const void *left, const void *right) {
    const weft_life *a = left, *b = right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return a->value < b->value ? -1 : 1;
}

/* Places lives[count]. Those before it are in the order of their offsets, and stay so. */
static int64_t place_next(weft_life *lives, size_t count) {
    weft_life life = lives[count];
    life.offset = 0;
    size_t at = 0;
    for (; at < count && lives[at].offset < life.offset + life.bytes; at++)
        if (lives[at].first <= life.last && life.first <= lives[at].last)
            life.offset = weft_max(life.offset, lives[at].offset + lives[at].bytes);
    while (at > 0 && lives[at - 1].offset > life.offset)
        at--;
    memmove(&lives[at + 1], &lives[at], (count - at) * sizeof life);
    lives[at] = life;
    return life.offset + life.bytes;
}

/* Places `order` and keeps the result if it is the best so far. Returns the first life that ends
 * beyond `goal`, or `count`. */
static size_t attempt(weft_graph *graph, const weft_life *order, weft_life *placed, size_t count,
                      int64_t goal) {
    memcpy(placed, order, count * sizeof *order);
    size_t first_beyond = count;
    int64_t bytes = 0;
    for (size_t i = 0; i < count && bytes < graph->arena_bytes; i++) {
        bytes = weft_max(bytes, place_next(placed, i));
        if (bytes > goal && first_beyond == count)
            first_beyond = i;
    }
    if (bytes < graph->arena_bytes) {
        graph->arena_bytes = bytes;
        for (size_t i = 0; i < count; i++)
            weft_info(graph, placed[i].value)->offset = placed[i].offset;
    }
    return first_beyond;
}

weft_status weft_repack(weft_graph *graph, weft_life *lives, size_t count, int64_t goal) {
    if (count == 0)
        return WEFT_OK;
    weft_life *placed = weft_zeroed(count, sizeof *placed);
    if (!placed)
        return weft_out_of_memory();
    qsort(lives, count, sizeof *lives, largest_first);
    int64_t attempts = weft_min(MOST_ATTEMPTS, (int64_t)(MOST_PAIRS / count / count));
    for (int64_t i = 0; i < attempts; i++) {
        size_t misfit = attempt(graph, lives, placed, count, goal);
        if (misfit == count)
            break;
        weft_life promoted = lives[misfit];
        memmove(&lives[1], &lives[0], misfit * sizeof promoted);
        lives[0] = promoted;
    }
    free(placed);
    return WEFT_OK;
}
