#include "base/table.h"

#include <xxhash.h>

struct weft_table_slot {
    const void *key; /* Null while the slot is free. */
    size_t size;
    uint64_t hash;
    int64_t value;
};

/* The key's slot, or the free one where it belongs. */
static struct weft_table_slot *probe(const weft_table *table, const void *key, size_t size,
                                     uint64_t hash) {
    for (size_t i = hash;; i++) {
        struct weft_table_slot *slot = &table->slots[i & (table->capacity - 1)];
        if (!slot->key || (slot->hash == hash && slot->size == size &&
                           (size == 0 || memcmp(slot->key, key, size) == 0)))
            return slot;
    }
}

static weft_status grow(weft_table *table) {
    weft_table larger = *table;
    larger.capacity = table->capacity ? 2 * table->capacity : 16;
    larger.slots = calloc(larger.capacity, sizeof *larger.slots);
    if (!larger.slots)
        return weft_out_of_memory();
    for (size_t i = 0; i < table->capacity; i++) {
        const struct weft_table_slot *slot = &table->slots[i];
        if (slot->key)
            *probe(&larger, slot->key, slot->size, slot->hash) = *slot;
    }
    free(table->slots);
    *table = larger;
    return WEFT_OK;
}

weft_status weft_table_put(weft_table *table, const void *key, size_t size, int64_t value) {
    uint64_t hash = XXH3_64bits(key, size);
    if (2 * table->count >= table->capacity &&
        !(table->count && probe(table, key, size, hash)->key))
        WEFT_RETURN_IF(grow(table));
    struct weft_table_slot *slot = probe(table, key, size, hash);
    if (!slot->key) {
        const void *copy = weft_arena_copy(&table->keys, key, size);
        if (!copy)
            return weft_out_of_memory();
        *slot = (struct weft_table_slot){.key = copy, .size = size, .hash = hash};
        table->count++;
    }
    slot->value = value;
    return WEFT_OK;
}

int64_t weft_table_get(const weft_table *table, const void *key, size_t size) {
    if (!table->count)
        return -1;
    const struct weft_table_slot *slot = probe(table, key, size, XXH3_64bits(key, size));
    return slot->key ? slot->value : -1;
}

void weft_table_release(weft_table *table) {
    free(table->slots);
    weft_arena_release(&table->keys);
    *table = (weft_table){0};
}
