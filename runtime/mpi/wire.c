/* The wire over MPI. It uses only point-to-point calls that do not block: MPI's own waits spin,
 * have no deadline and do not say for whom they wait. MPI sees no memory but the messages'. */
#include "runtime/wire.h"

#include "runtime/mpi/library.h"
#include "runtime/patience.h"

#include <string.h>

enum { TAG = 0 };

typedef struct flight {
    weft_bytes message;
    MPI_Request request;
} flight;

typedef WEFT_ARRAY(flight) flights; /* The oldest first. */

struct weft_wire {
    weft_mpi_session *session; /* Null if the caller started MPI. */
    MPI_Comm communicator;
    int size;
    flights *outgoing, *incoming; /* Per peer. */
};

/* Gives the oldest message if MPI is done with it. */
static weft_status land(flights *list, weft_bytes *message) {
    int done = 0;
    *message = (weft_bytes){0};
    if (list->count)
        WEFT_RETURN_IF(WEFT_MPI(MPI_Test, &list->items[0].request, &done, MPI_STATUS_IGNORE));
    if (done) {
        *message = list->items[0].message;
        memmove(list->items, list->items + 1, --list->count * sizeof(flight));
    }
    return WEFT_OK;
}

static weft_status send_message(weft_wire *wire, int peer, weft_bytes message) {
    weft_status status = WEFT_OK;
    flights *list = &wire->outgoing[peer];
    WEFT_TRY(WEFT_RESERVE(list, list->count + 1));
    WEFT_TRY(WEFT_MPI(MPI_Isend, message.data, (int)message.size, weft_mpi.handles.byte, peer, TAG,
                      wire->communicator, &list->items[list->count].request));
    list->items[list->count++].message = message;
    message.data = NULL;
done:
    free(message.data);
    return status;
}

static weft_status count_unsent(weft_wire *wire, int peer, int *count) {
    for (bool landed = true; landed;) {
        weft_bytes sent;
        WEFT_RETURN_IF(land(&wire->outgoing[peer], &sent));
        landed = sent.data != NULL;
        free(sent.data);
    }
    *count = (int)wire->outgoing[peer].count;
    return WEFT_OK;
}

static weft_status start_receiving(weft_wire *wire, int peer, const MPI_Status *offer) {
    weft_status status = WEFT_OK;
    flights *list = &wire->incoming[peer];
    char *data = NULL;
    int size = 0;
    WEFT_TRY(WEFT_MPI(MPI_Get_count, offer, weft_mpi.handles.byte, &size));
    WEFT_TRY(WEFT_RESERVE(list, list->count + 1));
    WEFT_REQUIRE((data = malloc((size_t)size)), WEFT_E_MEMORY, "out of memory");
    WEFT_TRY(WEFT_MPI(MPI_Irecv, data, size, weft_mpi.handles.byte, peer, TAG, wire->communicator,
                      &list->items[list->count].request));
    list->items[list->count++].message = (weft_bytes){data, (size_t)size};
    data = NULL;
done:
    free(data);
    return status;
}

/* A receive is posted only for a message that is on offer, so none ever has to be cancelled. */
static weft_status receive_message(weft_wire *wire, int peer, weft_bytes *message) {
    *message = (weft_bytes){0};
    for (int offered = 1; offered && wire->incoming[peer].count < WEFT_WIRE_WINDOW;) {
        MPI_Status offer;
        WEFT_RETURN_IF(WEFT_MPI(MPI_Iprobe, peer, TAG, wire->communicator, &offered, &offer));
        if (offered)
            WEFT_RETURN_IF(start_receiving(wire, peer, &offer));
    }
    return land(&wire->incoming[peer], message);
}

static weft_status close_wire(weft_wire *wire, bool drained, double timeout) {
    if (!drained)
        return WEFT_OK;
    weft_status status = WEFT_OK;
    if (wire->communicator != weft_mpi.handles.no_communicator)
        status = WEFT_MPI(MPI_Comm_free, &wire->communicator);
    if (wire->session)
        status = weft_status_first(weft_mpi_end(wire->session, timeout), status);
    for (int peer = 0; peer < wire->size; peer++) {
        free(wire->outgoing[peer].items);
        free(wire->incoming[peer].items);
    }
    free(wire->outgoing);
    free(wire->incoming);
    free(wire);
    return status;
}

/* MPI ends the process over any of these mistakes. */
static weft_status check_state(const MPI_Comm *given, bool *funneled) {
    int started = 0, ended = 0, level = 0, on_main_thread = 0, joins_two_groups = 0;
    WEFT_RETURN_IF(WEFT_MPI(MPI_Initialized, &started));
    WEFT_RETURN_IF(WEFT_MPI(MPI_Finalized, &ended));
    WEFT_EXPECT(!ended, WEFT_E_INVALID, "MPI has been finalised, and cannot start again");
    WEFT_EXPECT(given || !started, WEFT_E_INVALID, "MPI is running already: pass a communicator");
    if (!given)
        return WEFT_OK;
    WEFT_EXPECT(started, WEFT_E_INVALID, "a communicator was given, but MPI has not been started");
    WEFT_EXPECT(*given != weft_mpi.handles.no_communicator, WEFT_E_INVALID,
                "the communicator is MPI_COMM_NULL");
    WEFT_RETURN_IF(WEFT_MPI(MPI_Query_thread, &level));
    WEFT_RETURN_IF(WEFT_MPI(MPI_Is_thread_main, &on_main_thread));
    *funneled = level < MPI_THREAD_SERIALIZED;
    WEFT_EXPECT(on_main_thread || !*funneled, WEFT_E_INVALID,
                "below MPI_THREAD_SERIALIZED, only the thread that started MPI may call weft");
    WEFT_RETURN_IF(WEFT_MPI(MPI_Comm_test_inter, *given, &joins_two_groups));
    WEFT_EXPECT(!joins_two_groups, WEFT_E_INVALID, "the communicator is an intercommunicator");
    return WEFT_OK;
}

static weft_status duplicate(weft_wire *wire, MPI_Comm original, double timeout) {
    MPI_Request request;
    weft_patience patience = {.seconds = timeout};
    WEFT_RETURN_IF(WEFT_MPI(MPI_Comm_idup, original, &wire->communicator, &request));
    for (int done = 0; !done;) {
        WEFT_RETURN_IF(WEFT_MPI(MPI_Test, &request, &done, MPI_STATUS_IGNORE));
        WEFT_EXPECT(done || weft_patience_pause(&patience), WEFT_E_TIMEOUT,
                    "MPI_Comm_idup did not end within %g s: a process is late or lost", timeout);
    }
    return WEFT_MPI(MPI_Comm_set_errhandler, wire->communicator, weft_mpi.handles.errors_return);
}

static weft_status open_wire(const void *communicator, double timeout, weft_wire **out,
                             weft_wire_facts *facts) {
    weft_status status = WEFT_OK;
    const MPI_Comm *given = communicator;
    weft_wire *wire = NULL;
    WEFT_TRY(weft_mpi_load());
    WEFT_TRY(check_state(given, &facts->funneled));
    WEFT_ALLOC(wire, 1);
    wire->communicator = weft_mpi.handles.no_communicator;
    if (!given)
        WEFT_TRY(weft_mpi_start(timeout, &wire->session));
    WEFT_TRY(duplicate(wire, given ? *given : weft_mpi.handles.world, timeout));
    WEFT_TRY(WEFT_MPI(MPI_Comm_rank, wire->communicator, &facts->rank));
    WEFT_TRY(WEFT_MPI(MPI_Comm_size, wire->communicator, &facts->size));
    WEFT_ALLOC(wire->outgoing, (size_t)facts->size);
    WEFT_ALLOC(wire->incoming, (size_t)facts->size);
    wire->size = facts->size;
    *out = wire;
    wire = NULL;
done:
    if (wire)
        weft_status_free(close_wire(wire, weft_status_code(status) != WEFT_E_TIMEOUT, timeout));
    return status;
}

const weft_wire_calls weft_mpi_wire = {
    .describe = weft_mpi_version,
    .open = open_wire,
    .close = close_wire,
    .send = send_message,
    .count_unsent = count_unsent,
    .receive = receive_message,
};
