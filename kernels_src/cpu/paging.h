/* Finding a position in a paged KV cache. */
#ifndef WEFT_KERNELS_CPU_PAGING_H
#define WEFT_KERNELS_CPU_PAGING_H

#include "kernels_src/cpu/memory.h"

/* A token's position; or -1 for padding and, after raising a fault, for one past the table. */
static inline int64_t paged_position(const cpu_paging *paging, int64_t token) {
    int64_t position = paging->positions[token];
    if (position < paging->table_width * paging->page_size)
        return max(position, -1);
    raise_fault(paging->fault, position);
    return -1;
}

/* Consecutive positions, which lie in consecutive rows of the cache unless `row` is -1. */
typedef struct cache_run {
    int64_t row, count;
} cache_run;

/* The run that starts at `position`. It has no rows if they are another rank's or, after a fault,
 * if the page is outside the cache. */
static inline cache_run find_run(const cpu_paging *paging, int64_t sequence, int64_t position,
                                 int64_t head, int64_t heads) {
    int64_t page = paging->table[sequence * paging->table_width + position / paging->page_size];
    int64_t within = position % paging->page_size, slot = within - paging->first_slot;
    bool page_exists = page >= 0 && page < paging->pages;
    if (!page_exists)
        raise_fault(paging->fault, position);
    if (!page_exists || slot >= paging->slot_count)
        return (cache_run){-1, paging->page_size - within};
    if (slot < 0)
        return (cache_run){-1, -slot};
    return (cache_run){(page * heads + head) * paging->slot_count + slot,
                       paging->slot_count - slot};
}

#endif
