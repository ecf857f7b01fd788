/* The usual request, with all lanes inside one allocation or inside shared memory, is checked as
 * a whole. Anything else goes lane by lane, which is also where faults are explained. */
#include "machine/access.h"

#include "machine/heap.h"

#include <inttypes.h>

enum { BANKS = 32, SECTOR_SHIFT = 5 };

static uint32_t lane_is_in(uint32_t lanes, int lane) {
    return lanes & sim_lane_bit[lane] ? UINT32_MAX : 0;
}

/* `sectors` has a spare word in front, so that each lane can be compared with the one before. */
static uint32_t count_distinct(uint32_t *sectors, uint32_t lanes) {
    uint32_t rises = 0;
    uint32_t falls = 0;
    sectors[-1] = sectors[0];
    SIM_EVERY_LANE (lane) {
        rises |= sectors[lane] > sectors[lane - 1] ? sim_lane_bit[lane] : 0;
        falls |= sectors[lane] < sectors[lane - 1] ? sim_lane_bit[lane] : 0;
    }
    bool no_gaps = (lanes & (lanes + 1)) == 0;
    if (no_gaps && !(falls & lanes))
        return 1 + sim_lane_count(rises & lanes);
    uint32_t count = 0;
    for (; lanes; count++)
        lanes &= ~sim_lanes_equal_to(sectors, sectors[sim_first_lane(lanes)]);
    return count;
}

static void count_global(sim_block *block, const sim_request *request, uint32_t lanes,
                         const uint64_t *address) {
    uint32_t sectors[1 + SIM_LANES];
    /* The allocation's number is folded in, to tell its sectors from another's. */
    SIM_EVERY_LANE (lane)
        sectors[1 + lane] = (uint32_t)(address[lane] >> SECTOR_SHIFT) +
                            (uint32_t)(address[lane] >> SIM_HEAP_NUMBER_SHIFT) * 0x9E3779B1u;
    block->counters.global_sectors += count_distinct(sectors + 1, lanes);
    uint32_t bytes = sim_lane_count(lanes) * request->bytes;
    block->counters.global_bytes_read += request->directions & SIM_READS ? bytes : 0;
    block->counters.global_bytes_written += request->directions & SIM_WRITES ? bytes : 0;
}

/* A wide access goes in phases of 128 bytes. Being aligned, two lanes collide in all of their
 * banks or in none, so each lane wants one of 32 ports: a group of banks in its phase. */
static uint32_t count_conflicts(const sim_access *access) {
    uint32_t shift = access->bytes <= 4 ? 2 : (uint32_t)__builtin_ctz(access->bytes);
    uint32_t within_phase = (BANKS * 4 >> shift) - 1;
    uint32_t lanes = access->shared_lanes;
    uint32_t piece[SIM_LANES]; /* The port is in the low five bits. */
    uint32_t ports_used = 0;
    SIM_EVERY_LANE (lane) {
        uint32_t address = access->shared_address[lane];
        uint32_t port = ((uint32_t)lane & ~within_phase) | (address >> shift & within_phase);
        piece[lane] = address / (BANKS * 4) * BANKS + port;
        ports_used |= 1u << port & lane_is_in(lanes, lane);
    }
    if (sim_lane_count(ports_used) == sim_lane_count(lanes))
        return 0;

    /* Lanes that want the same piece share a pass. Each round serves one piece at every port. */
    uint32_t conflicts = 0;
    for (;;) {
        uint32_t served[BANKS] = {0};
        SIM_EACH_LANE (lane, lanes)
            served[piece[lane] % BANKS] = piece[lane];
        uint32_t waiting = 0;
        SIM_EVERY_LANE (lane)
            waiting |= served[piece[lane] % BANKS] != piece[lane] ? sim_lane_bit[lane] : 0;
        if (!(lanes &= waiting))
            return conflicts;
        for (uint32_t first = 0; first < SIM_LANES; first += within_phase + 1)
            conflicts += (lanes >> first & UINT32_MAX >> (31 - within_phase)) != 0;
    }
}

static void count_shared(sim_block *block, const sim_request *request, const sim_access *access) {
    uint32_t bytes = sim_lane_count(access->shared_lanes) * request->bytes;
    block->counters.shared_bytes_read += request->directions & SIM_READS ? bytes : 0;
    block->counters.shared_bytes_written += request->directions & SIM_WRITES ? bytes : 0;
    block->counters.bank_conflicts += count_conflicts(access);
}

static uint64_t wide_address(const sim_request *request, uint32_t lane) {
    uint64_t base = request->base[lane] | (uint64_t)request->base[SIM_LANES + lane] << 32;
    return base + (uint64_t)request->offset;
}

static bool resolve_all_global(sim_warp *warp, const sim_request *request, sim_access *access) {
    uint64_t first = wide_address(request, sim_first_lane(request->lanes));
    const sim_allocation *memory = sim_heap_find(first);
    if (!memory || !memory->host || memory->device != warp->block->launch->device ||
        memory->bytes < request->bytes)
        return false;
    uint64_t start = memory->address;
    uint64_t last = memory->bytes - request->bytes;
    uint64_t low_bits = request->bytes - 1;
    uintptr_t host = (uintptr_t)memory->host;
    uint64_t address[SIM_LANES];
    uint32_t bad = 0;
    SIM_EVERY_LANE (lane)
        address[lane] = wide_address(request, (uint32_t)lane);
    SIM_EVERY_LANE (lane) {
        uint64_t offset = address[lane] - start;
        uint64_t wrong = (offset | (last - offset)) >> 40 | (offset & low_bits);
        bad |= (uint32_t)wrong ? sim_lane_bit[lane] : 0;
        access->host[lane] = (uint8_t *)(host + offset);
    }
    if (bad & request->lanes)
        return false;
    access->global_lanes = request->lanes;
    count_global(warp->block, request, request->lanes, address);
    return true;
}

static bool resolve_all_shared(sim_warp *warp, const sim_request *request, sim_access *access) {
    sim_block *block = warp->block;
    uint32_t size = block->shared_end - SIM_SHARED_START;
    if (size < request->bytes)
        return false;
    uint32_t last = size - request->bytes;
    uint32_t low_bits = request->bytes - 1;
    uint32_t offset = (uint32_t)request->offset;
    const uint32_t *restrict base = request->base;
    uint32_t *restrict shared_address = access->shared_address;
    uint32_t bad = 0;
    SIM_EVERY_LANE (lane) {
        uint32_t address = base[lane] + offset;
        uint32_t wrong = (address - SIM_SHARED_START > last) | (address & low_bits);
        bad |= wrong ? sim_lane_bit[lane] : 0;
        shared_address[lane] = address;
    }
    if (bad & request->lanes)
        return false;
    uintptr_t host = (uintptr_t)block->shared;
    SIM_EVERY_LANE (lane)
        access->host[lane] = (uint8_t *)(host + shared_address[lane]);
    access->shared_lanes = request->lanes;
    count_shared(block, request, access);
    return true;
}

/* The lane's address within the state space that it points into. */
static uint64_t locate(const sim_request *request, uint32_t lane, sim_space *space) {
    static const uint64_t windows[] = {[SIM_SHARED] = SIM_SHARED_WINDOW,
                                       [SIM_LOCAL] = SIM_LOCAL_WINDOW,
                                       [SIM_PARAM] = SIM_PARAM_WINDOW};
    *space = request->space;
    if (*space == SIM_SHARED || *space == SIM_LOCAL)
        return request->base[lane] + (uint32_t)request->offset;
    uint64_t address = wide_address(request, lane);
    for (sim_space inner = SIM_SHARED; *space != SIM_GLOBAL && inner <= SIM_PARAM; inner++) {
        if (address - windows[inner] < SIM_WINDOW_BYTES) {
            *space = inner;
            return address - windows[inner];
        }
    }
    *space = SIM_GLOBAL;
    return address;
}

uint8_t *sim_global_bytes(const sim_warp *warp, const sim_insn *insn, uint32_t lane,
                          uint64_t address, uint64_t bytes) {
    sim_text why;
    why.length = 0;
    uint8_t *host = sim_heap_resolve(address, bytes, warp->block->launch->device, &why);
    if (!host)
        sim_fault(warp, insn, lane, CUDA_ERROR_ILLEGAL_ADDRESS, "%s", why.chars);
    return host;
}

static uint8_t *window_bytes(sim_warp *warp, const sim_request *request, uint32_t lane,
                             sim_space space, uint64_t address) {
    const sim_block *block = warp->block;
    const char *name = "parameter";
    uint8_t *host = block->launch->params;
    uint64_t size = block->kernel->param_bytes;
    if (space == SIM_SHARED) {
        name = "shared";
        host = block->shared + SIM_SHARED_START;
        size = block->shared_end - SIM_SHARED_START;
        address -= SIM_SHARED_START;
    } else if (space == SIM_LOCAL) {
        name = "local";
        size = block->kernel->local_bytes;
        host = warp->local + lane * size;
    } else if (request->directions & SIM_WRITES) {
        sim_fault(warp, request->insn, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
                  "a kernel's parameters are read-only");
    }
    if (address > size || request->bytes > size - address)
        sim_fault(warp, request->insn, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
                  "out of bounds: %u bytes at offset %" PRId64 " of %" PRIu64 " bytes of %s memory",
                  request->bytes, (int64_t)address, size, name);
    return host + address;
}

static void check_alignment(sim_warp *warp, const sim_request *request, uint32_t lane,
                            uint64_t address) {
    if (address & (request->bytes - 1))
        sim_fault(warp, request->insn, lane, CUDA_ERROR_MISALIGNED_ADDRESS,
                  "misaligned: %u bytes at 0x%" PRIx64, request->bytes, address);
}

/* A kernel reads a __grid_constant__ parameter through its address, the same in every lane. */
static bool resolve_one_parameter(sim_warp *warp, const sim_request *request, sim_access *access) {
    uint32_t first = sim_first_lane(request->lanes);
    uint64_t offset = wide_address(request, first) - SIM_PARAM_WINDOW;
    if (offset >= SIM_WINDOW_BYTES)
        return false;
    const uint32_t *high = request->base + SIM_LANES;
    if (request->lanes & ~(sim_lanes_equal_to(request->base, request->base[first]) &
                           sim_lanes_equal_to(high, high[first])))
        return false;
    uint8_t *host = window_bytes(warp, request, first, SIM_PARAM, offset);
    check_alignment(warp, request, first, offset);
    SIM_EVERY_LANE (lane)
        access->host[lane] = host;
    return true;
}

static void resolve_each_lane(sim_warp *warp, const sim_request *request, sim_access *access) {
    uint64_t address[SIM_LANES] = {0};
    memset(access->shared_address, 0, sizeof access->shared_address);
    SIM_EACH_LANE (lane, request->lanes) {
        sim_space space;
        address[lane] = locate(request, lane, &space);
        access->host[lane] =
            space == SIM_GLOBAL
                ? sim_global_bytes(warp, request->insn, lane, address[lane], request->bytes)
                : window_bytes(warp, request, lane, space, address[lane]);
        check_alignment(warp, request, lane, address[lane]);
        access->shared_address[lane] = (uint32_t)address[lane];
        access->shared_lanes |= space == SIM_SHARED ? sim_lane_bit[lane] : 0;
        access->global_lanes |= space == SIM_GLOBAL ? sim_lane_bit[lane] : 0;
    }
    if (access->global_lanes)
        count_global(warp->block, request, access->global_lanes, address);
    if (access->shared_lanes)
        count_shared(warp->block, request, access);
}

void sim_resolve(sim_warp *warp, const sim_request *request, sim_access *access) {
    access->insn = request->insn;
    access->bytes = request->bytes;
    access->shared_lanes = access->global_lanes = 0;
    if (request->space == SIM_SHARED && resolve_all_shared(warp, request, access))
        return;
    if (request->space <= SIM_GLOBAL && resolve_all_global(warp, request, access))
        return;
    bool may_be_parameter = request->space == SIM_GENERIC || request->space == SIM_PARAM;
    if (may_be_parameter && resolve_one_parameter(warp, request, access))
        return;
    resolve_each_lane(warp, request, access);
}

uint8_t *sim_resolve_prefix(sim_warp *warp, const sim_request *request, uint32_t lane,
                            uint32_t bytes) {
    uint64_t address = wide_address(request, lane);
    uint8_t *host = sim_global_bytes(warp, request->insn, lane, address, bytes);
    check_alignment(warp, request, lane, address);
    warp->block->counters.global_bytes_read += bytes;
    warp->block->counters.global_sectors++;
    return host;
}

void sim_check_shared_range(const sim_warp *warp, const sim_insn *insn, uint32_t lane,
                            uint32_t address, uint32_t bytes, uint32_t alignment) {
    uint32_t size = warp->block->shared_end - SIM_SHARED_START;
    uint32_t offset = address - SIM_SHARED_START;
    if (offset > size || bytes > size - offset)
        sim_fault(warp, insn, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
                  "out of bounds: %u bytes at offset %d of %u bytes of shared memory", bytes,
                  (int)offset, size);
    if (address & (alignment - 1))
        sim_fault(warp, insn, lane, CUDA_ERROR_MISALIGNED_ADDRESS,
                  "misaligned: shared address 0x%x is not a multiple of %u", address, alignment);
}
