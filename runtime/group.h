/* The transport between a context's ranks, and setting the ranks going on it. */
#ifndef WEFT_RUNTIME_GROUP_H
#define WEFT_RUNTIME_GROUP_H

#include "runtime/execute.h"

/* For a call of `rank` on its compute queue. The group is open. */
weft_meeting weft_meeting_of(const weft_context *context, int rank, const char *collective,
                             const char *node);

/* Runs weft_execute on this process's ranks, and waits. In a world, the call has begun. */
weft_status weft_start_ranks(weft_run *run);

#endif
