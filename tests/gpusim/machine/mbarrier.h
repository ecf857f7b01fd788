/* Barriers in shared memory, which count arrivals and bytes through their phases. Copies that
 * report to one land as late as they can: when a thread waits for a phase that lacks only them. */
#ifndef GPUSIM_MBARRIER_H
#define GPUSIM_MBARRIER_H

#include "machine/async_races.h"

/* A TMA load, which brings bytes, or the cp.async of some lanes, which brings arrivals. */
typedef struct sim_delivery sim_delivery;

struct sim_delivery {
    void (*land)(const sim_delivery *delivery);
    sim_issuer issuer;
    uint32_t actor;
    uint32_t lanes;
    uint64_t copies_before; /* How many cp.async the warp had issued. */
    sim_box box;
};

struct sim_mbarrier {
    uint32_t address;
    uint32_t actor;
    uint32_t count;
    uint32_t phase;
    int64_t arrivals_pending; /* Those that deliveries will bring are not included. */
    int64_t bytes_pending;
    uint32_t arrivals_in_flight;
    uint32_t initialised; /* The tag of mbarrier.init. */
    bool init_fenced;     /* By fence.mbarrier_init. */
    uint32_t sleepers;    /* A mask of warps. */
    sim_moment *gathered; /* What the arrivals so far have seen, */
    sim_moment *released; /* and what those of the finished phases had. */
    SIM_LIST(sim_delivery) deliveries;
};

void sim_mbarrier_init(const sim_issuer *issuer, uint32_t address, uint32_t count);
/* Faults unless the issuer can know that there is one at `address`. */
sim_mbarrier *sim_mbarrier_at(const sim_issuer *issuer, uint32_t address);

void sim_mbarrier_arrive(const sim_issuer *issuer, sim_mbarrier *barrier, uint32_t arrivals);
void sim_mbarrier_expect(const sim_issuer *issuer, sim_mbarrier *barrier, uint32_t bytes);
void sim_mbarrier_deliver_later(sim_mbarrier *barrier, const sim_delivery *delivery);
/* Lands the deliveries if they are all that the current phase lacks. */
void sim_mbarrier_settle(sim_block *block, sim_mbarrier *barrier);

void sim_mbarriers_end_block(sim_block *block);
void sim_mbarriers_destroy(sim_block *block);
/* Adds the state of each mbarrier that the warp sleeps on. */
void sim_describe_mbarriers(const sim_warp *warp, sim_text *text);

#endif
