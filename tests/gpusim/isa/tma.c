/* cp.async.bulk.tensor. A load poisons its box at once and lands when its mbarrier is waited for.
 * A store reads shared memory at the wait that covers its group. */
#include "isa/memory.h"
#include "machine/mbarrier.h"

#include <stdatomic.h>

enum { SHARED, MAP, BARRIER, BARRIER_OFFSET, COORDINATES };
enum { SHARED_ALIGNMENT = 128, SECTOR_BYTES = 32 };

#define FAULT(issuer, code, ...) \
    sim_fault((issuer)->warp, (issuer)->insn, (issuer)->lane, CUDA_ERROR_##code, __VA_ARGS__)

static sim_tensor_map read_map(const sim_issuer *issuer) {
    const sim_block *block = issuer->warp->block;
    u64 address = get_u64(sim_operand(issuer->warp, issuer->insn, MAP), (int)issuer->lane);
    if (address - SIM_LOCAL_WINDOW < SIM_WINDOW_BYTES ||
        address - SIM_SHARED_WINDOW < SIM_WINDOW_BYTES)
        FAULT(issuer, INVALID_ADDRESS_SPACE,
              "a tensor map must be a __grid_constant__ parameter or in global memory");
    if (address % SIM_TENSOR_MAP_ALIGNMENT)
        FAULT(issuer, MISALIGNED_ADDRESS, "the tensor map is not aligned to 64 bytes");
    u64 offset = address - SIM_PARAM_WINDOW;
    bool is_parameter =
        offset < SIM_WINDOW_BYTES && offset + sizeof(CUtensorMap) <= block->kernel->param_bytes;
    sim_tensor_map map;
    memcpy(&map,
           is_parameter ? block->launch->params + offset
                        : sim_global_bytes(issuer->warp, issuer->insn, issuer->lane, address,
                                           sizeof(CUtensorMap)),
           sizeof map);
    if (map.mark != SIM_TENSOR_MAP_MARK)
        FAULT(issuer, ILLEGAL_INSTRUCTION, "that is not an encoded tensor map");
    if (map.rank != issuer->insn->count)
        FAULT(issuer, ILLEGAL_INSTRUCTION, "the tensor map has rank %d", map.rank);
    if (map.swizzle_bytes > SIM_LINE_BYTES && map.box[0] * map.element_bytes != map.swizzle_bytes)
        FAULT(issuer, ILLEGAL_INSTRUCTION, "no case calibrates a box narrower than its swizzle");
    return map;
}

static u32 clamp(s64 value, u32 most) {
    return value < 0 ? 0 : value > most ? most : (u32)value;
}

static sim_box cut_box(const sim_issuer *issuer, bool stores) {
    const sim_insn *insn = issuer->insn;
    sim_box box = {.map = read_map(issuer)};
    const sim_tensor_map *map = &box.map;
    u64 start = map->address;
    u64 extent = map->element_bytes;
    bool misses = false;
    box.bytes = map->element_bytes;
    for (int axis = 0; axis < SIM_MAX_RANK; axis++) {
        s64 corner = 0;
        if (axis < map->rank)
            corner = (s32)sim_operand(issuer->warp, insn, COORDINATES + axis)[issuer->lane];
        if (axis == 0 && corner * map->element_bytes % SIM_LINE_BYTES)
            FAULT(issuer, ILLEGAL_INSTRUCTION, "the box does not start at a multiple of 16 bytes");
        if (stores && corner < 0)
            FAULT(issuer, ILLEGAL_INSTRUCTION, "a store cannot start at a negative coordinate");
        box.first[axis] = clamp(-corner, map->box[axis]);
        box.end[axis] = clamp((s64)map->sizes[axis] - corner, map->box[axis]);
        box.bytes *= map->box[axis];
        misses |= box.first[axis] >= box.end[axis];
        start += (u64)(corner + box.first[axis]) * map->strides[axis];
        extent += (box.end[axis] - box.first[axis] - 1) * map->strides[axis];
    }
    box.global =
        misses ? NULL : sim_global_bytes(issuer->warp, issuer->insn, issuer->lane, start, extent);
    box.shared_address = sim_operand(issuer->warp, insn, SHARED)[issuer->lane] + (u32)insn->offset;
    /* A swizzle's pattern repeats after eight rows. */
    sim_check_shared_range(issuer->warp, insn, issuer->lane, box.shared_address,
                           (u32)sim_round_up(box.bytes, map->swizzle_bytes),
                           SHARED_ALIGNMENT / SIM_LINE_BYTES * map->swizzle_bytes);
    return box;
}

static inline void move_bytes(uint8_t *shared, uint8_t *global, size_t bytes, bool stores) {
    memcpy(stores ? global : shared, stores ? shared : global, bytes);
}

static inline void move_row(const sim_issuer *issuer, const sim_box *box, u32 row, uint8_t *global,
                            bool stores) {
    const sim_tensor_map *map = &box->map;
    u32 bytes = (box->end[0] - box->first[0]) * map->element_bytes;
    u32 address = box->shared_address + (row * map->box[0] + box->first[0]) * map->element_bytes;
    u32 swizzle = map->swizzle_bytes;
    sim_block *block = issuer->warp->block;
    uint8_t *shared = block->shared;
    sim_footprint_add_range(issuer, global, bytes, stores ? SIM_USE_WRITE : SIM_USE_READ);
    u32 done = 0;
    for (; done + SIM_LINE_BYTES <= bytes; done += SIM_LINE_BYTES)
        move_bytes(shared + sim_swizzle(address + done, swizzle), global + done, SIM_LINE_BYTES,
                   stores);
    if (done < bytes)
        move_bytes(shared + sim_swizzle(address + done, swizzle), global + done, bytes - done,
                   stores);
    /* Host and device addresses agree within a sector. */
    block->counters.global_sectors +=
        ((uintptr_t)global % SECTOR_BYTES + bytes + SECTOR_BYTES - 1) / SECTOR_BYTES;
    *(stores ? &block->counters.global_bytes_written : &block->counters.global_bytes_read) += bytes;
}

/* Moves the part of the box that is inside the tensor. `row` numbers the outer coordinates. */
static void move_rows(const sim_issuer *issuer, const sim_box *box, int axis, u32 row,
                      uint8_t *global, bool stores) {
    for (u32 at = box->first[axis]; at < box->end[axis]; at++) {
        u32 inner_row = row * box->map.box[axis] + at;
        uint8_t *inner = global + (at - box->first[axis]) * box->map.strides[axis];
        if (axis > 1)
            move_rows(issuer, box, axis - 1, inner_row, inner, stores);
        else if (stores)
            move_row(issuer, box, inner_row, inner, true);
        else
            move_row(issuer, box, inner_row, inner, false);
    }
}

static void land_load(const sim_delivery *delivery) {
    sim_block *block = delivery->issuer.warp->block;
    const sim_box *box = &delivery->box;
    memset(block->shared + box->shared_address, 0, box->bytes);
    if (box->global)
        move_rows(&delivery->issuer, box, SIM_MAX_RANK - 1, 0, box->global, false);
    sim_races_load_lands(block, delivery->actor, box->shared_address, box->bytes);
}

static bool is_lost(const sim_launch *launch) {
    return atomic_load(launch->loads_before_loss) >= 0 &&
           atomic_fetch_sub(launch->loads_before_loss, 1) == 0;
}

static void load(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    sim_block *block = warp->block;
    SIM_EACH_LANE (lane, mask) {
        sim_issuer issuer = {warp, insn, lane};
        sim_mbarrier *barrier =
            sim_mbarrier_at(&issuer, sim_operand(warp, insn, BARRIER)[lane] +
                                         sim_operand(warp, insn, BARRIER_OFFSET)[lane]);
        if (!barrier->init_fenced && !sim_is_fenced(warp, barrier->initialised))
            FAULT(&issuer, LAUNCH_FAILED,
                  "there is no fence.mbarrier_init or fence.proxy.async since mbarrier.init");
        sim_delivery delivery = {land_load, issuer, barrier->actor, .box = cut_box(&issuer, false)};
        const sim_box *box = &delivery.box;
        sim_races_load_issued(&issuer, barrier->actor, box->shared_address, box->bytes);
        memset(block->shared + box->shared_address, SIM_POISON, box->bytes);
        block->counters.tma_loads++;
        block->counters.shared_bytes_written += box->bytes;
        if (!is_lost(block->launch))
            sim_mbarrier_deliver_later(barrier, &delivery);
    }
}

static void store(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    SIM_EACH_LANE (lane, mask) {
        sim_issuer issuer = {warp, insn, lane};
        sim_box box = cut_box(&issuer, true);
        sim_races_store_reads(&issuer, box.shared_address, box.bytes);
        *SIM_APPEND(warp->stores) =
            (sim_tma_store){insn, lane, warp->store_groups[lane], sim_tick(warp->block), box};
        warp->block->counters.tma_stores++;
        warp->block->counters.shared_bytes_read += box.bytes;
    }
}

static void commit_group(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    (void)insn;
    SIM_EACH_LANE (lane, mask)
        warp->store_groups[lane]++;
}

/* insn->offset is how many of the newest groups may stay in flight. */
static void wait_group(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    size_t kept = 0;
    for (size_t i = 0; i < warp->stores.count; i++) {
        const sim_tma_store *pending = &warp->stores.items[i];
        if (!(mask & sim_lane_bit[pending->lane]) ||
            warp->store_groups[pending->lane] - pending->group <= insn->offset) {
            warp->stores.items[kept++] = *pending;
            continue;
        }
        if (pending->box.global)
            move_rows(&(sim_issuer){warp, pending->insn, pending->lane}, &pending->box,
                      SIM_MAX_RANK - 1, 0, pending->box.global, true);
        sim_await_actor(warp, sim_actor(warp->block, SIM_STORE_AGENT, warp->index), pending->time);
    }
    warp->stores.count = kept;
}

static void decode_wait(sim_decoder *decoder) {
    sim_require_asynchrony(decoder);
    sim_take_modifier(decoder, "read");
    decoder->insn->offset = sim_read_count(decoder);
}

static void take_tensor(sim_decoder *decoder) {
    sim_require_asynchrony(decoder);
    decoder->insn->count = (uint8_t)(1 + sim_require_choice(decoder, "1d 2d 3d 4d 5d"));
    sim_take_modifier(decoder, "tile");
    sim_expect(decoder->parser, "[");
    sim_read(decoder, MAP, SIM_U64);
    sim_read_vector(decoder, COORDINATES, decoder->insn->count, SIM_S32);
    sim_expect(decoder->parser, "]");
    sim_accept(decoder->parser, ",");
}

static void decode_load(sim_decoder *decoder) {
    sim_require_choice(decoder, "shared::cluster shared::cta");
    decoder->insn->space = SIM_SHARED;
    sim_read_address(decoder, SHARED);
    take_tensor(decoder);
    sim_address barrier = sim_take_address(decoder, SIM_SHARED);
    sim_bind(decoder, BARRIER, barrier.base, false);
    sim_bind_constant(decoder, BARRIER_OFFSET, SIM_U32, (uint64_t)barrier.offset);
    sim_take_cache_hints(decoder);
}

static void decode_store(sim_decoder *decoder) {
    take_tensor(decoder);
    decoder->insn->space = SIM_SHARED;
    sim_read_address(decoder, SHARED);
    sim_take_cache_hints(decoder);
}

const sim_form sim_tma_forms[] = {
    {"cp.async.bulk.tensor.global.mbarrier::complete_tx::bytes", SIM_UNTYPED, "", load,
     .decode = decode_load},
    {"cp.async.bulk.tensor.global.shared::cta.bulk_group", SIM_UNTYPED, "", store,
     .decode = decode_store},
    {"cp.async.bulk.commit_group", SIM_UNTYPED, "", commit_group, .decode = sim_require_asynchrony},
    {"cp.async.bulk.wait_group", SIM_UNTYPED, "", wait_group, .decode = decode_wait},
    {0},
};
