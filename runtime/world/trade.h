/* Moving data of any size between the host memories of processes, within a call. */
#ifndef WEFT_RUNTIME_WORLD_TRADE_H
#define WEFT_RUNTIME_WORLD_TRADE_H

#include "runtime/world/world.h"

typedef struct weft_parcel {
    int peer; /* Never this process. */
    char *data;
    int64_t bytes; /* What is left of it. May be 0. */
} weft_parcel;
typedef WEFT_ARRAY(weft_parcel) weft_parcels;

/* Parcels between two processes pair up in the order of their lists. */
typedef struct weft_trade {
    weft_parcels sends, receives;
    bool in_background;         /* Waiting must not spin. */
    const atomic_bool *aborted; /* May be null. */
} weft_trade;

/* Waits until all is sent and received, and leaves the lists empty. After a failure too, nothing
 * refers to the parcels' memory any more. */
weft_status weft_world_trade(weft_world *world, weft_trade *trade);
void weft_trade_release(weft_trade *trade);

/* Copies the owner's bytes to all others. */
weft_status weft_world_spread(weft_world *world, int owner, void *data, int64_t bytes);

#endif
