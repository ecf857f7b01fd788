#include "runtime/group.h"

#include "runtime/replay.h"
#include "runtime/world/agreement.h"
#include "runtime/world/outputs.h"

weft_meeting weft_meeting_of(const weft_context *context, int rank, const char *collective,
                             const char *node) {
    return (weft_meeting){.group = context->group,
                          .rank = rank,
                          .queue = context->rank[rank].queue,
                          .collective = collective,
                          .node = node,
                          .timeout_seconds = context->options.timeout};
}

static void close_group(weft_context *context) {
    if (!context->group)
        return;
    context->collectives->abort(context->group);
    context->collectives->close(context->group);
    context->group = NULL;
}

static weft_status open_group(weft_context *context) {
    bool all_open = context->group != NULL;
    /* A run can fail in one process after it has ended in the others, and NCCL connects all anew.
     */
    if (context->world && !weft_on_host(context))
        WEFT_RETURN_IF(weft_agree_on_flag(context, "connecting", &all_open));
    if (all_open)
        return WEFT_OK;
    close_group(context);
    context->groups_opened++;
    return context->collectives->open(context, &context->group);
}

static weft_status choose_replay(weft_run *run) {
    weft_context *context = run->plan->context;
    bool spoiled_group = false;
    WEFT_RETURN_IF(weft_replay_prepare(run, &spoiled_group));
    if (!spoiled_group)
        return WEFT_OK;
    close_group(context);
    return open_group(context);
}

static weft_status run_ranks(weft_run *run) {
    weft_context *context = run->plan->context;
    WEFT_RETURN_IF(weft_agree_on_run(run));
    if (run->plan->communicates)
        WEFT_RETURN_IF(open_group(context));
    weft_status status = choose_replay(run);
    if (!status)
        status = weft_team_run(context->team, weft_execute, run);
    if (status) /* It may have been aborted. */
        close_group(context);
    return status;
}

weft_status weft_start_ranks(weft_run *run) {
    weft_context *context = run->plan->context;
    weft_status status = run_ranks(run);
    /* A request that came during the last node counts too, and any failure answers one. A launcher
     * cancels when a process is lost, so there the failure says more. */
    bool cancelled = !context->defers_cancel && atomic_exchange(context->cancelled, false);
    if (cancelled && !(status && context->world)) {
        weft_status_free(status);
        return WEFT_FAIL(WEFT_E_CANCELLED, "cancelled");
    }
    if (status || !context->world)
        return status;
    WEFT_RETURN_IF(weft_collect_outputs(run));
    return weft_world_meet(context->world, "ending a run", NULL, 0, NULL);
}
