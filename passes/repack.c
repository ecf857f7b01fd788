#include "passes/repack.h"

#include <string.h>

/* The search is quadratic, and a plan should take milliseconds. */
enum { MOST_LIVES = 4096 };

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

void weft_repack(weft_graph *graph, weft_life *lives, size_t count) {
    if (count == 0 || count > MOST_LIVES)
        return;
    qsort(lives, count, sizeof *lives, largest_first);
    int64_t bytes = 0;
    for (size_t i = 0; i < count && bytes < graph->arena_bytes; i++)
        bytes = weft_max(bytes, place_next(lives, i));
    if (bytes >= graph->arena_bytes)
        return;
    graph->arena_bytes = bytes;
    for (size_t i = 0; i < count; i++)
        weft_info(graph, lives[i].value)->offset = lives[i].offset;
}
