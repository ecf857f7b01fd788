/* Joining and leaving a world, and its public calls. */
#include "runtime/world/trade.h"

#include <limits.h>

static bool read_number(const char *variable, int *out) {
    const char *text = getenv(variable);
    char *end = NULL;
    long number = text ? strtol(text, &end, 10) : -1;
    *out = (int)number;
    return number >= 0 && number <= INT_MAX && end != text && !*end;
}

void weft_world_launched(int *rank, int *processes) {
    /* Slurm comes last, as mpirun may run within a step. A batch script is not a step. */
    static const char *const variables[][2] = {
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
        {"PMI_RANK", "PMI_SIZE"},
        {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
    };
    for (size_t i = 0; i < WEFT_COUNT(variables); i++)
        if (read_number(variables[i][0], rank) && read_number(variables[i][1], processes) &&
            *rank < *processes)
            return;
    *rank = 0;
    *processes = 1;
}

static weft_status find_wire(const weft_wire_calls **out) {
#if WEFT_WITH_MPI
    *out = &weft_mpi_wire;
#else
    *out = NULL;
#endif
    WEFT_EXPECT(*out, WEFT_E_UNAVAILABLE,
                "this weft was built without MPI, which needs its headers and -DWEFT_WITH_MPI=ON");
    return WEFT_OK;
}

weft_status weft_world_describe(char **out) {
    WEFT_NEED_OUT(out);
    weft_status status = WEFT_OK;
    const weft_wire_calls *calls = NULL;
    weft_text text = {0};
    WEFT_TRY(find_wire(&calls));
    WEFT_TRY(calls->describe(&text));
    WEFT_TRY(weft_text_take(&text, out));
done:
    weft_text_release(&text);
    return status;
}

static weft_status open_world(const weft_world_options *options, weft_world *world) {
    weft_wire_facts facts = {0};
    world->timeout = options->timeout;
    WEFT_EXPECT(!options->mpi_comm == options->start_mpi, WEFT_E_INVALID,
                "give either a communicator or start_mpi");
    WEFT_RETURN_IF(weft_settle_timeout(&world->timeout, WEFT_DEFAULT_TIMEOUT));
    WEFT_RETURN_IF(find_wire(&world->calls));
    WEFT_RETURN_IF(world->calls->open(options->mpi_comm, world->timeout, &world->wire, &facts));
    world->rank = facts.rank;
    world->size = facts.size;
    world->funneled = facts.funneled;
    world->opener = pthread_self();
    world->peers = weft_zeroed((size_t)world->size, sizeof *world->peers);
    return world->peers ? WEFT_OK : weft_out_of_memory();
}

static void destroy(weft_world *world) {
    for (int rank = 0; world->peers && rank < world->size; rank++) {
        weft_world_drop(world, rank);
        weft_status_free(world->peers[rank].farewell.error);
        weft_text_release(&world->peers[rank].report);
    }
    weft_status_free(world->cause.error);
    pthread_mutex_destroy(&world->turn);
    free(world->peers);
    free(world);
}

weft_status weft_world_join(const weft_world_options *options, weft_world **out) {
    WEFT_NEED_OUT(out);
    weft_world_options given = {0};
    WEFT_RETURN_IF(weft_options_read(&given, sizeof given, options));
    weft_world *world = calloc(1, sizeof *world);
    if (!world)
        return weft_out_of_memory();
    pthread_mutex_init(&world->turn, NULL);
    weft_status status = open_world(&given, world);
    if (status) {
        destroy(world);
        return status;
    }
    WEFT_TRY(weft_world_begin(world, world->timeout, NULL));
    WEFT_TRY(weft_world_end(world, weft_world_find_place(world)));
    *out = world;
    return WEFT_OK;
done:
    weft_status_free(weft_world_leave(world, status));
    return status;
}

/* A goodbye is a process's last letter. Once it is here and all of ours are there, nothing between
 * the two is under way. */
static weft_status await_goodbye(weft_world *world, int rank, weft_patience *patience) {
    for (int unsent = 0;;) {
        WEFT_RETURN_IF(weft_world_poll(world));
        WEFT_RETURN_IF(world->calls->count_unsent(world->wire, rank, &unsent));
        if (world->peers[rank].has_left && !unsent)
            return WEFT_OK;
        WEFT_EXPECT(weft_patience_pause(patience), WEFT_E_TIMEOUT,
                    "leaving: timed out after %g s of waiting for rank %d", patience->seconds,
                    rank);
    }
}

static weft_status part(weft_world *world, weft_status outcome) {
    weft_cause own = {outcome, world->rank};
    weft_patience patience = {0};
    world->is_leaving = true;
    WEFT_RETURN_IF(weft_world_announce(world, WEFT_LETTER_GOODBYE,
                                       outcome && world->has_stopped ? world->cause : own));
    weft_status status = WEFT_OK;
    for (int rank = 0; rank < world->size; rank++) {
        patience.seconds = weft_world_allowance(world, rank, world->timeout);
        if (rank != world->rank)
            status = weft_status_first(status, await_goodbye(world, rank, &patience));
    }
    return status;
}

weft_status weft_world_leave(weft_world *world, weft_status outcome) {
    if (!world)
        return WEFT_OK;
    WEFT_RETURN_IF(weft_world_enter(world));
    weft_status status = part(world, outcome);
    status = weft_status_first(status, world->calls->close(world->wire, !status, world->timeout));
    for (int rank = 0; !status && rank < world->size; rank++) {
        weft_cause farewell = world->peers[rank].farewell;
        status = weft_status_wrap(weft_status_copy(farewell.error), "stopped by rank %d",
                                  farewell.origin);
    }
    pthread_mutex_unlock(&world->turn);
    destroy(world);
    return status;
}

int weft_world_rank(const weft_world *world) {
    return world ? world->rank : 0;
}

int weft_world_size(const weft_world *world) {
    return world ? world->size : 1;
}

static weft_status broadcast(weft_world *world, void *data, size_t size) {
    weft_status status = WEFT_OK;
    weft_text length = {0};
    weft_text_printf(&length, "%zu bytes", size);
    WEFT_TRY(weft_world_compare(world, "broadcasting", &length));
    WEFT_TRY_IN(weft_world_spread(world, 0, data, (int64_t)size), "broadcasting");
    WEFT_TRY(weft_world_meet(world, "ending a broadcast", NULL, 0, NULL));
done:
    weft_text_release(&length);
    return status;
}

weft_status weft_world_broadcast(weft_world *world, void *data, size_t size) {
    WEFT_NEED(data || !size);
    if (!world)
        return WEFT_OK;
    WEFT_RETURN_IF(weft_world_begin(world, world->timeout, NULL));
    return weft_world_end(world, broadcast(world, data, size));
}

void weft_world_abandon(weft_world *world, weft_status reason) {
    if (!world || !reason || world->has_stopped)
        return;
    weft_status status = weft_world_begin(world, world->timeout, NULL);
    weft_status_free(status ? status : weft_world_end(world, weft_status_copy(reason)));
}
