#include "runtime/patience.h"

#include "base/array.h"
#include "base/clock.h"

#include <math.h>
#include <sched.h>

bool weft_patience_pause(weft_patience *patience) {
    enum { LONGEST_NAP_NS = 1000000 };
    int64_t now = weft_now_ns();
    patience->since_ns = patience->since_ns ? patience->since_ns : now;
    int64_t waited = now - patience->since_ns;
    if ((double)waited > patience->seconds * 1e9)
        return false;
    if (waited <= patience->spin_ns)
        sched_yield();
    else /* Oversleeping costs at most an eighth of the wait. */
        nanosleep(&(struct timespec){.tv_nsec = weft_min(waited / 8, LONGEST_NAP_NS)}, NULL);
    return true;
}

weft_status weft_settle_timeout(double *seconds, double usual) {
    WEFT_EXPECT(*seconds >= 0, WEFT_E_INVALID, "the timeout must be a positive number of seconds");
    *seconds = *seconds > 0 ? *seconds : usual;
    return WEFT_OK;
}

struct timespec weft_deadline(double seconds) {
    int64_t end = weft_now_ns() + (int64_t)(fmin(seconds, 1e9) * 1e9);
    return (struct timespec){end / 1000000000, end % 1000000000};
}
