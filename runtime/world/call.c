/* The calls that processes make together: their waits, their meetings and their failures. */
#include "codegen/cache.h"
#include "runtime/world/trade.h"

#include <stdio.h>
#include <string.h>

weft_status weft_world_enter(weft_world *world) {
    WEFT_EXPECT(!world->funneled || pthread_equal(world->opener, pthread_self()), WEFT_E_INVALID,
                "below MPI_THREAD_SERIALIZED, only the thread that started MPI may call weft");
    pthread_mutex_lock(&world->turn);
    return WEFT_OK;
}

weft_status weft_world_begin(weft_world *world, double timeout, const atomic_bool *cancelled) {
    if (!world)
        return WEFT_OK;
    WEFT_RETURN_IF(weft_world_enter(world));
    weft_status_free(world->cause.error);
    world->cause = (weft_cause){0};
    world->has_stopped = false;
    world->call++;
    world->call_timeout = timeout;
    world->cancelled = cancelled;
    return WEFT_OK;
}

weft_patience weft_world_patience(const weft_world *world) {
    enum { SPIN_NS = 300000, CROWDED_SPIN_NS = 50000 };
    return (weft_patience){world->call_timeout, world->cores ? SPIN_NS : CROWDED_SPIN_NS};
}

static bool is_troubled(const weft_world *world) {
    weft_code code = weft_status_code(world->cause.error);
    return code == WEFT_E_TIMEOUT || code == WEFT_E_CANCELLED;
}

double weft_world_allowance(const weft_world *world, int peer, double timeout) {
    /* mpirun kills all once one has ended with an error, so a live one gets the time to say why. */
    enum { LIVE_SECONDS = 5 };
    if (!is_troubled(world))
        return world->peers[peer].missed_call == world->call ? WEFT_GRACE_SECONDS : timeout;
    return world->peers[peer].stopped_call == world->call ? LIVE_SECONDS : WEFT_GRACE_SECONDS;
}

weft_status weft_world_check(weft_world *world) {
    if (!world->cause.error)
        return WEFT_OK;
    return weft_status_wrap(weft_status_copy(world->cause.error), "stopped by rank %d",
                            world->cause.origin);
}

weft_status weft_world_pause(weft_world *world, int rank, weft_patience *patience) {
    const weft_peer *peer = &world->peers[rank];
    if (!world->cause.error && peer->has_left && peer->farewell.error)
        world->cause = (weft_cause){weft_status_copy(peer->farewell.error), peer->farewell.origin};
    WEFT_RETURN_IF(weft_world_check(world));
    WEFT_EXPECT(!peer->has_left, WEFT_E_DEVICE, "rank %d has left", rank);
    WEFT_EXPECT(!world->cancelled || !*world->cancelled, WEFT_E_CANCELLED,
                "cancelled while waiting for rank %d", rank);
    WEFT_EXPECT(weft_patience_pause(patience), WEFT_E_TIMEOUT,
                "timed out after %g s of waiting for rank %d", patience->seconds, rank);
    return WEFT_OK;
}

static bool has_answered(weft_world *world, int rank) {
    const weft_peer *peer = &world->peers[rank];
    return rank == world->rank || peer->has_left || peer->stopped_call == world->call ||
           peer->next.data; /* By now, that can only be of a later call. */
}

/* Every process that waits answers a stop at once. So those that do not are the ones at fault, even
 * where the wait was for another, or for no one in particular. */
static weft_status name_the_silent(weft_world *world, weft_status status) {
    enum { MOST_NAMED = 8 };
    weft_patience patience = {.seconds = WEFT_GRACE_SECONDS};
    for (int rank = 0; rank < world->size;) {
        weft_status_free(weft_world_poll(world));
        if (has_answered(world, rank))
            rank++;
        else if (!weft_patience_pause(&patience))
            break;
    }
    weft_text silent = {0};
    for (int rank = 0, count = 0; rank < world->size; rank++)
        if (!has_answered(world, rank) && count++ <= MOST_NAMED)
            weft_text_printf(&silent, count > MOST_NAMED ? ", ..." : ", %d", rank);
    if (silent.count && !silent.failed && is_troubled(world)) {
        weft_status longer = WEFT_FAIL(weft_status_code(status), "%s (no answer from rank %s)",
                                       weft_status_message(status), silent.items + strlen(", "));
        status = weft_status_first(longer, status);
    }
    weft_text_release(&silent);
    return status;
}

weft_status weft_world_end(weft_world *world, weft_status status) {
    if (!world)
        return status;
    if (status) {
        if (!world->cause.error)
            world->cause = (weft_cause){weft_status_copy(status), world->rank};
        world->has_stopped = true;
        weft_status_free(weft_world_announce(world, WEFT_LETTER_STOP, world->cause));
        status = name_the_silent(world, status);
    }
    world->cancelled = NULL;
    pthread_mutex_unlock(&world->turn);
    return status;
}

static weft_status hear(weft_world *world, int peer, const char *topic, size_t size, char *out,
                        weft_patience *patience) {
    const weft_letter *letter = NULL;
    for (int unsent = 1;;) {
        WEFT_RETURN_IF(world->calls->count_unsent(world->wire, peer, &unsent));
        if (!weft_world_peek(world, peer))
            WEFT_RETURN_IF(weft_world_poll(world));
        letter = weft_world_peek(world, peer);
        if (letter && !unsent)
            break;
        WEFT_RETURN_IF(weft_world_pause(world, peer, patience));
    }
    const char *theirs = letter->kind == WEFT_LETTER_MEETING ? letter->topic : "sending data";
    WEFT_EXPECT(strcmp(theirs, topic) == 0, WEFT_E_INVALID,
                "the processes are out of step: rank %d is %s", peer, theirs);
    WEFT_EXPECT(weft_letter_size(world, peer) == size, WEFT_E_INVALID,
                "rank %d gives %zu bytes, but rank %d gives %zu", peer,
                weft_letter_size(world, peer), world->rank, size);
    if (out && size)
        memcpy(out + (size_t)peer * size, weft_letter_body(letter), size);
    weft_world_drop(world, peer);
    return WEFT_OK;
}

weft_status weft_world_meet(weft_world *world, const char *topic, const void *own, size_t size,
                            void *all) {
    weft_status status = WEFT_OK;
    weft_patience patience = weft_world_patience(world);
    weft_letter letter = {.kind = WEFT_LETTER_MEETING};
    snprintf(letter.topic, sizeof letter.topic, "%s", topic);
    for (int peer = 0; peer < world->size; peer++)
        if (peer != world->rank)
            WEFT_TRY(weft_world_send(world, peer, letter, own, size));
    if (all && size)
        memcpy((char *)all + (size_t)world->rank * size, own, size);
    for (int peer = 0; peer < world->size; peer++)
        if (peer != world->rank)
            WEFT_TRY(hear(world, peer, letter.topic, size, all, &patience));
done:
    return weft_status_wrap(status, "%s", topic);
}

typedef struct summary {
    weft_digest digest;
    int64_t size;
} summary;

static weft_status quote_difference(const char *first, const char *other, int rank) {
    enum { LONGEST_QUOTE = 400 };
    size_t line = 0;
    for (size_t i = 0; first[i] && first[i] == other[i]; i++)
        line = first[i] == '\n' ? i + 1 : line;
    first += line;
    other += line;
    return WEFT_FAIL(WEFT_E_INVALID, "rank %d has \"%.*s\" where rank 0 has \"%.*s\"", rank,
                     (int)weft_min((int64_t)strcspn(other, "\n"), LONGEST_QUOTE), other,
                     (int)weft_min((int64_t)strcspn(first, "\n"), LONGEST_QUOTE), first);
}

weft_status weft_world_compare(weft_world *world, const char *topic, const weft_text *own) {
    weft_status status = WEFT_OK;
    summary *all = NULL, mine = {weft_digest_of(own->items, own->count), (int64_t)own->count};
    char *texts[2] = {NULL, NULL};
    WEFT_REQUIRE(!own->failed, WEFT_E_MEMORY, "out of memory");
    WEFT_ALLOC(all, (size_t)world->size);
    WEFT_TRY(weft_world_meet(world, topic, &mine, sizeof mine, all));
    int odd = 1;
    while (odd < world->size && memcmp(&all[odd], &all[0], sizeof *all) == 0)
        odd++;
    if (odd == world->size)
        goto done;
    for (int i = 0; i < 2; i++) {
        int owner = i ? odd : 0;
        WEFT_ALLOC(texts[i], (size_t)all[owner].size + 1);
        if (owner == world->rank && own->count)
            memcpy(texts[i], own->items, own->count);
        WEFT_TRY(weft_world_spread(world, owner, texts[i], all[owner].size));
    }
    status = weft_status_wrap(quote_difference(texts[0], texts[1], odd), "%s: the processes differ",
                              topic);
done:
    free(texts[0]);
    free(texts[1]);
    free(all);
    return status;
}
