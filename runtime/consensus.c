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

weft_status weft_fail_together(weft_context *context, weft_status outcome) {
    weft_world_abandon(context->world, outcome);
    return outcome;
}

weft_status weft_follow_first_rank(weft_context *context, const char *topic, weft_status outcome,
                                   void *data, size_t size) {
    if (outcome || !context->world)
        return weft_fail_together(context, outcome);
    pthread_mutex_lock(&context->turn);
    weft_status status = weft_context_begin_call(context);
    if (!status)
        status = weft_context_end_call(context, take_from_first(context, topic, data, size));
    pthread_mutex_unlock(&context->turn);
    return status;
}
