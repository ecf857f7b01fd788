#include "runtime/mpi/library.h"
#include "runtime/patience.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

/* After a timeout this is never freed, as the thread may yet come back to it. */
struct weft_mpi_session {
    pthread_t thread;
    sem_t returned, ending;
    int result, level;
};

static void *keep(void *argument) {
    weft_mpi_session *session = argument;
#ifdef __SANITIZE_ADDRESS__
    __lsan_disable(); /* MPI never frees much of what it allocates on this thread. */
#endif
    session->result = weft_mpi.MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &session->level);
    bool started = session->result == MPI_SUCCESS;
    sem_post(&session->returned);
    while (sem_wait(&session->ending) != 0)
        continue;
    session->result = started ? weft_mpi.MPI_Finalize() : MPI_SUCCESS;
#ifdef __SANITIZE_ADDRESS__
    __lsan_enable();
#endif
    sem_post(&session->returned);
    return NULL;
}

static weft_status await_return(weft_mpi_session *session, const char *function, double timeout) {
    struct timespec deadline = weft_deadline(timeout);
    while (sem_clockwait(&session->returned, CLOCK_MONOTONIC, &deadline) != 0) {
        if (errno == EINTR)
            continue;
        pthread_detach(session->thread);
        return WEFT_FAIL(WEFT_E_TIMEOUT, "%s did not return within %g s: a process is late or lost",
                         function, timeout);
    }
    return WEFT_OK;
}

weft_status weft_mpi_start(double timeout, weft_mpi_session **out) {
    weft_mpi_session *session = calloc(1, sizeof *session);
    if (!session)
        return weft_out_of_memory();
    sem_init(&session->returned, 0, 0);
    sem_init(&session->ending, 0, 0);
    if (pthread_create(&session->thread, NULL, keep, session) != 0) {
        free(session);
        return WEFT_FAIL(WEFT_E_MEMORY, "cannot start a thread for MPI");
    }
    WEFT_RETURN_IF(await_return(session, "MPI_Init", timeout));
    weft_status status = WEFT_OK;
    if (session->result != MPI_SUCCESS)
        status = WEFT_FAIL(WEFT_E_UNAVAILABLE, "MPI_Init failed with the code %d", session->result);
    else if (session->level < MPI_THREAD_SERIALIZED)
        status = WEFT_FAIL(WEFT_E_UNSUPPORTED, "this MPI was built without support for threads");
    if (status)
        return weft_status_first(status, weft_mpi_end(session, timeout));
    *out = session;
    return WEFT_OK;
}

weft_status weft_mpi_end(weft_mpi_session *session, double timeout) {
    sem_post(&session->ending);
    WEFT_RETURN_IF(await_return(session, "MPI_Finalize", timeout));
    pthread_join(session->thread, NULL);
    int result = session->result;
    sem_destroy(&session->returned);
    sem_destroy(&session->ending);
    free(session);
    WEFT_EXPECT(result == MPI_SUCCESS, WEFT_E_DEVICE, "MPI_Finalize failed with the code %d",
                result);
    return WEFT_OK;
}
