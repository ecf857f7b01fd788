/* One rank's part in an exchange, as moves of boxes within its memory and messages to its peers. */
#ifndef WEFT_CODEGEN_TRANSFER_H
#define WEFT_CODEGEN_TRANSFER_H

#include "graph/ops/exchange.h"

/* What a move does to its destination. All but a copy work on f32. */
typedef enum weft_combine {
    WEFT_COMBINE_COPY,
    WEFT_COMBINE_SUM,
    WEFT_COMBINE_MAX,
    WEFT_COMBINE_ZERO, /* These two read nothing, and write 0 or -inf. */
    WEFT_COMBINE_LOWEST,
} weft_combine;

typedef struct weft_move {
    int to_slot, from_slot;
    int sender; /* Whose data it is. Moves of one sender never write the same byte. */
    weft_combine combine;
    weft_box box;
} weft_move;
typedef WEFT_ARRAY(weft_move) weft_moves;

/* Never empty, and never to the rank itself. Between two ranks, messages match in order. */
typedef struct weft_message {
    int peer, slot;
    int64_t offset, bytes;
} weft_message;
typedef WEFT_ARRAY(weft_message) weft_messages;

/* A transport of messages runs `packs`, trades the messages, and runs `unpacks`. Where ranks share
 * memory there are no packs or messages: each unpack reads its sender's `from_slot`. */
typedef struct weft_transfer {
    int from_slot; /* What is sent. */
    weft_moves packs, unpacks;
    weft_messages sends, receives;
    WEFT_ARRAY(int) readers; /* The other ranks that get some of this rank's data. */
    int64_t scratch_bytes;   /* For the messages that are not contiguous where they lie. */
} weft_transfer;

/* An exchange is one transfer, and so is a gather that is not stacked. A long all_reduce is two:
 * each rank adds up a slice, in rank order, and then hands that round. */
enum { WEFT_MAX_ROUNDS = 2 };
int weft_transfer_rounds(const weft_call *call);

/* Fills in a zeroed transfer, which is released whether or not this succeeds. Only the first round
 * has packs, or unpacks of messages. */
weft_status weft_transfer_plan(const weft_call *call, int round, bool shared_memory,
                               weft_transfer *out);
void weft_transfer_release(weft_transfer *transfer);

weft_box weft_box_of_block(weft_block block);

static inline int64_t weft_box_rows(const weft_box *box) {
    return box->counts[0] * box->counts[1] * box->counts[2];
}

#endif
