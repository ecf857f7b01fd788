/* fuse-sink-sparse: a merge of sparse attention with attention over shared sinks is one softmax, so
 * one node can compute it without the two partial results. */
#include "graph/ops/sparse.h"
#include "passes/pass.h"

#include <string.h>

typedef struct match {
    const weft_node *merge, *sparse, *sinks;
} match;

/* The node whose out and lse a merge reads from `port` on, if it is an `op` and nothing else reads
 * that out. */
static const weft_node *branch_at(const weft_graph *graph, const int32_t *uses,
                                  const weft_node *merge, int port, const weft_op *op) {
    const weft_node *node = weft_producer(graph, merge->in[port]);
    bool fits = node && node->op == op && node->out[WEFT_ATTENTION_OUT] == merge->in[port] &&
                node->out[WEFT_ATTENTION_LSE] == merge->in[port + 1] && uses[merge->in[port]] == 1;
    return fits ? node : NULL;
}

/* Whether every query sees every shared key, with nothing but a scale on its logit. */
static bool is_plain_sinks(const weft_node *node) {
    const weft_attr *attrs = node->attrs, *window = &attrs[WEFT_ATTENTION_WINDOW];
    return attrs[WEFT_ATTENTION_SHARED_KV].integer && !attrs[WEFT_ATTENTION_CAUSAL].integer &&
           (!window->given || (window->list[0] < 0 && window->list[1] < 0)) &&
           attrs[WEFT_ATTENTION_SOFTMAX].integer == WEFT_VANILLA &&
           attrs[WEFT_ATTENTION_SOFTCAP].real == 0 && attrs[WEFT_ATTENTION_DROPOUT].real == 0 &&
           !attrs[WEFT_ATTENTION_FP8].integer && !node->in[WEFT_ATTENTION_BIAS] &&
           !node->in[WEFT_ATTENTION_SLOPES];
}

static bool have_same_queries(const weft_node *sparse, const weft_node *sinks) {
    const weft_value *own = sparse->in + WEFT_SPARSE_CU_Q, *other = sinks->in + WEFT_ATTENTION_CU_Q;
    return sparse->in[WEFT_SPARSE_Q] == sinks->in[WEFT_ATTENTION_Q] &&
           sparse->attrs[WEFT_SPARSE_LAYOUT].integer ==
               sinks->attrs[WEFT_ATTENTION_LAYOUT].integer &&
           own[0] == other[0] && (own[1] ? own[1] : own[0]) == (other[1] ? other[1] : other[0]);
}

static bool have_same_kv_heads(const weft_graph *graph, const weft_node *sparse,
                               const weft_node *sinks) {
    const weft_type *k = weft_type_of(graph, sparse->in[WEFT_SPARSE_K]);
    return k->dims[sparse->in[WEFT_SPARSE_TABLE] ? 1 : k->rank - 2] ==
           weft_type_of(graph, sinks->in[WEFT_ATTENTION_K])->dims[1];
}

static bool reads(const weft_node *node, weft_value value) {
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (node->in[port] == value)
            return true;
    return false;
}

static bool makes_sinks(const weft_graph *graph, const weft_node *node, const weft_node *sinks) {
    return node == weft_producer(graph, sinks->in[WEFT_ATTENTION_K]) ||
           node == weft_producer(graph, sinks->in[WEFT_ATTENTION_V]);
}

/* Whether the three can run at one time: no cache changes between them, and the sinks cannot be
 * made from the sparse branch's lse. */
static bool can_meet(const weft_graph *graph, const match *m) {
    bool lse_was_read = false;
    for (const weft_node *node = m->sparse < m->sinks ? m->sparse : m->sinks; node < m->merge;
         node++) {
        lse_was_read |= reads(node, m->sparse->out[WEFT_SPARSE_LSE]);
        if (node->op->updates_state || (lse_was_read && makes_sinks(graph, node, m->sinks)))
            return false;
    }
    return true;
}

static bool find(const weft_graph *graph, const int32_t *uses, int sparse_port, int sinks_port,
                 match *m) {
    m->sparse = branch_at(graph, uses, m->merge, sparse_port, &weft_op_sparse_attention);
    m->sinks = branch_at(graph, uses, m->merge, sinks_port, &weft_op_attention);
    if (!m->sparse || !m->sinks)
        return false;
    weft_value max_logit = m->sinks->out[WEFT_ATTENTION_MAX_LOGIT];
    return uses[m->sinks->out[WEFT_ATTENTION_LSE]] == 1 && !(max_logit && uses[max_logit]) &&
           is_plain_sinks(m->sinks) && have_same_queries(m->sparse, m->sinks) &&
           have_same_kv_heads(graph, m->sparse, m->sinks) && can_meet(graph, m);
}

static void rewrite(weft_graph *graph, const int32_t *uses, const match *m) {
    weft_node fused = {.op = &weft_op_sink_sparse_attention};
    memcpy(fused.in, m->sparse->in, sizeof fused.in);
    memcpy(fused.attrs, m->sparse->attrs, sizeof fused.attrs);
    fused.in[WEFT_SPARSE_SINK_K] = m->sinks->in[WEFT_ATTENTION_K];
    fused.in[WEFT_SPARSE_SINK_V] = m->sinks->in[WEFT_ATTENTION_V];
    fused.attrs[WEFT_SPARSE_SINK_SCALE] = m->sinks->attrs[WEFT_ATTENTION_SCALE];
    weft_value slots_lse = m->sparse->out[WEFT_SPARSE_LSE];
    const weft_value old[] = {[WEFT_SPARSE_OUT] = m->merge->out[WEFT_ATTENTION_OUT],
                              [WEFT_SPARSE_LSE] = m->merge->out[WEFT_ATTENTION_LSE],
                              [WEFT_SPARSE_SLOTS_LSE] =
                                  uses[slots_lse] > 1 ? slots_lse : WEFT_NO_VALUE};
    /* A bad index is the only fault that the node can have, and the user gave it to this one. */
    graph->label = weft_node_label(graph, m->sparse);
    size_t index = graph->nodes.count;
    weft_graph_add_node(graph, fused);
    for (int port = 0; port < (int)WEFT_COUNT(old); port++)
        if (old[port])
            weft_graph_replace(graph, old[port], weft_graph_want(graph, index, port));
}

static weft_status run(const weft_pass *pass, weft_graph *graph, const weft_pass_target *target) {
    (void)pass;
    (void)target;
    int32_t *uses = NULL;
    WEFT_RETURN_IF(weft_graph_count_uses(graph, &uses));
    for (size_t i = 0, count = graph->nodes.count; i < count && !graph->error; i++) {
        match m = {.merge = &graph->nodes.items[i]};
        if (m.merge->op == &weft_op_attention_merge &&
            (find(graph, uses, WEFT_MERGE_OUT_A, WEFT_MERGE_OUT_B, &m) ||
             find(graph, uses, WEFT_MERGE_OUT_B, WEFT_MERGE_OUT_A, &m)))
            rewrite(graph, uses, &m);
    }
    free(uses);
    return WEFT_OK;
}

const weft_pass weft_pass_fuse_sink_sparse = {.name = "fuse-sink-sparse", .run = run};
