/* `linear_cross_entropy` on any device: the kernels of the unfused nodes, on one chunk of tokens
 * after another. A chunk's logits lie in scratch memory, where their gradient replaces them. */
#include "codegen/part.h"
#include "graph/graph.h"
#include "graph/ops/checks.h"
#include "graph/ops/cross_entropy.h"
#include "graph/ops/linear.h"

enum { X = WEFT_LINEAR_LOSS_X, W = WEFT_LINEAR_LOSS_W, BIAS = WEFT_LINEAR_LOSS_BIAS };
enum { DX = WEFT_LINEAR_LOSS_DX, DW = WEFT_LINEAR_LOSS_DW, DBIAS = WEFT_LINEAR_LOSS_DBIAS };

/* Every chunk reads the weights twice and updates their gradient, which enough rows make up for.
 * Chunks are whole blocks, so each starts aligned in every tensor. */
enum { FEWEST_ROWS = 512, BLOCK_ROWS = 64 };

typedef struct job {
    weft_lowering *lowering;
    const weft_node *node;
    weft_loss loss;
    double scale;
    bool differentiates;
    int64_t blocks, chunks;
    /* A row for each token, except that `logits` has a chunk's and `dbiases` one per chunk. */
    weft_operand x, targets, mask, losses, weights, dx, logits, dbiases;
    weft_operand w;
    int64_t scratch_bytes;
} job;

static weft_type matrix(weft_dtype dtype, int64_t rows, int64_t columns) {
    return (weft_type){.dtype = dtype, .rank = 2, .dims = {rows, columns}};
}

static weft_operand port_of(const job *j, int slot) {
    const weft_call *call = j->lowering->call;
    weft_type type = slot < WEFT_SLOT_OUT ? call->in[slot] : call->out[slot - WEFT_SLOT_OUT];
    type.placement = (weft_placement){0};
    return (weft_operand){type, slot};
}

/* A port with its token axes merged into one. */
static weft_operand by_token(const job *j, int slot, bool has_width) {
    weft_operand operand = port_of(j, slot);
    operand.type = matrix(operand.type.dtype, j->loss.tokens, weft_width(&operand.type));
    operand.type.rank = 1 + has_width;
    return operand;
}

static weft_operand rows_of(weft_operand operand, int64_t first, int64_t count) {
    if (operand.type.dtype)
        operand.offset += first * weft_step_bytes(&operand.type, 0);
    operand.type.dims[0] = count;
    return operand;
}

static weft_operand in_scratch(job *j, weft_type type) {
    weft_operand operand = {type, WEFT_SLOT_SCRATCH, j->scratch_bytes};
    j->scratch_bytes += weft_round_up(weft_type_bytes(&type), WEFT_TENSOR_ALIGNMENT);
    return operand;
}

static weft_operand token_results(job *j, int port) {
    if (j->loss.reduction == WEFT_REDUCE_NONE || !j->node->out[port])
        return by_token(j, WEFT_SLOT_OUT + port, false);
    return in_scratch(j, weft_vector(WEFT_F32, j->loss.tokens));
}

static job plan_job(weft_lowering *lowering) {
    const weft_node *node = lowering->call->node;
    job j = {.lowering = lowering,
             .node = node,
             .loss = weft_call_loss(lowering->call),
             .scale = node->attrs[WEFT_LINEAR_LOSS_SCALE].real,
             .differentiates = node->out[DX] || node->out[DW] || node->out[DBIAS]};
    j.x = by_token(&j, WEFT_SLOT_IN + X, true);
    j.targets = by_token(&j, WEFT_SLOT_IN + WEFT_LOSS_TARGETS, false);
    j.mask = by_token(&j, WEFT_SLOT_IN + WEFT_LOSS_MASK, false);
    j.dx = by_token(&j, WEFT_SLOT_OUT + DX, true);
    j.w = port_of(&j, WEFT_SLOT_IN + W);
    j.w.as_stored = true;

    /* A rank without tokens has one empty chunk, whose sums are zeros. */
    int64_t most_blocks = weft_ceil_div(weft_max(weft_width(&j.x.type), FEWEST_ROWS), BLOCK_ROWS);
    j.blocks = weft_ceil_div(j.loss.tokens, BLOCK_ROWS);
    j.chunks = weft_max(weft_ceil_div(j.blocks, most_blocks), 1);
    int64_t rows = weft_min(weft_ceil_div(j.blocks, j.chunks) * BLOCK_ROWS, j.loss.tokens);
    /* Products take the gradient in x's dtype, to which `linear` would round the logits too. */
    j.logits =
        in_scratch(&j, matrix(j.differentiates ? j.loss.dtype : WEFT_F32, rows, j.loss.classes));
    j.losses = token_results(&j, WEFT_LOSS_LOSS);
    j.weights = token_results(&j, WEFT_LOSS_WEIGHT);
    if (node->out[DBIAS])
        j.dbiases = in_scratch(&j, matrix(WEFT_F32, j.chunks, j.loss.classes));
    return j;
}

static weft_part part_of(const job *j, const weft_op *op) {
    return (weft_part){.node = weft_node_of(op), .scratch_offset = j->scratch_bytes};
}

/* The logits of x or, transposed, the gradient of x from theirs. */
static weft_status multiply(const job *j, weft_operand x, bool transposed, weft_operand y) {
    weft_expr epilogue = {0};
    int product = weft_expr_input(&epilogue, WEFT_EPILOGUE_PRODUCT);
    if (!transposed && j->scale != 1)
        weft_expr_scale(&epilogue, product, j->scale);
    weft_part part = part_of(j, &weft_op_fused_linear);
    part.node.attrs[WEFT_LINEAR_TRANSPOSED].integer = transposed;
    part.node.attrs[WEFT_LINEAR_EPILOGUE].expr = &epilogue;
    part.in[WEFT_LINEAR_X] = x;
    part.in[WEFT_LINEAR_W] = j->w;
    if (!transposed)
        part.in[WEFT_LINEAR_BIAS] = port_of(j, WEFT_SLOT_IN + BIAS);
    part.out[0] = y;
    return weft_lower_part(j->lowering, &part);
}

/* Along the first axis. */
static weft_status add_up(const job *j, weft_operand terms, weft_operand total) {
    if (!total.type.dtype)
        return WEFT_OK;
    weft_part part = part_of(j, &weft_op_sum);
    part.node.attrs[weft_op_attr(&weft_op_sum, "reduced")].integer = 1;
    part.in[0] = terms;
    part.out[0] = total;
    return weft_lower_part(j->lowering, &part);
}

static weft_status score(const job *j, weft_operand logits, int64_t first) {
    int64_t rows = logits.type.dims[0];
    weft_part part = part_of(j, &weft_op_cross_entropy);
    part.node.attrs[WEFT_LOSS_IGNORE_INDEX].integer = j->loss.ignore_index;
    part.node.attrs[WEFT_LOSS_REDUCTION].integer = WEFT_REDUCE_NONE;
    part.in[WEFT_LOSS_LOGITS] = logits;
    part.in[WEFT_LOSS_TARGETS] = rows_of(j->targets, first, rows);
    part.in[WEFT_LOSS_MASK] = rows_of(j->mask, first, rows);
    part.in[WEFT_LOSS_CLASS_WEIGHTS] = port_of(j, WEFT_SLOT_IN + WEFT_LOSS_CLASS_WEIGHTS);
    part.out[WEFT_LOSS_LOSS] = rows_of(j->losses, first, rows);
    part.out[WEFT_LOSS_WEIGHT] = rows_of(j->weights, first, rows);
    WEFT_RETURN_IF(weft_lower_part(j->lowering, &part));
    if (!j->differentiates)
        return WEFT_OK;

    /* With the scale as its seed, this is the gradient of the unscaled product. */
    part.node.op = &weft_op_cross_entropy_backward;
    part.node.attrs[WEFT_LOSS_REDUCTION].integer = WEFT_REDUCE_SUM;
    part.in[WEFT_LOSS_SEED] = (weft_operand){{.dtype = WEFT_F32}, WEFT_SLOT_CONSTANT};
    part.out[0] = logits;
    part.out[WEFT_LOSS_WEIGHT] = (weft_operand){0};
    return weft_lower_part(j->lowering, &part);
}

static weft_status add_to_dw(const job *j, weft_operand dlogits, weft_operand x, bool starts) {
    weft_part part = part_of(j, &weft_op_linear_weight_gradient);
    part.in[0] = dlogits;
    part.in[1] = x;
    part.out[0] = port_of(j, WEFT_SLOT_OUT + DW);
    if (!starts)
        part.in[WEFT_LINEAR_ADDEND] = part.out[0];
    return weft_lower_part(j->lowering, &part);
}

static int64_t chunk_start(const job *j, int64_t chunk) {
    return weft_min(chunk * j->blocks / j->chunks * BLOCK_ROWS, j->loss.tokens);
}

static weft_status lower_chunk(const job *j, int64_t chunk) {
    int64_t first = chunk_start(j, chunk), rows = chunk_start(j, chunk + 1) - first;
    weft_operand x = rows_of(j->x, first, rows), logits = rows_of(j->logits, 0, rows);
    WEFT_RETURN_IF(multiply(j, x, false, logits));
    WEFT_RETURN_IF(score(j, logits, first));
    if (j->node->out[DX])
        WEFT_RETURN_IF(multiply(j, logits, true, rows_of(j->dx, first, rows)));
    if (j->node->out[DW])
        WEFT_RETURN_IF(add_to_dw(j, logits, x, chunk == 0));
    return add_up(j, logits, rows_of(j->dbiases, chunk, 1));
}

/* A rank without tokens would otherwise ask for a second, widened copy of the weights. */
static weft_status choose_form(const job *j) {
    WEFT_RETURN_IF(multiply(j, rows_of(j->x, 0, 1), false, rows_of(j->logits, 0, 1)));
    j->lowering->launches.count = 0;
    return WEFT_OK;
}

weft_status weft_lower_linear_loss(weft_lowering *lowering) {
    job j = plan_job(lowering);
    float seed = (float)j.scale;
    WEFT_RETURN_IF(weft_lowering_constant(lowering, &seed, sizeof seed));
    if (j.loss.tokens == 0)
        WEFT_RETURN_IF(choose_form(&j));
    for (int64_t chunk = 0; chunk < j.chunks; chunk++)
        WEFT_RETURN_IF(lower_chunk(&j, chunk));
    if (j.loss.reduction == WEFT_REDUCE_NONE)
        return WEFT_OK;
    WEFT_RETURN_IF(add_up(&j, j.losses, port_of(&j, WEFT_SLOT_OUT + WEFT_LOSS_LOSS)));
    WEFT_RETURN_IF(add_up(&j, j.weights, port_of(&j, WEFT_SLOT_OUT + WEFT_LOSS_WEIGHT)));
    return add_up(&j, j.dbiases, port_of(&j, WEFT_SLOT_OUT + DBIAS));
}
