/* Logits, loss and gradients for a batch. */
#include "models/model.h"

#include "models/batch.h"
#include "models/feed.h"
#include "models/gradients.h"
#include "models/host_tensor.h"

#include <inttypes.h>
#include <weft/check.h>

/* A token's position is the number of unmasked ones before it. */
static weft_status feed_row(const weft_model *model, const weft_batch *given, int64_t row,
                            weft_feed *feed) {
    int64_t tokens = feed->shape[1], position = 0;
    for (int64_t column = 0; column < tokens; column++) {
        int64_t index = row * tokens + column;
        int32_t id = -1, label = WEFT_IGNORED_LABEL;
        WEFT_RETURN_IF(weft_batch_token(model, given, row, column, &id));
        if (id >= 0)
            weft_feed_set(feed, index, id, position++);
        if (column > 0)
            WEFT_RETURN_IF(weft_batch_label(model, given, row, column, &label));
        if (label != WEFT_IGNORED_LABEL)
            feed->targets[index - 1] = label;
    }
    return weft_status_wrap(weft_model_check_length(model, position), "input_ids[%" PRId64 "]",
                            row);
}

weft_graph_form weft_scoring_form(const weft_model *model, int64_t rows, bool gradients) {
    return (weft_graph_form){.purpose = WEFT_FOR_SCORING,
                             .dtype = model->dtype,
                             .batch = rows,
                             .has_loss = gradients,
                             .has_gradients = gradients};
}

/* Release the feed after a failure too. */
static weft_status feed_batch(const weft_model *model, const weft_tensor *inputs, size_t count,
                              bool gradients, weft_graph_form *form, weft_feed *feed) {
    weft_batch given = {0};
    WEFT_RETURN_IF(weft_model_check_context(model));
    WEFT_RETURN_IF(weft_batch_find(inputs, count, &given));
    WEFT_EXPECT(given.labels || !gradients, WEFT_E_NOT_FOUND,
                "tensor \"labels\" is missing, and gradients are those of the loss");
    *form = weft_scoring_form(model, given.ids->shape[0], gradients);
    form->has_key_mask = weft_batch_has_padding(&given);
    form->has_loss = given.labels != NULL;
    WEFT_RETURN_IF(weft_feed_create(form, given.ids->shape[1], 0, feed));
    for (int64_t row = 0; row < form->batch; row++)
        WEFT_RETURN_IF(feed_row(model, &given, row, feed));
    return WEFT_OK;
}

static weft_status score(weft_model *model, const weft_tensor *inputs, size_t input_count,
                         bool gradients, weft_outputs **out) {
    weft_status status = WEFT_OK;
    weft_graph_form form;
    weft_feed feed = {0};
    weft_plan *plan = NULL;
    weft_outputs *outputs = NULL;
    WEFT_TRY(feed_batch(model, inputs, input_count, gradients, &form, &feed));
    WEFT_TRY(weft_model_plan(model, &form, feed.tensors, feed.count, &plan));
    WEFT_ALLOC(outputs, 1);
    for (weft_tensor next; weft_plan_output(plan, outputs->tensors.count, &next);)
        WEFT_TRY(weft_outputs_add(outputs, next));
    WEFT_TRY(weft_plan_run(plan, feed.tensors, feed.count, outputs->tensors.items,
                           outputs->tensors.count));
    WEFT_TRY(weft_gradients_to_stored(&model->catalog, outputs));
    *out = outputs;
    outputs = NULL;
done:
    weft_outputs_destroy(outputs);
    weft_plan_destroy(plan);
    weft_feed_release(&feed);
    return status;
}

weft_status weft_model_run(weft_model *model, const weft_tensor *inputs, size_t input_count,
                           weft_outputs **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(model && (inputs || !input_count));
    return score(model, inputs, input_count, false, out);
}

weft_status weft_model_differentiate(weft_model *model, const weft_tensor *inputs,
                                     size_t input_count, weft_outputs **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(model && (inputs || !input_count));
    return score(model, inputs, input_count, true, out);
}

weft_status weft_model_check(weft_model *model, const weft_tensor *inputs, size_t input_count,
                             bool gradients, weft_check_result *result) {
    WEFT_NEED(model && (inputs || !input_count) && result);
    weft_status status = WEFT_OK;
    weft_graph_form form;
    weft_compile_options options;
    weft_feed feed = {0};
    weft_graph *graph = NULL;
    WEFT_TRY(feed_batch(model, inputs, input_count, gradients, &form, &feed));
    if (model->random_weights) /* The reference reads every rank's share. */
        WEFT_TRY(weft_catalog_draw(&model->catalog, model->seed));
    WEFT_TRY(weft_model_options_for(model, &form, feed.tensors, feed.count, &options));
    WEFT_TRY(weft_build_model(&model->description, &model->catalog, &form, &graph));
    WEFT_TRY(weft_check(model->context, graph, &options, result));
done:
    weft_graph_destroy(graph);
    weft_feed_release(&feed);
    return status;
}
