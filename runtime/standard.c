#include "runtime/standard.h"

#include "graph/ops/attention.h"

#include <math.h>
#include <string.h>

/* Passes and kernels move roundings, so the coarsest float in a graph sets how far results move. */
static weft_precision precision_of(const weft_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const weft_node *node = &graph->nodes.items[i];
        if (node->op == &weft_op_attention && node->attrs[WEFT_ATTENTION_FP8].integer)
            return (weft_precision){0.2, 0x3p-8}; /* Until a pass quantises it, it is exact. */
    }
    weft_precision coarsest = {1e-4, 0x1p-20};
    for (size_t value = 0; value < graph->values.count; value++) {
        if (graph->values.items[value].type.dtype == WEFT_BF16)
            return (weft_precision){5e-2, 0x3p-10};
        if (graph->values.items[value].type.dtype == WEFT_F16)
            coarsest = (weft_precision){1e-2, 0x3p-13};
    }
    return coarsest;
}

weft_status weft_standard_create(const weft_trial *trial, const weft_graph *graph,
                                 weft_standard *out) {
    *out = (weft_standard){.trial = trial, .precision = precision_of(graph)};
    WEFT_RETURN_IF(weft_graph_clone(graph, &out->graph));
    return weft_trial_run(trial, trial->reference, trial->weights, graph, &out->expected);
}

void weft_standard_release(weft_standard *standard) {
    weft_graph_destroy(standard->graph);
    weft_tensor_list_release(&standard->expected);
    for (int shake = 0; shake < WEFT_SHAKES; shake++)
        weft_tensor_list_release(&standard->shaken[shake]);
    *standard = (weft_standard){0};
}

static bool is_shaken(const weft_graph *graph, const weft_node *node, int port) {
    const weft_value_info *info = weft_info(graph, node->in[port]);
    return weft_is_float(info->type.dtype) && !node->op->inputs[port].no_gradient &&
           (info->origin == WEFT_FROM_INPUT || info->origin == WEFT_FROM_PARAMETER) &&
           strncmp(info->name, WEFT_GIVEN_PREFIX, strlen(WEFT_GIVEN_PREFIX)) != 0;
}

static weft_status run_shaken(weft_standard *standard, int shake) {
    static const double strengths[WEFT_SHAKES] = {1, -1, 1.3, -1.3};
    weft_status status = WEFT_OK;
    const weft_trial *trial = standard->trial;
    weft_graph *graph = NULL;
    WEFT_TRY(weft_graph_clone(standard->graph, &graph));
    double factor = 1 + strengths[shake] * standard->precision.shake;
    for (size_t i = 0; i < standard->graph->nodes.count; i++)
        for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
            const weft_node *node = &standard->graph->nodes.items[i];
            if (!is_shaken(graph, node, port))
                continue;
            weft_formula f = {.graph = graph};
            int term = weft_expr_scale(&f.expr, weft_formula_read(&f, node->in[port]), factor);
            weft_value moved =
                weft_formula_map(&f, term, weft_type_of(graph, node->in[port])->dtype);
            graph->nodes.items[i].in[port] = moved;
        }
    WEFT_TRY(weft_graph_tidy(graph));
    WEFT_TRY(
        weft_trial_run(trial, trial->reference, trial->weights, graph, &standard->shaken[shake]));
done:
    weft_graph_destroy(graph);
    return status;
}

weft_verdict weft_measure_error(const DLTensor *expected, const DLTensor *got) {
    weft_dtype expected_dtype = weft_dtype_from_dlpack(expected->dtype);
    weft_dtype got_dtype = weft_dtype_from_dlpack(got->dtype);
    int64_t count = (int64_t)(weft_tensor_bytes(expected) / weft_dtype_size(expected_dtype));
    double squares = 0, size = 0, worst = 0, peak = 0;
    weft_verdict verdict = {0};
    for (int64_t i = 0; i < count; i++) {
        double was = weft_load(expected_dtype, expected->data, i);
        double now = weft_load(got_dtype, got->data, i);
        size += isfinite(was) ? was * was : 0;
        peak = isfinite(was) ? fmax(peak, fabs(was)) : peak;
        /* What was NaN was undefined, and a fusion that keeps more precision may define it. */
        if (was == now || isnan(was))
            continue;
        double off = isnan(now) ? INFINITY : fabs(now - was);
        squares += off * off;
        if (off > worst)
            verdict = (weft_verdict){.index = i, .got = now, .expected = was};
        worst = fmax(worst, off);
    }
    /* Beside zeros, errors are absolute. */
    if (worst > 0)
        verdict.error =
            fmax(sqrt(squares / (size ? size : (double)count)), worst / (peak ? peak : 1) / 2);
    return verdict;
}

/* Some results are ill-conditioned: large logits, or a gradient whose terms cancel. What a rounding
 * of the inputs does to a result shows how much. One that it upsets is itself only noise. */
static double limit_for_sensitivity(double change) {
    return isfinite(change) ? change * (change > 0.25 ? 64 : 4) : 0;
}

weft_status weft_standard_judge(weft_standard *standard, const weft_tensor *got,
                                weft_verdict *out) {
    const DLTensor *expected = &weft_tensor_list_find(&standard->expected, got->name)->tensor;
    *out = weft_measure_error(expected, &got->tensor);
    if (!weft_is_float(weft_dtype_from_dlpack(expected->dtype)))
        return WEFT_OK;
    out->limit = standard->precision.limit;
    /* A tensor with few noisy elements can come through one shake almost unchanged. */
    for (int shake = 0; shake < WEFT_SHAKES && out->error > out->limit && isfinite(out->error);
         shake++) {
        weft_tensor_list *results = &standard->shaken[shake];
        if (results->tensors.count == 0)
            WEFT_RETURN_IF(run_shaken(standard, shake));
        const DLTensor *shaken = &weft_tensor_list_find(results, got->name)->tensor;
        out->limit =
            fmax(out->limit, limit_for_sensitivity(weft_measure_error(expected, shaken).error));
    }
    return WEFT_OK;
}
