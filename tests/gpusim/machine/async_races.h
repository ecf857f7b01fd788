/* Races in which wgmma or TMA takes part. They go through shared memory by the tile. */
#ifndef GPUSIM_ASYNC_RACES_H
#define GPUSIM_ASYNC_RACES_H

#include "machine/races.h"

/* `addresses` are those of 16-byte lines. They are in use until a wait covers the present. */
void sim_races_wgmma_reads(const sim_issuer *issuer, const uint32_t *addresses, size_t count);
void sim_races_store_reads(const sim_issuer *issuer, uint32_t address, uint32_t bytes);

/* `actor` is that of the load's mbarrier. */
void sim_races_load_issued(const sim_issuer *issuer, uint32_t actor, uint32_t address,
                           uint32_t bytes);
void sim_races_load_lands(sim_block *block, uint32_t actor, uint32_t address, uint32_t bytes);

/* Faults if a write to the line at `address` could overtake a wgmma or a TMA store. */
void sim_check_async_readers(const sim_issuer *writer, uint32_t address);

#endif
