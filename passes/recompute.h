/* What the compile driver needs to know of the pass `recompute`. */
#ifndef WEFT_PASSES_RECOMPUTE_H
#define WEFT_PASSES_RECOMPUTE_H

#include "graph/graph.h"

/* Whether any node's label names a layer, as "layers.12.attention" does. */
bool weft_has_layers(const weft_graph *graph);

#endif
