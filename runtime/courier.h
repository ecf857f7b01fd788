/* A rank's transfer queue in host memory: a thread that runs numbered jobs in order. It sleeps
 * whenever it has none, and a caller that needs a job which has not begun runs it itself. */
#ifndef WEFT_RUNTIME_COURIER_H
#define WEFT_RUNTIME_COURIER_H

#include "base/status.h"

typedef struct weft_courier weft_courier;

/* `background` is true on the courier's own thread. Jobs never overlap. */
typedef weft_status (*weft_courier_job)(void *user, size_t number, bool background);

/* Without a thread, every job waits until it is needed. */
weft_status weft_courier_create(bool with_thread, weft_courier **out);
void weft_courier_destroy(weft_courier *courier);

/* Adds a job. Numbers count up from 0 after each weft_courier_end. */
void weft_courier_post(weft_courier *courier, weft_courier_job job, void *user);

/* Returns true once the first `count` jobs are done, or false once one has failed. */
bool weft_courier_await(weft_courier *courier, size_t count);

/* Drops the jobs that have not begun, waits for the one that has, and returns any job's failure. */
weft_status weft_courier_end(weft_courier *courier);

#endif
