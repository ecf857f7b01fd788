#include "runtime/choice/rig.h"

#include "base/clock.h"
#include "runtime/choice/inputs.h"
#include "runtime/kernels.h"
#include "runtime/weights.h"

#include <string.h>

enum { MOST_BYTES = 1 << 30, POISON = 0xFF };

static const weft_rank *rank_of(const weft_rig *rig) {
    return &rig->context->rank[rig->context->first_local];
}

static const weft_form *forms_of(const weft_rig *rig) {
    return rig->lowerings[weft_first_of(rig->candidates)].forms;
}

static weft_status add_candidate(weft_rig *rig, const weft_contest *contest, weft_candidate c) {
    weft_lowering *lowering = &rig->lowerings[c];
    rig->targets[c] = contest->targets[c];
    rig->targets[c].processors = rig->specimen.processors[c];
    *lowering =
        (weft_lowering){.call = &rig->call, .target = &rig->targets[c], .arena = &rig->arena};
    WEFT_RETURN_IF(weft_lower(contest->compiler, lowering));
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        WEFT_EXPECT(lowering->forms[port] == forms_of(rig)[port], WEFT_E_UNSUPPORTED,
                    "its candidates want a parameter in different forms");
    rig->kernel_ids[c] = weft_arena_alloc(&rig->arena, lowering->launches.count * sizeof(size_t));
    if (!rig->kernel_ids[c])
        return weft_out_of_memory();
    for (size_t i = 0; i < lowering->launches.count; i++)
        WEFT_RETURN_IF(weft_kernels_request(
            rig->context->kernels, &lowering->launches.items[i].recipe, &rig->kernel_ids[c][i]));
    int64_t *bytes = rig->slot_bytes;
    bytes[WEFT_SLOT_SCRATCH] = weft_max(bytes[WEFT_SLOT_SCRATCH], lowering->scratch_bytes);
    bytes[WEFT_SLOT_CONSTANT] =
        weft_max(bytes[WEFT_SLOT_CONSTANT], (int64_t)lowering->constant.size);
    return WEFT_OK;
}

weft_status weft_rig_open(weft_context *context, const weft_contest *contest,
                          const weft_specimen *specimen, unsigned candidates, weft_rig *rig) {
    *rig = (weft_rig){context, *specimen, .candidates = candidates, .quickest_ns = INT64_MAX};
    weft_specimen_call(&rig->specimen, &rig->call);
    WEFT_EXPECT(!specimen->node.op->updates_state, WEFT_E_UNSUPPORTED, "it updates a state");
    for (weft_candidate c = WEFT_NEWEST; c <= WEFT_PLAIN; c++)
        if (weft_is_among(c, candidates))
            WEFT_RETURN_IF(add_candidate(rig, contest, c));
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (specimen->node.in[port])
            rig->slot_bytes[WEFT_SLOT_IN + port] =
                weft_form_bytes(forms_of(rig)[port], &rig->call.in[port]);
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        rig->slot_bytes[WEFT_SLOT_OUT + port] = weft_type_bytes(&rig->call.out[port]);
    rig->slot_bytes[WEFT_SLOT_FAULT] = sizeof(weft_fault);
    return WEFT_OK;
}

void weft_rig_close(weft_rig *rig) {
    for (int slot = 0; slot < WEFT_SLOT_COUNT; slot++)
        if (rig->slots[slot])
            rig->context->backend->release(rank_of(rig)->device, rig->slots[slot],
                                           rig->slot_bytes[slot]);
    for (weft_candidate c = WEFT_NEWEST; c <= WEFT_PLAIN; c++)
        free(rig->lowerings[c].launches.items);
    weft_arena_release(&rig->arena);
    *rig = (weft_rig){0};
}

static weft_status find_kernel(const weft_rig *rig, weft_candidate c, size_t launch,
                               weft_kernel **out) {
    return weft_kernels_get(rig->context->kernels, rig->kernel_ids[c][launch],
                            rig->context->first_local, out);
}

weft_status weft_rig_kernel_failure(const weft_rig *rig, weft_candidate candidate) {
    weft_kernel *kernel = NULL;
    for (size_t i = 0; i < rig->lowerings[candidate].launches.count; i++)
        WEFT_RETURN_IF(find_kernel(rig, candidate, i, &kernel));
    return WEFT_OK;
}

/* Past the context's accounts, since the memory is gone again before a plan takes its own. */
static weft_status allocate(weft_rig *rig) {
    int64_t limit = rig->context->options.memory_limit;
    int64_t bytes = 0, room = MOST_BYTES;
    if (limit)
        room = weft_min(room, limit - rank_of(rig)->used_bytes);
    for (int slot = 0; slot < WEFT_SLOT_COUNT; slot++)
        bytes += rig->slot_bytes[slot];
    WEFT_EXPECT(bytes <= room, WEFT_E_MEMORY, "a trial needs %lld bytes, and may take %lld",
                (long long)bytes, (long long)room);
    for (int slot = 0; slot < WEFT_SLOT_COUNT; slot++)
        if (rig->slot_bytes[slot])
            WEFT_RETURN_IF(rig->context->backend->alloc(rank_of(rig)->device, rig->slot_bytes[slot],
                                                        &rig->slots[slot]));
    return WEFT_OK;
}

static weft_status write_slot(const weft_rig *rig, int slot, const void *data, int64_t bytes) {
    return bytes ? rig->context->backend->write(rank_of(rig)->device, rig->slots[slot], data, bytes)
                 : WEFT_OK;
}

weft_status weft_rig_load(weft_rig *rig) {
    weft_status status = WEFT_OK;
    void *in[WEFT_MAX_INPUTS] = {0};
    const int64_t *bytes = rig->slot_bytes + WEFT_SLOT_IN;
    WEFT_TRY(allocate(rig));
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (rig->call.node->in[port])
            WEFT_REQUIRE(in[port] = weft_zeroed((size_t)bytes[port], 1), WEFT_E_MEMORY,
                         "out of memory");
    WEFT_TRY(weft_make_up_inputs(&rig->call, forms_of(rig), in));
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        WEFT_TRY(write_slot(rig, WEFT_SLOT_IN + port, in[port], bytes[port]));
done:
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        free(in[port]);
    return status;
}

static weft_status prepare(const weft_rig *rig, weft_candidate c) {
    const weft_bytes *constant = &rig->lowerings[c].constant;
    WEFT_RETURN_IF(write_slot(rig, WEFT_SLOT_CONSTANT, constant->data, (int64_t)constant->size));
    return write_slot(rig, WEFT_SLOT_FAULT, &(weft_fault){0}, sizeof(weft_fault));
}

static weft_status launch(const weft_rig *rig, weft_candidate c) {
    for (size_t i = 0; i < rig->lowerings[c].launches.count; i++) {
        const weft_launch *next = &rig->lowerings[c].launches.items[i];
        _Alignas(128) char args[WEFT_MAX_ARGS_BYTES];
        weft_kernel *kernel = NULL;
        weft_launch_arguments(next, rig->slots, args);
        WEFT_RETURN_IF(find_kernel(rig, c, i, &kernel));
        WEFT_RETURN_IF(rig->context->backend->launch(rank_of(rig)->queue, kernel, next, args));
    }
    return WEFT_OK;
}

weft_status weft_rig_recover(const weft_rig *rig) {
    return rig->context->backend->finish(rank_of(rig)->queue);
}

static weft_status read_slot(const weft_rig *rig, int slot, void *to) {
    weft_block block = weft_flat_block(rig->slot_bytes[slot]);
    if (block.row_bytes)
        WEFT_RETURN_IF(rig->context->backend->copy(rank_of(rig)->queue, WEFT_TO_HOST, (uintptr_t)to,
                                                   rig->slots[slot], &block));
    return rig->context->backend->finish(rank_of(rig)->queue);
}

/* Waits for `runs` runs, which the host began to launch at `begin_ns`. */
static weft_status conclude(weft_rig *rig, int64_t begin_ns, int runs) {
    weft_fault fault = {0};
    WEFT_RETURN_IF(read_slot(rig, WEFT_SLOT_FAULT, &fault));
    rig->quickest_ns = weft_min(rig->quickest_ns, (weft_now_ns() - begin_ns) / runs);
    WEFT_EXPECT(fault.raised != WEFT_FAULT_STALLED, WEFT_E_DEVICE,
                "a kernel gave up waiting on a barrier");
    WEFT_EXPECT(!fault.raised, WEFT_E_DEVICE, "a kernel refused the valid index %lld",
                (long long)fault.index);
    return WEFT_OK;
}

/* So that nothing is left of the candidate before. */
static weft_status poison(weft_rig *rig, int slot, void **copy) {
    size_t bytes = (size_t)rig->slot_bytes[slot];
    if (!(*copy = weft_arena_alloc(&rig->arena, bytes)))
        return weft_out_of_memory();
    memset(*copy, POISON, bytes);
    return write_slot(rig, slot, *copy, (int64_t)bytes);
}

weft_status weft_rig_run(weft_rig *rig, weft_candidate candidate, void **out) {
    void *scratch = NULL;
    WEFT_RETURN_IF(prepare(rig, candidate));
    WEFT_RETURN_IF(poison(rig, WEFT_SLOT_SCRATCH, &scratch));
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        WEFT_RETURN_IF(poison(rig, WEFT_SLOT_OUT + port, &out[port]));
    int64_t begin = weft_now_ns();
    WEFT_RETURN_IF(launch(rig, candidate));
    WEFT_RETURN_IF(conclude(rig, begin, 1));
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        WEFT_RETURN_IF(read_slot(rig, WEFT_SLOT_OUT + port, out[port]));
    return WEFT_OK;
}

weft_status weft_rig_time(weft_rig *rig, weft_candidate candidate, int64_t *ns) {
    const weft_backend *backend = rig->context->backend;
    int64_t times[2] = {0};
    WEFT_RETURN_IF(prepare(rig, candidate));
    int64_t begin = weft_now_ns();
    for (size_t run = 0; run < WEFT_COUNT(times); run++) {
        WEFT_RETURN_IF(launch(rig, candidate));
        WEFT_RETURN_IF(backend->mark(rank_of(rig)->queue, run));
    }
    WEFT_RETURN_IF(conclude(rig, begin, WEFT_COUNT(times)));
    WEFT_RETURN_IF(backend->read_marks(rank_of(rig)->queue, WEFT_COUNT(times), times));
    *ns = times[1] - times[0];
    return WEFT_OK;
}
