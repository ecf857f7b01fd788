/* cp.async. A copy poisons its destination at once and lands as late as the PTX allows: at the
 * wait that covers its group or its mbarrier. Groups belong to threads, so each lane counts its
 * own. */
#include "isa/async_copy.h"

enum { DESTINATION, SOURCE, SOURCE_SIZE, SOURCE_OFFSET };
enum { SIZE_IN_BYTES, SIZE_AS_IGNORE_FLAG };

static inline void copy_small(void *to, const void *from, u32 bytes) {
    if (bytes == 16)
        memcpy(to, from, 16);
    else
        memcpy(to, from, bytes);
}

/* Fills in where each lane copies from, and how much of it is not zeroes. */
static void find_sources(sim_warp *warp, sim_async_copy *copy) {
    const sim_insn *insn = copy->insn;
    const u32 *size = sim_operand(warp, insn, SOURCE_SIZE);
    if (insn->variant == SIZE_AS_IGNORE_FLAG) {
        u32 ignored = sim_predicate(warp, insn, SOURCE_SIZE);
        SIM_EVERY_LANE (lane)
            copy->source_bytes[lane] = ignored & sim_lane_bit[lane] ? 0 : insn->count;
    } else {
        memcpy(copy->source_bytes, size, sizeof copy->source_bytes);
    }
    u32 whole = 0;
    u32 empty = 0;
    SIM_EVERY_LANE (lane) {
        whole |= copy->source_bytes[lane] == insn->count ? sim_lane_bit[lane] : 0;
        empty |= copy->source_bytes[lane] == 0 ? sim_lane_bit[lane] : 0;
    }

    sim_request request =
        sim_request_of(warp, insn, SOURCE, copy->lanes & whole, insn->count, SIM_READS);
    request.space = SIM_GLOBAL;
    request.offset = get_s64(sim_operand(warp, insn, SOURCE_OFFSET), 0);
    if (request.lanes) {
        sim_access source;
        sim_resolve(warp, &request, &source);
        sim_footprint_add(warp, &source, SIM_USE_READ, NULL);
        memcpy(copy->from, source.host, sizeof copy->from);
    }
    SIM_EACH_LANE (lane, copy->lanes & ~whole & ~empty) {
        if (copy->source_bytes[lane] > insn->count)
            sim_fault(warp, insn, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                      "the source size %u exceeds the copy's", copy->source_bytes[lane]);
        copy->from[lane] = sim_resolve_prefix(warp, &request, lane, copy->source_bytes[lane]);
        sim_footprint_add_range(&(sim_issuer){warp, insn, lane}, copy->from[lane],
                                copy->source_bytes[lane], SIM_USE_READ);
    }
}

static void read_sources(const sim_async_copy *copy, uint32_t lanes, sim_lane_data *data) {
    *data = (sim_lane_data){0};
    SIM_EACH_LANE (lane, lanes) {
        if (copy->source_bytes[lane] > 0)
            copy_small(data->bytes[lane], copy->from[lane], copy->source_bytes[lane]);
    }
}

static void issue(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    static const u32 poison[] = {UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX};
    sim_request request = sim_request_of(warp, insn, DESTINATION, mask, insn->count, SIM_WRITES);
    sim_access destination;
    sim_resolve(warp, &request, &destination);

    sim_async_copy *copy = SIM_APPEND(warp->copies);
    copy->insn = insn;
    copy->lanes = mask;
    copy->number = warp->copies_issued++;
    memcpy(copy->to, destination.shared_address, sizeof copy->to);
    memcpy(copy->group, warp->groups_committed, sizeof copy->group);
    find_sources(warp, copy);

    sim_lane_data data;
    read_sources(copy, mask, &data);
    sim_races_write(warp, &destination, SIM_ASYNC_ISSUE, &data);
    SIM_EACH_LANE (lane, mask)
        copy_small(destination.host[lane], poison, request.bytes);
}

static void land(sim_warp *warp, sim_async_copy *copy, uint32_t lanes, sim_write_kind kind) {
    sim_access destination;
    destination.insn = copy->insn;
    destination.bytes = copy->insn->count;
    destination.shared_lanes = lanes;
    memcpy(destination.shared_address, copy->to, sizeof copy->to);
    sim_lane_data data;
    read_sources(copy, lanes, &data);
    sim_races_write(warp, &destination, kind, &data);
    uint8_t *shared = warp->block->shared;
    SIM_EACH_LANE (lane, lanes)
        copy_small(shared + copy->to[lane], data.bytes[lane], destination.bytes);
    copy->lanes &= ~lanes;
}

static void forget_landed(sim_warp *warp) {
    size_t kept = 0;
    for (size_t i = 0; i < warp->copies.count; i++) {
        if (warp->copies.items[i].lanes && kept++ != i)
            warp->copies.items[kept - 1] = warp->copies.items[i];
    }
    warp->copies.count = kept;
}

void sim_land_copies(sim_warp *warp, uint32_t lanes, uint64_t count) {
    for (size_t i = 0; i < warp->copies.count; i++) {
        sim_async_copy *copy = &warp->copies.items[i];
        if (copy->number < count && (copy->lanes & lanes))
            land(warp, copy, copy->lanes & lanes, SIM_LANDING_AT_MBARRIER);
    }
    forget_landed(warp);
}

static void commit_group(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    (void)insn;
    SIM_EVERY_LANE (lane)
        warp->groups_committed[lane] += (mask & sim_lane_bit[lane]) != 0;
}

/* insn->offset is how many of the newest groups may stay in flight. */
static void wait_group(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    u32 allowed = (u32)insn->offset;
    for (size_t i = 0; i < warp->copies.count; i++) {
        sim_async_copy *copy = &warp->copies.items[i];
        u32 due = 0;
        SIM_EVERY_LANE (lane)
            due |=
                warp->groups_committed[lane] - copy->group[lane] > allowed ? sim_lane_bit[lane] : 0;
        if (due & mask & copy->lanes)
            land(warp, copy, due & mask & copy->lanes, SIM_ASYNC_LANDING);
    }
    forget_landed(warp);
    sim_block *block = warp->block;
    if (block->kernel->asynchronous) /* An mbarrier may have landed some of them. */
        sim_await_actor(warp, sim_actor(block, SIM_COPY_AGENT, warp->index), sim_tick(block));
}

static void wait_all(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    commit_group(warp, insn, mask);
    wait_group(warp, insn, mask);
}

static void decode_wait(sim_decoder *decoder) {
    decoder->insn->offset = sim_read_count(decoder);
}

static bool has_source_size(const sim_decoder *decoder) {
    sim_symbol symbol;
    const sim_parser *parser = decoder->parser;
    bool is_policy = sim_find_symbol(parser, parser->next, &symbol) &&
                     symbol.kind == SIM_IS_REGISTER &&
                     parser->registers.items[symbol.value].width == SIM_WIDE;
    return sim_has_operand(decoder) && !is_policy;
}

static void decode_copy(sim_decoder *decoder) {
    sim_insn *insn = decoder->insn;
    bool bypasses_l1 = sim_require_choice(decoder, "ca cg") == 1;
    sim_require_choice(decoder, "shared shared::cta");
    insn->space = SIM_SHARED;
    sim_read_address(decoder, DESTINATION);
    sim_address source = sim_take_address(decoder, SIM_GLOBAL);
    sim_bind(decoder, SOURCE, source.base, false);
    sim_bind_constant(decoder, SOURCE_OFFSET, SIM_S64, (uint64_t)source.offset);

    uint32_t bytes = sim_read_count(decoder);
    if (bytes != 16 && (bypasses_l1 || (bytes != 4 && bytes != 8)))
        sim_refuse(decoder->parser, "the copy cannot have %u bytes", bytes);
    insn->count = (uint8_t)bytes;
    if (!has_source_size(decoder)) {
        sim_bind_constant(decoder, SOURCE_SIZE, SIM_U32, bytes);
    } else if (sim_next_is_predicate(decoder)) {
        insn->variant = SIZE_AS_IGNORE_FLAG;
        sim_read(decoder, SOURCE_SIZE, SIM_PRED);
    } else {
        sim_read(decoder, SOURCE_SIZE, SIM_U32);
    }
    sim_take_cache_hints(decoder);
}

const sim_form sim_async_copy_forms[] = {
    {"cp.async.commit_group", SIM_UNTYPED, "", commit_group},
    {"cp.async.wait_group", SIM_UNTYPED, "", wait_group, .decode = decode_wait},
    {"cp.async.wait_all", SIM_UNTYPED, "", wait_all},
    {"cp.async.global", SIM_UNTYPED, "", issue, 0, SIZE_IN_BYTES, decode_copy},
    {0},
};
