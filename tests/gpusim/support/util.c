#include "support/util.h"

#include <stdio.h>

static _Noreturn void out_of_memory(size_t bytes) {
    fprintf(stderr, "gpusim: the host cannot provide %zu bytes\n", bytes);
    abort();
}

void *sim_alloc(size_t bytes) {
    void *memory = aligned_alloc(64, sim_round_up(bytes ? bytes : 1, 64));
    if (!memory)
        out_of_memory(bytes);
    return memset(memory, 0, bytes);
}

void *sim_list_grow(void *items, size_t count, size_t *capacity, size_t item_bytes) {
    if (count < *capacity)
        return items;
    *capacity = 2 * count + 16;
    void *moved = realloc(items, *capacity * item_bytes);
    if (!moved)
        out_of_memory(*capacity * item_bytes);
    return moved;
}

void sim_text_add_list(sim_text *text, const char *format, va_list arguments) {
    size_t room = sizeof text->chars - text->length;
    int wanted = vsnprintf(text->chars + text->length, room, format, arguments);
    if (wanted > 0)
        text->length += (size_t)wanted < room ? (size_t)wanted : room - 1;
}

void sim_text_add(sim_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    sim_text_add_list(text, format, arguments);
    va_end(arguments);
}
