/* Attention's backward pass: clear the sums, run the rounds, then round the sums to their dtypes.
 */
#include "codegen/llvm/lower_attention.h"

/* Where the kernel sums an output: in place, or as f32 copies in scratch. */
typedef struct gradient_sums {
    int port;
    int64_t elements, copies;
    weft_cpu_source place;
} gradient_sums;

static gradient_sums place_sums(weft_lowering *lowering, int port, int64_t copies, bool adds) {
    const weft_type *type = &lowering->call->out[port];
    gradient_sums sums = {
        port, type->dtype ? weft_elements(type) : 0, copies, {WEFT_SLOT_OUT + port, 0}};
    if (sums.elements && (copies > 1 || (adds && type->dtype != WEFT_F32)))
        sums.place = (weft_cpu_source){WEFT_SLOT_SCRATCH,
                                       weft_cpu_take_floats(lowering, copies * sums.elements)};
    return sums;
}

static weft_status finish_sums(weft_lowering *lowering, const gradient_sums *sums) {
    if (sums->place.slot != WEFT_SLOT_SCRATCH)
        return WEFT_OK;
    return weft_cpu_add_copies(lowering, sums->place, sums->copies, sums->elements,
                               (weft_cpu_source){WEFT_SLOT_OUT + sums->port, 0},
                               lowering->call->out[sums->port].dtype);
}

/* About how many keys a block of rows sees. */
static int64_t reach_of(const weft_attention *a) {
    int64_t keys = a->keys;
    if (a->packed && !a->shared_kv)
        keys = weft_min(keys, a->key_share.total / weft_max(a->packing.sequences, 1));
    return a->left < 0 || a->right < 0
               ? keys
               : weft_min(keys, a->left + a->right + CPU_ATTENTION_ROWS / 2);
}

static int64_t largest_divisor(int64_t number, int64_t limit) {
    int64_t divisor = weft_max(weft_min(number, limit), 1);
    while (number % divisor != 0)
        divisor--;
    return divisor;
}

/* `blocks` are those of one KV head and entry of the batch. */
static cpu_backward_division divide(const weft_lowering *lowering, const weft_attention *a,
                                    int64_t blocks) {
    bool has_dbias = a->dbias_dtype != WEFT_DTYPE_NONE;
    bool joins_entries = a->shared_kv || (has_dbias && a->bias.batch_stride == 0);
    bool joins_heads = has_dbias && a->bias.head_stride == 0;
    cpu_backward_division division = {
        .units = blocks ? (joins_entries ? 1 : a->batch) * (joins_heads ? 1 : a->kv_heads) : 0,
        .unit_entries = joins_entries ? a->batch : 1,
        .unit_kv_heads = joins_heads ? a->kv_heads : 1,
    };
    int64_t wanted = weft_cpu_even_parts(lowering, division.units);
    int64_t unit_blocks = blocks * division.unit_entries * division.unit_kv_heads;
    /* A dbias has no copies, so its few columns must go further. */
    int64_t lists = weft_ceil_div(a->keys, has_dbias ? CPU_LANES : CPU_ATTENTION_KEYS);
    division.rounds = largest_divisor(wanted, weft_min(unit_blocks, lists));
    int64_t copies =
        largest_divisor(wanted / division.rounds, weft_max(unit_blocks, lists) / division.rounds);
    division.query_copies = unit_blocks < lists ? copies : 1;
    division.key_copies = unit_blocks < lists || has_dbias ? 1 : copies;
    /* Thin stripes give every colour the same work, but then a block must be staged in every round,
     * which only a long reach repays. */
    bool thin = has_dbias || reach_of(a) >= 2 * wanted * CPU_ATTENTION_KEYS;
    division.stripe = thin ? CPU_LANES : CPU_ATTENTION_KEYS;
    return division;
}

static weft_status emit_rounds(weft_lowering *lowering, const weft_attention *attention,
                               cpu_backward_args args, const gradient_sums *sums) {
    const weft_cpu_source dq = sums[WEFT_BACKWARD_DQ].place, dk = sums[WEFT_BACKWARD_DK].place;
    const weft_cpu_source dv = attention->latent ? dk : sums[WEFT_BACKWARD_DV].place;
    args.forward.out = weft_slot_offset(dq.offset);
    args.dk = weft_slot_offset(dk.offset);
    args.dv = weft_slot_offset(dv.offset);
    const weft_pointer pointers[] = {
        WEFT_CPU_ATTENTION_INPUTS(attention->packing),
        WEFT_POINTER(cpu_backward_args, dout, WEFT_SLOT_IN + WEFT_BACKWARD_DOUT),
        WEFT_POINTER(cpu_backward_args, lse, WEFT_SLOT_IN + WEFT_BACKWARD_LSE),
        WEFT_POINTER(cpu_backward_args, delta, WEFT_SLOT_IN + WEFT_BACKWARD_DELTA),
        WEFT_POINTER(cpu_backward_args, forward.out, dq.slot),
        WEFT_POINTER(cpu_backward_args, dk, dk.slot),
        WEFT_POINTER(cpu_backward_args, dv, dv.slot),
        WEFT_POINTER(cpu_backward_args, dbias, WEFT_SLOT_OUT + WEFT_BACKWARD_DBIAS),
    };
    cpu_attention_config config = weft_cpu_attention_config(attention);
    config.out_dtype = dq.slot == WEFT_SLOT_SCRATCH ? WEFT_F32 : attention->dq_dtype;
    config.has_sink = false;
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_attention_backward,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        .tasks = cpu_backward_pieces(&args.division),
        .workspace_bytes =
            cpu_lay_out_backward(config.key_width, config.value_width).end * WEFT_VECTOR_BYTES,
    };
    int64_t rows = attention->batch * attention->queries * attention->heads;
    int64_t cycles = reach_of(attention) * (4 + cpu_vectors(3 * config.key_width));
    /* As in the forward pass, even a rank without queries checks packed sequences. */
    if (weft_cpu_tasks(lowering, rows, cycles) == 1 || (attention->packed && !launch.tasks))
        launch.tasks = 1;
    for (args.round = 0; args.round < args.division.rounds; args.round++)
        WEFT_RETURN_IF(weft_cpu_emit(lowering, &launch));
    return WEFT_OK;
}

weft_status weft_cpu_lower_attention_backward(weft_lowering *lowering) {
    weft_attention attention = weft_call_attention(lowering->call);
    cpu_backward_args args = {.forward = weft_cpu_attention_args(&attention),
                              .key_rows = weft_rows(&lowering->call->in[WEFT_ATTENTION_K])};
    weft_cpu_raise_blocks(lowering, &attention, &args.forward);
    int64_t blocks = cpu_blocks_per_kv_head(&args.forward);
    args.division = divide(lowering, &attention, attention.batch ? blocks : 0);
    const gradient_sums sums[] = {
        place_sums(lowering, WEFT_BACKWARD_DQ, args.division.query_copies,
                   args.division.rounds > 1),
        place_sums(lowering, WEFT_BACKWARD_DK, args.division.key_copies, true),
        place_sums(lowering, WEFT_BACKWARD_DV, args.division.key_copies, true),
        place_sums(lowering, WEFT_BACKWARD_DBIAS, 1, true),
    };
    for (int port = WEFT_BACKWARD_DK; port <= WEFT_BACKWARD_DBIAS; port++)
        WEFT_RETURN_IF(weft_cpu_clear_floats(lowering, sums[port].place,
                                             sums[port].copies * sums[port].elements));
    WEFT_RETURN_IF(emit_rounds(lowering, &attention, args, sums));
    for (size_t port = 0; port < WEFT_COUNT(sums); port++)
        WEFT_RETURN_IF(finish_sums(lowering, &sums[port]));
    return WEFT_OK;
}
