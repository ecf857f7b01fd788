#include "codegen/part.h"

#include <assert.h>
#include <string.h>

/* Rules ask only whether a port has a value, not which. */
static void make_call(const weft_call *whole, const weft_part *part, weft_node *node,
                      weft_call *call) {
    *node = part->node;
    node->broken = whole->node->broken;
    *call = (weft_call){.node = node, .ranks = 1};
    for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
        const weft_operand *operand = &part->in[port];
        node->in[port] = operand->type.dtype != WEFT_DTYPE_NONE;
        call->in[port] = operand->type;
        call->global_in[port] = node->in[port] ? &operand->type : NULL;
        if (operand->as_stored)
            call->storage[port] = whole->storage[operand->slot - WEFT_SLOT_IN];
    }
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++) {
        const weft_operand *operand = &part->out[port];
        node->out[port] = operand->type.dtype != WEFT_DTYPE_NONE;
        call->out[port] = operand->type;
        call->global_out[port] = node->out[port] ? &operand->type : NULL;
    }
}

/* Where one of the part's slots lies in the node's. False for an absent port. */
static bool locate(const weft_part *part, int slot, weft_operand *out) {
    assert(slot != WEFT_SLOT_CONSTANT);
    if (slot >= WEFT_SLOT_SCRATCH) {
        *out = (weft_operand){.slot = slot,
                              .offset = slot == WEFT_SLOT_SCRATCH ? part->scratch_offset : 0};
        return true;
    }
    *out = slot < WEFT_SLOT_OUT ? part->in[slot - WEFT_SLOT_IN] : part->out[slot - WEFT_SLOT_OUT];
    return out->type.dtype != WEFT_DTYPE_NONE;
}

/* The launch's arguments and pointers are its own copies, in the arena. */
static void redirect(const weft_part *part, weft_launch *launch) {
    char *args = (char *)launch->args;
    weft_pointer *pointers = (weft_pointer *)launch->pointers;
    size_t kept = 0;
    for (size_t i = 0; i < launch->pointer_count; i++) {
        weft_operand place;
        int64_t offset = 0;
        if (!locate(part, pointers[i].slot, &place))
            continue;
        memcpy(&offset, args + pointers[i].field, sizeof offset);
        offset += place.offset;
        memcpy(args + pointers[i].field, &offset, sizeof offset);
        pointers[kept++] = (weft_pointer){pointers[i].field, (uint16_t)place.slot};
    }
    launch->pointer_count = kept;
}

static weft_status adopt_forms(weft_lowering *lowering, const weft_part *part,
                               const weft_lowering *inner) {
    for (int port = 0; port < WEFT_MAX_INPUTS && inner->launches.count; port++) {
        if (!part->in[port].as_stored)
            continue;
        weft_form *form = &lowering->forms[part->in[port].slot - WEFT_SLOT_IN];
        weft_form wanted = inner->forms[port];
        WEFT_EXPECT(lowering->launches.count == 0 || *form == wanted, WEFT_E_UNSUPPORTED,
                    "its kernels want a parameter in different forms");
        *form = wanted;
    }
    return WEFT_OK;
}

weft_status weft_lower_part(weft_lowering *lowering, const weft_part *part) {
    weft_status status = WEFT_OK;
    weft_node node;
    weft_call call;
    make_call(lowering->call, part, &node, &call);
    weft_lowering inner = {.call = &call, .target = lowering->target, .arena = lowering->arena};
    WEFT_TRY(weft_lower(lowering->compiler, &inner));
    WEFT_TRY(adopt_forms(lowering, part, &inner));
    lowering->scratch_bytes =
        weft_max(lowering->scratch_bytes, part->scratch_offset + inner.scratch_bytes);
    for (size_t i = 0; i < inner.launches.count; i++) {
        redirect(part, &inner.launches.items[i]);
        WEFT_TRY(WEFT_PUSH(&lowering->launches, inner.launches.items[i]));
    }
done:
    free(inner.launches.items);
    return status;
}
