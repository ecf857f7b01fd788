#include "models/builder.h"
#include "runtime/state.h"

const char *const weft_loss_names[] = {"loss", "balance_loss", "indexer_loss"};

void weft_build_training_inputs(weft_model_builder *builder) {
    weft_graph *graph = builder->graph;
    weft_training_values *values = &builder->training;
    int64_t bounds = builder->form.training->documents + 1;
    int64_t each_token[] = {builder->form.batch, builder->tokens, 1};
    weft_graph_set_segments(graph, builder->form.training->data_groups);
    values->keep = weft_graph_input(graph, WEFT_INPUT_KEEP, WEFT_F32, NULL, 0);
    if (bounds > 1) {
        values->document_ends =
            weft_graph_input(graph, WEFT_INPUT_DOCUMENT_ENDS, WEFT_I32, &bounds, 1);
        values->document_rows =
            weft_graph_input(graph, WEFT_INPUT_DOCUMENT_ROWS, WEFT_I32, &bounds, 1);
    }
    if (weft_build_wants(builder, WEFT_BALANCE_LOSS)) {
        values->is_real = weft_graph_input(graph, WEFT_INPUT_IS_REAL, WEFT_F32, each_token, 3);
        values->example_share =
            weft_graph_input(graph, WEFT_INPUT_EXAMPLE_SHARE, WEFT_F32, each_token, 3);
    }
}

weft_state_type weft_share_of_entry(const weft_catalog_entry *entry) {
    if (!entry->sharing)
        return (weft_state_type){WEFT_F32, 1, {weft_entry_elements(entry)}};
    return (weft_state_type){WEFT_F32,
                             entry->rank,
                             {entry->shape[0], entry->shape[1], entry->shape[2]},
                             .by_class = entry->sharing == WEFT_SHARE_VOCABULARY};
}

/* Terms take more memory than a share, but are reduced only once in a step. */
weft_value weft_gradient_state(weft_graph *graph, const char *name, const weft_catalog_entry *entry,
                               int data_groups) {
    return entry->sharing || data_groups > 1
               ? weft_graph_typed_state(graph, name, weft_share_of_entry(entry))
               : weft_graph_terms(graph, name, weft_entry_elements(entry));
}

void weft_build_gradient_sum(weft_model_builder *builder, const weft_catalog_entry *entry,
                             weft_value parameter) {
    const char *name = weft_arena_format(&builder->arena, WEFT_GRADIENT_STATE, entry->name);
    if (!name) {
        builder->status = weft_status_first(builder->status, weft_out_of_memory());
        return;
    }
    weft_value sum =
        weft_gradient_state(builder->graph, name, entry, builder->form.training->data_groups);
    weft_graph_accumulate_gradient(builder->graph, parameter, sum, builder->training.keep);
}

bool weft_build_wants(const weft_model_builder *builder, weft_loss_part part) {
    return builder->form.training && builder->form.training->has_part[part];
}

void weft_build_side_loss(weft_model_builder *builder, weft_loss_part part, weft_value term) {
    weft_value *total = &builder->training.totals[part];
    *total =
        *total ? WEFT_APPLY(builder->graph, "add", WEFT_IN("a", *total), WEFT_IN("b", term)) : term;
    builder->training.layers[part]++;
}

void weft_build_side_losses(weft_model_builder *builder) {
    const weft_training_values *values = &builder->training;
    for (int part = 0; part < WEFT_LOSS_PARTS; part++)
        if (values->totals[part])
            weft_graph_output(builder->graph, weft_loss_names[part],
                              weft_build_scaled(builder, values->totals[part],
                                                1 / (double)values->layers[part], WEFT_F32));
}
