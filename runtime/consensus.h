/* Keeping processes in step between runs. Models use this header; it is not installed. Thread ranks
 * have nothing to do here. */
#ifndef WEFT_RUNTIME_CONSENSUS_H
#define WEFT_RUNTIME_CONSENSUS_H

#include <weft/runtime.h>

/* With their defaults filled in. */
const weft_context_options *weft_context_settings(const weft_context *context);

/* Whether this process has rank 0. */
bool weft_context_is_first(const weft_context *context);

/* Which of the equal shares of a shared weight a process reads. Threads read the only one. */
typedef struct weft_process_share {
    int index, count;
} weft_process_share;
weft_process_share weft_context_share(const weft_context *context);

/* Its positions along a first axis of that length. */
void weft_share_range(weft_process_share share, weft_sharing sharing, int64_t length,
                      int64_t *begin, int64_t *end);

/* Returns `outcome`. If that is an error of this process alone, the others' next call fails. */
weft_status weft_fail_together(weft_context *context, weft_status outcome);

/* The same for an error. Otherwise the processes meet, and `data` becomes rank 0's. */
weft_status weft_follow_first_rank(weft_context *context, const char *topic, weft_status outcome,
                                   void *data, size_t size);

#endif
