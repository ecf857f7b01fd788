#include "passes/placer.h"

#include "graph/ops/collective.h"

static weft_value find_copy(const weft_placer *placer, weft_value value, weft_placement placement) {
    while (value && !weft_same_placement(weft_type_of(placer->graph, value)->placement, placement))
        value = (size_t)value < placer->next.count ? placer->next.items[value] : WEFT_NO_VALUE;
    return value;
}

void weft_placer_remember(weft_placer *placer, weft_value value, weft_value copy) {
    while (placer->next.count < placer->graph->values.count)
        if (!weft_graph_note(placer->graph, WEFT_PUSH(&placer->next, WEFT_NO_VALUE)))
            return;
    if (!value || !copy || value == copy)
        return;
    placer->next.items[copy] = placer->next.items[value];
    placer->next.items[value] = copy;
}

weft_value weft_place(weft_placer *placer, weft_value value, weft_placement placement) {
    weft_value copy = find_copy(placer, value, placement);
    if (copy || !value)
        return copy;
    /* A share of a whole copy costs no message. */
    weft_value whole = find_copy(placer, value, (weft_placement){0});
    copy = weft_graph_place(placer->graph, whole ? whole : value, placement);
    weft_placer_remember(placer, value, copy);
    return copy;
}
