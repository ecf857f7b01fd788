/* The operator table. An operator is one entry in graph/ops/, which says everything about it that
 * is not a kernel. The build collects the entries; nothing else switches on an operator. */
#ifndef WEFT_GRAPH_OP_H
#define WEFT_GRAPH_OP_H

#include "graph/expr.h"
#include "graph/type.h"

#include <weft/graph.h>

enum { WEFT_MAX_INPUTS = 16, WEFT_MAX_OUTPUTS = 5, WEFT_MAX_ATTRS = 15 };

typedef struct weft_op weft_op;

/* Which member is set follows from the operator's weft_attr_info; the others are zero. */
typedef struct weft_attr {
    bool given;      /* False while it has its default. */
    int64_t integer; /* Also a flag, a choice's index, a dtype, or the length of `list`. */
    double real;
    const int64_t *list;
    const weft_expr *expr;
} weft_attr;

static inline weft_attr weft_attr_of(int64_t integer) {
    return (weft_attr){.given = true, .integer = integer};
}

typedef struct weft_node {
    const weft_op *op;
    const char *label;
    weft_value in[WEFT_MAX_INPUTS];
    weft_value out[WEFT_MAX_OUTPUTS]; /* The first always exists; the others only if wanted. */
    weft_attr attrs[WEFT_MAX_ATTRS];
    weft_placement target; /* Where a mover puts its value. See also graph/ops/moe_sharing.h. */
    const char *note;      /* Why a pass chose this form, for dumps and the trace; or null. */
    int overlap; /* Of a collective on the transfer queue: how many later nodes run beside it. */
    int64_t spare_offset, spare_bytes; /* The largest part of the arena that is free as it runs. */
    const char *made_by; /* The pass to roll back if this node's kernel fails; null for none. */
    bool broken;         /* WEFT_FAULT asks for a kernel that will not compile. */
} weft_node;

/* A node as one rank runs it. */
typedef struct weft_call {
    const weft_node *node;
    weft_type in[WEFT_MAX_INPUTS], out[WEFT_MAX_OUTPUTS];                       /* Local dims. */
    const weft_type *global_in[WEFT_MAX_INPUTS], *global_out[WEFT_MAX_OUTPUTS]; /* Or null. */
    weft_dtype storage[WEFT_MAX_INPUTS]; /* A parameter's stored dtype, else WEFT_DTYPE_NONE. */
    int rank, ranks;
} weft_call;

/* This rank's global positions along `axis` of input `port`. */
static inline weft_share weft_call_share(const weft_call *call, int port, int axis) {
    return weft_share_of(call->global_in[port], axis, call->rank, call->ranks);
}

/* Where a kernel reports an index outside its range, instead of using it. Zero before the run. */
typedef struct weft_fault {
    int64_t raised; /* Set to 1, or to WEFT_FAULT_STALLED. */
    int64_t index;  /* Any one of the offending indices. */
} weft_fault;

/* Any node's kernel may report that it gave up waiting on a barrier. That is no fault of an input.
 */
enum { WEFT_FAULT_STALLED = 2 };

/* Host memory for a reference: contiguous tensors in the dtypes of the call. */
typedef struct weft_buffers {
    const void *in[WEFT_MAX_INPUTS];
    void *out[WEFT_MAX_OUTPUTS];
    weft_fault *fault;
} weft_buffers;

typedef struct weft_cost {
    int64_t flops, bytes;
} weft_cost;

/* What an integer input may hold, so that checks can make one up. */
typedef struct weft_index_range {
    int64_t limit;       /* Every element is below this. */
    bool takes_none;     /* Or it is -1. */
    bool in_sequence;    /* Packed keys: it must also lie within its query's own sequence. */
    bool is_group_sizes; /* Instead, the elements add up to at most `limit`. */
} weft_index_range;

/* A sharding rule sees the global types with the inputs' present placements. It says which
 * placements it wants for the inputs and which the outputs then have; all start as replicated. */
typedef struct weft_sharding {
    const weft_node *node;
    const weft_type *in, *out;
    weft_placement want[WEFT_MAX_INPUTS], result[WEFT_MAX_OUTPUTS];
} weft_sharding;

/* A gradient rule appends the nodes that give the gradients of one node's inputs. The graph is
 * bound and not yet sharded. */
typedef struct weft_gradient {
    weft_graph *graph;
    weft_node node;                  /* A copy, which stays valid while the graph grows. */
    size_t index;                    /* The node's, for weft_graph_want. */
    weft_value dy[WEFT_MAX_OUTPUTS]; /* In each output's type. Some may be absent, never all. */
    bool wanted[WEFT_MAX_INPUTS];    /* At least one is. */
    /* The results, in the inputs' shapes; absent for zero. Each has its input's dtype or f32, and
     * must be f32 if it sums over tokens, because ranks then add up their parts. */
    weft_value dx[WEFT_MAX_INPUTS];
} weft_gradient;

/* How `glu`, and a product fused with one, find the gate and the up channel of output column f. */
typedef enum weft_pairing {
    WEFT_UNPAIRED,
    WEFT_HALVES,      /* f and F + f. */
    WEFT_INTERLEAVED, /* 2f and 2f + 1. */
} weft_pairing;

/* An elementwise job: y[i...] = expr(operand[offset + strides . i...], ...), y contiguous. */
typedef struct weft_map {
    weft_expr expr;
    weft_dtype dtype; /* A float. */
    int rank;         /* At least 1. weft_call_map merges axes, so it is seldom above 2. */
    int64_t dims[WEFT_MAX_RANK + 1];
    int operand_count; /* May be 0. */
    struct weft_map_operand {
        int port;
        weft_dtype dtype;                   /* A float, or one of 8 bits. */
        int64_t offset;                     /* This and the strides count elements. */
        int64_t strides[WEFT_MAX_RANK + 1]; /* The innermost is 0, 1 or 2. */
    } operands[WEFT_MAX_INPUTS];
} weft_map;

/* A copy into the first output from input `port`, or from the gathered shares (WEFT_GATHERED). */
typedef struct weft_piece {
    int port;
    weft_block block;
} weft_piece;
enum { WEFT_GATHERED = -1 };
typedef WEFT_ARRAY(weft_piece) weft_pieces;

typedef enum weft_collective {
    WEFT_LOCAL,
    WEFT_ALL_GATHER, /* Into a staging buffer if the call has pieces, else into the output. */
    WEFT_ALL_REDUCE,
    WEFT_EXCHANGE, /* Each rank sends each other one the boxes of graph/ops/exchange.h. */
} weft_collective;

enum { WEFT_WHOLE = -1 };

typedef struct weft_port_info {
    const char *name;
    bool optional;
    /* For the default sharding rule: how many trailing axes must stay together, or WEFT_WHOLE. The
     * axes before them are token axes, which line up from the right, as in broadcasting. */
    int feature_axes;
    bool no_gradient; /* A float port through which none flows. */
    bool internal;    /* Only passes connect it. */
    bool steers_cost; /* The cost rule reads this tensor when a trace wants exact figures. */
} weft_port_info;

typedef enum weft_attr_kind {
    WEFT_ATTR_INT,
    WEFT_ATTR_FLAG,
    WEFT_ATTR_FLOAT,
    WEFT_ATTR_CHOICE,
    WEFT_ATTR_DTYPE,
    WEFT_ATTR_INTS,
    WEFT_ATTR_SHAPE, /* Like INTS, with symbolic dims until the graph is bound. */
    WEFT_ATTR_EXPR,
} weft_attr_kind;

typedef struct weft_attr_info {
    const char *name;
    weft_attr_kind kind;
    bool required;
    double fallback;            /* The default of a number, flag or choice. */
    const char *const *choices; /* Null-terminated. */
    bool derived;               /* The default depends on the inputs. */
    bool internal;              /* Only passes set it. */
} weft_attr_info;

struct weft_op {
    const char *name;
    weft_port_info inputs[WEFT_MAX_INPUTS], outputs[WEFT_MAX_OUTPUTS];
    weft_attr_info attrs[WEFT_MAX_ATTRS];
    bool internal;      /* Only passes add it. */
    bool is_view;       /* The output is the first input's memory, and nothing runs. */
    bool updates_state; /* The output is the next version of the first input, in its memory. */
    weft_collective collective;

    /* Checks the inputs and gives the dtype and dims of every output. */
    weft_status (*infer)(const weft_node *node, const weft_type *in, weft_type *out);
    /* Null for the default rule, which splits token axes. */
    void (*shard)(weft_sharding *sharding);
    /* Optional. Called once the inputs are placed, if an output would be partial: may replace the
     * node by others that give the right global result. `home` is where the first input lay before,
     * if it was split along an axis ahead of its last two, and otherwise replicated. */
    void (*shard_rewrite)(weft_graph *graph, weft_node node, int ranks, weft_placement home);
    /* Null if no gradient flows through the operator. Errors are noted in the graph. */
    void (*gradient)(weft_gradient *gradient);
    /* That rule ignores a seed where its output is -inf, which saves a masked copy of the seed. */
    bool masks_seeds;
    /* Optional: whether the output is just the first input. */
    bool (*is_identity)(const weft_node *node, const weft_type *x, const weft_type *y);
    /* Null for one flop per output and each tensor moved once. `in` has the ports that steer the
     * cost, or nulls, in which case the answer is an upper bound, or for shared experts a mean. */
    weft_cost (*cost)(const weft_call *call, const void *const *in);
    /* Plain float64 code, the oracle for every kernel. Null for views and changes of placement. */
    weft_status (*reference)(const weft_call *call, const weft_buffers *buffers);
    /* For operators whose kernels raise faults: the error for that index. */
    weft_status (*explain_fault)(const weft_call *call, int64_t index);
    /* For public operators with an integer input other than cu_seqlens and a cache's tables. */
    weft_index_range (*index_range)(const weft_call *call);

    /* Elementwise operators append their formula over the terms `operands` and return its result.
     * The operands are the inputs that are present, broadcast against the output. */
    int (*formula)(const weft_node *node, weft_expr *expr, const int *operands);
    /* Optional: the first input supplies two operands, from paired channels. */
    weft_pairing (*pairing)(const weft_node *node);
    /* Optional: for inputs that do not broadcast, sets the map's dims and operands and returns
     * true. Such a node is not fused. */
    bool (*custom_map)(const weft_type *in, weft_map *map);

    /* Operators that only move bytes list their copies. */
    weft_status (*pieces)(const weft_call *call, weft_pieces *pieces);
};

/* Declares `weft_op_NAME` for every operator. */
#define WEFT_OP(name) extern const weft_op weft_op_##name;
#include "generated/op_list.h"
#undef WEFT_OP

const weft_op *weft_op_find(const char *name);

/* The index of a port or attribute, or -1. */
int weft_op_input(const weft_op *op, const char *name);
int weft_op_output(const weft_op *op, const char *name);
int weft_op_attr(const weft_op *op, const char *name);

/* Refuses a node that lacks a required input. */
weft_status weft_node_check_ports(const weft_node *node);

/* An attribute as the builder would take it. */
weft_arg weft_node_attr(const weft_node *node, int index);

/* Whether all outputs are empty on this rank. */
bool weft_call_is_empty(const weft_call *call);

/* For references: rounds a whole output's values into its buffer. An absent output takes none. */
void weft_store_output(const weft_call *call, const weft_buffers *buffers, int port,
                       const double *values);

/* The job of a node whose operator has a formula. */
void weft_call_map(const weft_call *call, weft_map *map);

weft_cost weft_call_cost(const weft_call *call, const void *const *in);

/* The bytes of all inputs, as stored, and outputs. */
int64_t weft_call_bytes(const weft_call *call);

#endif
