/* Turns the addresses of a warp's memory instruction into host pointers, checking and counting. */
#ifndef GPUSIM_ACCESS_H
#define GPUSIM_ACCESS_H

#include "machine/machine.h"

typedef enum sim_direction { SIM_READS = 1, SIM_WRITES = 2 } sim_direction;

typedef struct sim_access {
    const sim_insn *insn;
    uint32_t bytes; /* Per lane: a power of two, which is also the alignment. */
    uint32_t shared_lanes, global_lanes;
    uint32_t shared_address[SIM_LANES];
    uint8_t *host[SIM_LANES];
} sim_access;

typedef struct sim_lane_data {
    _Alignas(64) uint8_t bytes[SIM_LANES][SIM_WIDEST_ACCESS];
} sim_lane_data;

typedef struct sim_request {
    const sim_insn *insn;
    const uint32_t *base; /* The address register. */
    int64_t offset;
    sim_space space;
    uint32_t lanes;
    uint32_t bytes;
    int directions;
} sim_request;

/* Fills in `access` for the request's lanes, or faults. */
void sim_resolve(sim_warp *warp, const sim_request *request, sim_access *access);

/* The same for one lane of which only `bytes` are read from global memory, as by a short copy. */
uint8_t *sim_resolve_prefix(sim_warp *warp, const sim_request *request, uint32_t lane,
                            uint32_t bytes);

/* The host bytes behind a range of the launch's device, or a fault. */
uint8_t *sim_global_bytes(const sim_warp *warp, const sim_insn *insn, uint32_t lane,
                          uint64_t address, uint64_t bytes);

/* Faults unless the range is aligned and inside the block's shared memory. */
void sim_check_shared_range(const sim_warp *warp, const sim_insn *insn, uint32_t lane,
                            uint32_t address, uint32_t bytes, uint32_t alignment);

static inline sim_request sim_request_of(const sim_warp *warp, const sim_insn *insn, int position,
                                         uint32_t lanes, uint32_t bytes, int directions) {
    return (sim_request){.insn = insn,
                         .base = sim_operand(warp, insn, position),
                         .offset = insn->offset,
                         .space = insn->space,
                         .lanes = lanes,
                         .bytes = bytes,
                         .directions = directions};
}

#endif
