/* What the calls that move a state's contents share. Processes make them together. */
#ifndef WEFT_RUNTIME_STATE_CALL_H
#define WEFT_RUNTIME_STATE_CALL_H

#include "runtime/context.h"

/* After a success, `end` must follow. It takes and returns the call's outcome. */
weft_status weft_state_call_begin(weft_context *context);
weft_status weft_state_call_end(weft_context *context, const char *topic, weft_status status);

/* Call it even after a failure: queued copies must not outlive their memory. */
weft_status weft_await_ranks(const weft_context *context, weft_status status);

/* Sends host memory from the process of `rank` to that of rank 0. Both call it. */
weft_status weft_hand_to_first(weft_context *context, int rank, char *data, int64_t bytes);

#endif
