/* Compiling graphs into plans, and running them.
 *
 * Any threads may use one context at once, with the same weights and plans too. Calls that compile,
 * run or destroy take turns at its ranks, while different contexts work side by side. Destroy
 * plans, then weights, then the context, each when no call uses it. See also weft.h. */
#ifndef WEFT_RUNTIME_H
#define WEFT_RUNTIME_H

#include <weft/graph.h>
#include <weft/world.h>

/* The ranks, each with its device and thread. */
typedef struct weft_context weft_context;
/* Parameters, loaded once and shared by all plans that name them. */
typedef struct weft_weights weft_weights;
/* A graph compiled for one set of dims. */
typedef struct weft_plan weft_plan;

/* A pass of the user's. It edits a copy of the graph, which it must not keep, before weft's own
 * passes. If it leaves the graph invalid or returns an error, it is rolled back, except that
 * WEFT_E_CANCELLED ends the compile. */
typedef struct weft_user_pass {
    const char *name;
    weft_status (*run)(void *user, weft_graph *graph);
    void *user;
} weft_user_pass;

#define WEFT_UNLIMITED_MEMORY INT64_MAX

typedef enum weft_recording {
    WEFT_RECORD_EVENTS,
    WEFT_RECORD_MEMORY,  /* Events, and when each tensor of a run is in use. */
    WEFT_RECORD_NOTHING, /* Runs cost what they do without a trace. */
} weft_recording;

/* Strings and arrays are copied. The stream, the world and what `user` points at must outlive the
 * context. */
typedef struct weft_context_options {
    size_t size;

    const char *device; /* "auto" (CUDA if it works, else the CPU), "cpu", "cuda", "reference". */
    /* "host", or a card such as "sm_90a": opens no device, so plans compile but cannot run. */
    const char *target;
    const char *cache_dir; /* Default: WEFT_CACHE_DIR, else weft in the user's cache folder. */
    int64_t memory_limit;  /* Bytes per rank. Default: none. */
    /* For the checks of forecast.h: the bytes that each GPU or, on the CPU, each host has free; or
     * WEFT_UNLIMITED_MEMORY. Default: what the system reports. */
    int64_t available_memory;
    int threads; /* Per CPU rank. Default: the cores, shared among the ranks. */

    int first_ordinal; /* Rank r uses GPU first_ordinal + r. */
    void *cuda_stream; /* A CUstream of the primary context to run on, with one rank. */
    /* "checked" tries a card's kernels on first use and keeps the fastest correct ones; see
     * docs/choice.md. "newest", "other-tiles", "portable" and "plain" take that kind untried.
     * Default: WEFT_CUDA_KERNELS, else "checked". */
    const char *cuda_kernels;
    bool no_replay; /* Never replay runs as CUDA graphs; see docs/launch.md. */

    int ranks;           /* Context-parallel ranks, as threads. Default 1. */
    const char *cp_mode; /* "auto", "all-gather", "head-tail", "ring", "a2a" or "a2a+ring". */
    /* Groups of `ranks` ranks, which each take other rows of a model's batch. Default 1. */
    int data_groups;
    /* For what is larger than one device; see docs/scaling.md. Each rank holds only its share of
     * the experts, or of the embedding and the output projection. */
    bool expert_parallel, vocab_parallel;
    bool shard_weights; /* And of a model's other matrices, which it gathers for each layer. */
    /* Makes the world's processes the ranks; see world.h. `ranks` is then 0 or their number. Each
     * adds its place among the processes of its host to first_ordinal. Only rank 0 writes files. */
    weft_world *world;
    bool outputs_to_first; /* A run leaves outputs that are split among the ranks to rank 0. */
    double timeout; /* Seconds that a rank waits for another. Default: the world's, else 600. */

    const char *const *disabled_passes;
    size_t disabled_pass_count;
    const weft_user_pass *passes;
    size_t pass_count;
    const char *dump_ir; /* A folder that receives the graph after each pass, as text and DOT. */
    bool verify_passes;  /* Roll back a pass that changes values on the reference device. */
    bool strict;         /* Make any rollback or fallback an error. */

    bool trace;               /* Record events for weft_context_save_trace, */
    weft_recording recording; /* starting with these. */

    weft_log_fn log;
    /* A compile reports "compiling" in kernels, and "loading" in bytes of weights. Each may come
     * several times or not at all, and counts from 0 to its total. */
    weft_progress_fn progress;
    void *user;
} weft_context_options;

WEFT_API weft_status weft_context_create(const weft_context_options *options, weft_context **out);
WEFT_API void weft_context_destroy(weft_context *context);

/* "cpu", "cuda" or "reference": what "auto" or a target came to. */
WEFT_API const char *weft_context_device(const weft_context *context);
WEFT_API int weft_context_ranks(const weft_context *context);

/* From any thread or callback, without waiting: the compile, run or other long call that has the
 * context's turn, or else the next one, ends with WEFT_E_CANCELLED. Later calls work as usual. */
WEFT_API void weft_context_cancel(weft_context *context);

/* Chooses what a context with `trace` records from now on. It waits for a call in progress. In a
 * world it affects only this process, and the others need not call it. */
WEFT_API weft_status weft_context_record(weft_context *context, weft_recording what);

/* Writes all events so far as a Chrome trace, atomically. It also works after a failure. In a
 * world, rank 0 writes its own and those of every process that still answers. If memory
 * was recorded, its snapshot goes beside the trace, with ".memory.json" in place of ".json". */
WEFT_API weft_status weft_context_save_trace(weft_context *context, const char *path);

/* Describes what "cpu", "cuda" or "reference" offers here, or says why it is not there. */
WEFT_API weft_status weft_device_describe(const char *device, char **out);

/* Add to weights only while nothing compiles with them. */
WEFT_API weft_status weft_weights_create(weft_context *context, weft_weights **out);
WEFT_API void weft_weights_destroy(weft_weights *weights);

/* The parts are read-only file mappings, so weft may drop their pages once it has copied them. */
#define WEFT_WEIGHT_MAPPED 1U

/* Defines a parameter as host tensors joined along axis 0, of any float dtypes. A matrix may have
 * strides, which is how a transposed one is given. Matrices may also be the rows of a parameter
 * with more axes, which is how experts are stacked. The data must outlive `weights`: it is read
 * when a plan first needs it, and used in place where a kernel can. */
WEFT_API weft_status weft_weights_add(weft_weights *weights, const char *name,
                                      const DLTensor *parts, size_t count, unsigned flags);

/* A matrix [R, C] as checkpoints quantise it, in contiguous host tensors.
 *   MXFP4:     u8 codes [R, C / 2], low nibble first, and u8 exponents [R, C / 32].
 *   Block FP8: f8e4m3 codes [R, C], and a float factor for each block; the last may be short.
 * With float `codes`, the matrix is just those, as weft_weights_add takes it. */
typedef struct weft_scaled_matrix {
    DLTensor codes, scales;
    int64_t block_rows, block_columns; /* Of block FP8. */
} weft_scaled_matrix;

/* The same for quantised parts. They stay packed if the parameter's storage is their encoding; an
 * FP8 storage's block must divide theirs. With f32 storage they are widened. */
WEFT_API weft_status weft_weights_add_scaled(weft_weights *weights, const char *name,
                                             const weft_scaled_matrix *parts, size_t count,
                                             unsigned flags);

typedef struct weft_dim_size {
    const char *name;
    int64_t size;
} weft_dim_size;

typedef struct weft_compile_options {
    size_t size;
    /* Symbolic dims get their sizes from `dims` and from the shapes of `inputs`. Names that the
     * graph lacks are ignored. With verify_passes, the passes are checked on these inputs. */
    const weft_dim_size *dims;
    size_t dim_count;
    const weft_tensor *inputs;
    size_t input_count;
    weft_weights *weights; /* Needed if the graph has parameters, unless there is only a target. */
    /* Also differentiate. Each input or parameter X that wants a gradient gains the output
     * "grad.X". Float outputs Y gain an input "grad.Y", their seed, which every run must supply:
     * all of them or, if there are `inputs`, those whose seeds are among them. */
    bool gradients;
    /* With gradients: compute each layer's activations again for its backward nodes, instead of
     * keeping them. Labels name the layers: "layers.12.attention" is in "layers.12". */
    bool recompute;
    const char *name; /* What the trace calls the plan's runs, such as "decode". May be null. */
} weft_compile_options;

/* The plan does not refer to `graph` afterwards. */
WEFT_API weft_status weft_compile(weft_context *context, const weft_graph *graph,
                                  const weft_compile_options *options, weft_plan **out);
WEFT_API void weft_plan_destroy(weft_plan *plan);

/* Describe the index-th input or output, seeds and gradients included, as a host tensor with null
 * data. False past the last. The name and the shape live as long as the plan. */
WEFT_API bool weft_plan_input(const weft_plan *plan, size_t index, weft_tensor *out);
WEFT_API bool weft_plan_output(const weft_plan *plan, size_t index, weft_tensor *out);

/* Runs and waits. Tensors are whole (never sharded), contiguous, and in host or CUDA memory; those
 * already on a rank's device are used in place. Unknown inputs are ignored, and outputs may be left
 * out. No output may overlap another tensor. */
WEFT_API weft_status weft_plan_run(weft_plan *plan, const weft_tensor *inputs, size_t input_count,
                                   const weft_tensor *outputs, size_t output_count);

/* What one rank needs and does in one run. */
typedef struct weft_plan_usage {
    size_t size;
    int64_t weight_bytes, state_bytes, activation_bytes;
    int64_t sent_bytes, flops;
    int64_t nodes, kernels; /* Nodes executed, and distinct kernels. */
} weft_plan_usage;

WEFT_API weft_status weft_plan_measure(const weft_plan *plan, int rank, weft_plan_usage *usage);

#endif
