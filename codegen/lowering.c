/* The part of lowering that all compilers share. */
#include "codegen/compiler.h"
#include "graph/ops/rowwise.h"

#include <assert.h>
#include <string.h>

const char *weft_candidate_name(weft_candidate candidate) {
    static const char *const names[] = {"newest", "other-tiles", "portable", "plain"};
    return names[candidate];
}

void weft_launch_arguments(const weft_launch *launch, const uint64_t *slots, void *args) {
    memcpy(args, launch->args, launch->args_size);
    for (size_t i = 0; i < launch->pointer_count; i++) {
        char *field = (char *)args + launch->pointers[i].field;
        uint64_t address;
        memcpy(&address, field, sizeof address);
        address += slots[launch->pointers[i].slot];
        memcpy(field, &address, sizeof address);
    }
}

weft_status weft_lowering_launch(weft_lowering *lowering, const weft_launch *launch) {
    assert(launch->args_size <= WEFT_MAX_ARGS_BYTES);
    if (launch->grid[0] == 0)
        return WEFT_OK;
    weft_arena *arena = lowering->arena;
    weft_launch kept = *launch;
    kept.recipe.data = weft_arena_copy(arena, launch->recipe.data, launch->recipe.size);
    kept.recipe.broken = lowering->call->node->broken;
    kept.args = weft_arena_copy(arena, launch->args, launch->args_size);
    kept.pointers =
        weft_arena_copy(arena, launch->pointers, launch->pointer_count * sizeof *launch->pointers);
    if (!kept.recipe.data || !kept.args || !kept.pointers)
        return weft_out_of_memory();
    return WEFT_PUSH(&lowering->launches, kept);
}

weft_status weft_lowering_constant(weft_lowering *lowering, const void *data, size_t size) {
    assert(!lowering->constant.data);
    lowering->constant = (weft_bytes){weft_arena_copy(lowering->arena, data, size), size};
    return lowering->constant.data ? WEFT_OK : weft_out_of_memory();
}

weft_status weft_lowering_frequencies(weft_lowering *lowering, const weft_rope *rope,
                                      int64_t multiple) {
    weft_status status = WEFT_OK;
    size_t count = (size_t)weft_round_up(rope->pairs, multiple);
    double *frequencies = NULL;
    WEFT_ALLOC(frequencies, count);
    for (int64_t pair = 0; pair < rope->pairs; pair++)
        frequencies[pair] = weft_rope_frequency(rope, pair);
    WEFT_TRY(weft_lowering_constant(lowering, frequencies, count * sizeof *frequencies));
done:
    free(frequencies);
    return status;
}

weft_quantised_layout weft_lowering_keep_quantised(weft_lowering *lowering, int port) {
    weft_dtype storage = lowering->call->storage[port];
    const weft_type *type = &lowering->call->in[port];
    if (!weft_is_quantised(storage))
        return (weft_quantised_layout){0};
    lowering->forms[port] = storage;
    return weft_quantised_layout_of(storage, weft_rows(type), weft_width(type));
}

static weft_status lower_pieces(const weft_compiler *compiler, weft_lowering *lowering) {
    weft_status status = WEFT_OK;
    const weft_call *call = lowering->call;
    weft_pieces pieces = {0};
    weft_moves copies = {0};
    WEFT_TRY(call->node->op->pieces(call, &pieces));
    for (size_t i = 0; i < pieces.count; i++) {
        weft_piece piece = pieces.items[i];
        bool gathered = piece.port == WEFT_GATHERED;
        if (gathered)
            lowering->scratch_bytes =
                call->ranks * weft_capacity_bytes(call->global_in[0], call->ranks);
        if (piece.block.rows && piece.block.row_bytes)
            WEFT_TRY(WEFT_PUSH(&copies,
                               (weft_move){WEFT_SLOT_OUT,
                                           gathered ? WEFT_SLOT_SCRATCH : WEFT_SLOT_IN + piece.port,
                                           .box = weft_box_of_block(piece.block)}));
    }
    if (compiler && copies.count)
        WEFT_TRY(compiler->lower_moves(lowering, copies.items, copies.count));
done:
    free(pieces.items);
    free(copies.items);
    return status;
}

weft_status weft_lower(const weft_compiler *compiler, weft_lowering *lowering) {
    const weft_call *call = lowering->call;
    const weft_op *op = call->node->op;
    lowering->compiler = compiler;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        lowering->forms[port] = call->in[port].dtype;
    if (op->is_view || weft_call_is_empty(call))
        return WEFT_OK;
    WEFT_EXPECT(compiler || !call->node->broken, WEFT_E_COMPILE, "no kernel, as WEFT_FAULT asks");
    if (op->pieces)
        return lower_pieces(compiler, lowering);
    if (!compiler || op->collective)
        return WEFT_OK;
    if (op->formula) {
        weft_map map;
        weft_call_map(call, &map);
        return compiler->lower_map(lowering, &map);
    }
    for (const weft_lowering_rule *rule = compiler->rules; rule->op; rule++)
        if (rule->op == op)
            return rule->lower(lowering);
    return WEFT_FAIL(WEFT_E_UNSUPPORTED, "this device has no kernel for it");
}

weft_status weft_lower_transfer(const weft_compiler *compiler, weft_lowering *lowering,
                                const weft_transfer *transfer) {
    WEFT_RETURN_IF(compiler->lower_moves(lowering, transfer->packs.items, transfer->packs.count));
    lowering->early_launches = lowering->launches.count;
    return compiler->lower_moves(lowering, transfer->unpacks.items, transfer->unpacks.count);
}
