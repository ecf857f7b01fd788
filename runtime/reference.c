#include "runtime/reference.h"

#include "runtime/host.h"

weft_status weft_reference_run(const weft_call *call, const weft_address slots[WEFT_SLOT_COUNT]) {
    const weft_op *op = call->node->op;
    weft_buffers buffers = {.fault = weft_host_pointer(slots[WEFT_SLOT_FAULT])};
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        buffers.in[port] = weft_host_pointer(slots[WEFT_SLOT_IN + port]);
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        buffers.out[port] = weft_host_pointer(slots[WEFT_SLOT_OUT + port]);
    if (op->reference)
        return op->reference(call, &buffers);

    weft_pieces pieces = {0};
    weft_status status = op->pieces ? op->pieces(call, &pieces) : WEFT_OK;
    for (size_t i = 0; i < pieces.count; i++) {
        int port = pieces.items[i].port;
        weft_block_copy(buffers.out[0],
                        port == WEFT_GATHERED ? weft_host_pointer(slots[WEFT_SLOT_SCRATCH])
                                              : buffers.in[port],
                        &pieces.items[i].block);
    }
    free(pieces.items);
    return status;
}

static weft_status describe(weft_text *out) {
    weft_text_printf(out, "plain float64 code on one thread per rank, for checking results\n");
    return WEFT_OK;
}

/* There is nothing to open: the back end's functions are all the host's. */
const weft_backend weft_backend_reference = {
    .name = "reference", .describe = describe, WEFT_HOST_BACKEND};
