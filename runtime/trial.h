/* Runs forms of one graph on one set of inputs, and judges their results. */
#ifndef WEFT_RUNTIME_TRIAL_H
#define WEFT_RUNTIME_TRIAL_H

#include "graph/gradient.h"
#include "runtime/plan.h"

/* For outputs that only checks add. Neither a user's name nor a gradient's can start like this. */
#define WEFT_HIDDEN_PREFIX WEFT_GRADIENT_PREFIX WEFT_GRADIENT_PREFIX
#define WEFT_STATE_PREFIX WEFT_HIDDEN_PREFIX "state."
#define WEFT_GIVEN_PREFIX WEFT_HIDDEN_PREFIX "given."

/* The state that such an output holds, or null. */
const char *weft_state_subject(const char *name);

/* Host tensors by name. It starts as zeros. */
typedef struct weft_tensor_list {
    WEFT_ARRAY(weft_tensor) tensors;
    weft_table by_name;
    weft_arena arena;
} weft_tensor_list;

/* Copies the name, and borrows the tensor's shape and data. */
weft_status weft_tensor_list_add(weft_tensor_list *list, const char *name, DLTensor tensor);
const weft_tensor *weft_tensor_list_find(const weft_tensor_list *list, const char *name);
void weft_tensor_list_release(weft_tensor_list *list);

typedef struct weft_trial {
    weft_context *reference;
    weft_weights *weights; /* On the reference. */
    weft_tensor_list inputs;
} weft_trial;

/* Takes the host inputs and weights that `options` has, and makes up the rest, state included. The
 * reference has `ranks` ranks. Release the trial after a failure too. */
weft_status weft_trial_create(const weft_context *context, int ranks, const weft_graph *bound,
                              const weft_compile_options *options, weft_trial *out);
void weft_trial_release(weft_trial *trial);

/* Runs a plan, on any context, and appends all of its outputs. */
weft_status weft_trial_run_plan(const weft_trial *trial, weft_plan *plan, weft_tensor_list *out);

/* Runs a graph as it is, with no pass. The last version of each state is an output too. */
weft_status weft_trial_run(const weft_trial *trial, weft_context *context, weft_weights *weights,
                           const weft_graph *graph, weft_tensor_list *out);

#endif
