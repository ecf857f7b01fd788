/* Random inputs for checks, the same on every run and in every process. */
#ifndef WEFT_RUNTIME_MADE_UP_H
#define WEFT_RUNTIME_MADE_UP_H

#include "graph/graph.h"

#include <weft/runtime.h>

/* Fills the zeroed tensor of a bound graph's source. Floats lie in [-1, 1), most flags are set, and
 * integers are valid for every node that reads them, directly or after a change of layout. They
 * agree with the inputs that `options` has. */
weft_status weft_make_up(const weft_graph *graph, const weft_compile_options *options,
                         weft_value source, void *data);

#endif
