/* How long each value's memory is in use. */
#ifndef WEFT_PASSES_LIFETIMES_H
#define WEFT_PASSES_LIFETIMES_H

#include "graph/graph.h"

/* Fills in, per owner of memory, the last node during which it is in use. That is SIZE_MAX for an
 * output, and for a value that no node has. */
void weft_find_last_uses(const weft_graph *graph, const weft_value *owners, size_t *last_uses);

#endif
