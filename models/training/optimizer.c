/* The update, as a graph. Each rank reduces, keeps and updates only its share of each tensor. */
#include "models/host_tensor.h"
#include "models/training/tensors.h"

#include <math.h>

#define SCHEDULE "schedule"
#define SQUARED_NORM "squared_norm"

enum { SCHEDULE_LENGTH = 4, STEPS_TO_DOUBLE_THE_SCALE = 1000 };

static weft_state_type optimizer_type(const weft_catalog_entry *entry) {
    weft_state_type row = weft_share_of_entry(entry);
    return (weft_state_type){WEFT_F32,
                             row.rank + 1,
                             {WEFT_OPTIMIZER_ROWS, row.dims[0], row.dims[1], row.dims[2]},
                             .split_axis = 1,
                             .by_class = row.by_class};
}

static weft_state_type working_type(const weft_catalog_entry *entry) {
    weft_state_type type = weft_share_of_entry(entry);
    type.dtype = entry->dtype;
    type.split_axis = entry->sharing ? 0 : -1;
    return type;
}

static weft_status declare_states(weft_trainer *trainer, const weft_trained_entry *trained) {
    const weft_catalog_entry *entry = trained->entry;
    WEFT_RETURN_IF(weft_state_declare(trainer->state, trained->optimizer, optimizer_type(entry)));
    if (trained->working)
        WEFT_RETURN_IF(weft_state_declare(trainer->state, trained->working, working_type(entry)));
    return weft_weights_redirect(trainer->weights, entry->name, trainer->state,
                                 trained->working ? trained->working : trained->optimizer);
}

static void add_update(weft_graph *graph, const weft_training *settings,
                       const weft_trained_entry *trained, const weft_arg inputs[3]) {
    const weft_catalog_entry *entry = trained->entry;
    weft_value state = weft_graph_typed_state(graph, trained->optimizer, optimizer_type(entry));
    weft_graph_label(graph, entry->name);
    state =
        WEFT_APPLY(graph, "adamw", WEFT_IN("state", state), inputs[0], inputs[1], inputs[2],
                   WEFT_FLOAT("beta1", settings->beta1), WEFT_FLOAT("beta2", settings->beta2),
                   WEFT_FLOAT("eps", settings->eps), WEFT_FLOAT("clip_norm", settings->clip_norm),
                   WEFT_FLOAT("weight_decay", entry->decays ? settings->weight_decay : 0),
                   WEFT_TEXT("dtype", weft_dtype_name(entry->dtype)));
    if (!trained->working)
        return;
    weft_value working = weft_graph_typed_state(graph, trained->working, working_type(entry));
    weft_value weights = weft_graph_result(graph, state, "weights");
    WEFT_APPLY(graph, "assign", WEFT_IN("state", working), WEFT_IN("x", weights));
}

static weft_status plan_update(weft_trainer *trainer) {
    weft_status status = WEFT_OK;
    const weft_trained *trained = &trainer->trained;
    weft_graph *graph = NULL;
    weft_value *gradients = NULL, total = WEFT_NO_VALUE;
    WEFT_ALLOC(gradients, trained->entry_count);
    WEFT_TRY(weft_graph_create(&graph));
    for (size_t i = 0; i < trained->entry_count; i++) {
        const weft_catalog_entry *entry = trained->entries[i].entry;
        const char *name = weft_arena_format(&trainer->arena, WEFT_GRADIENT_STATE, entry->name);
        WEFT_REQUIRE(name, WEFT_E_MEMORY, "out of memory");
        gradients[i] = weft_gradient_state(graph, name, entry, trainer->data_groups);
        weft_graph_label(graph, name);
        weft_value squares =
            WEFT_APPLY(graph, "reduce_sum", WEFT_IN("x", gradients[i]), WEFT_FLAG("squares", true));
        weft_graph_label(graph, SQUARED_NORM);
        total =
            total ? WEFT_APPLY(graph, "add", WEFT_IN("a", total), WEFT_IN("b", squares)) : squares;
    }
    weft_graph_output(graph, SQUARED_NORM, total);
    weft_value schedule =
        weft_graph_input(graph, SCHEDULE, WEFT_F32, &(int64_t){SCHEDULE_LENGTH}, 1);
    for (size_t i = 0; i < trained->entry_count; i++)
        add_update(graph, &trainer->settings, &trained->entries[i],
                   (weft_arg[]){WEFT_IN("gradient", gradients[i]), WEFT_IN(SCHEDULE, schedule),
                                WEFT_IN(SQUARED_NORM, total)});
    weft_compile_options options = {.size = sizeof options, .name = "update"};
    WEFT_TRY(weft_compile(trainer->model->context, graph, &options, &trainer->update));
done:
    weft_graph_destroy(graph);
    free(gradients);
    return status;
}

weft_status weft_optimizer_create(weft_trainer *trainer) {
    WEFT_RETURN_IF(weft_state_create(trainer->model->context, &trainer->state));
    for (size_t i = 0; i < trainer->trained.entry_count; i++)
        WEFT_RETURN_IF(declare_states(trainer, &trainer->trained.entries[i]));
    return plan_update(trainer);
}

static void adapt_loss_scale(weft_training_progress *progress, bool overflowed) {
    progress->finite_steps = overflowed ? 0 : progress->finite_steps + 1;
    if (overflowed)
        progress->loss_scale = fmax(progress->loss_scale / 2, 1);
    else if (progress->finite_steps % STEPS_TO_DOUBLE_THE_SCALE == 0)
        progress->loss_scale *= 2;
}

weft_status weft_optimizer_update(weft_trainer *trainer, weft_step_report *report) {
    const weft_training *settings = &trainer->settings;
    weft_training_progress *progress = &trainer->progress;
    double updates = (double)progress->updates + 1;
    report->learning_rate = weft_learning_rate(settings, progress->steps + 1);
    float squared_norm = 0,
          schedule[SCHEDULE_LENGTH] = {
              (float)report->learning_rate, (float)(1 / (1 - pow(settings->beta1, updates))),
              (float)(1 / (1 - pow(settings->beta2, updates))), (float)(1 / progress->loss_scale)};
    int64_t length = SCHEDULE_LENGTH;
    weft_tensor input = weft_host_tensor_of(SCHEDULE, WEFT_F32, schedule, &length, 1);
    weft_tensor output = weft_host_tensor_of(SQUARED_NORM, WEFT_F32, &squared_norm, NULL, 0);
    trainer->is_torn = true;
    WEFT_RETURN_IF(weft_plan_run_whole(trainer->update, trainer->state, &input, 1, &output, 1));
    trainer->is_torn = false;
    report->gradient_norm = sqrt((double)squared_norm) / progress->loss_scale;
    report->skipped = !isfinite(squared_norm);
    progress->steps++;
    progress->updates += !report->skipped;
    if (trainer->model->dtype == WEFT_F16)
        adapt_loss_scale(progress, report->skipped);
    return WEFT_OK;
}
