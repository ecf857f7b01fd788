/* weft_check. The plan runs twice. First it runs as it was compiled, which gives its outputs. Then
 * the same nodes run with every result kept: taps go in after the passes, so that they cannot
 * change what is fused or how it is sharded. Values keep their ids through the passes, which pairs
 * them. */
#include "graph/ops/moe_node.h"
#include "passes/phases.h"
#include "runtime/dims.h"
#include "runtime/standard.h"
#include "runtime/weights.h"

#include <stdio.h>
#include <string.h>
#include <weft/check.h>

typedef struct checker {
    weft_context *context;
    weft_compile_options options;
    weft_trial trial;
    weft_weights *made_up_weights;
    weft_graph *written, *rewritten; /* Both get the taps. */
    size_t paired_values;            /* Below this, an id means the same in both. */
    size_t own_outputs;
    bool *sorted; /* Per value of `written`: see weft_find_sorted_values. */
    weft_standard standard;
    weft_tensor_list planned, tapped;
} checker;

/* Afterwards the options have every input, and weights. */
static weft_status complete_inputs(checker *c, const weft_graph *graph) {
    WEFT_RETURN_IF(weft_bind_dims(graph, &c->options, &c->written));
    if (c->options.gradients && !weft_has_seeds(c->written))
        WEFT_RETURN_IF(weft_add_seeds(c->written, &(weft_given_inputs){0}));
    WEFT_RETURN_IF(weft_trial_create(c->context, 1, c->written, &c->options, &c->trial));
    c->options.inputs = c->trial.inputs.tensors.items;
    c->options.input_count = c->trial.inputs.tensors.count;
    if (c->options.weights)
        return WEFT_OK;
    WEFT_RETURN_IF(weft_weights_create(c->context, &c->made_up_weights));
    c->options.weights = c->made_up_weights;
    return weft_weights_copy_sources(c->made_up_weights, c->trial.weights);
}

/* Repeats weft's own passes up to autodiff, so that the backward values get the plan's ids. They do
 * not if anything else edited the plan's graph before, and then only their outputs are paired. */
static weft_status differentiate(checker *c) {
    const weft_context *context = c->context;
    weft_transaction transaction = {.target = {.ranks = context->ranks,
                                               .expert_parallel = context->options.expert_parallel,
                                               .gradients = true}};
    bool same_edits = true, changed = false;
    for (const weft_stage *stage = context->stages.items;; stage++) {
        same_edits &= !stage->pass.data && !stage->sabotage;
        if (!stage->pass.data && !stage->disabled)
            WEFT_RETURN_IF(weft_pass_run(&stage->pass, &transaction, &c->written, &changed));
        if (stage->pass.run == weft_pass_autodiff.run)
            break;
    }
    if (same_edits)
        c->paired_values = c->written->values.count;
    return WEFT_OK;
}

/* Whether the rewritten graph has all of a value somewhere. Partial results show once reduced,
 * and rows that each rank sorted by expert once they are added up by token. */
static bool can_tap(const checker *c, weft_value value, weft_value twin) {
    const weft_type *type = weft_type_of(c->rewritten, twin);
    return weft_producer(c->rewritten, twin) && !weft_is_state(c->rewritten, twin) &&
           (type->placement.spread == WEFT_REPLICATED ||
            (type->placement.spread == WEFT_SPLIT && !c->sorted[value])) &&
           weft_same_shape(type, weft_type_of(c->written, value));
}

static const char *tap_name(const checker *c, weft_value value) {
    return weft_graph_format(c->written, WEFT_HIDDEN_PREFIX "%d", value);
}

static weft_status add_tap(checker *c, weft_value value) {
    if (!value || (size_t)value >= c->paired_values || (size_t)value >= c->rewritten->values.count)
        return WEFT_OK;
    weft_value twin = weft_graph_current(c->rewritten, value);
    if (!can_tap(c, value, twin))
        return WEFT_OK;
    const char *name = tap_name(c, value);
    WEFT_RETURN_IF(weft_status_copy(c->written->error));
    WEFT_RETURN_IF(WEFT_PUSH(&c->written->outputs, (weft_named_value){name, value}));
    return WEFT_PUSH(&c->rewritten->outputs, (weft_named_value){name, twin});
}

static weft_status add_taps(checker *c) {
    c->own_outputs = c->written->outputs.count;
    WEFT_RETURN_IF(weft_find_sorted_values(c->written, &c->sorted));
    for (size_t i = 0; i < c->written->nodes.count; i++) {
        const weft_node *node = &c->written->nodes.items[i];
        for (int port = 0; port < WEFT_MAX_OUTPUTS && !node->op->is_view; port++)
            WEFT_RETURN_IF(add_tap(c, node->out[port]));
    }
    c->rewritten->arena_bytes = 0;
    for (size_t value = 0; value < c->rewritten->values.count; value++)
        c->rewritten->values.items[value].offset = -1;
    return WEFT_OK;
}

/* Makes the reference read the plan's version of a float, through any views, if it was tapped. */
static weft_status read_from_plan(checker *c, weft_value *read) {
    weft_graph *graph = c->written;
    if (!*read || !weft_is_float(weft_type_of(graph, *read)->dtype))
        return WEFT_OK;
    for (weft_node *node; (node = weft_producer(graph, *read)) && node->op->is_view;)
        read = &node->in[0];
    const char *tap = tap_name(c, *read);
    const char *name = weft_graph_format(graph, WEFT_GIVEN_PREFIX "%zu", graph->sources.count);
    WEFT_RETURN_IF(weft_status_copy(graph->error));
    const weft_tensor *tapped = weft_tensor_list_find(&c->tapped, tap);
    if (!tapped)
        return WEFT_OK;
    *read = weft_graph_add_value(graph, (weft_value_info){.name = name,
                                                          .origin = WEFT_FROM_INPUT,
                                                          .type = *weft_type_of(graph, *read),
                                                          .split_axis = -1,
                                                          .producer = -1,
                                                          .offset = -1});
    WEFT_RETURN_IF(weft_status_copy(graph->error));
    WEFT_RETURN_IF(WEFT_PUSH(&graph->sources, *read));
    return weft_tensor_list_add(&c->trial.inputs, name, tapped->tensor);
}

/* One rounding can change which keys or experts are chosen, and then all that follows. So both
 * sides choose from the plan's numbers, which are judged where they are made. */
static weft_status share_grounds_of_choices(checker *c) {
    for (size_t i = 0; i < c->written->nodes.count; i++) {
        weft_node *node = &c->written->nodes.items[i];
        for (int port = 0; port < WEFT_MAX_INPUTS && weft_makes_integers(c->written, node); port++)
            WEFT_RETURN_IF(read_from_plan(c, &node->in[port]));
    }
    return WEFT_OK;
}

/* One comparison. Its place is the node's in the written graph; state and inputs come last. */
typedef struct finding {
    size_t output, place;
    weft_verdict verdict;
    bool only_as_planned;
} finding;

static bool differs(const weft_verdict *verdict) {
    return verdict->error > verdict->limit;
}

static bool matters_more(const finding *a, const finding *b) {
    if (differs(&a->verdict) != differs(&b->verdict))
        return differs(&a->verdict);
    return differs(&a->verdict) ? a->place < b->place : a->verdict.error > b->verdict.error;
}

static weft_status judge(checker *c, size_t output, finding *out) {
    const char *name = c->standard.expected.tensors.items[output].name;
    const weft_tensor *tapped = weft_tensor_list_find(&c->tapped, name);
    const weft_tensor *planned = weft_tensor_list_find(&c->planned, name);
    WEFT_EXPECT(tapped, WEFT_E_COMPILE, "the passes lost the output \"%s\"", name);
    *out = (finding){.output = output, .place = SIZE_MAX};
    if (output < c->written->outputs.count)
        out->place =
            (size_t)weft_info(c->written, c->written->outputs.items[output].value)->producer;
    WEFT_RETURN_IF(weft_standard_judge(&c->standard, tapped, &out->verdict));
    if (!planned || differs(&out->verdict))
        return WEFT_OK;
    WEFT_RETURN_IF(weft_standard_judge(&c->standard, planned, &out->verdict));
    out->only_as_planned = differs(&out->verdict);
    return WEFT_OK;
}

static void describe(const checker *c, const finding *found, weft_check_result *result) {
    const char *tensor = c->standard.expected.tensors.items[found->output].name;
    const char *state = weft_state_subject(tensor);
    const char *label = tensor = state ? state : tensor, *op = state ? "state" : "input";
    if (found->place != SIZE_MAX) {
        const weft_node *node = &c->written->nodes.items[found->place];
        label = weft_node_label(c->written, node);
        op = node->op->name;
        for (int port = 0; port < WEFT_MAX_OUTPUTS && found->output >= c->own_outputs; port++)
            if (node->out[port] == c->written->outputs.items[found->output].value)
                tensor = node->op->outputs[port].name;
    }
    snprintf(result->node, sizeof result->node, "%s", label);
    snprintf(result->op, sizeof result->op, "%s", op);
    snprintf(result->tensor, sizeof result->tensor, "%s", tensor);
    result->differs = differs(&found->verdict);
    result->only_as_planned = found->only_as_planned;
    result->error = found->verdict.error;
    result->limit = found->verdict.limit;
    result->index = found->verdict.index;
    result->got = found->verdict.got;
    result->expected = found->verdict.expected;
}

static weft_status compare(checker *c, weft_check_result *result) {
    weft_check_result whole = {.size = result->size,
                               .compared = (int64_t)c->standard.expected.tensors.count};
    finding chosen = {0};
    for (size_t output = 0; output < (size_t)whole.compared; output++) {
        finding next;
        WEFT_RETURN_IF(judge(c, output, &next));
        if (output == 0 || matters_more(&next, &chosen))
            chosen = next;
    }
    if (whole.compared)
        describe(c, &chosen, &whole);
    memcpy(result, &whole, whole.size < sizeof whole ? whole.size : sizeof whole);
    return WEFT_OK;
}

static weft_status run_as_planned(checker *c, const weft_graph *graph) {
    weft_status status = WEFT_OK;
    weft_plan *plan = NULL;
    WEFT_TRY(weft_compile(c->context, graph, &c->options, &plan));
    WEFT_TRY(weft_trial_run_plan(&c->trial, plan, &c->planned));
    WEFT_TRY(weft_graph_clone(plan->graph, &c->rewritten));
done:
    weft_plan_destroy(plan);
    return status;
}

weft_status weft_check(weft_context *context, const weft_graph *graph,
                       const weft_compile_options *options, weft_check_result *result) {
    WEFT_NEED(context && graph && result);
    weft_status status = WEFT_OK;
    checker c = {.context = context};
    WEFT_REQUIRE(result->size >= sizeof result->size, WEFT_E_INVALID,
                 "result: set the member size to the size of the struct");
    WEFT_TRY(weft_options_read(&c.options, sizeof c.options, options));
    WEFT_TRY(complete_inputs(&c, graph));
    WEFT_TRY(run_as_planned(&c, graph));
    c.paired_values = c.written->values.count;
    if (c.options.gradients)
        WEFT_TRY(differentiate(&c));
    WEFT_TRY(add_taps(&c));
    WEFT_TRY(weft_trial_run(&c.trial, context, c.options.weights, c.rewritten, &c.tapped));
    WEFT_TRY(share_grounds_of_choices(&c));
    WEFT_TRY_IN(weft_standard_create(&c.trial, c.written, &c.standard), "on the reference");
    WEFT_TRY(compare(&c, result));
done:
    free(c.sorted);
    weft_tensor_list_release(&c.planned);
    weft_tensor_list_release(&c.tapped);
    weft_standard_release(&c.standard);
    weft_graph_destroy(c.rewritten);
    weft_graph_destroy(c.written);
    weft_weights_destroy(c.made_up_weights);
    weft_trial_release(&c.trial);
    return status;
}
