/* What an open model tells of itself, what it accepts, and its plans. */
#include "models/model.h"

#include "base/file.h"
#include "runtime/consensus.h"

#include <errno.h>
#include <inttypes.h>

weft_status weft_model_describe(const weft_model *model, char **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(model);
    if (!model->names_folder)
        return weft_description_format(&model->description, NULL, out);
    char *absolute = realpath(model->folder, NULL); /* The text may be saved anywhere. */
    if (!absolute && errno != ENOENT)
        return weft_file_error(model->folder, "find the full path");
    weft_status status =
        weft_description_format(&model->description, absolute ? absolute : model->folder, out);
    free(absolute);
    return status;
}

const char *weft_model_folder(const weft_model *model) {
    return model->folder;
}

weft_dtype weft_model_dtype(const weft_model *model) {
    return model->dtype;
}

int64_t weft_model_vocabulary_size(const weft_model *model) {
    return model->description.vocabulary;
}

int64_t weft_model_context_length(const weft_model *model) {
    return model->description.context;
}

weft_tokens weft_model_end_ids(const weft_model *model) {
    return (weft_tokens){model->description.eos, model->description.eos_count};
}

weft_status weft_model_check_context(const weft_model *model) {
    WEFT_EXPECT(model->context, WEFT_E_INVALID,
                "%s was opened without a context, so it can only be described", model->path);
    return WEFT_OK;
}

weft_status weft_model_check_id(const weft_model *model, int64_t id) {
    WEFT_EXPECT(id >= 0 && id < model->description.vocabulary, WEFT_E_RANGE,
                "id %" PRId64 " is outside the vocabulary of %s, which has ids 0 to %" PRId64, id,
                model->path, model->description.vocabulary - 1);
    return WEFT_OK;
}

weft_status weft_model_check_ids(const weft_model *model, weft_tokens tokens) {
    WEFT_EXPECT(tokens.ids || !tokens.count, WEFT_E_INVALID, "its ids are null");
    for (size_t i = 0; i < tokens.count; i++)
        WEFT_RETURN_IF(weft_model_check_id(model, tokens.ids[i]));
    return WEFT_OK;
}

weft_status weft_model_check_length(const weft_model *model, int64_t tokens) {
    WEFT_EXPECT(tokens <= model->description.context, WEFT_E_RANGE,
                "%" PRId64 " tokens exceed the context of %s, which holds %" PRId64, tokens,
                model->path, model->description.context);
    return WEFT_OK;
}

weft_status weft_model_bind_weights(weft_model *model, weft_weights **out) {
    weft_status status = WEFT_OK;
    weft_weights *weights = NULL;
    WEFT_TRY(weft_status_copy(model->no_weights));
    if (model->random_weights)
        WEFT_TRY(weft_catalog_draw_share(&model->catalog, model->seed,
                                         weft_context_share(model->context)));
    WEFT_TRY(weft_weights_create(model->context, &weights));
    WEFT_TRY(weft_catalog_bind(&model->catalog, weights));
    *out = weights;
    weights = NULL;
done:
    weft_weights_destroy(weights);
    return weft_status_wrap(status, "%s", model->path);
}

static const char *plan_name(const weft_graph_form *form) {
    if (form->has_gradients)
        return "gradients";
    if (form->has_loss || form->purpose == WEFT_FOR_SCORING)
        return "score";
    return form->purpose == WEFT_FOR_DECODE ? "decode" : "prefill";
}

weft_status weft_model_options_for(weft_model *model, const weft_graph_form *form,
                                   const weft_tensor *inputs, size_t input_count,
                                   weft_compile_options *out) {
    if (!model->weights)
        WEFT_RETURN_IF(weft_model_bind_weights(model, &model->weights));
    *out = (weft_compile_options){.size = sizeof *out,
                                  .inputs = inputs,
                                  .input_count = input_count,
                                  .weights = model->weights,
                                  .gradients = form->has_gradients,
                                  .name = plan_name(form)};
    return WEFT_OK;
}

weft_status weft_model_plan(weft_model *model, const weft_graph_form *form,
                            const weft_tensor *inputs, size_t input_count, weft_plan **out) {
    weft_compile_options options;
    WEFT_RETURN_IF(weft_model_options_for(model, form, inputs, input_count, &options));
    weft_graph *graph = NULL;
    WEFT_RETURN_IF(weft_build_model(&model->description, &model->catalog, form, &graph));
    weft_status status = weft_compile(model->context, graph, &options, out);
    weft_graph_destroy(graph);
    return status;
}
