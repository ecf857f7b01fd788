/* Growable arrays. A zeroed one is empty; free its `items`. */
#ifndef WEFT_BASE_ARRAY_H
#define WEFT_BASE_ARRAY_H

#include "base/status.h"

#define WEFT_ARRAY(type)         \
    struct {                     \
        __typeof__(type) *items; \
        size_t count, capacity;  \
    }

/* Makes room for `total` items. Gives a status. */
#define WEFT_RESERVE(array, total)                                  \
    (weft_array_reserve(&(array)->items, &(array)->capacity, total, \
                        sizeof(__typeof__((array)->items[0])))      \
         ? WEFT_OK                                                  \
         : weft_out_of_memory())

/* Appends one item. Gives a status. */
#define WEFT_PUSH(array, ...)                                                             \
    (weft_array_reserve(&(array)->items, &(array)->capacity, (array)->count + 1,          \
                        sizeof(__typeof__((array)->items[0])))                            \
         ? ((array)->items[(array)->count] = (__VA_ARGS__), (array)->count += 1, WEFT_OK) \
         : weft_out_of_memory())

/* `items` is the address of the array's pointer. */
bool weft_array_reserve(void *items, size_t *capacity, size_t total, size_t item_size);

/* Owned bytes; free `data`. */
typedef struct weft_bytes {
    char *data;
    size_t size;
} weft_bytes;

static inline int64_t weft_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t weft_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t weft_ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t weft_round_up(int64_t a, int64_t b) {
    return weft_ceil_div(a, b) * b;
}

#endif
