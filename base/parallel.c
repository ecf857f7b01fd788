#include "base/parallel.h"

#include "base/host_cores.h"

#include <pthread.h>
#include <stdatomic.h>

enum { MOST_THREADS = 64 };

typedef struct work {
    weft_status (*job)(void *user, size_t index);
    void *user;
    size_t count;
    atomic_size_t next;
    _Atomic(weft_status) failure;
} work;

int weft_core_count(void) {
    weft_core_limits own = weft_find_core_limits("");
    return weft_share_cores(&own, &own, 1);
}

static void *take_jobs(void *argument) {
    work *shared = argument;
    for (size_t index; !shared->failure && (index = shared->next++) < shared->count;) {
        weft_status none = WEFT_OK, status = shared->job(shared->user, index);
        if (status && !atomic_compare_exchange_strong(&shared->failure, &none, status))
            weft_status_free(status);
    }
    return NULL;
}

weft_status weft_parallel_for(size_t count, int threads,
                              weft_status (*job)(void *user, size_t index), void *user) {
    work shared = {.job = job, .user = user, .count = count};
    pthread_t helpers[MOST_THREADS];
    int started = 0;
    /* If a thread will not start, the others do its share. */
    while (started + 1 < threads && (size_t)started + 1 < count && started < MOST_THREADS &&
           pthread_create(&helpers[started], NULL, take_jobs, &shared) == 0)
        started++;
    take_jobs(&shared);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
    return shared.failure;
}
