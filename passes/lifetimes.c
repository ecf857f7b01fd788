#include "passes/lifetimes.h"

static void use_until(size_t *last_use, size_t node) {
    *last_use = *last_use == SIZE_MAX || node > *last_use ? node : *last_use;
}

void weft_find_last_uses(const weft_graph *graph, const weft_value *owners, size_t *last_uses) {
    for (size_t value = 0; value < graph->values.count; value++)
        last_uses[value] = SIZE_MAX;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const weft_node *node = &graph->nodes.items[i];
        for (int port = 0; port < WEFT_MAX_INPUTS; port++)
            use_until(&last_uses[owners[node->in[port]]], i + (size_t)node->overlap);
        for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
            use_until(&last_uses[owners[node->out[port]]], i + (size_t)node->overlap);
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        last_uses[owners[graph->outputs.items[i].value]] = SIZE_MAX;
}
