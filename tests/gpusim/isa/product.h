/* The arithmetic of wgmma and of the 8-bit mma.sync. */
#ifndef GPUSIM_PRODUCT_H
#define GPUSIM_PRODUCT_H

#include "isa/lanes.h"

typedef u16 sim_tile_row __attribute__((vector_size(16)));

/* Three rounds of interleaving rows i and i + 4 transpose an 8x8 tile. */
static inline void sim_transpose(sim_tile_row rows[8]) {
    for (int round = 0; round < 3; round++) {
        sim_tile_row mixed[8];
        for (size_t i = 0; i < 4; i++) {
            mixed[2 * i] = __builtin_shufflevector(rows[i], rows[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
            mixed[2 * i + 1] =
                __builtin_shufflevector(rows[i], rows[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
        }
        for (int i = 0; i < 8; i++)
            rows[i] = mixed[i];
    }
}

/* Eight rows of A or columns of B, over the 32 bytes of k that one instruction takes. A K-major
 * strip has each row's first 16 bytes in lines 0 to 7, as a fragment's register does, and the rest
 * in lines 8 to 15. Otherwise line k has that element of all eight rows. */
enum { SIM_STRIP_LINES = 16 };

typedef struct sim_strip {
    sim_tile_row lines[SIM_STRIP_LINES];
} sim_strip;

typedef struct sim_factor {
    const sim_strip *strips;
    sim_type type;
    bool k_major;
} sim_factor;

typedef struct sim_product {
    sim_factor a; /* Two strips for each warp. */
    sim_factor b;
    uint32_t column_strips;
    sim_warp *warps;
    uint32_t warp_count;
    const uint16_t *addends; /* Slots, four for each strip of B; null to start from zero. */
    const uint16_t *sums;
    bool spoiled; /* A test has asked for wrong sums. */
} sim_product;

void sim_multiply(const sim_product *product);

#endif
