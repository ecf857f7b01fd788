#include "models/training/checkpoint.h"
#include "models/training/histories.h"
#include "models/training/tensors.h"
#include "runtime/consensus.h"

#include <unistd.h>

static const double FIRST_F16_SCALE = 4096;

weft_graph_form weft_trainer_form(const weft_trainer *trainer, weft_micro_shape shape, bool learns,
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
    weft_graph_form form = weft_trainer_form(trainer, shape, learns, &training);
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
    WEFT_TRY(weft_trainer_take_settings(trainer, settings));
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

weft_trainer weft_empty_trainer(weft_model *model) {
    return (weft_trainer){model, .data_groups = weft_context_settings(model->context)->data_groups,
                          .lock = -1, .saved_steps = -1};
}

weft_status weft_trainer_create(weft_model *model, const weft_training *settings,
                                weft_trainer **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(model);
    WEFT_RETURN_IF(weft_model_check_context(model));
    weft_status status = WEFT_OK;
    weft_trainer *trainer = NULL;
    WEFT_ALLOC(trainer, 1);
    *trainer = weft_empty_trainer(model);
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
