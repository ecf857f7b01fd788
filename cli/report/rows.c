#include "rows.h"

#include <string.h>

void *make_room(void *items, size_t count, size_t *capacity, size_t size) {
    if (count < *capacity)
        return items;
    void *grown = reallocarray(items, 2 * count + 8, size);
    if (grown)
        *capacity = 2 * count + 8;
    return grown;
}

void *find_row(rows *table, const char *name, size_t length, size_t size) {
    const json_t *known = json_object_getn(table->index, name, length);
    if (known)
        return table->items[json_integer_value(known)];
    table->index = table->index ? table->index : json_object();
    void **items = make_room(table->items, table->count, &table->capacity, sizeof *items);
    if (!items)
        return NULL;
    table->items = items;
    char *row = calloc(1, size + length + 1);
    if (!row || json_object_setn_new_nocheck(table->index, name, length,
                                             json_integer((json_int_t)table->count))) {
        free(row);
        return NULL;
    }
    *(row_head *)row = (row_head){memcpy(row + size, name, length), table->count};
    return items[table->count++] = row;
}

void *find_numbered_row(rows *table, int number, size_t size) {
    char name[16];
    return find_row(table, name, (size_t)snprintf(name, sizeof name, "%d", number), size);
}

void release_rows(rows *table) {
    for (size_t i = 0; i < table->count; i++)
        free(table->items[i]);
    free(table->items);
    json_decref(table->index);
}
