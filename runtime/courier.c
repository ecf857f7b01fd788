#include "runtime/courier.h"

#include <pthread.h>

struct weft_courier {
    pthread_mutex_t lock;
    pthread_cond_t posted_one, finished_one;
    pthread_t thread;
    bool has_thread, closing, busy;
    size_t posted, finished;
    weft_courier_job job;
    void *user;
    weft_status failure;
};

static bool has_work(const weft_courier *courier) {
    return !courier->busy && !courier->failure && courier->finished < courier->posted;
}

/* Called with the lock, which is released while the job runs. */
static void run_next(weft_courier *courier, bool background) {
    weft_courier_job job = courier->job;
    void *user = courier->user;
    size_t number = courier->finished;
    courier->busy = true;
    pthread_mutex_unlock(&courier->lock);
    weft_status status = job(user, number, background);
    pthread_mutex_lock(&courier->lock);
    courier->failure = status;
    courier->finished++;
    courier->busy = false;
    pthread_cond_signal(&courier->finished_one);
}

static void *serve(void *argument) {
    weft_courier *courier = argument;
    pthread_mutex_lock(&courier->lock);
    while (!courier->closing) {
        if (has_work(courier))
            run_next(courier, true);
        else
            pthread_cond_wait(&courier->posted_one, &courier->lock);
    }
    pthread_mutex_unlock(&courier->lock);
    return NULL;
}

weft_status weft_courier_create(bool with_thread, weft_courier **out) {
    weft_status status = WEFT_OK;
    weft_courier *courier = NULL;
    WEFT_ALLOC(courier, 1);
    *courier = (weft_courier){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                              PTHREAD_COND_INITIALIZER};
    WEFT_REQUIRE(!with_thread || pthread_create(&courier->thread, NULL, serve, courier) == 0,
                 WEFT_E_MEMORY, "cannot start a thread for transfers");
    courier->has_thread = with_thread;
    *out = courier;
    courier = NULL;
done:
    weft_courier_destroy(courier);
    return status;
}

void weft_courier_destroy(weft_courier *courier) {
    if (!courier)
        return;
    pthread_mutex_lock(&courier->lock);
    courier->closing = true;
    pthread_mutex_unlock(&courier->lock);
    pthread_cond_signal(&courier->posted_one);
    if (courier->has_thread)
        pthread_join(courier->thread, NULL);
    pthread_mutex_destroy(&courier->lock);
    pthread_cond_destroy(&courier->posted_one);
    pthread_cond_destroy(&courier->finished_one);
    free(courier);
}

void weft_courier_post(weft_courier *courier, weft_courier_job job, void *user) {
    pthread_mutex_lock(&courier->lock);
    courier->job = job;
    courier->user = user;
    courier->posted++;
    pthread_mutex_unlock(&courier->lock);
    pthread_cond_signal(&courier->posted_one);
}

bool weft_courier_await(weft_courier *courier, size_t count) {
    pthread_mutex_lock(&courier->lock);
    while (courier->finished < count && !courier->failure) {
        if (has_work(courier))
            run_next(courier, false);
        else
            pthread_cond_wait(&courier->finished_one, &courier->lock);
    }
    bool sound = !courier->failure, more = has_work(courier);
    pthread_mutex_unlock(&courier->lock);
    if (more) /* The thread went back to sleep if it found the caller at work. */
        pthread_cond_signal(&courier->posted_one);
    return sound;
}

weft_status weft_courier_end(weft_courier *courier) {
    pthread_mutex_lock(&courier->lock);
    courier->posted = 0;
    while (courier->busy)
        pthread_cond_wait(&courier->finished_one, &courier->lock);
    weft_status failure = courier->failure;
    courier->failure = WEFT_OK;
    courier->finished = 0;
    pthread_mutex_unlock(&courier->lock);
    return failure;
}
