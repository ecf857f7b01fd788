/* The memories that a job's ranks draw on, and how full a forecast makes them. */
#ifndef WEFT_RUNTIME_FORECAST_ROOMS_H
#define WEFT_RUNTIME_FORECAST_ROOMS_H

#include "base/host_memory.h"
#include "runtime/forecast/figures.h"

typedef enum weft_room_kind {
    WEFT_ROOM_NONE,
    WEFT_ROOM_HOST,
    WEFT_ROOM_CGROUP,
    WEFT_ROOM_GPU,
    WEFT_ROOM_LIMIT, /* The context's memory_limit. */
} weft_room_kind;

/* Ranks whose rooms have the same kind and id share it. It has no padding. */
typedef struct weft_room {
    weft_allowance allowance;
    weft_room_kind kind;
    int is_stated; /* Its size is the context's available_memory. */
} weft_room;

typedef struct weft_rank_rooms {
    weft_room items[WEFT_MOST_ALLOWANCES + 2];
} weft_rank_rooms;

/* Fills in one zeroed entry for each rank. Processes make this call together. */
weft_status weft_find_rooms(weft_context *context, weft_rank_rooms *all);

/* What the ranks that share a room need of it. */
typedef struct weft_demand {
    weft_room room;
    int first_rank, ranks;
    double weights, state, activations, other;
} weft_demand;

static inline double weft_demand_bytes(const weft_demand *demand) {
    return demand->weights + demand->state + demand->activations + demand->other;
}

/* Above 1, it does not fit. */
static inline double weft_fullness(const weft_demand *demand) {
    return weft_demand_bytes(demand) / (double)weft_max(demand->room.allowance.bytes, 1);
}

/* The demand on the fullest room, or zeros. If the forecast has a multiple of `ranks`, the others
 * get further rooms like these. */
weft_status weft_find_fullest(const weft_forecast *forecast, const weft_rank_rooms *rooms,
                              int ranks, weft_demand *out);

#endif
