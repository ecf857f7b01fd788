/* Tells a context's caller how far a task of several threads has come, and hears a cancellation. */
#ifndef WEFT_RUNTIME_PROGRESS_H
#define WEFT_RUNTIME_PROGRESS_H

#include "runtime/context.h"

typedef struct weft_progress {
    const weft_context *context;
    const char *task;
    int64_t total, reported;
    _Atomic int64_t done;
    atomic_bool refused;
    pthread_t caller; /* Only this thread calls back. */
} weft_progress;

/* Each of these fails once the task is cancelled. */
weft_status weft_progress_begin(weft_progress *progress, const weft_context *context,
                                const char *task, int64_t total);

/* From any of the task's threads. */
weft_status weft_progress_add(weft_progress *progress, int64_t units);

/* Reports what other threads did after the caller's last piece. */
weft_status weft_progress_end(weft_progress *progress);

#endif
