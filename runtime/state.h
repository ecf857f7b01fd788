/* State that lives across runs, such as a KV cache. Models use this header; it is not installed. */
#ifndef WEFT_RUNTIME_STATE_H
#define WEFT_RUNTIME_STATE_H

#include <weft/runtime.h>

typedef struct weft_state weft_state;

/* Declares a state tensor, which starts as zeros. Context parallelism deals `split_axis` out to the
 * ranks in contiguous shares; -1 replicates it. A run's input of this name overwrites the state,
 * and an output that is a version of it reads it back. */
weft_value weft_graph_state(weft_graph *graph, const char *name, weft_dtype dtype,
                            const int64_t *shape, int rank, int split_axis);

/* A state that goes with a weight, such as an optimizer's. */
typedef struct weft_state_type {
    weft_dtype dtype;
    int rank;
    int64_t dims[4];
    int split_axis;
    bool by_class; /* That axis is cut where a shared vocabulary is. */
} weft_state_type;

weft_value weft_graph_typed_state(weft_graph *graph, const char *name, weft_state_type type);

/* Declares an f32 vector of which each rank holds a term. Ranks add them up when it is read. */
weft_value weft_graph_terms(weft_graph *graph, const char *name, int64_t length);

/* Has each run add the gradient of `parameter` to an f32 state with as many elements, instead of
 * giving it as an output. That starts from zeros if the f32 scalar `keep` is 0, and from what it
 * held if it is 1. */
void weft_graph_accumulate_gradient(weft_graph *graph, weft_value parameter, weft_value sum,
                                    weft_value keep);

/* Promises that all sequences are packed, and that cutting the sequence dim into `segments` equal
 * parts cuts none of them. Each part then goes to ranks of its own; `segments` divides the ranks.
 */
void weft_graph_set_segments(weft_graph *graph, int segments);

/* Holds state tensors by name. The first plan to run with one fixes its shape. */
weft_status weft_state_create(weft_context *context, weft_state **out);
void weft_state_destroy(weft_state *state);

/* weft_plan_run on `state`, which several plans may share, instead of the plan's own. */
weft_status weft_plan_run_on(weft_plan *plan, weft_state *state, const weft_tensor *inputs,
                             size_t input_count, const weft_tensor *outputs, size_t output_count);

/* The same for a run that would leave the state torn: a cancellation waits for the next call. Not
 * so in a world, where it may mean that a process is lost. */
weft_status weft_plan_run_whole(weft_plan *plan, weft_state *state, const weft_tensor *inputs,
                                size_t input_count, const weft_tensor *outputs,
                                size_t output_count);

/* What this process's first rank holds. */
int64_t weft_state_bytes(const weft_state *state);

enum { WEFT_PAGE_RANK = 3, WEFT_SLOT_AXIS = 2 };

/* A state [pages,heads,slots,width], whose slots divide evenly among the ranks. It grows, and
 * serves a plan that declares any number of pages, so a run must name only those that exist. */
typedef struct weft_paged_tensor {
    const char *name;
    weft_dtype dtype;
    int64_t page_shape[WEFT_PAGE_RANK];
} weft_paged_tensor;

/* Makes plans read a parameter where the state `tensor` starts, so that runs can update it. Plans
 * must declare it with that dtype as its storage. It keeps its source, for checking passes. */
weft_status weft_weights_redirect(weft_weights *weights, const char *parameter,
                                  const weft_state *state, const char *tensor);

/* In a world, all processes make the calls below together. */

/* Adds a tensor of zeros. One that is not split is a vector. */
weft_status weft_state_declare(weft_state *state, const char *name, weft_state_type given);

/* Some elements within one row of such a tensor. A row has the axes from the split one on. */
typedef struct weft_state_span {
    const char *name;
    int64_t row, first, count;
} weft_state_span;

/* Whether a rank of this process holds any of it. If none does, writing reads no data. */
bool weft_state_holds(const weft_state *state, weft_state_span span);

/* Every process gives the whole span, or room for it. Only the one with rank 0 receives it. */
weft_status weft_state_write(weft_state *state, weft_state_span span, const void *data);
weft_status weft_state_read(weft_state *state, weft_state_span span, void *out);

/* Gives the tensors at least `pages`, of which the new ones are zeros. Nothing leaves its device.
 * They have equally many, also after a failure, which gives back what it took. */
weft_status weft_state_grow(weft_state *state, const weft_paged_tensor *tensors, size_t count,
                            int64_t pages);
weft_status weft_state_copy_page(weft_state *state, const weft_paged_tensor *tensors, size_t count,
                                 int32_t to, int32_t from);

/* Between whole pages, one after another on the host, and the ranks' shares. Only the process that
 * has rank 0 receives them. */
weft_status weft_state_fetch(weft_state *state, const weft_paged_tensor *tensor,
                             const int32_t *pages, int64_t count, void *out);
weft_status weft_state_store(weft_state *state, const weft_paged_tensor *tensor,
                             const int32_t *pages, int64_t count, const void *data);

#endif
