/* Texts that rank 0 collects from whoever is still there. */
#include "runtime/world/world.h"

#include <math.h>

typedef struct vigil {
    double timeout;
    weft_patience patience;
    const atomic_bool *cancelled;
} vigil;

static bool goes_on(const weft_world *world, int peer, vigil *v) {
    v->patience.seconds = weft_world_allowance(world, peer, v->timeout);
    if (*v->cancelled || weft_status_code(world->cause.error) == WEFT_E_CANCELLED)
        v->patience.seconds = fmin(v->patience.seconds, 2 * WEFT_GRACE_SECONDS);
    return weft_patience_pause(&v->patience);
}

/* Out of time, what is left goes out whenever the wire is next used. */
static weft_status drain_to(weft_world *world, int most_unsent, vigil *v) {
    for (int unsent = 0;;) {
        WEFT_RETURN_IF(weft_world_poll(world));
        WEFT_RETURN_IF(world->calls->count_unsent(world->wire, 0, &unsent));
        if (unsent <= most_unsent)
            v->patience.since_ns = 0;
        if (unsent <= most_unsent || !goes_on(world, 0, v))
            return WEFT_OK;
    }
}

static weft_status send_report(weft_world *world, const weft_text *text, vigil *v) {
    weft_letter part = {.kind = WEFT_LETTER_REPORT};
    for (size_t sent = 0; sent < text->count; sent += WEFT_CHUNK_BYTES) {
        int64_t size = weft_min((int64_t)(text->count - sent), WEFT_CHUNK_BYTES);
        WEFT_RETURN_IF(weft_world_send(world, 0, part, text->items + sent, (size_t)size));
        WEFT_RETURN_IF(drain_to(world, WEFT_WIRE_WINDOW - 1, v));
    }
    WEFT_RETURN_IF(weft_world_send(world, 0, part, NULL, 0));
    return drain_to(world, 0, v);
}

static weft_status await_report(weft_world *world, int rank, vigil *v) {
    weft_peer *peer = &world->peers[rank];
    for (size_t before = peer->report.count;; before = peer->report.count) {
        WEFT_RETURN_IF(weft_world_poll(world));
        /* A letter of a later call means that it has gone on without a report. */
        if (peer->has_reported || peer->has_left || peer->next.data)
            return WEFT_OK;
        if (peer->report.count != before)
            v->patience.since_ns = 0;
        if (!goes_on(world, rank, v)) {
            peer->missed_call = world->call;
            return WEFT_OK;
        }
    }
}

static weft_status receive_reports(weft_world *world, weft_text *text, vigil *v) {
    for (int rank = 1; rank < world->size; rank++) {
        weft_peer *peer = &world->peers[rank];
        WEFT_RETURN_IF(await_report(world, rank, v));
        if (!peer->has_reported)
            continue;
        if (peer->report.count)
            weft_text_append(text, peer->report.items, peer->report.count);
        text->failed |= peer->report.failed;
        weft_text_release(&peer->report);
        peer->has_reported = false;
    }
    return WEFT_OK;
}

weft_status weft_world_collect(weft_world *world, weft_text *text, double timeout,
                               const atomic_bool *cancelled) {
    vigil v = {.timeout = timeout, .cancelled = cancelled};
    WEFT_RETURN_IF(weft_world_enter(world));
    weft_status status =
        world->rank ? send_report(world, text, &v) : receive_reports(world, text, &v);
    pthread_mutex_unlock(&world->turn);
    return status;
}
