/* The eight bytes in shared memory hold a mark and an index, so a barrier that was never
 * initialised, or has been written over, is recognised. */
#include "machine/mbarrier.h"

#include <inttypes.h>

enum { MARK = 0x5241424D, LARGEST_COUNT = (1 << 20) - 1 };

typedef struct stamp {
    uint32_t mark;
    uint32_t index;
} stamp;

static _Noreturn void misuse(const sim_issuer *issuer, uint32_t address, const char *what) {
    sim_fault(issuer->warp, issuer->insn, issuer->lane, CUDA_ERROR_LAUNCH_FAILED,
              "the mbarrier at offset %d %s", (int)(address - SIM_SHARED_START), what);
}

static void check_address(const sim_issuer *issuer, uint32_t address) {
    sim_check_shared_range(issuer->warp, issuer->insn, issuer->lane, address, sizeof(stamp),
                           sizeof(stamp));
}

static uint32_t index_for(const sim_issuer *issuer, uint32_t address) {
    sim_block *block = issuer->warp->block;
    for (uint32_t index = 0; index < block->mbarrier_count; index++) {
        if (block->mbarriers[index].address == address)
            return index;
    }
    if (block->mbarrier_count == SIM_MAX_MBARRIERS)
        misuse(issuer, address, "is one more than the simulator has room for");
    if (!block->mbarriers)
        block->mbarriers = sim_alloc(SIM_MAX_MBARRIERS * sizeof(sim_mbarrier));
    if (block->mbarrier_count == block->mbarriers_made) {
        sim_mbarrier *made = &block->mbarriers[block->mbarriers_made++];
        made->gathered = sim_new_clock(block);
        made->released = sim_new_clock(block);
    }
    return block->mbarrier_count++;
}

void sim_mbarrier_init(const sim_issuer *issuer, uint32_t address, uint32_t count) {
    sim_warp *warp = issuer->warp;
    sim_block *block = warp->block;
    check_address(issuer, address);
    if (count == 0 || count > LARGEST_COUNT)
        misuse(issuer, address, "is given a count that is out of range");
    stamp written = {MARK, index_for(issuer, address)};
    sim_mbarrier *barrier = &block->mbarriers[written.index];
    if (barrier->deliveries.count > 0 && !block->waits_expired)
        misuse(issuer, address, "is initialised again with copies in flight");

    sim_access access = {
        .insn = issuer->insn, .bytes = sizeof written, .shared_lanes = sim_lane_bit[issuer->lane]};
    access.shared_address[issuer->lane] = address;
    sim_lane_data data;
    memcpy(data.bytes[issuer->lane], &written, sizeof written);
    sim_races_write(warp, &access, SIM_PLAIN_WRITE, &data);
    memcpy(block->shared + address, &written, sizeof written);

    barrier->deliveries.count = 0;
    *barrier = (sim_mbarrier){
        .address = address,
        .actor = sim_actor(block, SIM_LOAD_AGENT, written.index),
        .count = count,
        .arrivals_pending = count,
        .initialised = block->races.now | (warp->index * SIM_LANES + issuer->lane),
        .gathered = barrier->gathered,
        .released = barrier->released,
        .deliveries = barrier->deliveries,
    };
}

sim_mbarrier *sim_mbarrier_at(const sim_issuer *issuer, uint32_t address) {
    const sim_block *block = issuer->warp->block;
    check_address(issuer, address);
    stamp found;
    memcpy(&found, block->shared + address, sizeof found);
    if (found.mark != MARK || found.index >= block->mbarrier_count ||
        block->mbarriers[found.index].address != address)
        misuse(issuer, address, "is not initialised, or has been overwritten");
    sim_mbarrier *barrier = &block->mbarriers[found.index];
    if (block->races.lines && !sim_is_ordered(issuer->warp, issuer->lane, barrier->initialised))
        misuse(issuer, address, "is not initialised before this, with a barrier in between");
    return barrier;
}

static bool finish_phase_if_due(sim_block *block, sim_mbarrier *barrier) {
    if (barrier->arrivals_pending > 0 || barrier->arrivals_in_flight || barrier->bytes_pending)
        return false;
    barrier->phase++;
    barrier->arrivals_pending = barrier->count;
    sim_merge_clocks(block, barrier->released, barrier->gathered);
    return true;
}

static void note_change(sim_block *block, sim_mbarrier *barrier) {
    block->stalls = 0;
    if (finish_phase_if_due(block, barrier) || barrier->arrivals_pending <= 0) {
        sim_wake(block, barrier->sleepers);
        barrier->sleepers = 0;
    }
}

static void count_arrivals(const sim_issuer *issuer, sim_mbarrier *barrier, uint32_t arrivals) {
    barrier->arrivals_pending -= arrivals;
    if (barrier->arrivals_pending < 0 && !issuer->warp->block->waits_expired)
        misuse(issuer, barrier->address, "gets more arrivals than its phase expects");
}

void sim_mbarrier_arrive(const sim_issuer *issuer, sim_mbarrier *barrier, uint32_t arrivals) {
    count_arrivals(issuer, barrier, arrivals);
    note_change(issuer->warp->block, barrier);
}

void sim_mbarrier_expect(const sim_issuer *issuer, sim_mbarrier *barrier, uint32_t bytes) {
    barrier->bytes_pending += bytes;
    if (barrier->bytes_pending > LARGEST_COUNT && !issuer->warp->block->waits_expired)
        misuse(issuer, barrier->address, "expects more bytes than it can count");
}

void sim_mbarrier_deliver_later(sim_mbarrier *barrier, const sim_delivery *delivery) {
    *SIM_APPEND(barrier->deliveries) = *delivery;
    count_arrivals(&delivery->issuer, barrier, sim_lane_count(delivery->lanes));
    barrier->arrivals_in_flight += sim_lane_count(delivery->lanes);
    note_change(delivery->issuer.warp->block, barrier);
}

void sim_mbarrier_settle(sim_block *block, sim_mbarrier *barrier) {
    size_t landed = 0;
    while (barrier->arrivals_pending <= 0 && landed < barrier->deliveries.count) {
        const sim_delivery *delivery = &barrier->deliveries.items[landed++];
        delivery->land(delivery);
        uint32_t now = sim_tick(block);
        sim_moment_of(barrier->gathered, delivery->actor)->seen = now;
        barrier->arrivals_in_flight -= sim_lane_count(delivery->lanes);
        barrier->bytes_pending -= delivery->box.bytes;
        note_change(block, barrier);
    }
    if (landed == 0)
        return;
    barrier->deliveries.count -= landed;
    memmove(barrier->deliveries.items, barrier->deliveries.items + landed,
            barrier->deliveries.count * sizeof(sim_delivery));
}

void sim_mbarriers_end_block(sim_block *block) {
    for (uint32_t index = 0; index < block->mbarrier_count; index++) {
        sim_mbarrier *barrier = &block->mbarriers[index];
        if (barrier->deliveries.count > 0 && !block->waits_expired)
            misuse(&barrier->deliveries.items[0].issuer, barrier->address,
                   "still has this copy in flight when the block ends");
        barrier->deliveries.count = 0;
    }
    block->mbarrier_count = 0;
}

void sim_mbarriers_destroy(sim_block *block) {
    for (uint32_t index = 0; index < block->mbarriers_made; index++) {
        free(block->mbarriers[index].gathered);
        free(block->mbarriers[index].released);
        free(block->mbarriers[index].deliveries.items);
    }
    free(block->mbarriers);
}

void sim_describe_mbarriers(const sim_warp *warp, sim_text *text) {
    const sim_block *block = warp->block;
    for (uint32_t index = 0; index < block->mbarrier_count; index++) {
        const sim_mbarrier *barrier = &block->mbarriers[index];
        if (barrier->sleepers & sim_lane_bit[warp->index])
            sim_text_add(text,
                         ", waiting for phase %u of the mbarrier at offset %u, with %" PRId64
                         " of %u arrivals and %" PRId64 " bytes pending",
                         barrier->phase, barrier->address - SIM_SHARED_START,
                         barrier->arrivals_pending, barrier->count, barrier->bytes_pending);
    }
}
