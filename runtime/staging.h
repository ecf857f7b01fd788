/* A graph freezes addresses, and a caller's host tensors move. So the graph copies to and from
 * pinned memory of its own, which the host fills before each replay and empties after it. */
#ifndef WEFT_RUNTIME_STAGING_H
#define WEFT_RUNTIME_STAGING_H

#include "runtime/tensors.h"

/* What does not fit is copied outside the graph, where it costs far more than its launch. */
enum { WEFT_MOST_STAGING_BYTES = 128 << 20 };

/* Chooses the copies to stage and their places, alike for all runs with one key. Gives the size. */
int64_t weft_staging_lay_out(weft_handover *handover);

/* Queues the device's half of the staged ones. */
weft_status weft_staging_capture(const weft_backend *backend, const weft_capture *capture,
                                 const weft_copies *copies);

/* Carries out the host's half. */
void weft_staging_exchange(const weft_capture *capture, const weft_copies *copies);

#endif
