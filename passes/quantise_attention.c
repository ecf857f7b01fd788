/* quantise-attention: puts the nodes of a recipe ahead of each attention that asks for FP8, and of
 * its backward node. It comes before context-parallel, which then reduces the maxima and moves the
 * 8-bit tensors as it would any others, and after recompute, so that no history is written twice.
 */
#include "graph/gradient.h"
#include "graph/ops/attention_gradient.h"
#include "graph/ops/quantise.h"
#include "graph/ops/sum.h"
#include "passes/pass.h"

enum {
    Q = WEFT_ATTENTION_Q,
    K = WEFT_ATTENTION_K,
    V = WEFT_ATTENTION_V,
    DOUT = WEFT_BACKWARD_DOUT
};
_Static_assert(Q == (int)WEFT_SCALE_Q && K == (int)WEFT_SCALE_K && V == (int)WEFT_SCALE_V,
               "an operand's port is its entry in the scales");

/* What a forward node leaves for its backward node. */
typedef struct forward {
    weft_value given[V + 1]; /* Its operands as they were. */
    weft_value amax;         /* From which its scales were made. */
    int number;              /* Among the nodes with a history. */
} forward;

typedef struct rewrite {
    weft_graph *graph;
    weft_node node; /* A copy, since the graph grows. */
    weft_fp8_recipe recipe;
    weft_dtype dtype; /* Of the operands as they were. */
} rewrite;

/* A node that reads `x`, whose tokens are those of the operand in `port`. */
static weft_node node_over_tokens(const rewrite *r, const weft_op *op, int port, weft_value x) {
    const weft_value *in = r->node.in;
    bool is_key = port == K || port == V;
    weft_node node = weft_node_of(op);
    node.in[WEFT_QUANTISE_X] = x;
    if (is_key && r->node.attrs[WEFT_ATTENTION_SHARED_KV].integer) {
        node.attrs[WEFT_QUANTISE_LAYOUT] = weft_attr_of(WEFT_THD);
        return node;
    }
    int lengths = is_key && in[WEFT_ATTENTION_CU_KV] ? WEFT_ATTENTION_CU_KV : WEFT_ATTENTION_CU_Q;
    node.attrs[WEFT_QUANTISE_LAYOUT] = r->node.attrs[WEFT_ATTENTION_LAYOUT];
    node.in[WEFT_QUANTISE_LENGTHS] = in[lengths];
    node.in[WEFT_QUANTISE_STARTS] = in[lengths + 1] ? in[lengths + 1] : in[lengths];
    node.in[WEFT_QUANTISE_MASK] = is_key ? in[WEFT_ATTENTION_KEY_MASK] : WEFT_NO_VALUE;
    return node;
}

/* `others`, with the amax of x in the entries whose bits are set. */
static weft_value measure(const rewrite *r, int port, weft_value x, int entries,
                          weft_value others) {
    if (!x)
        return others;
    weft_node node = node_over_tokens(r, &weft_op_amax, port, x);
    node.in[WEFT_QUANTISE_VECTOR] = others;
    node.attrs[WEFT_QUANTISE_ENTRIES] = weft_attr_of(entries);
    return weft_graph_add_node(r->graph, node);
}

static weft_value delay(const rewrite *r, weft_value amax, int number) {
    bool backward = r->node.op == &weft_op_attention_backward;
    weft_graph *graph = r->graph;
    if (r->recipe != WEFT_DELAYED)
        return amax;
    weft_value_info history = {
        .name = weft_graph_keep_text(graph, weft_name_history(number, backward).text),
        .origin = WEFT_FROM_STATE,
        .type = {WEFT_F32,
                 2,
                 {backward ? WEFT_BACKWARD_HISTORIES : WEFT_FORWARD_HISTORIES, WEFT_AMAX_HISTORY}},
        .split_axis = -1,
        .producer = -1};
    weft_node node = weft_node_of(&weft_op_delay_amax);
    node.in[WEFT_DELAY_HISTORY] = weft_graph_add_value(graph, history);
    node.in[WEFT_DELAY_AMAX] = amax;
    node.attrs[WEFT_DELAY_FIRST] = weft_attr_of(backward ? WEFT_SCALE_DOUT : WEFT_SCALE_Q);
    weft_graph_note(graph, WEFT_PUSH(&graph->sources, node.in[WEFT_DELAY_HISTORY]));
    return weft_graph_result(graph, weft_graph_add_node(graph, node), "amax");
}

static int entry_of(int port) {
    return port == DOUT ? WEFT_SCALE_DOUT : port;
}

/* Per-tensor recipes have `scales`, and mxfp8 has none. */
static weft_value quantise(const rewrite *r, int port, weft_value scales) {
    if (!r->node.in[port])
        return WEFT_NO_VALUE;
    weft_node node = node_over_tokens(r, scales ? &weft_op_quantise : &weft_op_quantise_blocks,
                                      port, r->node.in[port]);
    if (scales) {
        node.in[WEFT_QUANTISE_VECTOR] = scales;
        node.attrs[WEFT_QUANTISE_ENTRY] = weft_attr_of(entry_of(port));
    } else {
        node.attrs[WEFT_QUANTISE_DTYPE] = weft_attr_of(weft_wide_dtype(r->dtype));
        node.attrs[WEFT_QUANTISE_ALONG_TOKENS] = weft_attr_of(port == V);
    }
    return weft_graph_add_node(r->graph, node);
}

/* An operand's scale, as a scalar. */
static weft_value scale_of(weft_graph *graph, weft_value scales, int port) {
    if (!scales)
        return WEFT_NO_VALUE;
    weft_value one =
        WEFT_APPLY(graph, "slice", WEFT_IN("x", scales), WEFT_INT("start", entry_of(port)),
                   WEFT_INT("end", entry_of(port) + 1));
    return weft_graph_reshape(graph, one, (weft_type){0});
}

static void quantise_forward(rewrite *r, forward *kept) {
    weft_value *in = r->node.in;
    if (r->recipe != WEFT_MXFP8) {
        weft_value amax = measure(r, Q, in[Q], 1 << Q, WEFT_NO_VALUE);
        amax = measure(r, K, in[K], 1 << K | !in[V] << V, amax);
        amax = measure(r, V, in[V], 1 << V, amax);
        kept->amax = delay(r, amax, kept->number);
        in[WEFT_ATTENTION_SCALES] = WEFT_APPLY(r->graph, "fp8_scales", WEFT_IN("amax", kept->amax));
    }
    for (int port = Q; port <= V; port++) {
        kept->given[port] = in[port];
        in[port] = quantise(r, port, in[WEFT_ATTENTION_SCALES]);
    }
    r->node.attrs[WEFT_ATTENTION_QUANTISED_FROM] = weft_attr_of(r->dtype);
}

/* Even a 16-bit backward pass takes the rounded operands: only their logits agree with the lse. */
static void widen_operands(rewrite *r, weft_value scales) {
    for (int port = Q; port <= V; port++) {
        weft_value *operand = &r->node.in[port];
        if (!*operand || weft_type_of(r->graph, *operand)->dtype == r->dtype)
            continue;
        weft_value scale = scale_of(r->graph, scales, port);
        *operand = WEFT_APPLY(r->graph, "cast", WEFT_IN("x", *operand), WEFT_IN("scale", scale),
                              WEFT_TEXT("dtype", weft_dtype_name(r->dtype)));
    }
    r->node.attrs[WEFT_ATTENTION_FP8] = (weft_attr){0};
}

static void quantise_seed(rewrite *r, const forward *kept, weft_value out) {
    weft_graph *graph = r->graph;
    weft_value *in = r->node.in;
    weft_delta_parts delta = weft_attention_delta_parts(graph, &r->node);
    weft_type shape = *weft_type_of(graph, in[DOUT]);
    if (r->recipe != WEFT_MXFP8) {
        weft_value amax = measure(r, DOUT, in[DOUT], 1 << WEFT_SCALE_DOUT, kept->amax);
        amax = measure(r, DOUT, delta.dlse, 1 << WEFT_SCALE_DS, amax);
        amax = delay(r, amax, kept->number);
        double terms =
            (double)weft_width(&shape) / (1 - r->node.attrs[WEFT_ATTENTION_DROPOUT].real);
        in[WEFT_ATTENTION_SCALES] =
            WEFT_APPLY(graph, "fp8_scales", WEFT_IN("amax", amax), WEFT_FLOAT("terms", terms));
    }
    in[DOUT] = quantise(r, DOUT, in[WEFT_ATTENTION_SCALES]);
    r->node.attrs[WEFT_ATTENTION_QUANTISED_FROM] = weft_attr_of(r->dtype);
    if (!delta.product)
        return;
    /* Where one key has most of the weight, delta must cancel the rounded dout . v. */
    weft_summand product = {{out, in[DOUT], scale_of(graph, in[WEFT_ATTENTION_SCALES], DOUT)}};
    weft_graph_replace(graph, delta.product,
                       weft_graph_sum(graph, product, 1U << (shape.rank - 1)));
}

/* Operands that are recomputed get the forward pass's scales again. Others are kept as codes. */
static void quantise_backward(rewrite *r, const forward *forwards) {
    int32_t index = weft_info(r->graph, r->node.in[WEFT_BACKWARD_LSE])->producer;
    const forward *kept = &forwards[index];
    const weft_node partner = r->graph->nodes.items[index];
    weft_value scales = partner.in[WEFT_ATTENTION_SCALES];
    for (int port = Q; port <= V; port++)
        r->node.in[port] =
            r->node.in[port] == kept->given[port] ? partner.in[port] : quantise(r, port, scales);
    if (r->node.attrs[WEFT_ATTENTION_FP8_BACKWARD].integer)
        quantise_seed(r, kept, partner.out[WEFT_ATTENTION_OUT]);
    else
        widen_operands(r, scales);
}

static weft_status run(const weft_pass *pass, weft_graph *graph, const weft_pass_target *target) {
    (void)pass, (void)target;
    size_t count = graph->nodes.count;
    forward *forwards = weft_zeroed(count, sizeof *forwards);
    if (!forwards)
        return weft_out_of_memory();
    int histories = 0;
    for (size_t i = 0; i < count && !graph->error; i++) {
        const weft_node *node = &graph->nodes.items[i];
        bool backward = node->op == &weft_op_attention_backward;
        if ((!backward && node->op != &weft_op_attention) ||
            !node->attrs[WEFT_ATTENTION_FP8].integer)
            continue;
        rewrite r = {graph, *node, (weft_fp8_recipe)node->attrs[WEFT_ATTENTION_FP8].integer,
                     weft_type_of(graph, node->in[Q])->dtype};
        graph->label = weft_node_label(graph, node);
        if (backward) {
            quantise_backward(&r, forwards);
        } else {
            forwards[i].number = r.recipe == WEFT_DELAYED ? histories++ : -1;
            quantise_forward(&r, &forwards[i]);
        }
        if (weft_graph_edit(graph))
            graph->nodes.items[i] = r.node;
    }
    free(forwards);
    return WEFT_OK;
}

const weft_pass weft_pass_quantise_attention = {
    .name = "quantise-attention", .required = true, .run = run};
