#include "runtime/forecast/rooms.h"

#include "runtime/world/world.h"

static weft_status find_rank_rooms(const weft_context *context, int rank,
                                   const weft_allowance *allowances, size_t allowance_count,
                                   weft_room *next) {
    int64_t limit = context->options.memory_limit;
    int64_t stated = context->options.available_memory, free_bytes = stated;
    if (limit)
        *next++ =
            (weft_room){{(uint64_t)rank, limit - context->rank[rank].used_bytes}, WEFT_ROOM_LIMIT};
    if (weft_on_host(context) && stated) {
        *next = (weft_room){{allowances[0].id, stated}, WEFT_ROOM_HOST, true};
        return WEFT_OK;
    }
    for (size_t i = 0; context->has_devices && i < allowance_count; i++)
        *next++ = (weft_room){allowances[i], i ? WEFT_ROOM_CGROUP : WEFT_ROOM_HOST};
    if (weft_on_host(context) || (!stated && !context->has_devices))
        return WEFT_OK;
    if (!stated)
        WEFT_RETURN_IF(context->backend->free_bytes(context->rank[rank].device, &free_bytes));
    *next = (weft_room){{(uint64_t)rank, free_bytes}, WEFT_ROOM_GPU, stated != 0};
    return WEFT_OK;
}

static weft_status find_rooms(weft_context *context, weft_rank_rooms *all) {
    weft_allowance allowances[WEFT_MOST_ALLOWANCES] = {0};
    size_t count = weft_find_allowances("", allowances);
    if (context->options.available_memory != WEFT_UNLIMITED_MEMORY)
        for (int rank = context->first_local; weft_is_local(context, rank); rank++)
            WEFT_RETURN_IF(find_rank_rooms(context, rank, allowances, count, all[rank].items));
    if (!context->world)
        return WEFT_OK;
    /* No process loads anything until all have looked. */
    weft_rank_rooms own = all[context->first_local];
    return weft_world_meet(context->world, "comparing free memory", &own, sizeof own, all);
}

weft_status weft_find_rooms(weft_context *context, weft_rank_rooms *all) {
    weft_take_turn(context);
    weft_status status = weft_context_begin_call(context);
    if (!status)
        status = weft_context_end_call(context, find_rooms(context, all));
    weft_end_turn(context);
    return status;
}

static void add_device_needs(const weft_forecast *forecast, int rank, weft_demand *demand) {
    const weft_context *context = forecast->context;
    weft_rank_figures own = weft_forecast_peak(forecast, rank);
    int64_t weights = own.copied_bytes;
    if (weft_on_host(context) && !(forecast->flags & WEFT_FORECAST_PROCESSES)) {
        int64_t common = 0; /* The first thread holds the one copy. */
        for (int other = 0; rank == 0 && other < context->ranks; other++)
            common = weft_max(common, weft_forecast_peak(forecast, other).common_bytes);
        weights += common - own.common_bytes;
    }
    demand->weights += (double)weights;
    demand->state +=
        (double)own.usage.state_bytes + (double)forecast->holdings.device_bytes / context->ranks;
    demand->activations += (double)own.usage.activation_bytes;
}

static void add_host_needs(const weft_forecast *forecast, int rank, weft_demand *demand) {
    int64_t outputs = 0;
    for (size_t i = 0; rank == 0 && i < forecast->phases.count; i++)
        outputs = weft_max(outputs, forecast->phases.items[i].output_bytes);
    demand->other += (double)outputs;
    demand->weights += (double)forecast->holdings.host_bytes / forecast->context->ranks;
    if (rank == 0 || forecast->flags & WEFT_FORECAST_PROCESSES)
        demand->weights += (double)forecast->holdings.process_bytes;
}

typedef struct tally {
    WEFT_ARRAY(weft_demand) demands;
    weft_table by_room;
} tally;

static weft_status add_rank(tally *t, const weft_forecast *forecast, int rank, int copy,
                            weft_room room) {
    uint64_t key[] = {room.kind, room.allowance.id, (uint64_t)copy};
    int64_t index = weft_table_get(&t->by_room, key, sizeof key);
    if ((size_t)index >= t->demands.count) {
        index = (int64_t)t->demands.count;
        WEFT_RETURN_IF(weft_table_put(&t->by_room, key, sizeof key, index));
        WEFT_RETURN_IF(WEFT_PUSH(&t->demands, (weft_demand){room, rank}));
    }
    weft_demand *demand = &t->demands.items[index];
    bool is_host = room.kind == WEFT_ROOM_HOST || room.kind == WEFT_ROOM_CGROUP;
    demand->ranks++;
    if (is_host)
        add_host_needs(forecast, rank, demand);
    if (!is_host || weft_on_host(forecast->context))
        add_device_needs(forecast, rank, demand);
    return WEFT_OK;
}

weft_status weft_find_fullest(const weft_forecast *forecast, const weft_rank_rooms *rooms,
                              int ranks, weft_demand *out) {
    weft_status status = WEFT_OK;
    tally t = {0};
    for (int rank = 0; rank < forecast->context->ranks; rank++) {
        const weft_rank_rooms *own = &rooms[rank % ranks];
        for (size_t i = 0; i < WEFT_COUNT(own->items) && own->items[i].kind; i++)
            WEFT_TRY(add_rank(&t, forecast, rank, rank / ranks, own->items[i]));
    }
    *out = (weft_demand){0};
    for (size_t i = 0; i < t.demands.count; i++)
        if (weft_fullness(&t.demands.items[i]) > weft_fullness(out))
            *out = t.demands.items[i];
done:
    weft_table_release(&t.by_room);
    free(t.demands.items);
    return status;
}
