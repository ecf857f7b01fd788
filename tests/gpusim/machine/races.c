/* Each 16-byte line of shared memory, or each part of one, remembers its latest accesses. A new
 * access must be ordered after those that it conflicts with. */
#include "machine/async_races.h"

static size_t cell_count(const sim_block *block, uint32_t shift) {
    return sim_line_count(block) << (SIM_LINE_SHIFT - shift);
}

static size_t async_read_bytes(const sim_block *block) {
    return (sim_warpgroup_count(block) + 1) * sim_line_count(block) * sizeof(uint32_t);
}

void sim_races_create(sim_block *block) {
    block->races.part_shift = SIM_LINE_SHIFT;
    if (!block->launch->detect_races)
        return;
    block->races.lines = sim_alloc(sim_line_count(block) * sizeof(sim_line));
    if (block->kernel->asynchronous)
        block->races.async_reads = sim_alloc(async_read_bytes(block));
}

void sim_races_destroy(sim_block *block) {
    sim_races *races = &block->races;
    free(races->lines);
    free(races->parts);
    free(races->async_reads);
    races->lines = NULL;
    races->parts = NULL;
    races->async_reads = NULL;
}

void sim_races_forget(sim_block *block) {
    sim_races *races = &block->races;
    if (races->lines)
        memset(races->lines, 0, sim_line_count(block) * sizeof(sim_line));
    if (races->parts)
        memset(races->parts, 0, cell_count(block, races->part_shift) * sizeof(sim_cell));
    if (races->async_reads)
        memset(races->async_reads, 0, async_read_bytes(block));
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

void sim_report_race(const sim_warp *warp, const sim_insn *insn, uint32_t lane, uint32_t address,
                     uint32_t tag, const char *what) {
    static const struct {
        sim_agent first;
        const char *name;
    } agents[] = {{SIM_WGMMA_AGENT, "a wgmma of warpgroup"},
                  {SIM_STORE_AGENT, "a TMA store of warp"},
                  {SIM_COPY_AGENT, "a cp.async of warp"},
                  {SIM_LOAD_AGENT, "a TMA load on mbarrier number"}};
    const char *name = "thread";
    uint32_t number = tag & SIM_ACTOR_BITS;
    for (size_t i = 0; i < SIM_COUNT(agents); i++) {
        uint32_t first = sim_actor(warp->block, agents[i].first, 0);
        if ((tag & SIM_ACTOR_BITS) >= first) {
            name = agents[i].name;
            number = (tag & SIM_ACTOR_BITS) - first;
        }
    }
    sim_fault(warp, insn, lane, CUDA_ERROR_LAUNCH_FAILED,
              "race on shared memory at offset %u: %s %u %s", address - SIM_SHARED_START, name,
              number, what);
}

static _Noreturn void report(const sim_warp *warp, const sim_access *access, uint32_t lane,
                             uint32_t tag, const char *what) {
    sim_report_race(warp, access->insn, lane, access->shared_address[lane], tag, what);
}

static bool is_in_flight(const sim_races *races, uint32_t tag) {
    return (tag & SIM_IN_FLIGHT) && (tag & SIM_TIME_BITS) >= races->block_began;
}

static void check_read(const sim_warp *warp, const sim_access *access, uint32_t lane,
                       const sim_cell *cell) {
    const uint32_t writes[] = {cell->write, cell->other_write};
    for (size_t i = 0; i < SIM_COUNT(writes); i++) {
        if (is_in_flight(&warp->block->races, writes[i]))
            report(warp, access, lane, writes[i], "has a copy to it in flight");
        if (!(writes[i] & SIM_IN_FLIGHT) && !sim_is_ordered(warp, lane, writes[i]))
            report(warp, access, lane, writes[i], "wrote it, with no barrier before this read");
    }
}

/* The slow path, for a line with a write that the block as a whole has not seen. */
static void check_line_for_read(const sim_warp *warp, const sim_access *access, uint32_t lane) {
    const sim_races *races = &warp->block->races;
    uint32_t address = access->shared_address[lane];
    const sim_line *line = &races->lines[address >> SIM_LINE_SHIFT];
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
    if (last < settled || ((last ^ tag) & SIM_ACTOR_BITS) == 0)
        return;
    if (sim_warp_of(last) != sim_warp_of(tag) || cell->other_read < settled ||
        sim_warp_of(cell->other_read) == sim_warp_of(tag))
        cell->other_read = last;
}

void sim_races_read(sim_warp *warp, const sim_access *access, sim_read_kind kind) {
    if (!warp->block->races.lines)
        return;
    refine(warp->block, access->bytes);
    const sim_races races = warp->block->races;
    uint32_t parts = access->bytes < SIM_LINE_BYTES ? access->bytes >> races.part_shift : 0;
    uint32_t warp_tag =
        races.now | (kind == SIM_WARP_READ ? SIM_SPECIAL : 0) | warp->index * SIM_LANES;
    SIM_EACH_LANE (lane, access->shared_lanes) {
        uint32_t address = access->shared_address[lane];
        sim_line *line = &races.lines[address >> SIM_LINE_SHIFT];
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

/* A read by a whole warp is over before any of its lanes goes on, or tells another warp. */
bool sim_read_is_over(const sim_warp *warp, uint32_t lane, uint32_t read) {
    if (sim_is_ordered(warp, lane, read))
        return true;
    const sim_block *block = warp->block;
    uint32_t collective = sim_actor(block, SIM_COLLECTIVE_AGENT, sim_warp_of(read));
    return (read & SIM_SPECIAL) &&
           (sim_warp_of(read) == warp->index ||
            (block->kernel->asynchronous && read < sim_moment_of(warp->clock, collective)->seen));
}

static void check_earlier_read(const sim_warp *warp, const sim_access *access, uint32_t lane,
                               uint32_t read) {
    if (!sim_read_is_over(warp, lane, read))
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
    if (earlier & SIM_IN_FLIGHT) {
        /* Two copies to one place are compared when the second lands. */
        bool both_cp_async =
            write->kind >= SIM_ASYNC_ISSUE && sim_is_by_thread(warp->block, earlier);
        if (!both_cp_async && is_in_flight(&warp->block->races, earlier))
            report(warp, write->access, write->lane, earlier, "has a copy to it in flight");
        return;
    }
    bool both_atomic = write->kind == SIM_ATOMIC_WRITE && (earlier & SIM_SPECIAL);
    if (!both_atomic && !sim_is_ordered(warp, write->lane, earlier) &&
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
    check_write(warp, &write, &races->lines[address >> SIM_LINE_SHIFT].whole);
    write.bytes = 1u << races->part_shift;
    for (; races->parts && write.offset < write.access->bytes; write.offset += write.bytes)
        check_write(warp, &write, &races->parts[(address + write.offset) >> races->part_shift]);
}

/* An atomic does not order what came before it, so a later access must still be held against
 * that. A plain write is the most telling one to keep, and then one from another warp. */
static void keep_earlier_write(sim_cell *cell, uint32_t tag, uint32_t settled) {
    uint32_t kept = cell->other_write;
    if (cell->write & SIM_IN_FLIGHT)
        return;
    if (kept < settled || !(cell->write & SIM_SPECIAL) ||
        ((kept & SIM_SPECIAL) && sim_warp_of(cell->write) != sim_warp_of(tag)))
        cell->other_write = cell->write;
}

void sim_races_write(sim_warp *warp, const sim_access *access, sim_write_kind kind,
                     const sim_lane_data *data) {
    if (!warp->block->races.lines)
        return;
    refine(warp->block, access->bytes);
    const sim_races races = warp->block->races;
    uint32_t parts = access->bytes < SIM_LINE_BYTES ? access->bytes >> races.part_shift : 0;
    uint32_t warp_tag = races.now | (kind == SIM_ATOMIC_WRITE ? SIM_SPECIAL : 0) |
                        (kind == SIM_ASYNC_ISSUE ? SIM_IN_FLIGHT : 0) | warp->index * SIM_LANES;
    uint32_t lane_bits = SIM_LANES - 1;
    if (kind == SIM_LANDING_AT_MBARRIER) {
        warp_tag = races.now | sim_actor(warp->block, SIM_COPY_AGENT, warp->index);
        lane_bits = 0;
    }
    SIM_EACH_LANE (lane, access->shared_lanes) {
        uint32_t address = access->shared_address[lane];
        uint32_t tag = warp_tag | (lane & lane_bits);
        if (races.async_reads && kind < SIM_ASYNC_LANDING)
            sim_check_async_readers(&(sim_issuer){warp, access->insn, lane}, address);
        sim_line *line = &races.lines[address >> SIM_LINE_SHIFT];
        sim_cell *cells = parts ? &races.parts[address >> races.part_shift] : &line->whole;
        uint32_t newest = sim_later_of(line->whole.write, line->whole.read);
        if (parts == 0)
            newest =
                sim_later_of(newest, sim_later_of(line->newest_part_write, line->newest_part_read));
        for (uint32_t i = 0; i < parts; i++)
            newest = sim_later_of(newest, sim_later_of(cells[i].write, cells[i].read));
        /* Anything that touched the bytes since the copy's issue has already been caught. */
        bool expected = kind >= SIM_ASYNC_LANDING && (cells->write & SIM_IN_FLIGHT);
        if (newest >= races.settled && !expected)
            check_line_for_write(warp, (lane_write){access, data, kind, lane, 0, access->bytes});

        if (parts == 0) {
            line->whole.write = tag;
            continue;
        }
        line->newest_part_write = sim_later_of(line->newest_part_write, warp_tag);
        for (uint32_t i = 0; i < parts; i++) {
            if (kind == SIM_ATOMIC_WRITE)
                keep_earlier_write(&cells[i], warp_tag, races.settled);
            cells[i].write = tag;
        }
    }
}
