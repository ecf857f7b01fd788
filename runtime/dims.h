#ifndef WEFT_RUNTIME_DIMS_H
#define WEFT_RUNTIME_DIMS_H

#include "base/table.h"
#include "graph/graph.h"

#include <weft/runtime.h>

/* A verified copy of `graph` whose symbolic dims have the sizes that `options` give them. For
 * gradients, it also has the seeds as inputs. */
weft_status weft_bind_dims(const weft_graph *graph, const weft_compile_options *options,
                           weft_graph **out);

/* The inputs among compile options, by name. */
typedef struct weft_given_inputs {
    const weft_tensor *tensors;
    weft_table by_name;
} weft_given_inputs;

/* Release `by_name`, after a failure too. */
weft_status weft_index_inputs(const weft_compile_options *options, weft_given_inputs *out);

/* The first tensor of that name, or null. */
const DLTensor *weft_find_input(const weft_given_inputs *inputs, const char *name);

/* Gives each float output of a bound graph its seed or, if there are inputs, those among them. */
weft_status weft_add_seeds(weft_graph *graph, const weft_given_inputs *inputs);

#endif
