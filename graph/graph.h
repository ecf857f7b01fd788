/* The IR: values in SSA form and nodes in execution order, in flat arrays.
 *
 * To edit, append nodes and replace values, then tidy. Appending may move the arrays, so do not
 * hold pointers into them across an edit. */
#ifndef WEFT_GRAPH_GRAPH_H
#define WEFT_GRAPH_GRAPH_H

#include "base/arena.h"
#include "graph/op.h"

typedef enum weft_origin {
    WEFT_FROM_NODE,
    WEFT_FROM_INPUT,
    WEFT_FROM_PARAMETER,
    WEFT_FROM_STATE,
} weft_origin;

typedef struct weft_value_info {
    const char *name; /* May be null for a node's result. */
    weft_origin origin;
    weft_type type;     /* A node's result has none until the graph is bound. */
    weft_dtype storage; /* Of a parameter. */
    int split_axis;     /* The axis of an input or state that ranks may share out, or -1. */
    weft_sharing sharing;
    bool wants_grad;
    bool by_class;    /* A state that is split as a vocabulary is. */
    bool holds_terms; /* A state that is the sum of what the ranks hold. */
    /* The state that this source's gradient is added to, instead of being an output, and the scalar
     * that says whether to keep what that held. */
    weft_value gradient_state, keeps_gradient;
    const char *seed_of;    /* The output whose gradient this input is. It is placed as that is. */
    int32_t producer;       /* A node, or -1. */
    weft_value replacement; /* Readers follow it when the graph is tidied. A dead value keeps it. */
    int64_t offset;         /* In the arena, once memory is planned; else -1. */
} weft_value_info;

/* As graph files spell them. Ends with null. */
extern const char *const weft_sharing_names[];

static inline weft_placement weft_shared_placement(weft_sharing sharing) {
    return (weft_placement){WEFT_SPLIT, 0,
                            sharing == WEFT_SHARE_VOCABULARY ? WEFT_ALIGNED : WEFT_CONTIGUOUS};
}

/* Whether a value's memory matters only during one run. */
static inline bool weft_is_transient(const weft_value_info *info) {
    return info->origin == WEFT_FROM_NODE || info->origin == WEFT_FROM_INPUT;
}

/* Whether a value may be a weight: a parameter, or an input that is not split along a sequence. */
static inline bool weft_may_be_weight(const weft_value_info *info) {
    return info->origin == WEFT_FROM_PARAMETER ||
           (info->origin == WEFT_FROM_INPUT && info->split_axis < 0);
}

typedef struct weft_named_value {
    const char *name;
    weft_value value;
} weft_named_value;

typedef struct weft_symbol {
    const char *name;
    bool sequence;
} weft_symbol;

struct weft_graph {
    struct weft_pool *pool;             /* Names, lists and formulas, shared with clones. */
    WEFT_ARRAY(weft_value_info) values; /* Entry 0 stands for WEFT_NO_VALUE. */
    WEFT_ARRAY(weft_node) nodes;
    WEFT_ARRAY(weft_value) sources;    /* Inputs, parameters and state. */
    WEFT_ARRAY(weft_value) parameters; /* Those among the sources. */
    WEFT_ARRAY(weft_named_value) outputs;
    WEFT_ARRAY(weft_symbol) symbols;

    int segments; /* See weft_graph_set_segments. */
    bool bound;   /* Symbols have sizes, and every value a type. */
    int64_t arena_bytes;

    weft_status error;
    const char *label;    /* These two go to new nodes. */
    const char *editor;   /* The pass at work. */
    bool allows_internal; /* The builder takes internal operators and attributes. */
    size_t edits;         /* Since it was cloned. */
    size_t edit_limit;    /* For WEFT_FAULT: the edit that fails; 0 for none. */
};

/* In shapes, -1 is reshape's wildcard and lower numbers are symbols. */
static inline int64_t weft_symbol_dim(size_t symbol) {
    return -2 - (int64_t)symbol;
}

static inline size_t weft_dim_symbol(int64_t dim) {
    return (size_t)(-2 - dim);
}

static inline weft_value_info *weft_info(const weft_graph *graph, weft_value value) {
    return &graph->values.items[value];
}

static inline const weft_type *weft_type_of(const weft_graph *graph, weft_value value) {
    return &graph->values.items[value].type;
}

/* The node that makes `value`, or null. */
static inline weft_node *weft_producer(const weft_graph *graph, weft_value value) {
    int32_t index = weft_info(graph, value)->producer;
    return index < 0 ? NULL : &graph->nodes.items[index];
}

/* Whether a value is a version of a state. What reads one must not move past the next update. */
static inline bool weft_is_state(const weft_graph *graph, weft_value value) {
    const weft_node *producer = weft_producer(graph, value);
    return producer ? producer->op->updates_state
                    : weft_info(graph, value)->origin == WEFT_FROM_STATE;
}

static inline bool weft_reads_state(const weft_graph *graph, const weft_node *node) {
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (weft_is_state(graph, node->in[port]))
            return true;
    return false;
}

static inline bool weft_makes_integers(const weft_graph *graph, const weft_node *node) {
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        if (node->out[port] && !weft_is_float(weft_type_of(graph, node->out[port])->dtype))
            return true;
    return false;
}

weft_status weft_graph_clone(const weft_graph *graph, weft_graph **out);

/* Keeps `status` if it is the graph's first error. Returns whether the graph is still sound. */
bool weft_graph_note(weft_graph *graph, weft_status status);

/* Counts an edit, and says whether it may go ahead. */
bool weft_graph_edit(weft_graph *graph);

/* Copies that live as long as the graph and its clones. Null, with an error noted, on failure. */
void *weft_graph_keep(weft_graph *graph, const void *data, size_t size);
const char *weft_graph_keep_text(weft_graph *graph, const char *text);
weft_attr weft_graph_keep_formula(weft_graph *graph, const weft_expr *formula);

weft_value weft_graph_add_value(weft_graph *graph, weft_value_info info);

/* A node of `op` with default attributes and no ports. */
weft_node weft_node_of(const weft_op *op);

/* Appends a node and returns its first output. Outputs that `node` has are made anew. */
weft_value weft_graph_add_node(weft_graph *graph, weft_node node);

/* Output `port` of a node, made if it was not wanted before. */
weft_value weft_graph_want(weft_graph *graph, size_t node, int port);

/* Follows pending replacements. */
weft_value weft_graph_current(const weft_graph *graph, weft_value value);

/* Applies replacements, drops what nothing needs, and puts the nodes in an order that runs. */
weft_status weft_graph_tidy(weft_graph *graph);

/* How often nodes and outputs read each value. Free the array. */
weft_status weft_graph_count_uses(const weft_graph *graph, int32_t **out);

/* For each value, the one that owns its memory: views and state versions have none. Free it. */
weft_status weft_graph_find_owners(const weft_graph *graph, weft_value **out);

/* Gives the symbols their sizes, one each, and infers all types. */
weft_status weft_graph_bind(weft_graph *graph, const int64_t *sizes);

/* The types of all of a node's outputs, and the placements that it wants for its inputs. */
typedef struct weft_typing {
    weft_type out[WEFT_MAX_OUTPUTS];
    weft_placement want[WEFT_MAX_INPUTS];
} weft_typing;
weft_status weft_node_infer(const weft_graph *graph, const weft_node *node, weft_typing *typing);

/* Infers a node's types and records them in its outputs. */
weft_status weft_node_retype(weft_graph *graph, const weft_node *node);

/* Checks structure and, once bound, types and placements. */
weft_status weft_graph_verify(const weft_graph *graph);

/* The node as `rank` runs it. The call points into the graph. */
void weft_node_call(const weft_graph *graph, const weft_node *node, int rank, int ranks,
                    weft_call *call);

/* A node's label, else its first named output, else its operator. */
const char *weft_node_label(const weft_graph *graph, const weft_node *node);

/* Says which node an error is about. */
weft_status weft_node_wrap(weft_status status, const weft_graph *graph, const weft_node *node);

#endif
