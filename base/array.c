#include "base/array.h"

#include <string.h>

bool weft_array_reserve(void *items, size_t *capacity, size_t total, size_t item_size) {
    if (total <= *capacity)
        return true;
    size_t wanted = total > 2 * *capacity ? total : 2 * *capacity;
    void *memory;
    memcpy(&memory, items, sizeof memory);
    memory = reallocarray(memory, wanted, item_size);
    if (!memory)
        return false;
    memcpy(items, &memory, sizeof memory);
    *capacity = wanted;
    return true;
}
