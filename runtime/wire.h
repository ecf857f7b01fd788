/* Messages between processes, in order between any two. Nothing but `open` and `close` waits, and
 * messages move only during these calls, which never overlap. */
#ifndef WEFT_RUNTIME_WIRE_H
#define WEFT_RUNTIME_WIRE_H

#include "base/text.h"

typedef struct weft_wire weft_wire;

/* Messages from one process that may be under way at once. */
enum { WEFT_WIRE_WINDOW = 4 };

typedef struct weft_wire_facts {
    int rank, size;
    bool funneled; /* Only the thread that opened the wire may use it. */
} weft_wire_facts;

typedef struct weft_wire_calls {
    weft_status (*describe)(weft_text *out);
    /* With no communicator, it starts MPI. */
    weft_status (*open)(const void *communicator, double timeout, weft_wire **out,
                        weft_wire_facts *facts);
    /* Unless the wire is `drained` at both ends, what is under way is left to MPI for ever. */
    weft_status (*close)(weft_wire *wire, bool drained, double timeout);
    /* Takes over the message, which is below 2 GiB. */
    weft_status (*send)(weft_wire *wire, int peer, weft_bytes message);
    weft_status (*count_unsent)(weft_wire *wire, int peer, int *count);
    /* The next message, or null data if it is not here yet. */
    weft_status (*receive)(weft_wire *wire, int peer, weft_bytes *message);
} weft_wire_calls;

extern const weft_wire_calls weft_mpi_wire;

#endif
