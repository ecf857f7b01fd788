#include "runtime/consensus.h"

#include "runtime/context.h"
#include "runtime/world/world.h"

#include <string.h>

static weft_status take_from_first(const weft_context *context, const char *topic, void *data,
                                   size_t size) {
    weft_status status = WEFT_OK;
    char *all = NULL;
    WEFT_ALLOC(all, (size_t)context->ranks * size);
    WEFT_TRY(weft_world_meet(context->world, topic, data, size, all));
    if (size)
        memcpy(data, all, size);
done:
    free(all);
    return status;
}

const weft_context_options *weft_context_settings(const weft_context *context) {
    return &context->options;
}

bool weft_context_is_first(const weft_context *context) {
    return context->first_local == 0;
}

weft_process_share weft_context_share(const weft_context *context) {
    bool reads_all = !context->world || context->options.verify_passes;
    return reads_all ? (weft_process_share){0, 1}
                     : (weft_process_share){context->first_local, context->ranks};
}

void weft_share_range(weft_process_share share, weft_sharing sharing, int64_t length,
                      int64_t *begin, int64_t *end) {
    weft_type type = {.rank = 1, .dims = {length}, .placement = weft_shared_placement(sharing)};
    weft_share own = weft_share_of(&type, 0, share.index, share.count);
    *begin = own.start[0];
    *end = *begin + weft_share_size(&own);
}

weft_status weft_fail_together(weft_context *context, weft_status outcome) {
    weft_world_abandon(context->world, outcome);
    return outcome;
}

weft_status weft_follow_first_rank(weft_context *context, const char *topic, weft_status outcome,
                                   void *data, size_t size) {
    if (outcome || !context->world)
        return weft_fail_together(context, outcome);
    weft_take_turn(context);
    weft_status status = weft_context_begin_call(context);
    if (!status)
        status = weft_context_end_call(context, take_from_first(context, topic, data, size));
    weft_end_turn(context);
    return status;
}
