/* Small helpers for both stand-in libraries. */
#ifndef GPUSIM_UTIL_H
#define GPUSIM_UTIL_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define SIM_EXPORT __attribute__((visibility("default")))
#define SIM_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define SIM_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Repeated, this byte is a NaN in every floating-point format. */
enum { SIM_POISON = 0xFF };

/* Zeroed and aligned to a cache line. Aborts when the host is out of memory. */
void *sim_alloc(size_t bytes);

#define SIM_LIST(type)   \
    struct {             \
        type *items;     \
        size_t count;    \
        size_t capacity; \
    }

/* Returns `items`, moved if need be, with room for one more. */
void *sim_list_grow(void *items, size_t count, size_t *capacity, size_t item_bytes);

/* Appends an uninitialised item and evaluates to its address. */
#define SIM_APPEND(list)                                                                    \
    ((list).items =                                                                         \
         sim_list_grow((list).items, (list).count, &(list).capacity, sizeof *(list).items), \
     &(list).items[(list).count++])

/* A message under construction. What does not fit is cut off. */
typedef struct sim_text {
    char chars[8192];
    size_t length;
} sim_text;

void sim_text_add(sim_text *text, const char *format, ...) SIM_PRINTF(2);
void sim_text_add_list(sim_text *text, const char *format, va_list arguments);

/* SplitMix64. */
static inline uint64_t sim_random(uint64_t *state) {
    uint64_t bits = *state += 0x9E3779B97F4A7C15u;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBu;
    return bits ^ (bits >> 31);
}

static inline uint64_t sim_round_up(uint64_t value, uint64_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

#endif
