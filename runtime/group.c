#include "runtime/group.h"

weft_meeting weft_meeting_of(const weft_context *context, int rank, const char *collective,
                             const char *node) {
    return (weft_meeting){.group = context->group,
                          .rank = rank,
                          .queue = context->rank[rank].queue,
                          .collective = collective,
                          .node = node};
}

weft_status weft_start_ranks(weft_run *run) {
    weft_context *context = run->plan->context;
    if (run->plan->communicates && !context->group)
        WEFT_RETURN_IF(context->collectives->open(context, &context->group));
    weft_status status = weft_team_run(context->team, weft_execute, run);
    if (status && context->group) { /* It may have been aborted. */
        context->collectives->close(context->group);
        context->group = NULL;
    }
    /* A request that came during the last node counts too, and any failure answers one. */
    if (!atomic_exchange(context->cancelled, false))
        return status;
    weft_status_free(status);
    return WEFT_FAIL(WEFT_E_CANCELLED, "cancelled");
}
