#include "passes/layers.h"

#include <string.h>

/* The length of a label up to the end of its first dot-separated number, or 0 if it has none. */
static size_t layer_length(const char *label) {
    for (const char *part = label; part;) {
        size_t length = strcspn(part, ".");
        if (length > 0 && strspn(part, "0123456789") == length)
            return (size_t)(part - label) + length;
        part = part[length] ? part + length + 1 : NULL;
    }
    return 0;
}

bool weft_is_in_layer(const char *label) {
    return layer_length(label) > 0;
}

bool weft_has_layers(const weft_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (weft_is_in_layer(graph->nodes.items[i].label))
            return true;
    return false;
}

bool weft_share_layer(const char *a, const char *b) {
    size_t length = layer_length(a);
    return length > 0 && length == layer_length(b) && strncmp(a, b, length) == 0;
}
