/* Turns SIGINT and SIGTERM into weft_context_cancel. A handler may not call the library, so it
 * wakes a thread that does. A second signal ends the process at once. */
#include "command.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

static atomic_bool interrupted, deferred;
static sem_t wake;
static pthread_t watcher;
static bool watching;

static void on_signal(int number) {
    (void)number;
    interrupted = true;
    sem_post(&wake);
}

static void *watch(void *context) {
    while (sem_wait(&wake) != 0)
        continue;
    if (interrupted && context && !deferred)
        weft_context_cancel(context);
    return NULL;
}

weft_status watch_interrupts(weft_context *context) {
    static const int signals[] = {SIGINT, SIGTERM};
    sem_init(&wake, 0, 0);
    int error = pthread_create(&watcher, NULL, watch, context);
    if (error)
        return weft_status_new(WEFT_E_MEMORY, "cannot start a thread: %s", strerror(error));
    watching = true;
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART | SA_RESETHAND};
    for (size_t i = 0; i < COUNT(signals); i++) {
        struct sigaction inherited;
        /* A shell makes its background jobs ignore SIGINT, and that should hold. */
        if (sigaction(signals[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
            sigaction(signals[i], &action, NULL);
    }
    return WEFT_OK;
}

void defer_interrupts(void) {
    deferred = true;
}

void stop_watching_interrupts(void) {
    if (!watching)
        return;
    sem_post(&wake);
    pthread_join(watcher, NULL);
    watching = false;
}

bool was_interrupted(void) {
    return interrupted;
}
