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

/* Holds state tensors by name. The first plan to run with one fixes its shape. */
weft_status weft_state_create(weft_context *context, weft_state **out);
void weft_state_destroy(weft_state *state);

/* weft_plan_run on `state`, which several plans may share, instead of the plan's own. */
weft_status weft_plan_run_on(weft_plan *plan, weft_state *state, const weft_tensor *inputs,
                             size_t input_count, const weft_tensor *outputs, size_t output_count);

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

/* In a world, all processes make the calls below together. */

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
