/* `linear_cross_entropy` and its split form on any device: the kernels of the unfused nodes, on one
 * chunk of tokens after another. A chunk's logits lie in scratch memory, where their gradient
 * replaces them. */
#include "codegen/part.h"
#include "graph/graph.h"
#include "graph/ops/checks.h"
#include "graph/ops/cross_entropy.h"
#include "graph/ops/linear.h"

enum { X = WEFT_LINEAR_LOSS_X, W = WEFT_LINEAR_LOSS_W, BIAS = WEFT_LINEAR_LOSS_BIAS };
enum { DX = WEFT_LINEAR_LOSS_DX, DW = WEFT_LINEAR_LOSS_DW, DBIAS = WEFT_LINEAR_LOSS_DBIAS };

enum { BLOCK_ROWS = WEFT_CHUNK_BLOCK_ROWS };

typedef struct job {
    weft_lowering *lowering;
    const weft_node *node;
    weft_loss loss;
    double scale;
    int64_t blocks, chunks;
    /* A row for each token, except that `logits` has a chunk's and `dbiases` one per chunk. */
    weft_operand x, targets, mask, losses, weights, dx, logits, dbiases;
    weft_operand w, dw, dbias;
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
             .scale = node->attrs[WEFT_LINEAR_LOSS_SCALE].real};
    j.x = by_token(&j, WEFT_SLOT_IN + X, true);
    j.targets = by_token(&j, WEFT_SLOT_IN + WEFT_LOSS_TARGETS, false);
    j.mask = by_token(&j, WEFT_SLOT_IN + WEFT_LOSS_MASK, false);
    j.w = port_of(&j, WEFT_SLOT_IN + W);
    j.w.as_stored = true;

    /* A rank without tokens has one empty chunk, whose sums are zeros. */
    j.blocks = weft_ceil_div(j.loss.tokens, BLOCK_ROWS);
    j.chunks = weft_max(weft_ceil_div(j.loss.tokens, weft_chunk_rows(weft_width(&j.x.type))), 1);
    return j;
}

/* Products take the gradient in x's dtype, to which `linear` would round the logits too. */
static void plan_logits(job *j, bool rounds) {
    int64_t rows = weft_min(weft_ceil_div(j->blocks, j->chunks) * BLOCK_ROWS, j->loss.tokens);
    j->logits = in_scratch(j, matrix(rounds ? j->loss.dtype : WEFT_F32, rows, j->loss.classes));
}

/* The ports of dw and dbias follow that of dx. */
static weft_status plan_gradients(job *j, int dx_port) {
    j->dx = by_token(j, WEFT_SLOT_OUT + dx_port, true);
    j->dw = port_of(j, WEFT_SLOT_OUT + dx_port + 1);
    j->dbias = port_of(j, WEFT_SLOT_OUT + dx_port + 2);
    if (j->dbias.type.dtype)
        j->dbiases = in_scratch(j, matrix(WEFT_F32, j->chunks, j->loss.classes));
    float seed = (float)j->scale;
    return weft_lowering_constant(j->lowering, &seed, sizeof seed);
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

static int64_t chunk_start(const job *j, int64_t chunk) {
    return weft_min(chunk * j->blocks / j->chunks * BLOCK_ROWS, j->loss.tokens);
}

static weft_operand in_chunk(const job *j, weft_operand operand, int64_t chunk) {
    int64_t first = chunk_start(j, chunk);
    return rows_of(operand, first, chunk_start(j, chunk + 1) - first);
}

static weft_operand chunk_logits(const job *j, int64_t chunk) {
    return rows_of(j->logits, 0, chunk_start(j, chunk + 1) - chunk_start(j, chunk));
}

/* A part with the inputs of `cross_entropy`. */
static weft_part loss_part(const job *j, const weft_op *op, weft_operand logits, int64_t chunk) {
    weft_part part = part_of(j, op);
    part.node.attrs[WEFT_LOSS_IGNORE_INDEX].integer = j->loss.ignore_index;
    part.node.attrs[WEFT_LOSS_REDUCTION].integer = WEFT_REDUCE_NONE;
    part.node.attrs[WEFT_LOSS_FIRST_CLASS].integer = j->loss.first_class;
    part.node.attrs[WEFT_LOSS_VOCABULARY] = weft_attr_of(j->loss.vocabulary);
    part.in[WEFT_LOSS_LOGITS] = logits;
    part.in[WEFT_LOSS_TARGETS] = in_chunk(j, j->targets, chunk);
    part.in[WEFT_LOSS_MASK] = in_chunk(j, j->mask, chunk);
    part.in[WEFT_LOSS_CLASS_WEIGHTS] = port_of(j, WEFT_SLOT_IN + WEFT_LOSS_CLASS_WEIGHTS);
    return part;
}

static weft_status add_to_dw(const job *j, weft_operand dlogits, int64_t chunk) {
    weft_part part = part_of(j, &weft_op_linear_weight_gradient);
    part.in[0] = dlogits;
    part.in[1] = in_chunk(j, j->x, chunk);
    part.out[0] = j->dw;
    if (chunk > 0)
        part.in[WEFT_LINEAR_ADDEND] = j->dw;
    return weft_lower_part(j->lowering, &part);
}

/* With the scale as its seed, the loss's gradient is that of the unscaled product. */
static weft_status differentiate(const job *j, weft_operand logits, int64_t chunk) {
    weft_operand dlogits = chunk_logits(j, chunk);
    weft_part part = loss_part(j, &weft_op_cross_entropy_backward, logits, chunk);
    part.node.attrs[WEFT_LOSS_REDUCTION].integer = WEFT_REDUCE_SUM;
    part.in[WEFT_LOSS_SEED] = (weft_operand){{.dtype = WEFT_F32}, WEFT_SLOT_CONSTANT};
    part.in[WEFT_LOSS_TOP] =
        in_chunk(j, by_token(j, WEFT_SLOT_IN + WEFT_LINEAR_LOSS_TOP, false), chunk);
    part.in[WEFT_LOSS_TOTAL] =
        in_chunk(j, by_token(j, WEFT_SLOT_IN + WEFT_LINEAR_LOSS_TOTAL, false), chunk);
    part.out[0] = dlogits;
    WEFT_RETURN_IF(weft_lower_part(j->lowering, &part));
    if (j->dx.type.dtype)
        WEFT_RETURN_IF(multiply(j, dlogits, true, in_chunk(j, j->dx, chunk)));
    if (j->dw.type.dtype)
        WEFT_RETURN_IF(add_to_dw(j, dlogits, chunk));
    return add_up(j, dlogits, rows_of(j->dbiases, chunk, 1));
}

static weft_status score(const job *j, int64_t chunk) {
    weft_operand logits = chunk_logits(j, chunk);
    WEFT_RETURN_IF(multiply(j, in_chunk(j, j->x, chunk), false, logits));
    weft_part part = loss_part(j, &weft_op_cross_entropy, logits, chunk);
    part.out[WEFT_LOSS_LOSS] = in_chunk(j, j->losses, chunk);
    part.out[WEFT_LOSS_WEIGHT] = in_chunk(j, j->weights, chunk);
    return weft_lower_part(j->lowering, &part);
}

/* Settles the form of w ahead of all launches, by a product that is then dropped. A rank that
 * multiplies nothing would otherwise ask for a second, widened copy. */
static weft_status choose_form(const job *j) {
    int64_t scratch_bytes = j->lowering->scratch_bytes;
    weft_operand row = {matrix(j->loss.dtype, 1, j->loss.classes), WEFT_SLOT_SCRATCH};
    weft_operand dx = {matrix(WEFT_F32, 1, weft_width(&j->x.type)), WEFT_SLOT_SCRATCH};
    WEFT_RETURN_IF(multiply(j, row, true, dx));
    j->lowering->launches.count = 0;
    j->lowering->scratch_bytes = scratch_bytes;
    return WEFT_OK;
}

weft_status weft_lower_linear_loss(weft_lowering *lowering) {
    job j = plan_job(lowering);
    bool differentiates = j.node->out[DX] || j.node->out[DW] || j.node->out[DBIAS];
    plan_logits(&j, differentiates);
    j.losses = token_results(&j, WEFT_LOSS_LOSS);
    j.weights = token_results(&j, WEFT_LOSS_WEIGHT);
    WEFT_RETURN_IF(plan_gradients(&j, DX));
    if (j.loss.tokens == 0)
        WEFT_RETURN_IF(choose_form(&j));
    for (int64_t chunk = 0; chunk < j.chunks; chunk++) {
        WEFT_RETURN_IF(score(&j, chunk));
        if (differentiates)
            WEFT_RETURN_IF(differentiate(&j, chunk_logits(&j, chunk), chunk));
    }
    if (j.loss.reduction == WEFT_REDUCE_NONE)
        return WEFT_OK;
    WEFT_RETURN_IF(add_up(&j, j.losses, port_of(&j, WEFT_SLOT_OUT + WEFT_LOSS_LOSS)));
    WEFT_RETURN_IF(add_up(&j, j.weights, port_of(&j, WEFT_SLOT_OUT + WEFT_LOSS_WEIGHT)));
    return add_up(&j, j.dbiases, j.dbias);
}

weft_status weft_lower_linear_statistics(weft_lowering *lowering) {
    job j = plan_job(lowering);
    WEFT_RETURN_IF(choose_form(&j));
    weft_operand kept = by_token(&j, WEFT_SLOT_OUT + WEFT_CLASS_LOGITS, true);
    if (!kept.type.dtype)
        plan_logits(&j, j.node->attrs[WEFT_LINEAR_LOSS_ROUNDS].integer);
    for (int64_t chunk = 0; chunk < j.chunks; chunk++) {
        weft_operand logits = kept.type.dtype ? in_chunk(&j, kept, chunk) : chunk_logits(&j, chunk);
        WEFT_RETURN_IF(multiply(&j, in_chunk(&j, j.x, chunk), false, logits));
        weft_part part = loss_part(&j, &weft_op_class_statistics, logits, chunk);
        for (int port = 0; port <= WEFT_CLASS_WEIGHT; port++)
            part.out[port] = in_chunk(&j, by_token(&j, WEFT_SLOT_OUT + port, false), chunk);
        WEFT_RETURN_IF(weft_lower_part(lowering, &part));
    }
    return WEFT_OK;
}

weft_status weft_lower_linear_class_gradient(weft_lowering *lowering) {
    job j = plan_job(lowering);
    WEFT_RETURN_IF(choose_form(&j));
    weft_operand kept = by_token(&j, WEFT_SLOT_IN + WEFT_LINEAR_LOSS_LOGITS, true);
    plan_logits(&j, true);
    WEFT_RETURN_IF(plan_gradients(&j, WEFT_CLASS_DX));
    if (!j.node->attrs[WEFT_LINEAR_LOSS_WANTS_DX].integer)
        j.dx = (weft_operand){0};
    for (int64_t chunk = 0; chunk < j.chunks; chunk++) {
        weft_operand logits = kept.type.dtype ? in_chunk(&j, kept, chunk) : chunk_logits(&j, chunk);
        if (!kept.type.dtype)
            WEFT_RETURN_IF(multiply(&j, in_chunk(&j, j.x, chunk), false, logits));
        WEFT_RETURN_IF(differentiate(&j, logits, chunk));
    }
    return add_up(&j, j.dbiases, j.dbias);
}
