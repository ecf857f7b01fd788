#include "codegen/nvrtc/attention_operands.h"

#include "codegen/nvrtc/attention_hooks.h"

static weft_operand input(const weft_call *call, int port) {
    return (weft_operand){.type = call->in[port], .slot = WEFT_SLOT_IN + port};
}

weft_nvrtc_operands weft_nvrtc_given_operands(const weft_call *call,
                                              const weft_attention *attention) {
    weft_nvrtc_operands operands = {.q = input(call, WEFT_ATTENTION_Q),
                                    .k = input(call, WEFT_ATTENTION_K)};
    operands.v = attention->latent ? operands.k : input(call, WEFT_ATTENTION_V);
    if (call->node->op == &weft_op_attention_backward)
        operands.dout = input(call, WEFT_BACKWARD_DOUT);
    return operands;
}

static weft_status widen(weft_lowering *lowering, weft_operand *operand) {
    if (!operand->type.dtype || weft_dtype_size(operand->type.dtype) > 1)
        return WEFT_OK;
    int64_t elements = weft_elements(&operand->type);
    weft_part cast = {.node = {.op = &weft_op_cast, .attrs = {{.integer = WEFT_BF16}}}};
    cast.in[0] = *operand;
    cast.in[0].type = (weft_type){.dtype = operand->type.dtype, .rank = 1, .dims = {elements}};
    operand->type.dtype = WEFT_BF16;
    operand->slot = WEFT_SLOT_SCRATCH;
    operand->offset = weft_nvrtc_take_floats(lowering, weft_ceil_div(elements, 2));
    cast.out[0] = *operand;
    cast.out[0].type = (weft_type){.dtype = WEFT_BF16, .rank = 1, .dims = {elements}};
    return weft_lower_part(lowering, &cast);
}

weft_status weft_nvrtc_widen_operands(weft_lowering *lowering, weft_nvrtc_operands *operands) {
    bool latent = operands->v.slot == operands->k.slot && operands->v.offset == operands->k.offset;
    WEFT_RETURN_IF(widen(lowering, &operands->q));
    WEFT_RETURN_IF(widen(lowering, &operands->k));
    if (latent)
        operands->v = operands->k;
    WEFT_RETURN_IF(widen(lowering, &operands->v));
    return widen(lowering, &operands->dout);
}

weft_stream_job weft_nvrtc_attention_stream(const weft_attention *attention,
                                            const weft_nvrtc_operands *operands, bool keeps_keys) {
    /* Those kernels count rows in 32 bits, and an f32 job suits none of them. */
    bool is_huge = weft_max(weft_rows(&operands->q.type), weft_rows(&operands->k.type)) > 1 << 30;
    return (weft_stream_job){.dtype = is_huge ? WEFT_F32 : operands->q.type.dtype,
                             .key_width = attention->key_width,
                             .value_width = attention->value_width,
                             .has_dout = operands->dout.type.dtype != WEFT_DTYPE_NONE,
                             .keeps_keys = keeps_keys,
                             .latent = attention->latent,
                             .hook_row_bytes = weft_nvrtc_hook_row_bytes(attention),
                             .rounds = attention->fp8 != WEFT_UNQUANTISED &&
                                       weft_dtype_size(operands->q.type.dtype) > 1};
}

void weft_nvrtc_map_columns(weft_instance *instance, const weft_attention *attention,
                            const weft_nvrtc_operands *operands, const weft_stream_job *job,
                            int tile_columns) {
    const weft_operand *sides[] = {job->keeps_keys ? &operands->q : &operands->k,
                                   job->keeps_keys ? &operands->dout : &operands->v};
    weft_token_matrix matrix = {.token_rows = attention->key_strides.token * attention->kv_heads,
                                .heads = 1};
    if (job->keeps_keys) {
        matrix.token_rows = attention->query_strides.token * attention->heads;
        matrix.heads = weft_attention_group(attention);
    }
    weft_instance_int(instance, "mapped", !attention->paged);
    for (int i = 0; i < WEFT_CUDA_MAPS && !attention->paged; i++) {
        matrix.slot = sides[i]->slot;
        matrix.offset = sides[i]->offset;
        matrix.rows = weft_rows(&sides[i]->type);
        matrix.width = weft_width(&sides[i]->type);
        weft_instance_map_tokens(instance, i, job, tile_columns, matrix);
    }
}
