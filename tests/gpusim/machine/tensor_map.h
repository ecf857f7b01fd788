/* What the driver stand-in puts in a CUtensorMap, and the boxes that TMA cuts out of it. */
#ifndef GPUSIM_TENSOR_MAP_H
#define GPUSIM_TENSOR_MAP_H

#include "support/util.h"

enum { SIM_MAX_RANK = 5, SIM_TENSOR_MAP_ALIGNMENT = 64, SIM_TENSOR_MAP_MARK = 0x50414D54 };

/* Axes beyond the rank have a size and a box side of one. */
typedef struct sim_tensor_map {
    uint32_t mark;
    uint8_t rank;
    uint8_t element_bytes;
    uint8_t swizzle_bytes; /* 16 for none. */
    uint64_t address;
    uint64_t sizes[SIM_MAX_RANK];
    uint64_t strides[SIM_MAX_RANK];
    uint16_t box[SIM_MAX_RANK];
} sim_tensor_map;

/* The 16-byte lines of each 128 are permuted, by the bits above them in the shared address. */
static inline uint32_t sim_swizzle(uint32_t address, uint32_t swizzle_bytes) {
    return address ^ (address >> 3 & (swizzle_bytes - 16));
}

/* One transfer. The part of it that is inside the tensor runs from `first` to `end`. */
typedef struct sim_box {
    sim_tensor_map map;
    uint32_t first[SIM_MAX_RANK];
    uint32_t end[SIM_MAX_RANK];
    uint8_t *global; /* The element at `first`; null if the box misses the tensor. */
    uint32_t shared_address;
    uint32_t bytes;
} sim_box;

#endif
