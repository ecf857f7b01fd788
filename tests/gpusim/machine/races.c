/* Each access is tagged with its thread and a time, which advances at every synchronisation. Two
 * accesses are ordered if the later thread has seen, through barriers, the earlier one's time.
 * Time runs on from block to block, so the cells never need clearing between them. */
#include "machine/races.h"

enum {
    THREAD_BITS = 0x3FF,
    SPECIAL = 1 << 10, /* An atomic write, or a read by the whole warp. */
    TICK = 1 << 11,
    LINE_SHIFT = 4,
    LINE_BYTES = 1 << LINE_SHIFT,
};
#define IN_FLIGHT (1u << 31)
#define TIME_BITS (IN_FLIGHT - TICK)

static uint32_t warp_of(uint32_t tag) {
    return (tag & THREAD_BITS) / SIM_LANES;
}

static size_t cell_count(const sim_block *block, uint32_t shift) {
    return sim_round_up(block->shared_end, LINE_BYTES) >> shift;
}

void sim_races_create(sim_block *block) {
    block->races.part_shift = LINE_SHIFT;
    if (block->launch->detect_races)
        block->races.lines = sim_alloc(cell_count(block, LINE_SHIFT) * sizeof(sim_line));
}

/* Time has run out of bits: forget the past, which at worst hides a race across this moment. */
static void restart_time(sim_block *block) {
    sim_races *races = &block->races;
    if (races->lines)
        memset(races->lines, 0, cell_count(block, LINE_SHIFT) * sizeof(sim_line));
    if (races->parts)
        memset(races->parts, 0, cell_count(block, races->part_shift) * sizeof(sim_cell));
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

/* Splits the parts until none is wider than `bytes`. */
static void refine(sim_block *block, uint32_t bytes) {
    sim_races *races = &block->races;
    uint32_t shift = (uint32_t)__builtin_ctz(bytes);
    if (shift >= races->part_shift)
        return;
    size_t count = cell_count(block, shift);
    sim_cell *parts = sim_alloc(count * sizeof(sim_cell));
    for (size_t i = 0; races->parts && i < count; i++)
        parts[i] = races->parts[i >> (races->part_shift - shift)];
    free(races->parts);
    races->parts = parts;
    races->part_shift = shift;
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
                       const sim_cell *cell) {
    const uint32_t writes[] = {cell->write, cell->other_write};
    for (size_t i = 0; i < SIM_COUNT(writes); i++) {
        if (is_in_flight(&warp->block->races, writes[i]))
            report(warp, access, lane, writes[i], "has a cp.async to it in flight");
        if (!(writes[i] & IN_FLIGHT) && !is_ordered(warp, lane, writes[i]))
            report(warp, access, lane, writes[i], "wrote it, with no barrier before this read");
    }
}

/* The slow path, for a line with a write that the block as a whole has not seen. */
static void check_line_for_read(const sim_warp *warp, const sim_access *access, uint32_t lane) {
    const sim_races *races = &warp->block->races;
    uint32_t address = access->shared_address[lane];
    const sim_line *line = &races->lines[address >> LINE_SHIFT];
    if (line->whole.write >= races->settled)
        check_read(warp, access, lane, &line->whole);
    for (uint32_t at = 0; line->newest_part_write >= races->settled && at < access->bytes;
         at += 1u << races->part_shift)
        check_read(warp, access, lane, &races->parts[(address + at) >> races->part_shift]);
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
    if (!warp->block->races.lines)
        return;
    refine(warp->block, access->bytes);
    const sim_races races = warp->block->races;
    uint32_t parts = access->bytes < LINE_BYTES ? access->bytes >> races.part_shift : 0;
    uint32_t warp_tag = races.now | (kind == SIM_WARP_READ ? SPECIAL : 0) | warp->index * SIM_LANES;
    SIM_EACH_LANE (lane, access->shared_lanes) {
        uint32_t address = access->shared_address[lane];
        sim_line *line = &races.lines[address >> LINE_SHIFT];
        if (line->whole.write >= races.settled || line->newest_part_write >= races.settled)
            check_line_for_read(warp, access, lane);
        if (parts == 0) {
            note_reader(&line->whole, warp_tag | lane, races.settled);
            continue;
        }
        line->newest_part_read = warp_tag;
        for (uint32_t i = 0; i < parts; i++)
            note_reader(&races.parts[(address >> races.part_shift) + i], warp_tag | lane,
                        races.settled);
    }
}

static void check_earlier_read(const sim_warp *warp, const sim_access *access, uint32_t lane,
                               uint32_t read) {
    bool by_own_warp = (read & SPECIAL) && warp_of(read) == warp->index;
    if (!by_own_warp && !is_ordered(warp, lane, read))
        report(warp, access, lane, read, "read it, with no barrier before this write");
}

/* One lane's write, or the share of it that falls in one cell. */
typedef struct lane_write {
    const sim_access *access;
    const sim_lane_data *data;
    sim_write_kind kind;
    uint32_t lane;
    uint32_t offset;
    uint32_t bytes;
} lane_write;

/* Whether memory already holds what is stored, counting the lanes before this one as done. */
static bool stores_same_value(const sim_warp *warp, const lane_write *write) {
    const uint32_t *address = write->access->shared_address;
    const uint8_t *held = warp->block->shared + address[write->lane];
    SIM_EACH_LANE (earlier, write->access->shared_lanes & (sim_lane_bit[write->lane] - 1)) {
        if (address[earlier] == address[write->lane])
            held = write->data->bytes[earlier];
    }
    return memcmp(held + write->offset, write->data->bytes[write->lane] + write->offset,
                  write->bytes) == 0;
}

static void check_earlier_write(const sim_warp *warp, const lane_write *write, uint32_t earlier) {
    if (earlier & IN_FLIGHT) {
        /* Two copies to one place are compared when the second lands. */
        if (write->kind < SIM_ASYNC_ISSUE && is_in_flight(&warp->block->races, earlier))
            report(warp, write->access, write->lane, earlier, "has a cp.async to it in flight");
        return;
    }
    bool both_atomic = write->kind == SIM_ATOMIC_WRITE && (earlier & SPECIAL);
    if (!both_atomic && !is_ordered(warp, write->lane, earlier) &&
        !(write->data && stores_same_value(warp, write)))
        report(warp, write->access, write->lane, earlier,
               "wrote it, with no barrier before this write");
}

static void check_write(const sim_warp *warp, const lane_write *write, const sim_cell *cell) {
    uint32_t settled = warp->block->races.settled;
    if (cell->read >= settled) {
        check_earlier_read(warp, write->access, write->lane, cell->read);
        check_earlier_read(warp, write->access, write->lane, cell->other_read);
    }
    if (cell->write >= settled) {
        check_earlier_write(warp, write, cell->write);
        check_earlier_write(warp, write, cell->other_write);
    }
}

/* The slow path, for a line with an access that the block as a whole has not seen. */
static void check_line_for_write(const sim_warp *warp, lane_write write) {
    const sim_races *races = &warp->block->races;
    uint32_t address = write.access->shared_address[write.lane];
    check_write(warp, &write, &races->lines[address >> LINE_SHIFT].whole);
    write.bytes = 1u << races->part_shift;
    for (; races->parts && write.offset < write.access->bytes; write.offset += write.bytes)
        check_write(warp, &write, &races->parts[(address + write.offset) >> races->part_shift]);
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

static inline uint32_t later_of(uint32_t a, uint32_t b) {
    return a > b ? a : b;
}

void sim_races_write(sim_warp *warp, const sim_access *access, sim_write_kind kind,
                     const sim_lane_data *data) {
    if (!warp->block->races.lines)
        return;
    refine(warp->block, access->bytes);
    const sim_races races = warp->block->races;
    uint32_t parts = access->bytes < LINE_BYTES ? access->bytes >> races.part_shift : 0;
    uint32_t warp_tag = races.now | (kind == SIM_ATOMIC_WRITE ? SPECIAL : 0) |
                        (kind == SIM_ASYNC_ISSUE ? IN_FLIGHT : 0) | warp->index * SIM_LANES;
    SIM_EACH_LANE (lane, access->shared_lanes) {
        uint32_t address = access->shared_address[lane];
        sim_line *line = &races.lines[address >> LINE_SHIFT];
        sim_cell *cells = parts ? &races.parts[address >> races.part_shift] : &line->whole;
        uint32_t newest = later_of(line->whole.write, line->whole.read);
        if (parts == 0)
            newest = later_of(newest, later_of(line->newest_part_write, line->newest_part_read));
        for (uint32_t i = 0; i < parts; i++)
            newest = later_of(newest, later_of(cells[i].write, cells[i].read));
        /* Anything that touched the bytes since the copy's issue has already been caught. */
        bool expected = kind == SIM_ASYNC_LANDING && (cells->write & IN_FLIGHT);
        if (newest >= races.settled && !expected)
            check_line_for_write(warp, (lane_write){access, data, kind, lane, 0, access->bytes});

        if (parts == 0) {
            line->whole.write = warp_tag | lane;
            continue;
        }
        line->newest_part_write = later_of(line->newest_part_write, warp_tag);
        for (uint32_t i = 0; i < parts; i++) {
            if (kind == SIM_ATOMIC_WRITE)
                keep_earlier_write(&cells[i], warp_tag, races.settled);
            cells[i].write = warp_tag | lane;
        }
    }
}
