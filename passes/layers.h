/* The layers that labels name, as "layers.12.attention" does. A label may be null. */
#ifndef WEFT_PASSES_LAYERS_H
#define WEFT_PASSES_LAYERS_H

#include "graph/graph.h"

bool weft_is_in_layer(const char *label);
bool weft_share_layer(const char *a, const char *b);
bool weft_has_layers(const weft_graph *graph);

#endif
