#include "passes/pass.h"

const weft_pass *const weft_pipeline[] = {
    &weft_pass_simplify,           &weft_pass_fuse_sink_sparse,
    &weft_pass_fuse_moe,           &weft_pass_local_experts,
    &weft_pass_fuse_linear_loss,   &weft_pass_autodiff,
    &weft_pass_simplify_backward,  &weft_pass_recompute,
    &weft_pass_quantise_attention, &weft_pass_context_parallel,
    &weft_pass_fuse_elementwise,   &weft_pass_schedule,
    &weft_pass_plan_memory,        NULL,
};

/* Makes `*draft` and lets the pass edit it. The edit numbered `edit_limit` fails. */
static weft_status edit_draft(const weft_pass *pass, const weft_transaction *transaction,
                              const weft_graph *graph, size_t edit_limit, weft_graph **draft) {
    WEFT_RETURN_IF(weft_graph_clone(graph, draft));
    (*draft)->editor = pass->name;
    (*draft)->allows_internal = !pass->data;
    (*draft)->edit_limit = edit_limit;
    weft_status status = pass->run(pass, *draft, &transaction->target);
    /* A builder's error comes first: what the pass returns is usually its consequence. */
    return weft_status_first(weft_status_copy((*draft)->error), status);
}

static weft_status stop_halfway(const weft_pass *pass, const weft_transaction *transaction,
                                const weft_graph *graph, size_t edits) {
    weft_graph *draft = NULL;
    weft_status status = edit_draft(pass, transaction, graph, edits / 2 + 1, &draft);
    weft_graph_destroy(draft);
    return status ? status : WEFT_FAIL(WEFT_E_COMPILE, "stopped, as WEFT_FAULT asks");
}

static void change_values(weft_graph *draft) {
    for (size_t i = 0; i < draft->outputs.count; i++) {
        weft_value y = weft_graph_current(draft, draft->outputs.items[i].value);
        weft_dtype dtype = weft_type_of(draft, y)->dtype;
        if (!weft_is_float(dtype))
            continue;
        weft_value two = WEFT_APPLY(draft, "constant", WEFT_INT("value", 2),
                                    WEFT_TEXT("dtype", weft_dtype_name(dtype)));
        y = WEFT_APPLY(draft, "mul", WEFT_IN("a", y), WEFT_IN("b", two));
        draft->outputs.items[i].value =
            WEFT_APPLY(draft, "add", WEFT_IN("a", y), WEFT_IN("b", two));
    }
}

static void break_kernels(weft_graph *draft, const weft_pass *pass) {
    for (size_t i = 0; i < draft->nodes.count; i++)
        draft->nodes.items[i].broken |= draft->nodes.items[i].made_by == pass->name;
}

weft_status weft_pass_run(const weft_pass *pass, const weft_transaction *transaction,
                          weft_graph **graph, bool *changed) {
    weft_status status = WEFT_OK;
    weft_graph *draft = NULL;
    *changed = false;
    WEFT_TRY(edit_draft(pass, transaction, *graph, 0, &draft));
    if (transaction->sabotage == WEFT_SABOTAGE_REWRITE)
        WEFT_TRY(stop_halfway(pass, transaction, *graph, draft->edits));
    if (transaction->sabotage == WEFT_SABOTAGE_VALUES)
        change_values(draft);
    if (draft->edits == 0)
        goto done;
    WEFT_TRY_IN(weft_graph_tidy(draft), "it left an invalid graph");
    WEFT_TRY_IN(weft_graph_verify(draft), "it left an invalid graph");
    if (transaction->check_values)
        WEFT_TRY(transaction->check_values(transaction->user, draft));
    if (transaction->sabotage == WEFT_SABOTAGE_KERNEL)
        break_kernels(draft, pass);

    /* The commit, which cannot fail. */
    weft_graph *old = *graph;
    *graph = draft;
    draft = old;
    *changed = true;
done:
    weft_graph_destroy(draft);
    return status;
}
