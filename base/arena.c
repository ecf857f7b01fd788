#include "base/arena.h"

#include "base/text.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 16384, ALIGNMENT = _Alignof(max_align_t) };

struct weft_arena_block {
    struct weft_arena_block *older;
    size_t used, capacity;
    _Alignas(max_align_t) char data[];
};

void *weft_arena_alloc(weft_arena *arena, size_t bytes) {
    if (bytes > SIZE_MAX / 2)
        return NULL;
    bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    struct weft_arena_block *block = arena->newest;
    if (!block || block->capacity - block->used < bytes) {
        size_t capacity = bytes > BLOCK_BYTES ? bytes : BLOCK_BYTES;
        block = calloc(1, sizeof *block + capacity);
        if (!block)
            return NULL;
        block->older = arena->newest;
        block->capacity = capacity;
        arena->newest = block;
    }
    void *memory = block->data + block->used;
    block->used += bytes;
    return memory;
}

void *weft_arena_copy(weft_arena *arena, const void *data, size_t bytes) {
    void *copy = weft_arena_alloc(arena, bytes);
    if (copy && bytes)
        memcpy(copy, data, bytes);
    return copy;
}

char *weft_arena_format(weft_arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = weft_vformat(format, arguments);
    va_end(arguments);
    char *copy = text ? weft_arena_copy(arena, text, strlen(text) + 1) : NULL;
    free(text);
    return copy;
}

void weft_arena_release(weft_arena *arena) {
    while (arena->newest) {
        struct weft_arena_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
}
