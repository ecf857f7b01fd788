/* Device memory. An address holds the number of its allocation, so a lookup is one index, and it
 * is not a valid host pointer. Numbers are reused only after half a million allocations. */
#ifndef GPUSIM_HEAP_H
#define GPUSIM_HEAP_H

#include "support/util.h"

enum { SIM_MAX_DEVICES = 64, SIM_HEAP_NUMBER_SHIFT = 36, SIM_HEAP_NUMBERS = 1 << 19 };

typedef struct sim_allocation {
    uint64_t address; /* Zero if this number was never used. */
    uint64_t bytes;
    uint8_t *host; /* Null once freed. */
    int device;
    bool in_module; /* A module's variable, which cuMemFree must refuse. */
} sim_allocation;

/* These three need the driver's lock. New memory is poisoned; null means out of memory. */
sim_allocation *sim_heap_alloc(int device, uint64_t bytes);
void sim_heap_free(sim_allocation *allocation);
void sim_heap_free_device(int device);

uint64_t sim_heap_bytes_used(int device);

/* The allocation, live or freed, that `address` is in or near; null if there is none. */
sim_allocation *sim_heap_find(uint64_t address);

/* The host bytes behind a range, or null with the reason added to `why`. A negative `device`
 * accepts any owner. */
uint8_t *sim_heap_resolve(uint64_t address, uint64_t bytes, int device, sim_text *why);

#endif
