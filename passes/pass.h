/* Passes, and the manager that runs each one as a transaction. */
#ifndef WEFT_PASSES_PASS_H
#define WEFT_PASSES_PASS_H

#include "graph/graph.h"

/* How attention's operands move between ranks; see docs/parallelism.md. */
typedef enum weft_cp_mode {
    WEFT_CP_AUTO,
    WEFT_CP_ALL_GATHER,
    WEFT_CP_HEAD_TAIL,
    WEFT_CP_RING,
    WEFT_CP_A2A,
    WEFT_CP_A2A_RING,
} weft_cp_mode;

extern const char *const weft_cp_mode_names[];

/* Typical figures of one rank. They only rank the modes. */
typedef struct weft_rates {
    double flops_per_second, memory_bytes_per_second, link_bytes_per_second, message_seconds;
    double memory_bytes;
} weft_rates;

/* What passes may know of the job and the machine. */
typedef struct weft_pass_target {
    int ranks;
    weft_cp_mode cp_mode;
    bool expert_parallel, vocab_parallel; /* Share those weights, marked or not. */
    bool gradients;
    bool recompute;   /* Only with gradients. */
    bool cp_fallback; /* A mode has failed: gather all keys, whatever the window. */
    weft_rates rates;
} weft_pass_target;

typedef struct weft_pass {
    const char *name;
    bool required; /* Nothing can stand in for it, so its failure is an error. */
    /* Edits a draft of a bound graph. The manager tidies and verifies it, or throws it away. */
    weft_status (*run)(const struct weft_pass *pass, weft_graph *draft,
                       const weft_pass_target *target);
    const void *data; /* Of a user's pass. */
} weft_pass;

extern const weft_pass weft_pass_autodiff, weft_pass_simplify_backward, weft_pass_recompute;
extern const weft_pass weft_pass_quantise_attention;
extern const weft_pass weft_pass_fuse_sink_sparse, weft_pass_fuse_moe, weft_pass_fuse_linear_loss,
    weft_pass_local_experts;
extern const weft_pass weft_pass_simplify, weft_pass_context_parallel, weft_pass_fuse_elementwise,
    weft_pass_schedule, weft_pass_plan_memory;

/* weft's own passes, in order. Ends with null. */
extern const weft_pass *const weft_pipeline[];

/* What WEFT_FAULT does to a pass. */
typedef enum weft_sabotage {
    WEFT_SABOTAGE_NONE,
    WEFT_SABOTAGE_REWRITE,
    WEFT_SABOTAGE_KERNEL,
    WEFT_SABOTAGE_VALUES,
} weft_sabotage;

typedef struct weft_transaction {
    weft_pass_target target;
    weft_sabotage sabotage;
    /* Optional: refuses a draft that computes other values than the graph did. */
    weft_status (*check_values)(void *user, const weft_graph *draft);
    void *user;
} weft_transaction;

/* Runs a pass on a clone. On success `*graph` may be replaced, and `*changed` says if it was. On
 * failure the graph is untouched, and the status is the reason for the rollback. */
weft_status weft_pass_run(const weft_pass *pass, const weft_transaction *transaction,
                          weft_graph **graph, bool *changed);

#endif
