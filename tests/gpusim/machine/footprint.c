#include "machine/footprint.h"

enum { SPAN_BYTES = 64, FIRST_SLOT_BITS = 8 };

/* The masks have a bit for each byte. */
typedef struct span {
    uintptr_t number; /* Its host address over SPAN_BYTES, or 0 in a free slot. */
    uint64_t block;   /* The last one to touch it. */
    uint64_t own[SIM_USES], earlier[SIM_USES];
} span;

/* A hash table with open addressing. */
struct sim_footprint {
    span *slots, *latest;
    int slot_bits;
    size_t used;
    uint64_t block;
};

void sim_footprint_create(sim_block *block) {
    if (!block->launch->detect_global_races)
        return;
    sim_footprint *f = block->footprint = sim_alloc(sizeof *f);
    f->slot_bits = FIRST_SLOT_BITS;
    f->latest = f->slots = sim_alloc(sizeof(span) << f->slot_bits);
}

void sim_footprint_destroy(sim_block *block) {
    if (block->footprint)
        free(block->footprint->slots);
    free(block->footprint);
}

void sim_footprint_next_block(sim_block *block) {
    if (block->footprint)
        block->footprint->block++;
}

static span *slot_of(const sim_footprint *f, uintptr_t number) {
    size_t last = ((size_t)1 << f->slot_bits) - 1;
    size_t at = number * UINT64_C(0x9E3779B97F4A7C15) >> (64 - f->slot_bits);
    while (f->slots[at].number && f->slots[at].number != number)
        at = (at + 1) & last;
    return &f->slots[at];
}

static void grow(sim_footprint *f) {
    span *old = f->slots;
    size_t count = (size_t)1 << f->slot_bits++;
    f->slots = sim_alloc(2 * count * sizeof *old);
    for (size_t i = 0; i < count; i++)
        if (old[i].number)
            *slot_of(f, old[i].number) = old[i];
    free(old);
}

static span *span_at(sim_footprint *f, uintptr_t number) {
    if (f->latest->number != number) {
        if (2 * f->used >> f->slot_bits)
            grow(f);
        f->latest = slot_of(f, number);
        f->used += !f->latest->number;
        f->latest->number = number;
    }
    span *s = f->latest;
    for (int use = 0; s->block != f->block && use < SIM_USES; use++) {
        s->earlier[use] |= s->own[use];
        s->own[use] = 0;
    }
    s->block = f->block;
    return s;
}

static const char *conflict(const span *s, uint64_t bytes, sim_global_use use,
                            bool stores_the_same) {
    uint64_t written = s->earlier[SIM_USE_WRITE], updated = s->earlier[SIM_USE_ATOMIC];
    bool writes = use == SIM_USE_WRITE || use == SIM_USE_ATOMIC;
    if (use == SIM_USE_READ_ONLY &&
        bytes & (written | updated | s->own[SIM_USE_WRITE] | s->own[SIM_USE_ATOMIC]))
        return "ld.global.nc reads what this launch has written";
    if (writes && bytes & (s->own[SIM_USE_READ_ONLY] | s->earlier[SIM_USE_READ_ONLY]))
        return "this launch has read these bytes with ld.global.nc";
    if (writes && bytes & s->earlier[SIM_USE_READ])
        return "another block has read these bytes";
    if (bytes & ((stores_the_same ? 0 : written) | (use == SIM_USE_ATOMIC ? 0 : updated)))
        return "another block has written these bytes";
    return NULL;
}

/* The bytes lie in one span. */
static void add(const sim_issuer *issuer, const uint8_t *host, size_t count, sim_global_use use,
                bool stores_the_same) {
    sim_block *block = issuer->warp->block;
    span *s = span_at(block->footprint, (uintptr_t)host / SPAN_BYTES);
    uint64_t run = count < SPAN_BYTES ? (UINT64_C(1) << count) - 1 : UINT64_MAX;
    uint64_t bytes = run << (uintptr_t)host % SPAN_BYTES;
    const char *why = conflict(s, bytes, use, stores_the_same);
    if (why && !block->waits_expired)
        sim_fault(issuer->warp, issuer->insn, issuer->lane, CUDA_ERROR_LAUNCH_FAILED,
                  "race on global memory: %s", why);
    s->own[use] |= bytes;
}

void sim_footprint_add(sim_warp *warp, const sim_access *access, sim_global_use use,
                       const sim_lane_data *data) {
    if (!warp->block->footprint)
        return;
    SIM_EACH_LANE (lane, access->global_lanes) {
        const uint8_t *host = access->host[lane];
        add(&(sim_issuer){warp, access->insn, lane}, host, access->bytes, use,
            use == SIM_USE_WRITE && data && memcmp(host, data->bytes[lane], access->bytes) == 0);
    }
}

void sim_footprint_add_range(const sim_issuer *issuer, const uint8_t *host, size_t bytes,
                             sim_global_use use) {
    for (size_t done = 0, step; issuer->warp->block->footprint && done < bytes; done += step) {
        step = SPAN_BYTES - (uintptr_t)(host + done) % SPAN_BYTES;
        step = step < bytes - done ? step : bytes - done;
        add(issuer, host + done, step, use, false);
    }
}
