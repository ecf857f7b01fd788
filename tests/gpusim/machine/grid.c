/* Sets up each block of a launch and schedules its warps, both in a seeded order. */
#include "machine/footprint.h"
#include "machine/mbarrier.h"

#include <fenv.h>

static _Noreturn void unwind(sim_block *block, CUresult code) {
    block->fault = code;
    longjmp(block->on_fault, 1);
}

static void describe_block(const sim_block *block) {
    sim_text_add(block->why, "kernel %s, block (%u,%u,%u)", block->kernel->name, block->index[0],
                 block->index[1], block->index[2]);
}

void sim_fault(const sim_warp *warp, const sim_insn *insn, uint32_t lane, CUresult code,
               const char *format, ...) {
    sim_block *block = warp->block;
    describe_block(block);
    sim_text_add(block->why, ", thread %u, ", warp->index * SIM_LANES + lane);
    sim_module_quote(block->kernel->module, insn->line, block->why);
    sim_text_add(block->why, ": ");
    va_list arguments;
    va_start(arguments, format);
    sim_text_add_list(block->why, format, arguments);
    va_end(arguments);
    unwind(block, code);
}

static void describe_warp(const sim_block *block, const sim_warp *warp) {
    for (uint32_t left = warp->live; left;) {
        uint32_t pc = warp->pc[sim_first_lane(left)];
        uint32_t lanes = sim_lanes_equal_to(warp->pc, pc) & left;
        left &= ~lanes;
        const sim_insn *at = warp->blocked_at ? warp->blocked_at : &block->kernel->code.items[pc];
        sim_text_add(block->why, "\n  warp %u, lanes 0x%08x, at ", warp->index, lanes);
        sim_module_quote(block->kernel->module, at->line, block->why);
    }
    for (int id = 0; id < SIM_BARRIERS; id++) {
        const sim_barrier *barrier = &block->barriers[id];
        if (barrier->waiting >> warp->index & 1)
            sim_text_add(block->why, ", waiting at barrier %d with %u of %u warps", id,
                         sim_lane_count(barrier->arrived),
                         barrier->expected ? barrier->expected : sim_lane_count(block->live_warps));
    }
    if (warp->asleep &&
        block->kernel->code.items[warp->pc[sim_first_lane(warp->asleep)]].flow == SIM_WARP_WAIT)
        sim_text_add(block->why, ", waiting with %u registers and %d in the block's pool",
                     warp->register_limit, block->spare_registers);
    sim_describe_mbarriers(warp, block->why);
}

void sim_hang(sim_block *block, const char *reason) {
    describe_block(block);
    sim_text_add(block->why, ": %s", reason);
    SIM_EACH_LANE (index, block->live_warps)
        describe_warp(block, &block->warps[index]);
    unwind(block, CUDA_ERROR_LAUNCH_TIMEOUT);
}

static uint32_t thread_preset(const sim_warp *warp, int source, uint32_t lane) {
    const uint32_t *shape = warp->block->launch->block;
    uint32_t thread = warp->index * SIM_LANES + lane;
    uint32_t own = sim_lane_bit[lane];
    switch (source) {
    case SIM_FROM_TID:
        return thread % shape[0];
    case SIM_FROM_TID + 1:
        return thread / shape[0] % shape[1];
    case SIM_FROM_TID + 2:
        return thread / shape[0] / shape[1];
    case SIM_FROM_WARPID:
        return warp->index;
    case SIM_FROM_LANEMASK_EQ:
        return own;
    case SIM_FROM_LANEMASK_LT:
        return own - 1;
    case SIM_FROM_LANEMASK_LE:
        return own | (own - 1);
    case SIM_FROM_LANEMASK_GT:
        return ~(own | (own - 1));
    case SIM_FROM_LANEMASK_GE:
        return ~(own - 1);
    default:
        return lane;
    }
}

static bool is_axis_of(int source, sim_source first) {
    return source >= (int)first && source < (int)first + 3;
}

/* Returns false for a value that differs between the block's threads. */
static bool uniform_preset(const sim_block *block, const sim_preset *preset, uint64_t *value) {
    int source = preset->source;
    if (source == SIM_FROM_POISON)
        *value = UINT64_MAX;
    else if (source == SIM_FROM_CONSTANT)
        *value = preset->value;
    else if (source == SIM_FROM_DYNAMIC_SHARED)
        *value = preset->value + block->kernel->dynamic_shared_start;
    else if (source == SIM_FROM_DYNAMIC_SHARED_SIZE)
        *value = block->launch->dynamic_shared_bytes;
    else if (is_axis_of(source, SIM_FROM_NTID))
        *value = block->launch->block[source - SIM_FROM_NTID];
    else if (is_axis_of(source, SIM_FROM_NCTAID))
        *value = block->launch->grid[source - SIM_FROM_NCTAID];
    else if (is_axis_of(source, SIM_FROM_CTAID))
        *value = block->index[source - SIM_FROM_CTAID];
    else
        return false;
    return true;
}

static void apply_preset(sim_block *block, const sim_preset *preset) {
    uint64_t value = 0;
    bool uniform = uniform_preset(block, preset, &value);
    for (uint32_t index = 0; index < block->warp_count; index++) {
        const sim_warp *warp = &block->warps[index];
        uint32_t *words = warp->registers + (size_t)preset->slot * SIM_LANES;
        if (!uniform) {
            SIM_EVERY_LANE (lane)
                words[lane] = thread_preset(warp, preset->source, (uint32_t)lane);
            continue;
        }
        SIM_EVERY_LANE (lane)
            words[lane] = (uint32_t)value;
        if (preset->width == SIM_WIDE) {
            SIM_EVERY_LANE (lane)
                words[SIM_LANES + lane] = (uint32_t)(value >> 32);
        }
    }
}

static void begin_block(sim_block *block, uint64_t number, bool first) {
    const uint32_t *grid = block->launch->grid;
    block->index[0] = (uint32_t)(number % grid[0]);
    block->index[1] = (uint32_t)(number / grid[0] % grid[1]);
    block->index[2] = (uint32_t)(number / grid[0] / grid[1]);
    for (size_t i = 0; i < block->kernel->presets.count; i++) {
        const sim_preset *preset = &block->kernel->presets.items[i];
        if (first || preset->source == SIM_FROM_POISON ||
            is_axis_of(preset->source, SIM_FROM_CTAID))
            apply_preset(block, preset);
    }
    for (uint32_t index = 0; index < block->warp_count; index++) {
        sim_warp *warp = &block->warps[index];
        warp->live = warp->present;
        warp->copies.count = 0;
        memset(warp->pc, 0, sizeof warp->pc);
        memset(warp->groups_committed, 0, sizeof warp->groups_committed);
        warp->out_of_time = 0;
        warp->wgmma.fences = warp->wgmma.committed = warp->wgmma.retired = 0;
        warp->register_limit = block->kernel->entry_registers;
        memset(warp->watches, 0, (block->kernel->watch_count + 1) * sizeof(sim_watch));
        memset(warp->local, SIM_POISON, (size_t)block->kernel->local_bytes * SIM_LANES);
    }
    memset(block->shared + SIM_SHARED_START, SIM_POISON, block->shared_end - SIM_SHARED_START);
    for (int id = 0; id < SIM_BARRIERS; id++) {
        if (block->barriers[id].arrived)
            block->barriers[id] = (sim_barrier){0};
    }
    block->live_warps = block->runnable_warps = UINT32_MAX >> (SIM_MAX_WARPS - block->warp_count);
    block->loops = 0;
    block->spare_registers = 0;
    sim_ordering_begin_block(block);
}

/* Its shared memory may go to another block at once. */
static void end_block(sim_block *block) {
    for (uint32_t index = 0; index < block->warp_count; index++) {
        sim_warp *warp = &block->warps[index];
        if (warp->stores.count > 0 && !block->waits_expired)
            sim_fault(warp, warp->stores.items[0].insn, warp->stores.items[0].lane,
                      CUDA_ERROR_LAUNCH_FAILED, "the block ends before a wait for this store");
        warp->stores.count = 0;
    }
    sim_mbarriers_end_block(block);
}

static void run_block(sim_block *block) {
    while (block->runnable_warps || (block->live_warps && sim_end_stall(block))) {
        uint64_t draw = sim_random(&block->random);
        uint32_t choices = block->runnable_warps;
        for (uint32_t skip = (uint32_t)draw % sim_lane_count(choices); skip > 0; skip--)
            choices &= choices - 1;
        /* A bounded turn lets a warp spin on a flag that another warp sets. */
        uint32_t turn = 1 + (uint32_t)(draw >> 56);
        sim_run_warp(&block->warps[sim_first_lane(choices)], turn);
        if (block->loops > block->launch->loop_limit)
            sim_hang(block, "the block is still looping after WEFT_GPUSIM_LOOP_LIMIT branches");
    }
    if (block->live_warps)
        sim_hang(block, "deadlock");
}

static uint64_t common_divisor(uint64_t a, uint64_t b) {
    return b ? common_divisor(b, a % b) : a;
}

/* A stride that shares no factor with the count visits every block once. */
static void run_blocks(sim_block *block) {
    const uint32_t *grid = block->launch->grid;
    uint64_t count = (uint64_t)grid[0] * grid[1] * grid[2];
    uint64_t number = sim_random(&block->random) % count;
    uint64_t stride = sim_random(&block->random) % count;
    while (common_divisor(count, stride) != 1)
        stride++;
    for (uint64_t done = 0; done < count; done++) {
        begin_block(block, number, done == 0);
        run_block(block);
        end_block(block);
        sim_footprint_next_block(block);
        number = (number + stride) % count;
    }
}

static void try_to_run(sim_block *block) {
    if (setjmp(block->on_fault) == 0)
        run_blocks(block);
}

static void create_warps(sim_block *block) {
    const uint32_t *shape = block->launch->block;
    uint32_t threads = shape[0] * shape[1] * shape[2];
    size_t words = (size_t)block->kernel->slots * SIM_LANES;
    size_t local_bytes = (size_t)block->kernel->local_bytes * SIM_LANES;
    block->warp_count = (threads + SIM_LANES - 1) / SIM_LANES;
    block->warps = sim_alloc(block->warp_count * sizeof(sim_warp));
    for (uint32_t index = 0; index < block->warp_count; index++) {
        sim_warp *warp = &block->warps[index];
        uint32_t left = threads - index * SIM_LANES;
        warp->block = block;
        warp->index = index;
        warp->present = left >= SIM_LANES ? SIM_ALL_LANES : sim_lane_bit[left] - 1;
        warp->registers = sim_alloc(words * sizeof(uint32_t) + local_bytes);
        warp->local = (uint8_t *)(warp->registers + words);
        warp->watches = sim_alloc((block->kernel->watch_count + 1) * sizeof(sim_watch));
    }
}

CUresult sim_run_grid(const sim_launch *launch, gpusim_counters *counters, sim_text *why) {
    const sim_kernel *kernel = launch->kernel;
    sim_block block = {.launch = launch, .kernel = kernel, .random = launch->seed, .why = why};
    block.shared_end = launch->dynamic_shared_bytes
                           ? kernel->dynamic_shared_start + launch->dynamic_shared_bytes
                           : SIM_SHARED_START + kernel->static_shared_bytes;
    block.shared = sim_alloc(block.shared_end);
    block.counters.launches = 1;
    create_warps(&block);
    block.nanoseconds = UINT64_C(1) << 60; /* Like a card's timer, it is far from zero. */
    sim_ordering_create(&block);
    sim_races_create(&block);
    sim_footprint_create(&block);

    /* The calling thread may flush subnormals or round otherwise. */
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    try_to_run(&block);
    fesetenv(&callers);

    sim_footprint_destroy(&block);
    sim_races_destroy(&block);
    sim_ordering_destroy(&block);
    sim_mbarriers_destroy(&block);
    for (uint32_t index = 0; index < block.warp_count; index++) {
        free(block.warps[index].watches);
        free(block.warps[index].stores.items);
        free(block.warps[index].registers);
        free(block.warps[index].copies.items);
    }
    free(block.warps);
    free(block.shared);
    *counters = block.counters;
    return block.fault;
}
