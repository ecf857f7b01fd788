#include "runtime/value_check.h"

#include "graph/gradient.h"
#include "runtime/dims.h"
#include "runtime/plan.h"
#include "runtime/weights.h"

#include <math.h>

/* For state as outputs. Neither a name of the user's nor a gradient's can start like this. */
static const char state_prefix[] = WEFT_GRADIENT_PREFIX WEFT_GRADIENT_PREFIX;

typedef struct results {
    WEFT_ARRAY(weft_tensor) tensors;
    weft_arena arena;
} results;

struct weft_value_check {
    weft_context *context;
    weft_weights *weights;
    results inputs, expected;
    size_t original_outputs; /* The first of `expected`. The gradients follow. */
    double tolerance;
};

/* Appends a zeroed host tensor. */
static weft_status add_tensor(results *list, const char *name, const weft_type *type) {
    const weft_type *kept = weft_arena_copy(&list->arena, type, sizeof *type);
    void *data = weft_arena_alloc(&list->arena, (size_t)weft_type_bytes(type));
    name = weft_arena_format(&list->arena, "%s", name);
    if (!kept || !data || !name)
        return weft_out_of_memory();
    return WEFT_PUSH(&list->tensors, (weft_tensor){name, weft_host_tensor(kept, data)});
}

static void release_results(results *list) {
    free(list->tensors.items);
    weft_arena_release(&list->arena);
}

/* Floats are spread over [-1, 1) and flags are set. Integers stay 0, which is a valid index. */
static void make_up(const weft_type *type, void *data, unsigned short seed) {
    unsigned short random[3] = {0x330E, seed, 0x1234};
    for (int64_t i = 0, count = weft_elements(type); i < count; i++)
        if (weft_is_float(type->dtype) || type->dtype == WEFT_BOOL)
            weft_store(type->dtype, data, i,
                       type->dtype == WEFT_BOOL ? 1 : 2 * erand48(random) - 1);
}

static weft_status supply(weft_value_check *check, const weft_value_info *info,
                          const weft_compile_options *options) {
    bool parameter = info->origin == WEFT_FROM_PARAMETER;
    const DLTensor *given = weft_find_input(options, info->name);
    if (parameter && options->weights)
        return WEFT_OK;
    if (!parameter && given && given->data && weft_tensor_on_host(given))
        return WEFT_PUSH(&check->inputs.tensors, (weft_tensor){info->name, *given});
    WEFT_RETURN_IF(add_tensor(&check->inputs, info->name, &info->type));
    const DLTensor *made = &check->inputs.tensors.items[check->inputs.tensors.count - 1].tensor;
    make_up(&info->type, made->data, (unsigned short)check->inputs.tensors.count);
    return parameter ? weft_weights_add(check->weights, info->name, made, 1, 0) : WEFT_OK;
}

/* Makes the last version of every state an output, so that it is compared too. */
static weft_status expose_state(weft_graph *graph) {
    weft_status status = WEFT_OK;
    for (size_t i = 0; i < graph->sources.count && !status; i++) {
        weft_value value = graph->sources.items[i];
        if (weft_info(graph, value)->origin != WEFT_FROM_STATE)
            continue;
        /* A plan reads a state from its memory, so the first version will do. */
        weft_text name = {0};
        weft_text_printf(&name, "%s%s", state_prefix, weft_info(graph, value)->name);
        weft_named_value output = {weft_graph_keep_text(graph, name.items), value};
        weft_text_release(&name);
        status = output.name ? WEFT_PUSH(&graph->outputs, output) : weft_out_of_memory();
    }
    return status;
}

static weft_status evaluate(const weft_value_check *check, const weft_graph *graph, results *out) {
    weft_status status = WEFT_OK;
    weft_graph *exposed = NULL;
    weft_plan *plan = NULL;
    const char *culprit = NULL;
    WEFT_TRY(weft_graph_clone(graph, &exposed));
    WEFT_TRY(expose_state(exposed));
    for (size_t i = 0; i < exposed->nodes.count; i++)
        exposed->nodes.items[i].broken = false;
    WEFT_TRY(weft_plan_build(check->context, exposed, check->weights, &plan, &culprit));
    for (size_t i = 0; i < exposed->outputs.count; i++)
        WEFT_TRY(add_tensor(out, exposed->outputs.items[i].name,
                            weft_type_of(exposed, exposed->outputs.items[i].value)));
    WEFT_TRY(weft_plan_run(plan, check->inputs.tensors.items, check->inputs.tensors.count,
                           out->tensors.items, out->tensors.count));
done:
    weft_plan_destroy(plan);
    weft_graph_destroy(exposed);
    return status;
}

/* Passes may move roundings, so the coarsest float in the graph sets how far results may move. */
static double tolerance_of(const weft_graph *graph) {
    double tolerance = 1e-4;
    for (size_t value = 0; value < graph->values.count; value++) {
        weft_dtype dtype = graph->values.items[value].type.dtype;
        tolerance = fmax(tolerance, dtype == WEFT_BF16 ? 5e-2 : dtype == WEFT_F16 ? 1e-2 : 0);
    }
    return tolerance;
}

weft_status weft_value_check_create(const weft_context *context, const weft_graph *original,
                                    const weft_compile_options *options, weft_value_check **out) {
    weft_status status = WEFT_OK;
    weft_value_check *check = NULL;
    WEFT_ALLOC(check, 1);
    check->tolerance = tolerance_of(original);
    WEFT_TRY(weft_context_create_reference(context, &check->context));
    WEFT_TRY(weft_weights_create(check->context, &check->weights));
    if (options->weights)
        WEFT_TRY(weft_weights_copy_sources(check->weights, options->weights));
    for (size_t i = 0; i < original->sources.count; i++)
        WEFT_TRY(supply(check, weft_info(original, original->sources.items[i]), options));
    WEFT_TRY(evaluate(check, original, &check->expected));
    check->original_outputs = check->expected.tensors.count;
    *out = check;
    check = NULL;
done:
    weft_value_check_destroy(check);
    return status;
}

void weft_value_check_destroy(weft_value_check *check) {
    if (!check)
        return;
    weft_weights_destroy(check->weights);
    weft_context_destroy(check->context);
    release_results(&check->inputs);
    release_results(&check->expected);
    free(check);
}

static weft_status compare(const weft_tensor *expected, const weft_tensor *got, double tolerance) {
    weft_type type;
    WEFT_RETURN_IF(weft_type_of_tensor(&expected->tensor, &type));
    double error = 0, size = 0;
    for (int64_t i = 0, count = weft_elements(&type); i < count; i++) {
        double was = weft_load(type.dtype, expected->tensor.data, i),
               now = weft_load(type.dtype, got->tensor.data, i);
        size += isfinite(was) ? was * was : 0;
        /* What was NaN was undefined, and a fusion that keeps more precision may define it. */
        if (was != now && !isnan(was))
            error += (now - was) * (now - was);
    }
    size = size ? size : (double)weft_elements(&type); /* Beside zeros, errors are absolute. */
    size_t skip = sizeof state_prefix - 1;
    const char *state =
        strncmp(expected->name, state_prefix, skip) == 0 ? expected->name + skip : NULL;
    WEFT_EXPECT(sqrt(error) <= (weft_is_float(type.dtype) ? tolerance * sqrt(size) : 0),
                WEFT_E_COMPILE, "it changed the values of %s \"%s\" by %.3g of their norm",
                state ? "state" : "output", state ? state : expected->name, sqrt(error / size));
    return WEFT_OK;
}

static const weft_tensor *find_result(const results *list, const char *name) {
    for (size_t i = 0; i < list->tensors.count; i++)
        if (strcmp(list->tensors.items[i].name, name) == 0)
            return &list->tensors.items[i];
    return NULL;
}

/* The original has no gradients, so those of the first draft that has them are the standard. */
static weft_status adopt_gradients(weft_value_check *check, const results *got) {
    for (size_t i = 0; i < got->tensors.count; i++) {
        const weft_tensor *result = &got->tensors.items[i];
        weft_type type;
        if (!weft_gradient_subject(result->name) || find_result(&check->expected, result->name))
            continue;
        WEFT_RETURN_IF(weft_type_of_tensor(&result->tensor, &type));
        WEFT_RETURN_IF(add_tensor(&check->expected, result->name, &type));
        memcpy(find_result(&check->expected, result->name)->tensor.data, result->tensor.data,
               (size_t)weft_type_bytes(&type));
    }
    return WEFT_OK;
}

weft_status weft_value_check_run(void *check, const weft_graph *draft) {
    weft_status status = WEFT_OK;
    weft_value_check *self = check;
    results got = {0};
    WEFT_TRY(evaluate(self, draft, &got));
    WEFT_TRY(adopt_gradients(self, &got));
    WEFT_REQUIRE(got.tensors.count == self->original_outputs ||
                     got.tensors.count == self->expected.tensors.count,
                 WEFT_E_COMPILE, "it changed the list of outputs");
    for (size_t i = 0; i < got.tensors.count; i++) {
        const weft_tensor *expected = &self->expected.tensors.items[i];
        const weft_tensor *result = find_result(&got, expected->name);
        WEFT_REQUIRE(result, WEFT_E_COMPILE, "it changed the list of outputs");
        WEFT_TRY(compare(expected, result, self->tolerance));
    }
done:
    release_results(&got);
    return status;
}
