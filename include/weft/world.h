/* Processes as ranks. Join a world, and name it in weft_context_options.
 *
 * Every process then makes the same calls in the same order: weft_context_create, weft_compile,
 * the runs of plans, weft_context_save_trace, all calls that use these, and the calls below.
 * Each passes the same graph, options, weights and whole inputs, and gets whole outputs, so all see
 * the same logits. A process may leave out outputs that others ask for. In generation, all take
 * rank 0's tokens, and stop when its callbacks say so.
 *
 * A call that fails in one process fails in all, with the cause in its message, and none waits for
 * another for longer than the timeout. Later calls work if all processes are still there.
 *
 * A world and all of its contexts are for one thread at a time. See also weft.h. */
#ifndef WEFT_WORLD_H
#define WEFT_WORLD_H

#include <weft/status.h>

typedef struct weft_world weft_world;

/* What mpirun, mpiexec or srun put in the environment. Without them, rank 0 of 1. Needs no MPI. */
WEFT_API void weft_world_launched(int *rank, int *processes);

/* Describes the MPI library without starting it, or says why there is none. */
WEFT_API weft_status weft_world_describe(char **out);

typedef struct weft_world_options {
    size_t size;
    /* The address of your MPI_Comm, which weft duplicates. Starting and finalising MPI is then up
     * to you. Below MPI_THREAD_MULTIPLE, do not call MPI while weft is at work. Below
     * MPI_THREAD_SERIALIZED, call weft from MPI's main thread; transfers then overlap nothing. */
    const void *mpi_comm;
    /* Instead: joining starts MPI, with all launched processes, and leaving finalises it. */
    bool start_mpi;
    double timeout; /* Seconds that a process waits for another. Default 600. */
} weft_world_options;

WEFT_API weft_status weft_world_join(const weft_world_options *options, weft_world **out);

/* Call it once the contexts are destroyed. It waits for the others, and frees the world. `outcome`
 * is how this process fared, and stays yours; the result is an error if another fared badly.
 * After WEFT_E_TIMEOUT from this or from joining, MPI can no longer be finalised: end with _exit or
 * MPI_Abort. MPI then still holds buffers of weft's, which are never freed, but none of yours. */
WEFT_API weft_status weft_world_leave(weft_world *world, weft_status outcome);

/* A null world is one process, here and below. */
WEFT_API int weft_world_rank(const weft_world *world);
WEFT_API int weft_world_size(const weft_world *world);

/* Copies rank 0's bytes to the others. */
WEFT_API weft_status weft_world_broadcast(weft_world *world, void *data, size_t size);

/* For a failure of your own, between calls: the call that the others make next fails with `reason`,
 * which stays yours. It does nothing if the last call has already failed in all processes. */
WEFT_API void weft_world_abandon(weft_world *world, weft_status reason);

#endif
