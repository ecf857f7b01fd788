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

#endif
