/* Texts that rank 0 collects from whoever is still there. */
#include "runtime/world/world.h"

typedef struct vigil {
    weft_patience patience;
    const atomic_bool *cancelled;
} vigil;

static bool goes_on(const weft_world *world, vigil *v) {
    if ((weft_world_is_troubled(world) || *v->cancelled) &&
        v->patience.seconds > weft_world_grace(world))
        v->patience = (weft_patience){.seconds = weft_world_grace(world)};
    return weft_patience_pause(&v->patience);
}

/* Out of time, what is left goes out whenever the wire is next used. */
static weft_status drain_to(weft_world *world, int most_unsent, vigil *v) {
    for (int unsent = 0;;) {
        WEFT_RETURN_IF(weft_world_poll(world));
        WEFT_RETURN_IF(world->calls->count_unsent(world->wire, 0, &unsent));
        if (unsent <= most_unsent)
            v->patience.since_ns = 0;
        if (unsent <= most_unsent || !goes_on(world, v))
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

static weft_status receive_reports(weft_world *world, weft_text *text, vigil *v) {
    for (int rank = 1; rank < world->size; rank++) {
        weft_peer *peer = &world->peers[rank];
        /* A letter of a later call means that it has gone on without a report. */
        while (!peer->has_reported && !peer->has_left) {
            size_t before = peer->report.count;
            WEFT_RETURN_IF(weft_world_poll(world));
            if (peer->report.count != before)
                v->patience.since_ns = 0;
            else if (peer->next.data || !goes_on(world, v))
                break;
        }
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
    vigil v = {{.seconds = timeout}, cancelled};
    WEFT_RETURN_IF(weft_world_enter(world));
    weft_status status =
        world->rank ? send_report(world, text, &v) : receive_reports(world, text, &v);
    pthread_mutex_unlock(&world->turn);
    return status;
}
