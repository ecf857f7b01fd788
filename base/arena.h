/* Many small allocations with one owner. A zeroed arena is empty. */
#ifndef WEFT_BASE_ARENA_H
#define WEFT_BASE_ARENA_H

#include <stddef.h>

typedef struct weft_arena {
    struct weft_arena_block *newest;
} weft_arena;

/* These give null when memory runs out. Memory is zeroed and aligned for any type. */
void *weft_arena_alloc(weft_arena *arena, size_t bytes);
void *weft_arena_copy(weft_arena *arena, const void *data, size_t bytes);
__attribute__((format(printf, 2, 3))) char *weft_arena_format(weft_arena *arena, const char *format,
                                                              ...);

void weft_arena_release(weft_arena *arena);

#endif
