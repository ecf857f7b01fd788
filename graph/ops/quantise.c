/* `amax`, `quantise` and `quantise_blocks`: one pass each over an operand of attention. */
#include "graph/ops/quantise.h"

#include "graph/ops/checks.h"

#include <float.h>
#include <math.h>

enum {
    X = WEFT_QUANTISE_X,
    LENGTHS = WEFT_QUANTISE_LENGTHS,
    STARTS = WEFT_QUANTISE_STARTS,
    MASK = WEFT_QUANTISE_MASK,
    VECTOR = WEFT_QUANTISE_VECTOR,
};
enum {
    LAYOUT = WEFT_QUANTISE_LAYOUT,
    ENTRIES = WEFT_QUANTISE_ENTRIES,
    ENTRY = WEFT_QUANTISE_ENTRY,
    DTYPE = WEFT_QUANTISE_DTYPE,
    ALONG_TOKENS = WEFT_QUANTISE_ALONG_TOKENS,
};

static int token_axis(const weft_node *node) {
    return node->attrs[LAYOUT].integer == WEFT_BSHD;
}

static int token_axes(const weft_node *node) {
    return node->attrs[LAYOUT].integer == WEFT_THD ? 1 : 2;
}

static weft_status infer_quantised(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(weft_check_float(node, in, X, token_axes(node) + 1, token_axes(node) + 2));
    out[0] = weft_leading(&in[X], in[X].rank, (weft_dtype)node->attrs[DTYPE].integer);
    return weft_check_type(node, in, VECTOR, weft_vector(WEFT_F32, WEFT_SCALE_COUNT));
}

static weft_status infer_codes(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(infer_quantised(node, in, out));
    out[0].dtype = node->attrs[ENTRY].integer == WEFT_SCALE_DOUT ? WEFT_F8E5M2 : WEFT_F8E4M3;
    return WEFT_OK;
}

static weft_status infer_amax(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(infer_quantised(node, in, out));
    out[0] = weft_vector(WEFT_F32, WEFT_SCALE_COUNT);
    return WEFT_OK;
}

/* Attention itself shares out no other axis. */
static void shard_by_token(weft_sharding *sharding) {
    weft_placement placement = sharding->in[X].placement;
    if (placement.spread != WEFT_SPLIT || placement.axis != token_axis(sharding->node))
        return;
    sharding->want[X] = sharding->result[0] = placement;
    placement.axis = token_axes(sharding->node) - 1;
    sharding->want[MASK] = placement;
}

/* A chain of these leaves one vector for the ranks to reduce. */
static void shard_amax(weft_sharding *sharding) {
    const weft_placement partial = {.spread = WEFT_PARTIAL_MAX};
    shard_by_token(sharding);
    if (weft_same_placement(sharding->in[VECTOR].placement, partial))
        sharding->want[VECTOR] = sharding->result[0] = partial;
    if (sharding->want[X].spread == WEFT_SPLIT)
        sharding->result[0] = partial;
}

weft_quantised_rows weft_call_quantised_rows(const weft_call *call) {
    const weft_node *node = call->node;
    const weft_type *x = &call->in[X];
    int axis = token_axis(node);
    int64_t batch = token_axes(node) == 1 ? 1 : x->dims[1 - axis];
    return (weft_quantised_rows){
        .batch = batch,
        .tokens = x->dims[axis],
        .strides = axis ? (weft_token_strides){x->dims[axis], 1} : (weft_token_strides){1, batch},
        .share = weft_call_share(call, X, axis),
        .row_elements = weft_dims_product(x, token_axes(node), x->rank),
        .width = weft_width(x),
        .packed = node->in[LENGTHS],
        .masked = node->in[MASK],
        .sequences = weft_width(&call->in[LENGTHS]) - 1,
    };
}

static weft_cost cost(const weft_call *call, const void *const *in) {
    (void)in;
    return (weft_cost){weft_elements(&call->in[X]), weft_call_bytes(call)};
}

typedef struct job {
    weft_quantised_rows rows;
    weft_dtype dtype;
    const void *const *in;
} job;

static job job_of(const weft_call *call, const weft_buffers *buffers) {
    return (job){weft_call_quantised_rows(call), call->in[X].dtype, buffers->in};
}

/* A token's position in its sequence, or -1 for padding. */
static int64_t position_of(const job *work, int64_t token) {
    int64_t row = weft_share_position(&work->rows.share, token);
    if (!work->rows.packed)
        return row;
    for (int64_t b = work->rows.sequences - 1; b >= 0; b--) {
        int64_t position = row - weft_load_int(WEFT_I32, work->in[STARTS], b);
        int64_t length = weft_load_int(WEFT_I32, work->in[LENGTHS], b + 1) -
                         weft_load_int(WEFT_I32, work->in[LENGTHS], b);
        if (position >= 0)
            return position < length ? position : -1;
    }
    return -1;
}

/* Element `index` of x, as it is quantised: 0 if it is hidden, and NaN for an infinity. */
static double element(const job *work, int64_t index) {
    const weft_quantised_rows *rows = &work->rows;
    int64_t row = index / rows->row_elements, token = row / rows->strides.token % rows->tokens;
    int64_t entry = (row - token * rows->strides.token) / rows->strides.batch;
    if (position_of(work, token) < 0 ||
        (rows->masked && !weft_load_int(WEFT_BOOL, work->in[MASK], entry * rows->tokens + token)))
        return 0;
    double x = weft_load(work->dtype, work->in[X], index);
    return isfinite(x) ? x : NAN;
}

/* Of `count` elements that lie `step` apart. */
static double amax_of(const job *work, int64_t first, int64_t step, int64_t count) {
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(element(work, first + i * step)));
    return largest;
}

static weft_status amax_reference(const weft_call *call, const weft_buffers *buffers) {
    job work = job_of(call, buffers);
    double largest = amax_of(&work, 0, 1, weft_elements(&call->in[X]));
    for (int entry = 0; entry < WEFT_SCALE_COUNT; entry++) {
        double old = call->node->in[VECTOR] ? weft_load(WEFT_F32, work.in[VECTOR], entry) : 0;
        weft_store(WEFT_F32, buffers->out[0], entry,
                   call->node->attrs[ENTRIES].integer >> entry & 1 ? largest : old);
    }
    return WEFT_OK;
}

/* Few bits make ties common, so the product is that of the kernels, in f32. */
static weft_status quantise_reference(const weft_call *call, const weft_buffers *buffers) {
    job work = job_of(call, buffers);
    float inverse =
        1 / (float)weft_load(WEFT_F32, work.in[VECTOR], call->node->attrs[ENTRY].integer);
    for (int64_t i = 0; i < weft_elements(&call->in[X]); i++)
        weft_store(call->out[0].dtype, buffers->out[0], i, (float)element(&work, i) * inverse);
    return WEFT_OK;
}

static void round_block(const job *work, weft_dtype dtype, void *y, int64_t first, int64_t step,
                        int64_t count) {
    double least = fmax(amax_of(work, first, step, count) / weft_largest_fp8(WEFT_F8E4M3), FLT_MIN);
    double scale = exp2(ceil(log2(least)));
    /* Rounding up must not leave the dtype's range. */
    double limit = dtype == WEFT_F16 ? 0x1.ep15 : 0x1.ep127;
    for (int64_t at = first; at < first + count * step; at += step) {
        double value = scale * weft_round_to(WEFT_F8E4M3, element(work, at) / scale);
        weft_store(dtype, y, at, fabs(value) > limit ? copysign(limit, value) : value);
    }
}

static bool continues_block(const job *work, int64_t token) {
    int64_t position = position_of(work, token);
    return token != work->rows.share.count[0] && position > 0 && position % WEFT_MX_BLOCK != 0;
}

static void round_along_tokens(const job *work, weft_dtype dtype, void *y) {
    const weft_quantised_rows *rows = &work->rows;
    for (int64_t first = 0, end = 1; first < rows->tokens; first = end++) {
        while (end < rows->tokens && continues_block(work, end))
            end++;
        for (int64_t b = 0; b < rows->batch; b++) {
            int64_t row = b * rows->strides.batch + first * rows->strides.token;
            for (int64_t c = 0; c < rows->row_elements; c++)
                round_block(work, dtype, y, row * rows->row_elements + c,
                            rows->strides.token * rows->row_elements, end - first);
        }
    }
}

static weft_status blocks_reference(const weft_call *call, const weft_buffers *buffers) {
    job work = job_of(call, buffers);
    int64_t width = work.rows.width;
    if (call->node->attrs[ALONG_TOKENS].integer) {
        round_along_tokens(&work, call->out[0].dtype, buffers->out[0]);
        return WEFT_OK;
    }
    for (int64_t head = 0; head < weft_rows(&call->in[X]); head++)
        for (int64_t c = 0; c < width; c += WEFT_MX_BLOCK)
            round_block(&work, call->out[0].dtype, buffers->out[0], head * width + c, 1,
                        weft_min(width - c, WEFT_MX_BLOCK));
    return WEFT_OK;
}

// clang-format off
#define TOKEN_INPUTS                          \
    {.name = "x"},                            \
    {.name = "lengths", .optional = true},    \
    {.name = "starts", .optional = true},     \
    {.name = "mask", .optional = true}

#define ATTRS                                                                               \
    [LAYOUT] = {.name = "layout", .kind = WEFT_ATTR_CHOICE, .choices = weft_token_layouts}, \
    [ENTRIES] = {.name = "entries", .kind = WEFT_ATTR_INT},                                 \
    [ENTRY] = {.name = "entry", .kind = WEFT_ATTR_INT},                                     \
    [DTYPE] = {.name = "dtype", .kind = WEFT_ATTR_DTYPE},                                   \
    [ALONG_TOKENS] = {.name = "along_tokens", .kind = WEFT_ATTR_FLAG}
// clang-format on

const weft_op weft_op_amax = {
    .name = "amax",
    .inputs = {TOKEN_INPUTS, {.name = "others", .optional = true}},
    .outputs = {{.name = "y"}},
    .attrs = {ATTRS},
    .internal = true,
    .infer = infer_amax,
    .shard = shard_amax,
    .cost = cost,
    .reference = amax_reference,
};

const weft_op weft_op_quantise = {
    .name = "quantise",
    .inputs = {TOKEN_INPUTS, {.name = "scales"}},
    .outputs = {{.name = "y"}},
    .attrs = {ATTRS},
    .internal = true,
    .infer = infer_codes,
    .shard = shard_by_token,
    .reference = quantise_reference,
};

const weft_op weft_op_quantise_blocks = {
    .name = "quantise_blocks",
    .inputs = {TOKEN_INPUTS},
    .outputs = {{.name = "y"}},
    .attrs = {ATTRS},
    .internal = true,
    .infer = infer_quantised,
    .shard = shard_by_token,
    .reference = blocks_reference,
};
