/* `all_to_all`, `send_recv` and `reduce_scatter` take a value from one placement to another. They
 * are one mechanism, under the name of the pattern that it comes to. */
#ifndef WEFT_GRAPH_OPS_EXCHANGE_H
#define WEFT_GRAPH_OPS_EXCHANGE_H

#include "graph/op.h"

enum { WEFT_BOX_LEVELS = 3, WEFT_MAX_BOXES = 4 };

/* Rows of bytes in three nested loops, the outermost first. No count is 0. */
typedef struct weft_box {
    int64_t to_offset, from_offset, row_bytes;
    int64_t counts[WEFT_BOX_LEVELS];
    int64_t to_strides[WEFT_BOX_LEVELS], from_strides[WEFT_BOX_LEVELS];
} weft_box;

/* What goes from one rank's input to one rank's output, which may be its own. The boxes of a route
 * do not overlap. */
typedef struct weft_route {
    int64_t bytes;
    int count;
    weft_box boxes[WEFT_MAX_BOXES];
} weft_route;

typedef struct weft_peers {
    int begin, end;
} weft_peers;

/* The ranks that one may send to, or receive from. A hop of a ring has one of each. */
weft_peers weft_exchange_peers(const weft_call *call, int rank, bool sending);

/* A rank whose own output is empty may still have to send. */
void weft_exchange_route(const weft_call *call, int sender, int receiver, weft_route *route);

/* The most that any rank lacks of a value to have it in that placement. */
int64_t weft_arriving_bytes(const weft_type *type, weft_placement placement, int ranks);

/* With WEFT_PARTIAL_SUM or WEFT_PARTIAL_MAX the value is f32: the output starts as 0 or -inf, and
 * takes in the senders' routes in rank order. Otherwise the routes are copies that cover the
 * output exactly once. */
static inline weft_spread weft_exchange_spread(const weft_call *call) {
    return call->global_in[0]->placement.spread;
}

#endif
