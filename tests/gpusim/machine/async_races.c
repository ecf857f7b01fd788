/* Neighbouring lines of a tile mostly have one history, so a line is checked only when it differs
 * from the one before. */
#include "machine/async_races.h"

/* Each warpgroup has a row of `async_reads`, and TMA stores share the last. */
static uint32_t *reads_by(const sim_block *block, uint32_t reader) {
    return block->races.async_reads + reader * sim_line_count(block);
}

static _Noreturn void report(const sim_issuer *issuer, uint32_t address, uint32_t tag,
                             const char *what) {
    sim_report_race(issuer->warp, issuer->insn, issuer->lane, address, tag, what);
}

static void check_write_tag(const sim_issuer *issuer, uint32_t address, uint32_t tag) {
    const sim_block *block = issuer->warp->block;
    if ((tag & SIM_TIME_BITS) < block->races.settled)
        return;
    if (tag & SIM_IN_FLIGHT)
        report(issuer, address, tag, "has a copy to it in flight");
    if (!sim_is_ordered(issuer->warp, issuer->lane, tag))
        report(issuer, address, tag, "wrote it, with no barrier before this instruction");
    if (!sim_is_by_tma_load(block, tag) && !sim_is_fenced(issuer->warp, tag))
        report(issuer, address, tag, "wrote it, with no fence.proxy.async before this instruction");
}

static sim_cell *parts_of(const sim_races *races, uint32_t address, uint32_t *count) {
    *count = SIM_LINE_BYTES >> races->part_shift;
    return &races->parts[address >> races->part_shift];
}

static void check_writers(const sim_issuer *issuer, uint32_t address) {
    const sim_races *races = &issuer->warp->block->races;
    const sim_line *line = &races->lines[address >> SIM_LINE_SHIFT];
    check_write_tag(issuer, address, line->whole.write);
    if (line->newest_part_write < races->settled)
        return;
    uint32_t count;
    const sim_cell *parts = parts_of(races, address, &count);
    for (uint32_t i = 0; i < count; i++) {
        check_write_tag(issuer, address, parts[i].write);
        check_write_tag(issuer, address, parts[i].other_write);
    }
}

void sim_races_wgmma_reads(const sim_issuer *issuer, const uint32_t *addresses, size_t count) {
    const sim_block *block = issuer->warp->block;
    const sim_line *lines = block->races.lines;
    if (!lines)
        return;
    uint32_t group = issuer->warp->index / SIM_GROUP_WARPS;
    uint32_t *restrict reads = reads_by(block, group);
    uint32_t tag = block->races.now | sim_actor(block, SIM_WGMMA_AGENT, group);
    uint32_t settled = block->races.settled;
    uint32_t checked = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t index = addresses[i] >> SIM_LINE_SHIFT;
        reads[index] = tag;
        if (lines[index].whole.write == checked && lines[index].newest_part_write < settled)
            continue;
        checked = lines[index].whole.write;
        for (int member = 0; member < SIM_GROUP_WARPS; member++)
            check_writers(&(sim_issuer){issuer->warp + member, issuer->insn, 0}, addresses[i]);
    }
}

void sim_races_store_reads(const sim_issuer *issuer, uint32_t address, uint32_t bytes) {
    const sim_block *block = issuer->warp->block;
    if (!block->races.lines)
        return;
    uint32_t *reads = reads_by(block, sim_warpgroup_count(block));
    uint32_t tag = block->races.now | sim_actor(block, SIM_STORE_AGENT, issuer->warp->index);
    for (uint32_t at = address; at < address + bytes; at += SIM_LINE_BYTES) {
        check_writers(issuer, at);
        reads[at >> SIM_LINE_SHIFT] = tag;
    }
}

static void check_async_read(const sim_issuer *writer, uint32_t address, uint32_t tag) {
    if (!sim_is_ordered(writer->warp, writer->lane, tag))
        report(writer, address, tag, "may still be reading it");
}

void sim_check_async_readers(const sim_issuer *writer, uint32_t address) {
    const sim_block *block = writer->warp->block;
    for (uint32_t reader = 0; reader <= sim_warpgroup_count(block); reader++)
        check_async_read(writer, address, reads_by(block, reader)[address >> SIM_LINE_SHIFT]);
}

static void check_readers(const sim_issuer *issuer, uint32_t address, const sim_cell *cell) {
    const uint32_t reads[] = {cell->read, cell->other_read};
    for (size_t i = 0; i < SIM_COUNT(reads); i++) {
        if (!sim_read_is_over(issuer->warp, issuer->lane, reads[i]))
            report(issuer, address, reads[i], "read it, with no barrier before this write");
    }
}

static bool has_recent_parts(const sim_races *races, const sim_line *line) {
    return line->newest_part_write >= races->settled || line->newest_part_read >= races->settled;
}

/* The load follows all that came before it, so it alone need be remembered. */
static void check_and_clear_parts(const sim_issuer *issuer, uint32_t address) {
    uint32_t count;
    sim_cell *parts = parts_of(&issuer->warp->block->races, address, &count);
    for (uint32_t i = 0; i < count; i++) {
        check_readers(issuer, address, &parts[i]);
        parts[i] = (sim_cell){0};
    }
}

static void check_range_of_reads(const sim_issuer *issuer, const uint32_t *reads, uint32_t first,
                                 uint32_t end) {
    uint32_t differences = 0;
    for (uint32_t index = first; index < end; index++)
        differences |= reads[index] ^ reads[first];
    for (uint32_t index = first; index < (differences ? end : first + 1); index++) {
        if (index == first || reads[index] != reads[index - 1])
            check_async_read(issuer, index << SIM_LINE_SHIFT, reads[index]);
    }
}

void sim_races_load_issued(const sim_issuer *issuer, uint32_t actor, uint32_t address,
                           uint32_t bytes) {
    const sim_block *block = issuer->warp->block;
    const sim_races *races = &block->races;
    if (!races->lines)
        return;
    for (uint32_t reader = 0; reader <= sim_warpgroup_count(block); reader++)
        check_range_of_reads(issuer, reads_by(block, reader), address >> SIM_LINE_SHIFT,
                             (address + bytes) >> SIM_LINE_SHIFT);
    const sim_line in_flight = {.whole.write = SIM_IN_FLIGHT | races->now | actor};
    sim_cell checked = {0};
    for (uint32_t at = address; at < address + bytes; at += SIM_LINE_BYTES) {
        sim_line *line = &races->lines[at >> SIM_LINE_SHIFT];
        bool has_parts = has_recent_parts(races, line);
        if (has_parts || memcmp(&line->whole, &checked, sizeof checked) != 0) {
            checked = line->whole;
            check_writers(issuer, at);
            check_readers(issuer, at, &line->whole);
        }
        if (has_parts)
            check_and_clear_parts(issuer, at);
        *line = in_flight;
    }
}

void sim_races_load_lands(sim_block *block, uint32_t actor, uint32_t address, uint32_t bytes) {
    sim_line *lines = block->races.lines;
    uint32_t tag = block->races.now | actor;
    for (uint32_t at = address; lines && at < address + bytes; at += SIM_LINE_BYTES)
        lines[at >> SIM_LINE_SHIFT].whole.write = tag;
}
