#include "runtime/replay.h"

#include "runtime/replay_shelf.h"
#include "runtime/saved.h"
#include "runtime/tensors.h"
#include "runtime/world/agreement.h"

typedef struct weft_replays {
    weft_replay_shelf shelves[WEFT_BACKWARD_ONLY + 1]; /* Per phase. */
    weft_replay_key key;                               /* Of the present run. */
    unsigned group_number;                             /* That the captures communicate on. */
} weft_replays;

static void clear_shelves(const weft_plan *plan) {
    for (size_t i = 0; i < WEFT_COUNT(plan->replays->shelves); i++)
        weft_shelf_clear(&plan->replays->shelves[i], plan->context);
}

void weft_replays_destroy(weft_plan *plan) {
    if (!plan->replays)
        return;
    clear_shelves(plan);
    free(plan->replays->key.items);
    free(plan->replays);
}

static void put(weft_replay_key *key, uint64_t word) {
    key->items[key->count++] = word;
}

/* Host tensors are staged, so where they lie does not matter. */
static void put_tensor(weft_replay_key *key, const DLTensor *tensor) {
    enum { ABSENT, ON_HOST, ON_FIRST_CARD };
    bool on_card = tensor && !weft_tensor_on_host(tensor);
    put(key, on_card  ? ON_FIRST_CARD + (uint64_t)tensor->device.device_id
             : tensor ? ON_HOST
                      : ABSENT);
    put(key, on_card ? weft_tensor_address(tensor) : 0);
}

/* A plan's own memory and its weights stay where they are for as long as it lives. */
static weft_status make_key(const weft_run *run, weft_replay_key *key) {
    const weft_context *context = run->plan->context;
    size_t sources = run->plan->graph->sources.count, outputs = run->plan->graph->outputs.count;
    key->count = 0;
    WEFT_RETURN_IF(
        WEFT_RESERVE(key, 2 * (sources + outputs) + (sources + 1) * (size_t)context->local_ranks));
    for (size_t i = 0; i < sources; i++)
        put_tensor(key, run->inputs[i]);
    for (size_t i = 0; i < outputs; i++)
        put_tensor(key, run->outputs[i]);
    for (int rank = context->first_local; weft_is_local(context, rank); rank++) {
        put(key, run->saved ? weft_saved_address(run->saved, rank) : 0);
        for (size_t i = 0; i < sources; i++)
            if (run->states[i])
                put(key, run->states[i][rank].address);
    }
    return WEFT_OK;
}

/* Leaves `*out` null if this process will not replay. A trace needs an event after each node. */
static weft_status find_slot(const weft_run *run, weft_replay_slot **out) {
    weft_plan *plan = run->plan;
    const weft_context *context = plan->context;
    if (context->options.no_replay || weft_trace_recording(context->trace) != WEFT_RECORD_NOTHING)
        return WEFT_OK;
    if (!plan->replays && !(plan->replays = calloc(1, sizeof *plan->replays)))
        return weft_out_of_memory();
    /* Starting afresh also has a direct run make the new group's connections. */
    if (plan->communicates && plan->replays->group_number != context->groups_opened)
        clear_shelves(plan);
    plan->replays->group_number = context->groups_opened;
    WEFT_RETURN_IF(make_key(run, &plan->replays->key));
    *out = weft_shelf_visit(&plan->replays->shelves[run->phase], context, &plan->replays->key);
    return WEFT_OK;
}

/* It has no padding. */
typedef struct vote {
    uint64_t serial, would_capture;
} vote;

/* NCCL needs all ranks to launch graphs that they captured together, or none to. */
static weft_status agree(const weft_plan *plan, vote *ours) {
    weft_status status = WEFT_OK;
    const weft_context *context = plan->context;
    vote *all = NULL;
    if (!context->world || !plan->communicates)
        return WEFT_OK;
    WEFT_ALLOC(all, (size_t)context->ranks);
    WEFT_TRY(weft_world_meet(context->world, "choosing a graph", ours, sizeof *ours, all));
    for (int rank = 0; rank < context->ranks; rank++) {
        ours->serial = all[rank].serial == ours->serial ? ours->serial : 0;
        ours->would_capture &= all[rank].would_capture;
    }
done:
    free(all);
    return status;
}

static weft_status capture(weft_run *run, weft_replay_slot *slot) {
    const weft_context *context = run->plan->context;
    run->captures = slot->captures = calloc((size_t)context->local_ranks, sizeof(weft_capture *));
    if (!slot->captures)
        return weft_out_of_memory();
    slot->serial = context->world ? context->world->call : 1;
    return weft_team_run(context->team, weft_execute_capture, run);
}

static bool ends_the_run(const weft_context *context, weft_status failure) {
    return context->options.strict || weft_is_cancelled(context) ||
           weft_status_code(failure) == WEFT_E_TIMEOUT;
}

/* Takes this process's outcome of a capture. After a failure the context launches directly. */
static weft_status settle_capture(const weft_plan *plan, weft_status failure, bool *captured) {
    weft_context *context = plan->context;
    *captured = !failure;
    if (failure && ends_the_run(context, failure))
        return weft_status_wrap(failure, "capturing a CUDA graph");
    weft_status status =
        plan->communicates ? weft_agree_on_flag(context, "capturing a graph", captured) : WEFT_OK;
    if (status || *captured)
        return weft_status_first(failure, status);
    failure = failure ? failure : WEFT_FAIL(WEFT_E_DEVICE, "it failed in another process");
    weft_context_warn(context,
                      weft_status_wrap(failure, "kernels will be launched one by one, "
                                                "since a CUDA graph could not be captured"));
    context->options.no_replay = true;
    return WEFT_OK;
}

weft_status weft_replay_prepare(weft_run *run, bool *spoiled_group) {
    const weft_plan *plan = run->plan;
    const weft_context *context = plan->context;
    weft_replay_slot *slot = NULL;
    if (!context->backend->capturer)
        return WEFT_OK;
    WEFT_RETURN_IF(find_slot(run, &slot));
    if (!slot)
        return agree(plan, &(vote){0});

    weft_replay_shelf *shelf = &plan->replays->shelves[run->phase];
    vote all = {slot->serial, weft_shelf_would_capture(shelf, slot)};
    bool wanted_here = all.would_capture;
    WEFT_RETURN_IF(agree(plan, &all));
    bool replays = all.serial != 0;
    /* Processes that hold different graphs start over, but a proven one waits for the others. */
    if (!replays && (all.would_capture || !wanted_here))
        weft_shelf_drop_captures(shelf, context, slot);
    weft_status status = WEFT_OK;
    if (!replays && all.would_capture) {
        status = settle_capture(plan, capture(run, slot), &replays);
        *spoiled_group = !replays && plan->communicates;
        if (status || !replays)
            clear_shelves(plan);
    }
    run->captures = replays && !status ? slot->captures : NULL;
    if (run->captures)
        weft_shelf_count_replay(shelf, slot);
    return status;
}
