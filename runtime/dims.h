#ifndef WEFT_RUNTIME_DIMS_H
#define WEFT_RUNTIME_DIMS_H

#include "graph/graph.h"

#include <weft/runtime.h>

/* A verified copy of `graph` whose symbolic dims have the sizes that `options` give them. For
 * gradients, it also has the seeds as inputs. */
weft_status weft_bind_dims(const weft_graph *graph, const weft_compile_options *options,
                           weft_graph **out);

/* Gives each float output of a bound graph its seed or, if `options` has inputs, those among them.
 */
weft_status weft_add_seeds(weft_graph *graph, const weft_compile_options *options);

/* The tensor of that name, or null. */
const DLTensor *weft_find_input(const weft_compile_options *options, const char *name);

#endif
