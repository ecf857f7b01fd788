/* The inside of a plan: the graph after its passes, and each rank's program for it. */
#ifndef WEFT_RUNTIME_PLAN_H
#define WEFT_RUNTIME_PLAN_H

#include "base/table.h"
#include "runtime/context.h"
#include "runtime/state.h"
#include "runtime/weights.h"

typedef struct weft_bound_launch {
    weft_launch launch;
    size_t kernel_id;
    weft_kernel *kernel;
} weft_bound_launch;

/* One node that this rank has to execute. */
typedef struct weft_step {
    const weft_node *node;
    weft_bound_launch *launches;
    size_t launch_count, early_launches;
    weft_address weights[WEFT_MAX_INPUTS]; /* Where a port is a parameter. */
    int64_t collective_bytes;              /* Of the input, as every rank reserves it. */
    bool staged;                           /* The collective goes into scratch memory. */
    int64_t scratch_bytes;
    bool borrows_scratch; /* Its scratch memory is the node's spare part of the arena. */
    size_t awaits;        /* How many of the program's transfers end before it starts. */
    int round_count;      /* 0 unless the collective is an exchange, or comes to some. */
    weft_transfer rounds[WEFT_MAX_ROUNDS];
    int64_t constant_offset, fault_offset; /* In the program's `fixed`. */
} weft_step;

typedef struct weft_program {
    weft_step *steps;
    size_t step_count, forward_steps;
    const weft_step **transfers; /* The steps on the transfer queue. */
    size_t transfer_count;
    weft_address *homes;     /* Per value that owns memory: where the plan keeps it. */
    weft_address *addresses; /* The same during a run, which may use the caller's tensors. */
    WEFT_ARRAY(weft_memory) memories;
    weft_address arena;
    weft_address scratch[2]; /* See weft_scratch_for. */
    weft_address fixed;      /* The faults, then the constants. */
    weft_fault *faults;      /* The host's copy. */
    size_t fault_count;
    bool faults_dirty; /* The device's are not known to be zero. */
    weft_plan_usage usage;
} weft_program;

struct weft_plan {
    weft_context *context;
    weft_graph *graph;
    weft_value *owners;
    weft_arena arena;
    weft_program *programs; /* Per rank. */
    uint64_t serial;        /* In a world: the same for this plan in every process. */
    bool communicates, overlaps;
    unsigned number;      /* For the trace: which of the context's compiles made it, */
    const char *title;    /* and its name and size. Null if the driver did not make it. */
    size_t forward_nodes; /* They come first. */
    /* Per value: whether a backward call reads it from its forward call. Null without phases. */
    bool *is_saved;
    struct weft_saved *resident; /* The forward call whose values are still at their homes. */
    weft_table source_index, output_index; /* By name. */
    WEFT_ARRAY(weft_value) inputs;         /* The sources that a run is given. */
    weft_state *state;                     /* For runs that bring none. */
    struct weft_replays *replays;          /* Its CUDA graphs; see runtime/replay.h. */
    size_t *first_alike;                   /* Of an outline; see graph/alike.h. */
};

/* Which scratch memory a node uses. Collectives never overlap each other, whatever their queue. */
static inline int weft_scratch_for(const weft_plan *plan, const weft_node *node) {
    return plan->overlaps && node->op->collective;
}

/* Makes a plan from a copy of a graph that needs no more passes. If a node's kernel is why it
 * fails, `*culprit` is that node's `made_by`. The caller holds the context's turn. */
weft_status weft_plan_build(weft_context *context, const weft_graph *graph, weft_weights *weights,
                            weft_plan **out, const char **culprit);

/* An outline is a plan, for a context without devices, that only serves to count: it has one rank's
 * program at a time, and no kernels. These are weft_plan_build and weft_compile for one. */
weft_status weft_plan_outline(weft_context *context, const weft_graph *graph, weft_plan **out,
                              const char **culprit);
weft_status weft_compile_outline(weft_context *context, const weft_graph *graph,
                                 const weft_compile_options *options, weft_plan **out);

/* Makes any plan of such a context the outline of `rank`. `requests` gets each of its weights. */
weft_status weft_plan_outline_rank(weft_plan *plan, int rank, weft_weight_requests *requests);

/* Frees what the ranks' programs own, and empties them. */
void weft_plan_release_programs(weft_plan *plan);

weft_rates weft_typical_rates(const weft_context *context);

/* A state tensor's memory on each rank, allocated if it is new. */
weft_status weft_state_find(weft_state *state, const weft_context *context,
                            const weft_value_info *info, const weft_memory **shares);

#endif
