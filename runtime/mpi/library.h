/* MPI is opened at run time, so that a single process neither loads nor needs it. */
#ifndef WEFT_RUNTIME_MPI_LIBRARY_H
#define WEFT_RUNTIME_MPI_LIBRARY_H

#include "base/library.h"
#include "base/text.h"

#include <mpi.h>

#define WEFT_MPI_FUNCTIONS(X)  \
    X(MPI_Get_library_version) \
    X(MPI_Error_string)        \
    X(MPI_Initialized)         \
    X(MPI_Finalized)           \
    X(MPI_Init_thread)         \
    X(MPI_Finalize)            \
    X(MPI_Query_thread)        \
    X(MPI_Is_thread_main)      \
    X(MPI_Comm_test_inter)     \
    X(MPI_Comm_idup)           \
    X(MPI_Comm_free)           \
    X(MPI_Comm_set_errhandler) \
    X(MPI_Comm_rank)           \
    X(MPI_Comm_size)           \
    X(MPI_Isend)               \
    X(MPI_Iprobe)              \
    X(MPI_Get_count)           \
    X(MPI_Irecv)               \
    X(MPI_Test)

typedef struct weft_mpi_library {
    struct {
        WEFT_MPI_FUNCTIONS(WEFT_SYMBOL_MEMBER)
    };
    struct {
        MPI_Comm world, no_communicator;
        MPI_Datatype byte;
        MPI_Errhandler errors_return;
    } handles;
} weft_mpi_library;

/* Filled in by the first weft_mpi_load. */
extern weft_mpi_library weft_mpi;

weft_status weft_mpi_load(void);
weft_status weft_mpi_version(weft_text *out);
weft_status weft_mpi_check(int result, const char *function);

#define WEFT_MPI(function, ...) weft_mpi_check(weft_mpi.function(__VA_ARGS__), #function)

/* MPI from MPI_Init to MPI_Finalize. Both block until all processes call them, so they run on a
 * thread that can be left behind. */
typedef struct weft_mpi_session weft_mpi_session;

weft_status weft_mpi_start(double timeout, weft_mpi_session **out);
weft_status weft_mpi_end(weft_mpi_session *session, double timeout);

#endif
