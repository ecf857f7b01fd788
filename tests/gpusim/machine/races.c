/* Each access is tagged with its thread and a time, which advances at every synchronisation. Two
 * accesses are ordered if the later thread has seen, through barriers, the earlier one's time.
 * Time runs on from block to block, so the cells never need clearing between them. */
#include "machine/races.h"

enum {
    THREAD_BITS = 0x3FF,
    SPECIAL = 1 << 10, /* An atomic write, or a read by the whole warp. */
    TICK = 1 << 11,
    WIDEST_CELL_SHIFT = 4,
};
#define IN_FLIGHT (1u << 31)
#define TIME_BITS (IN_FLIGHT - TICK)

static uint32_t warp_of(uint32_t tag) {
    return (tag & THREAD_BITS) / SIM_LANES;
}

static size_t cell_count(const sim_block *block) {
    return (block->shared_end >> block->races.cell_shift) + 1;
}

void sim_races_create(sim_block *block) {
    block->races.cell_shift = WIDEST_CELL_SHIFT;
    if (block->launch->detect_races)
        block->races.cells = sim_alloc(cell_count(block) * sizeof(sim_cell));
}

/* Time has run out of bits: forget the past, which at worst hides a race across this moment. */
static void restart_time(sim_block *block) {
    sim_races *races = &block->races;
    if (races->cells)
        memset(races->cells, 0, cell_count(block) * sizeof(sim_cell));
    for (uint32_t index = 0; index < block->warp_count; index++) {
        memset(block->warps[index].seen, 0, sizeof block->warps[index].seen);
        memset(block->warps[index].lane_seen, 0, sizeof block->warps[index].lane_seen);
    }
    for (int id = 0; id < SIM_BARRIERS; id++)
        memset(block->barriers[id].seen, 0, sizeof block->barriers[id].seen);
    races->now = races->settled = races->block_began = TICK;
}

static uint32_t tick(sim_block *block) {
    if (block->races.now == TIME_BITS)
        restart_time(block);
    return block->races.now += TICK;
}

void sim_races_begin_block(sim_block *block) {
    uint32_t now = tick(block);
    block->races.settled = block->races.block_began = now;
}

void sim_races_sync_lanes(sim_warp *warp, uint32_t lanes) {
    uint32_t now = tick(warp->block);
    if (lanes == warp->live) {
        warp->seen[warp->index] = now;
        return;
    }
    SIM_EACH_LANE (lane, lanes) {
        SIM_EACH_LANE (other, lanes)
            warp->lane_seen[lane][other] = now;
    }
}

static void merge_seen(uint32_t *restrict into, const uint32_t *restrict from) {
    for (int i = 0; i < SIM_MAX_WARPS; i++)
        into[i] = from[i] > into[i] ? from[i] : into[i];
}

void sim_races_barrier_reached(sim_warp *warp, sim_barrier *barrier) {
    sim_races_sync_lanes(warp, warp->live);
    merge_seen(barrier->seen, warp->seen);
}

void sim_races_barrier_opens(sim_block *block, const sim_barrier *barrier) {
    bool covers_block = !barrier->expected || barrier->expected == block->warp_count;
    if (covers_block && barrier->waiting == barrier->arrived) {
        uint32_t now = tick(block);
        block->races.settled = now;
        return;
    }
    SIM_EACH_LANE (index, barrier->waiting)
        merge_seen(block->warps[index].seen, barrier->seen);
}

/* Splits the cells until none is wider than `bytes`. */
static void refine(sim_block *block, uint32_t bytes) {
    sim_races *races = &block->races;
    uint32_t shift = (uint32_t)__builtin_ctz(bytes);
    if (shift >= races->cell_shift)
        return;
    uint32_t split = races->cell_shift - shift;
    races->cell_shift = shift;
    size_t count = cell_count(block);
    sim_cell *cells = sim_alloc(count * sizeof(sim_cell));
    for (size_t i = 0; i < count; i++)
        cells[i] = races->cells[i >> split];
    free(races->cells);
    races->cells = cells;
}

static bool is_ordered(const sim_warp *warp, uint32_t lane, uint32_t tag) {
    if (tag < warp->block->races.settled || tag < warp->seen[warp_of(tag)])
        return true;
    uint32_t other = tag % SIM_LANES;
    return warp_of(tag) == warp->index && (other == lane || tag < warp->lane_seen[lane][other]);
}

static _Noreturn void report(const sim_warp *warp, const sim_access *access, uint32_t lane,
                             uint32_t tag, const char *what) {
    sim_fault(warp, access->insn, lane, CUDA_ERROR_LAUNCH_FAILED,
              "race on shared memory at offset %u: thread %u %s",
              access->shared_address[lane] - SIM_SHARED_START, tag & THREAD_BITS, what);
}

static bool is_in_flight(const sim_races *races, uint32_t tag) {
    return (tag & IN_FLIGHT) && (tag & TIME_BITS) >= races->block_began;
}

static void check_read(const sim_warp *warp, const sim_access *access, uint32_t lane,
                       uint32_t write) {
    if (is_in_flight(&warp->block->races, write))
        report(warp, access, lane, write, "has a cp.async to it in flight");
    if (!(write & IN_FLIGHT) && !is_ordered(warp, lane, write))
        report(warp, access, lane, write, "wrote it, with no barrier before this read");
}

/* Two readers are enough to catch any writer, as long as they are different threads, and from
 * different warps where possible. */
static inline void note_reader(sim_cell *cell, uint32_t tag, uint32_t settled) {
    uint32_t last = cell->read;
    cell->read = tag;
    if (last < settled || ((last ^ tag) & THREAD_BITS) == 0)
        return;
    if (warp_of(last) != warp_of(tag) || cell->other_read < settled ||
        warp_of(cell->other_read) == warp_of(tag))
        cell->other_read = last;
}

void sim_races_read(sim_warp *warp, const sim_access *access, sim_read_kind kind) {
    sim_races *races = &warp->block->races;
    if (!races->cells)
        return;
    refine(warp->block, access->bytes);
    sim_cell *cells = races->cells;
    uint32_t shift = races->cell_shift;
    uint32_t span = access->bytes >> shift;
    uint32_t settled = races->settled;
    uint32_t warp_tag =
        races->now | (kind == SIM_WARP_READ ? SPECIAL : 0) | warp->index * SIM_LANES;
    SIM_EACH_LANE (lane, access->shared_lanes) {
        sim_cell *cell = &cells[access->shared_address[lane] >> shift];
        for (const sim_cell *end = cell + span; cell < end; cell++) {
            if (cell->write >= settled) {
                check_read(warp, access, lane, cell->write);
                check_read(warp, access, lane, cell->other_write);
            }
            note_reader(cell, warp_tag | lane, settled);
        }
    }
}

static void check_earlier_read(const sim_warp *warp, const sim_access *access, uint32_t lane,
                               uint32_t read) {
    bool by_own_warp = (read & SPECIAL) && warp_of(read) == warp->index;
    if (!by_own_warp && !is_ordered(warp, lane, read))
        report(warp, access, lane, read, "read it, with no barrier before this write");
}

/* Whether the cell already holds what `lane` stores, counting the lanes before it as done. */
static bool stores_same_value(const sim_warp *warp, const sim_access *access, uint32_t lane,
                              uint32_t offset, const sim_lane_data *data) {
    const uint8_t *held = warp->block->shared + access->shared_address[lane];
    SIM_EACH_LANE (earlier, access->shared_lanes & (sim_lane_bit[lane] - 1)) {
        if (access->shared_address[earlier] == access->shared_address[lane])
            held = data->bytes[earlier];
    }
    size_t cell_bytes = (size_t)1 << warp->block->races.cell_shift;
    return memcmp(held + offset, data->bytes[lane] + offset, cell_bytes) == 0;
}

static void check_write(const sim_warp *warp, const sim_access *access, uint32_t lane,
                        uint32_t offset, sim_write_kind kind, const sim_lane_data *data) {
    const sim_races *races = &warp->block->races;
    const sim_cell *cell =
        &races->cells[(access->shared_address[lane] + offset) >> races->cell_shift];
    check_earlier_read(warp, access, lane, cell->read);
    check_earlier_read(warp, access, lane, cell->other_read);
    bool both_atomic = kind == SIM_ATOMIC_WRITE && (cell->other_write & SPECIAL);
    if (!both_atomic && !is_ordered(warp, lane, cell->other_write))
        report(warp, access, lane, cell->other_write,
               "wrote it, with no barrier before this write");
    uint32_t write = cell->write;
    if (write & IN_FLIGHT) {
        /* Two copies to one place are compared when the second lands. */
        if (kind < SIM_ASYNC_ISSUE && is_in_flight(races, write))
            report(warp, access, lane, write, "has a cp.async to it in flight");
        return;
    }
    if (is_ordered(warp, lane, write) || (kind == SIM_ATOMIC_WRITE && (write & SPECIAL)))
        return;
    if (!data || !stores_same_value(warp, access, lane, offset, data))
        report(warp, access, lane, write, "wrote it, with no barrier before this write");
}

/* An atomic does not order what came before it, so a later access must still be held against
 * that. A plain write is the most telling one to keep, and then one from another warp. */
static void keep_earlier_write(sim_cell *cell, uint32_t tag, uint32_t settled) {
    uint32_t kept = cell->other_write;
    if (cell->write & IN_FLIGHT)
        return;
    if (kept < settled || !(cell->write & SPECIAL) ||
        ((kept & SPECIAL) && warp_of(cell->write) != warp_of(tag)))
        cell->other_write = cell->write;
}

void sim_races_write(sim_warp *warp, const sim_access *access, sim_write_kind kind,
                     const sim_lane_data *data) {
    sim_races *races = &warp->block->races;
    if (!races->cells)
        return;
    refine(warp->block, access->bytes);
    sim_cell *cells = races->cells;
    uint32_t shift = races->cell_shift;
    uint32_t span = access->bytes >> shift;
    uint32_t settled = races->settled;
    uint32_t warp_tag = races->now | (kind == SIM_ATOMIC_WRITE ? SPECIAL : 0) |
                        (kind == SIM_ASYNC_ISSUE ? IN_FLIGHT : 0) | warp->index * SIM_LANES;
    SIM_EACH_LANE (lane, access->shared_lanes) {
        sim_cell *cell = &cells[access->shared_address[lane] >> shift];
        for (uint32_t i = 0; i < span; i++) {
            bool expected = kind == SIM_ASYNC_LANDING && (cell[i].write & IN_FLIGHT);
            if (!expected && (cell[i].write >= settled || cell[i].read >= settled))
                check_write(warp, access, lane, i << shift, kind, data);
            if (kind == SIM_ATOMIC_WRITE)
                keep_earlier_write(&cell[i], warp_tag, settled);
            cell[i].write = warp_tag | lane;
        }
    }
}
