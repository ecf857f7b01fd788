/* Whether a training would fit in memory, found on a stand-in for the model. */
#include "models/forecast.h"
#include "models/training/tensors.h"
#include "runtime/consensus.h"

#include <inttypes.h>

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
    weft_trainer trainer = weft_empty_trainer(stand_in);
    weft_micro_batch batch = {0};
    WEFT_TRY(weft_trainer_take_settings(&trainer, job->settings));
    int64_t at_once = applied >> ONE_EXAMPLE & 1 ? 1 : trainer.settings.micro_batch_size;
    int64_t rows = weft_micro_rows(stand_in, at_once, job->examples);
    weft_micro_shape shape = {rows, job->length, weft_document_room(stand_in, false, rows)};
    WEFT_TRY(weft_micro_batch_create(shape, &batch));
    weft_training_form training;
    weft_graph_form form = weft_trainer_form(&trainer, shape, true, &training);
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
    weft_trainer trainer = weft_empty_trainer(model);
    weft_custom_job job = {foresee_training, &(training_job){settings, examples, length}};
    WEFT_REQUIRE(examples > 0 && examples <= INT32_MAX && length > 0, WEFT_E_RANGE,
                 "a step cannot have %zu examples of %" PRId64 " tokens", examples, length);
    WEFT_TRY(weft_trainer_take_settings(&trainer, settings));
    int64_t rows = weft_micro_rows(model, trainer.settings.micro_batch_size, examples);
    WEFT_REQUIRE(length <= INT32_MAX / rows, WEFT_E_RANGE, "a micro-batch has too many tokens");
    job.remedies[RECOMPUTE] = trainer.settings.recompute ? NULL : "--recompute";
    job.remedies[ONE_EXAMPLE] = rows > trainer.data_groups ? "--micro-batch-size 1" : NULL;
    status = weft_model_check_custom_fit(model, &job);
done:
    dismiss(&trainer);
    return weft_fail_together(model->context, status);
}
