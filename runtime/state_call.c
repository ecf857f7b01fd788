#include "runtime/state_call.h"

#include "runtime/consensus.h"
#include "runtime/world/trade.h"

weft_status weft_state_call_begin(weft_context *context) {
    weft_take_turn(context);
    weft_status status = weft_context_begin_call(context);
    if (status)
        weft_end_turn(context);
    return status;
}

weft_status weft_state_call_end(weft_context *context, const char *topic, weft_status status) {
    if (!status && context->world)
        status = weft_world_meet(context->world, topic, NULL, 0, NULL);
    status = weft_context_end_call(context, status);
    weft_end_turn(context);
    return status;
}

weft_status weft_await_ranks(const weft_context *context, weft_status status) {
    for (int rank = context->first_local; weft_is_local(context, rank); rank++)
        status = weft_status_first(status, context->backend->finish(context->rank[rank].queue));
    return status;
}

weft_status weft_hand_to_first(weft_context *context, int rank, char *data, int64_t bytes) {
    weft_trade trade = {0};
    weft_status status = weft_context_is_first(context)
                             ? WEFT_PUSH(&trade.receives, (weft_parcel){rank, data, bytes})
                             : WEFT_PUSH(&trade.sends, (weft_parcel){0, data, bytes});
    status = status ? status : weft_world_trade(context->world, &trade);
    weft_trade_release(&trade);
    return status;
}
