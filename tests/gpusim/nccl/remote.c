/* Transfers with ranks in other processes. As among threads, a rank offers one only while it is at
 * the front of its stream, and a send ends only when its receive has taken place. */
#include "nccl/board.h"

bool sim_is_remote(const sim_transfer *transfer) {
    const struct ncclComm *comm = transfer->comm;
    return comm->world->shadows > 0 && (transfer->kind < SIM_SEND || transfer->peer != comm->rank);
}

static bool involves(const sim_transfer *transfer, int rank) {
    return transfer->kind < SIM_SEND ? rank != transfer->comm->rank : rank == transfer->peer;
}

static sim_slot slot_of(const sim_transfer *transfer, int rank, bool outwards) {
    int own = transfer->comm->rank;
    return (sim_slot){transfer->comm->world, outwards ? own : rank, outwards ? rank : own,
                      transfer->kind < SIM_SEND};
}

static bool must_offer(const sim_transfer *transfer) {
    return transfer->kind != SIM_RECEIVE && !transfer->offered;
}

bool sim_remote_is_ready(const sim_transfer *transfer) {
    /* Either the slots to the peers must be empty, or those from them full. */
    bool outwards = must_offer(transfer) || transfer->kind == SIM_SEND;
    for (int rank = 0; rank < transfer->comm->world->size; rank++)
        if (involves(transfer, rank) &&
            sim_slot_is_full(slot_of(transfer, rank, outwards)) == outwards)
            return false;
    return true;
}

static void take_from_peers(sim_transfer *transfer) {
    sim_transfer theirs[SIM_MAX_RANKS], *parties[SIM_MAX_RANKS] = {0};
    int size = transfer->comm->world->size, count = 0;
    for (int rank = 0; rank < size; rank++) {
        if (involves(transfer, rank)) {
            theirs[rank] = sim_slot_take(slot_of(transfer, rank, false));
            parties[count++] = &theirs[rank];
        } else if (transfer->kind < SIM_SEND) {
            parties[count++] = transfer;
        }
    }
    if (transfer->kind == SIM_RECEIVE)
        parties[count++] = transfer;
    sim_take_place(parties, count);
    for (int i = 0; i < count; i++)
        free(parties[i]->shadow_source);
}

void sim_remote_advance(sim_transfer *transfer) {
    if (must_offer(transfer)) {
        const uint8_t *source = sim_find_source(transfer);
        for (int rank = 0; rank < transfer->comm->world->size; rank++)
            if (involves(transfer, rank))
                sim_slot_fill(slot_of(transfer, rank, true), transfer, source);
        transfer->offered = true;
    } else if (transfer->kind == SIM_SEND) {
        transfer->done = true;
    } else {
        take_from_peers(transfer);
    }
}
