/* The one rewrite behind every mode, forward and backward: place the queries, attend to each
 * step's keys, fold the results together in f32, and send them home. */
#include "graph/ops/accumulate.h"
#include "graph/ops/attention_sharding.h"
#include "graph/ops/collective.h"
#include "passes/attention_scheme.h"

enum { Q = WEFT_ATTENTION_Q, K = WEFT_ATTENTION_K, V = WEFT_ATTENTION_V };

typedef struct rewrite {
    weft_graph *graph;
    weft_placer *placer;
    const weft_node *old;
    const weft_scheme *scheme;
    int ranks;
    bool backward;
    weft_node step; /* The next node, with its inputs placed. */
    weft_value totals[WEFT_MAX_OUTPUTS];
} rewrite;

static weft_placement placement_of(const rewrite *r, weft_value value) {
    return weft_type_of(r->graph, value)->placement;
}

static weft_placement placement_in(const rewrite *r, int port, weft_region region) {
    return weft_attention_placement(r->old, port, weft_type_of(r->graph, r->old->in[port]), region,
                                    r->ranks);
}

static weft_region keys_in_step(const rewrite *r, int step) {
    weft_region region = r->scheme->keys;
    region.shift = step;
    return region;
}

/* Most shards lie outside a window, on every rank. The first step always runs, for the sink. */
static int next_step(const rewrite *r, int step) {
    weft_type keys = *weft_type_of(r->graph, r->old->in[K]);
    while (++step < r->scheme->steps && r->scheme->keys.one_shard) {
        keys.placement = placement_in(r, K, keys_in_step(r, step));
        if (weft_capacity_bytes(&keys, r->ranks) > 0)
            break;
    }
    return step;
}

static void set_flag(weft_node *node, int attr, bool on) {
    node->attrs[attr] = (weft_attr){.given = on, .integer = on};
}

static void place_queries(rewrite *r) {
    const weft_region *keys = &r->scheme->keys;
    r->step = *r->old;
    r->step.note = r->scheme->note;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (!weft_goes_with_keys(port))
            r->step.in[port] =
                weft_place(r->placer, r->old->in[port], placement_in(r, port, r->scheme->queries));
    bool several = next_step(r, 0) < r->scheme->steps;
    set_flag(&r->step, WEFT_ATTENTION_PLACED, true);
    set_flag(&r->step, WEFT_ATTENTION_F32_OUT, several);
    /* Only a rank that has all the queries of its KV heads gets their whole gradient. */
    int sharers = r->ranks / weft_segments_of(keys->layout);
    if (r->backward)
        set_flag(&r->step, WEFT_ATTENTION_F32_KEYS,
                 keys->lanes != sharers || keys->kv_heads < sharers);
    else if (several)
        r->step.out[WEFT_ATTENTION_LSE] =
            r->step.out[WEFT_ATTENTION_OUT]; /* Any value asks for it. */
}

static void place_keys(rewrite *r, int step) {
    for (int port = K; weft_goes_with_keys(port); port++) {
        weft_value home = r->old->in[port];
        weft_placement placement = placement_in(r, port, keys_in_step(r, step));
        bool is_split = placement_of(r, home).spread == WEFT_SPLIT;
        /* Keeping other ranks' keys from the forward pass would undo the sharing of memory. */
        bool gathers_again =
            r->backward && is_split && (!r->scheme->keys.lanes || r->scheme->keys.whole_segment);
        if (step == 0 && !gathers_again)
            r->step.in[port] = weft_place(r->placer, home, placement);
        else
            r->step.in[port] = weft_graph_place(
                r->graph, step > 0 && is_split && r->scheme->passes_along ? r->step.in[port] : home,
                placement);
    }
}

/* Adds the step's node, and gives its results. */
static void attend(rewrite *r, weft_value *results) {
    weft_value first = weft_graph_add_node(r->graph, r->step);
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        results[port] = first ? weft_producer(r->graph, first)->out[port] : WEFT_NO_VALUE;
}

static void add_up(rewrite *r, int port, weft_value part, weft_dtype dtype) {
    r->totals[port] = weft_graph_accumulate(r->graph, r->totals[port], part, dtype);
}

static weft_dtype dtype_due(const rewrite *r, int port) {
    return weft_type_of(r->graph, r->old->out[port])->dtype;
}

static void forward_step(rewrite *r, bool last) {
    weft_value part[WEFT_MAX_OUTPUTS], *totals = r->totals;
    attend(r, part);
    /* A sink enters each softmax once. */
    r->step.in[WEFT_ATTENTION_SINK] = WEFT_NO_VALUE;
    r->step.attrs[WEFT_ATTENTION_SOFTMAX] = (weft_attr){.integer = WEFT_VANILLA};
    add_up(r, WEFT_ATTENTION_MAX_LOGIT, part[WEFT_ATTENTION_MAX_LOGIT], WEFT_F32);
    if (totals[WEFT_ATTENTION_OUT]) {
        weft_node merge = weft_node_of(&weft_op_attention_merge);
        merge.in[WEFT_MERGE_OUT_A] = totals[WEFT_ATTENTION_OUT];
        merge.in[WEFT_MERGE_LSE_A] = totals[WEFT_ATTENTION_LSE];
        merge.in[WEFT_MERGE_OUT_B] = part[WEFT_ATTENTION_OUT];
        merge.in[WEFT_MERGE_LSE_B] = part[WEFT_ATTENTION_LSE];
        part[WEFT_ATTENTION_OUT] = weft_graph_add_node(r->graph, merge);
        part[WEFT_ATTENTION_LSE] = weft_graph_result(r->graph, part[WEFT_ATTENTION_OUT], "lse");
    }
    totals[WEFT_ATTENTION_OUT] = part[WEFT_ATTENTION_OUT];
    totals[WEFT_ATTENTION_LSE] = part[WEFT_ATTENTION_LSE];
    if (last)
        add_up(r, WEFT_ATTENTION_OUT, WEFT_NO_VALUE, dtype_due(r, WEFT_ATTENTION_OUT));
}

static void backward_step(rewrite *r, int step, bool last) {
    weft_value part[WEFT_MAX_OUTPUTS];
    /* The sums follow their keys around the ring, one step behind. */
    for (int port = K; port <= V && r->scheme->passes_along && step > 0; port++) {
        weft_placement placement = placement_of(r, r->totals[port]);
        placement.region.shift = step;
        r->totals[port] = weft_graph_place(r->graph, r->totals[port], placement);
    }
    attend(r, part);
    add_up(r, WEFT_BACKWARD_DQ, part[WEFT_BACKWARD_DQ], last ? dtype_due(r, Q) : WEFT_F32);
    add_up(r, WEFT_BACKWARD_DBIAS, part[WEFT_BACKWARD_DBIAS], WEFT_F32);
    for (int port = K; port <= V; port++) {
        if (r->scheme->keys.one_shard)
            part[port] = weft_graph_place(r->graph, part[port], placement_of(r, r->old->in[K]));
        add_up(r, port, part[port], weft_type_of(r->graph, part[port])->dtype);
    }
}

/* Where a result belongs: with the input that it is shaped like. */
static weft_placement home_of(const rewrite *r, int port) {
    if (!r->backward)
        return port == WEFT_ATTENTION_MAX_LOGIT ? (weft_placement){0}
                                                : placement_of(r, r->old->in[Q]);
    if (port != WEFT_BACKWARD_DBIAS)
        return placement_of(r, r->old->in[port]);
    weft_region rows = {.lanes = 1, .layout = placement_of(r, r->old->in[Q]).layout};
    weft_placement by_query = placement_in(r, WEFT_ATTENTION_BIAS, rows);
    return by_query.spread == WEFT_SPLIT ? by_query
                                         : placement_of(r, r->old->in[WEFT_ATTENTION_BIAS]);
}

static void send_home(rewrite *r, int port) {
    weft_value total = r->totals[port], result = total;
    weft_placement present = placement_of(r, total), home = home_of(r, port);
    bool is_cast = weft_type_of(r->graph, total)->dtype != dtype_due(r, port);
    /* A plain partial value is reduced when something reads it, and in the way that that needs. */
    if (present.region.lanes || home.spread == WEFT_SPLIT || is_cast)
        result = weft_graph_place(r->graph, total, home);
    if (is_cast)
        result = WEFT_APPLY(r->graph, "cast", WEFT_IN("x", result),
                            WEFT_TEXT("dtype", weft_dtype_name(dtype_due(r, port))));
    else if (!r->backward &&
             port == WEFT_ATTENTION_LSE) /* The backward pass wants it here again. */
        weft_placer_remember(r->placer, result, total);
    weft_graph_replace(r->graph, r->old->out[port], result);
}

void weft_apply_scheme(weft_placer *placer, const weft_node *node, const weft_scheme *scheme,
                       int ranks) {
    rewrite r = {placer->graph, placer, node,
                 scheme,        ranks,  node->op == &weft_op_attention_backward};
    place_queries(&r);
    for (int step = 0, next; step < scheme->steps && !r.graph->error; step = next) {
        next = next_step(&r, step);
        place_keys(&r, step);
        if (r.backward)
            backward_step(&r, step, next == scheme->steps);
        else
            forward_step(&r, next == scheme->steps);
    }
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        if (node->out[port])
            send_home(&r, port);
}
