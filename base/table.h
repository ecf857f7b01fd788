/* A hash table from byte strings, which it copies, to integers. A zeroed one is empty. */
#ifndef WEFT_BASE_TABLE_H
#define WEFT_BASE_TABLE_H

#include "base/arena.h"
#include "base/status.h"

#include <string.h>

typedef struct weft_table {
    struct weft_table_slot *slots;
    size_t count, capacity;
    weft_arena keys;
} weft_table;

/* Adds or replaces. Replacing cannot fail. */
weft_status weft_table_put(weft_table *table, const void *key, size_t size, int64_t value);

/* The key's value, or -1. */
int64_t weft_table_get(const weft_table *table, const void *key, size_t size);

void weft_table_release(weft_table *table);

static inline weft_status weft_table_put_name(weft_table *table, const char *name, int64_t value) {
    return weft_table_put(table, name, strlen(name), value);
}

static inline int64_t weft_table_get_name(const weft_table *table, const char *name) {
    return weft_table_get(table, name, strlen(name));
}

#endif
