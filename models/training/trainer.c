#include "models/forecast.h"
#include "models/training/checkpoint.h"
#include "models/training/histories.h"
#include "models/training/tensors.h"
#include "runtime/consensus.h"

#include <unistd.h>

static const double FIRST_F16_SCALE = 4096;

static weft_graph_form form_of(const weft_trainer *trainer, weft_micro_shape shape, bool learns,
                               weft_training_form *training) {
    *training =
        (weft_training_form){trainer->trained.trains, .examples = shape.examples,
                             .documents = shape.documents, .data_groups = trainer->data_groups};
    for (int part = 0; part < WEFT_LOSS_PARTS; part++)
        training->has_part[part] = weft_loss_weight(&trainer->settings, part) > 0;
    return (weft_graph_form){.purpose = WEFT_FOR_SCORING,
                             .dtype = trainer->model->dtype,
                             .batch = shape.documents ? 1 : shape.examples,
                             .has_loss = true,
                             .has_gradients = learns,
                             .training = training};
}

weft_status weft_build_training(weft_trainer *trainer, weft_micro_shape shape, bool learns,
                                weft_graph **out) {
    weft_training_form training;
    weft_graph_form form = form_of(trainer, shape, learns, &training);
    return weft_build_model(&trainer->model->description, &trainer->model->catalog, &form, out);
}

void weft_pass_plan_release(weft_pass_plan *pass) {
    weft_plan_destroy(pass->plan);
    pass->plan = NULL;
    weft_micro_batch_release(&pass->batch);
}

weft_status weft_trainer_check_whole(const weft_trainer *trainer) {
    WEFT_EXPECT(
        !trainer->is_torn, WEFT_E_INVALID,
        "an update was cut short, so the weights are of two steps: resume from a checkpoint");
    return WEFT_OK;
}

static weft_status check_parts(const weft_trainer *trainer) {
    const weft_description *description = &trainer->model->description;
    bool has_experts = false, has_indexer = false;
    for (int64_t i = 0; i < description->layer_count; i++) {
        const weft_block *attention = &description->layers[i]->attention;
        has_experts |= description->layers[i]->feed_forward.kind == &weft_experts_feed_forward;
        has_indexer |= attention->kind->selection(attention->settings) == WEFT_OWN_SELECTION;
    }
    WEFT_EXPECT(has_experts || trainer->settings.balance_weight == 0, WEFT_E_INVALID,
                "%s has no experts, and so no balance loss", trainer->model->path);
    WEFT_EXPECT(has_indexer || trainer->settings.indexer_weight == 0, WEFT_E_INVALID,
                "%s has no indexer, and so no indexer loss", trainer->model->path);
    return WEFT_OK;
}

static weft_status take_settings(weft_trainer *trainer, const weft_training *given) {
    weft_training *settings = &trainer->settings;
    settings->size = sizeof *settings;
    WEFT_RETURN_IF(weft_training_defaults(settings));
    WEFT_RETURN_IF(weft_options_read(settings, sizeof *settings, given));
    WEFT_RETURN_IF(weft_check_training(settings));
    WEFT_RETURN_IF(check_parts(trainer));
    WEFT_RETURN_IF(weft_trained_choose(trainer->model, settings, &trainer->trained));
    settings->frozen = NULL;
    settings->frozen_count = 0;
    const char *folder = settings->folder;
    settings->folder = folder ? weft_arena_format(&trainer->arena, "%s", folder) : NULL;
    settings->data_id =
        weft_arena_format(&trainer->arena, "%s", settings->data_id ? settings->data_id : "");
    return settings->data_id && !folder == !settings->folder ? WEFT_OK : weft_out_of_memory();
}

/* A training graph may have computed parameters that no other has, so one is built first. */
static weft_status bind_weights(weft_trainer *trainer) {
    weft_graph *graph = NULL;
    WEFT_RETURN_IF(weft_build_training(trainer, (weft_micro_shape){.examples = 1}, false, &graph));
    weft_graph_destroy(graph);
    return weft_model_bind_weights(trainer->model, &trainer->weights);
}

static weft_status set_up(weft_trainer *trainer, const weft_training *settings) {
    weft_status status = WEFT_OK;
    weft_resumable saved = {0};
    WEFT_TRY(take_settings(trainer, settings));
    WEFT_TRY(bind_weights(trainer));
    if (trainer->settings.folder)
        WEFT_TRY(weft_open_training_folder(trainer, &saved));
    WEFT_TRY(weft_optimizer_create(trainer));
    WEFT_TRY(weft_histories_declare(trainer));
    if (trainer->settings.folder)
        WEFT_TRY(weft_check_checkpoint_size(trainer));
    WEFT_TRY(saved.weights ? weft_resume(trainer, &saved) : weft_load_model_weights(trainer));
    weft_training_progress *progress = &trainer->progress;
    if (trainer->model->dtype != WEFT_F16)
        progress->loss_scale = 1;
    else if (progress->loss_scale == 0)
        progress->loss_scale = FIRST_F16_SCALE;
done:
    weft_resumable_release(&saved);
    return status;
}

static weft_trainer empty_trainer(weft_model *model) {
    return (weft_trainer){model, .data_groups = weft_context_settings(model->context)->data_groups,
                          .lock = -1, .saved_steps = -1};
}

/* The graph of a micro-batch already has the weights and their gradients. */
static int64_t optimizer_bytes(const weft_trained *trained) {
    int64_t rows = 0;
    for (const weft_trained_entry *e = trained->entries;
         e < trained->entries + trained->entry_count; e++)
        rows += weft_entry_elements(e->entry) * (WEFT_OPTIMIZER_ROWS - !e->working);
    return rows * (int64_t)sizeof(float);
}

enum { RECOMPUTE, ONE_EXAMPLE }; /* The remedies. */

typedef struct training_job {
    const weft_training *settings;
    size_t examples;
    int64_t length;
} training_job;

static void dismiss(weft_trainer *trainer) {
    weft_trained_release(&trainer->trained);
    weft_arena_release(&trainer->arena);
}

/* Which weights are their own master depends on the stand-in's dtype and layout. */
static weft_status foresee_training(const void *user, unsigned applied, weft_model *stand_in) {
    weft_status status = WEFT_OK;
    const training_job *job = user;
    weft_trainer trainer = empty_trainer(stand_in);
    weft_micro_batch batch = {0};
    WEFT_TRY(take_settings(&trainer, job->settings));
    int64_t at_once = applied >> ONE_EXAMPLE & 1 ? 1 : trainer.settings.micro_batch_size;
    int64_t rows = weft_micro_rows(stand_in, at_once, job->examples);
    weft_micro_shape shape = {rows, job->length, weft_document_room(stand_in, false, rows)};
    WEFT_TRY(weft_micro_batch_create(shape, &batch));
    weft_training_form training;
    weft_graph_form form = form_of(&trainer, shape, true, &training);
    weft_compile_options options = {.inputs = batch.tensors,
                                    .input_count = batch.count,
                                    .recompute =
                                        trainer.settings.recompute || applied >> RECOMPUTE & 1};
    weft_forecast_hold(stand_in->forecast,
                       (weft_holdings){.device_bytes = optimizer_bytes(&trainer.trained)});
    status = weft_model_foresee(stand_in, (weft_forecast_phase){0}, &form, options);
done:
    weft_micro_batch_release(&batch);
    dismiss(&trainer);
    return status;
}

weft_status weft_training_check_fit(weft_model *model, const weft_training *settings,
                                    size_t examples, int64_t length) {
    WEFT_NEED(model);
    WEFT_RETURN_IF(weft_model_check_context(model));
    weft_status status = WEFT_OK;
    weft_trainer trainer = empty_trainer(model);
    weft_custom_job job = {foresee_training, &(training_job){settings, examples, length}};
    WEFT_REQUIRE(examples > 0 && examples <= INT32_MAX && length > 0, WEFT_E_RANGE,
                 "a step cannot have %zu examples of %" PRId64 " tokens", examples, length);
    WEFT_TRY(take_settings(&trainer, settings));
    int64_t rows = weft_micro_rows(model, trainer.settings.micro_batch_size, examples);
    WEFT_REQUIRE(length <= INT32_MAX / rows, WEFT_E_RANGE, "a micro-batch has too many tokens");
    job.remedies[RECOMPUTE] = trainer.settings.recompute ? NULL : "--recompute";
    job.remedies[ONE_EXAMPLE] = rows > trainer.data_groups ? "--micro-batch-size 1" : NULL;
    status = weft_model_check_custom_fit(model, &job);
done:
    dismiss(&trainer);
    return weft_fail_together(model->context, status);
}

weft_status weft_trainer_create(weft_model *model, const weft_training *settings,
                                weft_trainer **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(model);
    WEFT_RETURN_IF(weft_model_check_context(model));
    weft_status status = WEFT_OK;
    weft_trainer *trainer = NULL;
    WEFT_ALLOC(trainer, 1);
    *trainer = empty_trainer(model);
    WEFT_TRY(set_up(trainer, settings));
    *out = trainer;
    trainer = NULL;
done:
    weft_trainer_destroy(trainer);
    return weft_fail_together(model->context, status);
}

void weft_trainer_destroy(weft_trainer *trainer) {
    if (!trainer)
        return;
    weft_pass_plan_release(&trainer->learning);
    weft_pass_plan_release(&trainer->evaluating);
    weft_plan_destroy(trainer->update);
    weft_weights_destroy(trainer->weights);
    weft_state_destroy(trainer->state);
    weft_trained_release(&trainer->trained);
    weft_arena_release(&trainer->arena);
    if (trainer->lock >= 0)
        close(trainer->lock);
    free(trainer);
}

weft_status weft_trainer_set_total_steps(weft_trainer *trainer, int64_t total_steps) {
    WEFT_NEED(trainer);
    WEFT_EXPECT(total_steps > 0, WEFT_E_RANGE, "total_steps must be above 0");
    trainer->settings.total_steps = total_steps;
    return WEFT_OK;
}

weft_status weft_trainer_state(const weft_trainer *trainer, weft_training_state *state) {
    WEFT_NEED(trainer);
    weft_training_state whole = trainer->trained.counts;
    whole.steps = trainer->progress.steps;
    whole.examples = trainer->progress.examples;
    return weft_status_wrap(weft_struct_write(state, &whole, sizeof whole), "state");
}
