#include "passes/autodiff_sums.h"

#include "graph/gradient.h"
#include "graph/ops/zeros.h"

static void add_to_total(weft_graph *graph, weft_gradient_sum *sum, weft_value part) {
    if (!sum->total) {
        sum->total = part;
        return;
    }
    weft_formula f = {.graph = graph};
    int total = weft_formula_read(&f, sum->total);
    total = weft_expr_binary(&f.expr, WEFT_TERM_ADD, total, weft_formula_read(&f, part));
    sum->total = weft_formula_map(&f, total, WEFT_F32);
}

void weft_gradient_sum_add(weft_graph *graph, weft_gradient_sum *sum, weft_value part) {
    const weft_node *maker = weft_producer(graph, part);
    if (maker && maker->op == &weft_op_pad)
        weft_graph_note(graph, WEFT_PUSH(&sum->pads, part));
    else
        add_to_total(graph, sum, part);
}

/* Takes out the pad along `axis` that starts first at or after `from`. False if there is none. */
static bool take_next_pad(const weft_graph *graph, weft_gradient_sum *sum, int axis, int64_t from,
                          weft_node *next) {
    weft_value *best = NULL;
    for (size_t i = 0; i < sum->pads.count; i++) {
        const weft_node *pad = weft_producer(graph, sum->pads.items[i]);
        int64_t start = pad->attrs[WEFT_PAD_START].integer;
        if (pad->attrs[WEFT_PAD_AXIS].integer == axis && start >= from &&
            (!best || start < next->attrs[WEFT_PAD_START].integer)) {
            best = &sum->pads.items[i];
            *next = *pad;
        }
    }
    if (best)
        *best = sum->pads.items[--sum->pads.count];
    return best != NULL;
}

static weft_value joined(weft_graph *graph, weft_value a, weft_value b, int axis) {
    return a ? WEFT_APPLY(graph, "concat", WEFT_IN("a", a), WEFT_IN("b", b), WEFT_INT("axis", axis))
             : b;
}

/* Joins pads that do not overlap. So the slices that cut a value up cost no zeros and no sums. */
static weft_value join_pads(weft_graph *graph, weft_gradient_sum *sum) {
    weft_node pad = *weft_producer(graph, sum->pads.items[0]);
    int axis = (int)pad.attrs[WEFT_PAD_AXIS].integer;
    int64_t end = 0, length = pad.attrs[WEFT_PAD_LENGTH].integer;
    weft_value row = WEFT_NO_VALUE;
    while (take_next_pad(graph, sum, axis, end, &pad)) {
        int64_t start = pad.attrs[WEFT_PAD_START].integer;
        if (start > end)
            row = joined(graph, row, weft_graph_zeros_beside(graph, pad.in[0], axis, start - end),
                         axis);
        row = joined(graph, row, pad.in[0], axis);
        end = start + weft_type_of(graph, pad.in[0])->dims[axis];
    }
    return end < length
               ? joined(graph, row, weft_graph_zeros_beside(graph, row, axis, length - end), axis)
               : row;
}

weft_value weft_gradient_sum_finish(weft_graph *graph, weft_gradient_sum *sum, weft_dtype dtype) {
    while (sum->pads.count)
        add_to_total(graph, sum, join_pads(graph, sum));
    return sum->total ? weft_graph_convert(graph, sum->total, dtype) : WEFT_NO_VALUE;
}
