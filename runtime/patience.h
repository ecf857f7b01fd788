/* Waiting for another rank by polling: briefly at full speed, then in ever longer naps. */
#ifndef WEFT_RUNTIME_PATIENCE_H
#define WEFT_RUNTIME_PATIENCE_H

#include "base/status.h"

#include <time.h>

enum { WEFT_DEFAULT_TIMEOUT = 600 }; /* Seconds. */

typedef struct weft_patience {
    double seconds;
    int64_t spin_ns;
    int64_t since_ns; /* Zero, to begin with and after any progress. */
} weft_patience;

/* Lets other threads run. False once the time is up. */
bool weft_patience_pause(weft_patience *patience);

/* Checks an option, and replaces zero by `usual`. */
weft_status weft_settle_timeout(double *seconds, double usual);

/* For waits with a deadline on the monotonic clock. */
struct timespec weft_deadline(double seconds);

#endif
