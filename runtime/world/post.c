/* Sending letters, and sorting those that come in. */
#include "runtime/world/world.h"

#include <string.h>

weft_status weft_world_send(weft_world *world, int peer, weft_letter letter, const void *body,
                            size_t size) {
    weft_bytes message = {malloc(sizeof letter + size), sizeof letter + size};
    if (!message.data)
        return weft_out_of_memory();
    letter.call = world->call;
    memcpy(message.data, &letter, sizeof letter);
    if (size)
        memcpy(message.data + sizeof letter, body, size);
    return world->calls->send(world->wire, peer, message);
}

weft_status weft_world_announce(weft_world *world, weft_letter_kind kind, weft_cause cause) {
    weft_status status = WEFT_OK;
    weft_letter letter = {
        .kind = kind, .code = weft_status_code(cause.error), .origin = cause.origin};
    const char *text = weft_status_message(cause.error);
    for (int peer = 0; peer < world->size; peer++)
        if (peer != world->rank)
            status =
                weft_status_first(status, weft_world_send(world, peer, letter, text, strlen(text)));
    return status;
}

void weft_world_drop(weft_world *world, int peer) {
    free(world->peers[peer].next.data);
    world->peers[peer].next = (weft_bytes){0};
}

const weft_letter *weft_world_peek(const weft_world *world, int peer) {
    const weft_letter *letter = (const weft_letter *)world->peers[peer].next.data;
    bool is_due = letter && letter->call == world->call && letter->kind != WEFT_LETTER_STOP;
    return is_due ? letter : NULL;
}

static weft_cause cause_in(const weft_letter *letter, size_t size) {
    if (!letter->code)
        return (weft_cause){0};
    return (weft_cause){
        WEFT_FAIL((weft_code)letter->code, "%.*s", (int)size, weft_letter_body(letter)),
        letter->origin};
}

/* Returns whether that was all there is to do with the peer's next letter. */
static bool take_note(weft_world *world, int rank) {
    weft_peer *peer = &world->peers[rank];
    const weft_letter *letter = (const weft_letter *)peer->next.data;
    size_t size = weft_letter_size(world, rank);
    if (letter->kind == WEFT_LETTER_GOODBYE) {
        peer->has_left = true;
        peer->farewell = cause_in(letter, size);
        return true;
    }
    if (letter->kind == WEFT_LETTER_REPORT) {
        if (peer->has_reported) /* That one came too late, or was not asked for. */
            weft_text_release(&peer->report);
        weft_text_append(&peer->report, weft_letter_body(letter), size);
        peer->has_reported = size == 0;
        return true;
    }
    if (letter->call != world->call || world->is_leaving)
        return letter->call < world->call || world->is_leaving;
    if (letter->kind != WEFT_LETTER_STOP)
        return world->has_stopped;
    peer->stopped_call = letter->call;
    if (!world->cause.error)
        world->cause = cause_in(letter, size);
    return true;
}

weft_status weft_world_poll(weft_world *world) {
    for (int rank = 0; rank < world->size; rank++) {
        weft_peer *peer = &world->peers[rank];
        while (rank != world->rank && !peer->has_left) {
            if (!peer->next.data)
                WEFT_RETURN_IF(world->calls->receive(world->wire, rank, &peer->next));
            if (!peer->next.data || !take_note(world, rank))
                break;
            weft_world_drop(world, rank);
        }
    }
    return WEFT_OK;
}
