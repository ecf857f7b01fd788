#include "runtime/value_check.h"

#include "runtime/standard.h"

struct weft_value_check {
    weft_trial trial;
    weft_standard original;
    /* The original has none, so the first draft that does sets them. So does the first one whose
     * attention is quantised, for its like: 8 bits can move a gradient by any amount. */
    weft_standard gradients[2];
};

weft_status weft_value_check_create(const weft_context *context, const weft_graph *original,
                                    const weft_compile_options *options, weft_value_check **out) {
    weft_status status = WEFT_OK;
    weft_value_check *check = NULL;
    WEFT_ALLOC(check, 1);
    WEFT_TRY(weft_trial_create(context, context->ranks, original, options, &check->trial));
    WEFT_TRY(weft_standard_create(&check->trial, original, &check->original));
    *out = check;
    check = NULL;
done:
    weft_value_check_destroy(check);
    return status;
}

void weft_value_check_destroy(weft_value_check *check) {
    if (!check)
        return;
    weft_standard_release(&check->original);
    for (size_t i = 0; i < WEFT_COUNT(check->gradients); i++)
        weft_standard_release(&check->gradients[i]);
    weft_trial_release(&check->trial);
    free(check);
}

static bool has_node(const weft_graph *graph, const weft_op *op) {
    bool found = false;
    for (size_t i = 0; i < graph->nodes.count; i++)
        found |= graph->nodes.items[i].op == op;
    return found;
}

static weft_status compare(weft_standard *standard, const weft_tensor_list *got,
                           bool skips_states) {
    for (size_t i = 0; i < standard->expected.tensors.count; i++) {
        const char *name = standard->expected.tensors.items[i].name;
        const weft_tensor *result = weft_tensor_list_find(got, name);
        WEFT_EXPECT(result, WEFT_E_COMPILE, "it changed the list of outputs");
        const char *state = weft_state_subject(name);
        if (state && skips_states)
            continue;
        weft_verdict verdict;
        WEFT_RETURN_IF(weft_standard_judge(standard, result, &verdict));
        WEFT_EXPECT(verdict.error <= verdict.limit, WEFT_E_COMPILE,
                    "it changed the values of %s \"%s\" by %.3g of their size",
                    state ? "state" : "output", state ? state : name, verdict.error);
    }
    return WEFT_OK;
}

weft_status weft_value_check_run(void *check, const weft_graph *draft) {
    weft_status status = WEFT_OK;
    weft_value_check *self = check;
    const weft_trial *trial = &self->trial;
    weft_tensor_list got = {0};
    WEFT_TRY(weft_trial_run(trial, trial->reference, trial->weights, draft, &got));
    bool accumulates = has_node(draft, &weft_op_add_to_state); /* Its states then hold gradients. */
    WEFT_TRY(compare(&self->original, &got, accumulates));
    size_t originals = self->original.graph->outputs.count;
    if (draft->outputs.count == originals && !accumulates)
        goto done;
    WEFT_REQUIRE(draft->outputs.count == originals ||
                     weft_gradient_subject(draft->outputs.items[originals].name),
                 WEFT_E_COMPILE, "it changed the list of outputs");
    bool is_quantised =
        has_node(draft, &weft_op_quantise) || has_node(draft, &weft_op_quantise_blocks);
    weft_standard *gradients = &self->gradients[is_quantised];
    WEFT_TRY(gradients->graph ? compare(gradients, &got, false)
                              : weft_standard_create(trial, draft, gradients));
done:
    weft_tensor_list_release(&got);
    return status;
}
