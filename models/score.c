/* Logits, loss and gradients for a batch. */
#include "models/model.h"

#include "base/dtype.h"
#include "models/feed.h"
#include "models/gradients.h"
#include "models/host_tensor.h"

#include <inttypes.h>
#include <weft/check.h>

/* The caller's tensors. The last two may be null. */
typedef struct batch {
    const DLTensor *ids, *mask, *labels;
} batch;

static bool is_integer(DLDataType type) {
    return weft_dtype_from_dlpack(type) == WEFT_BOOL ||
           ((type.code == kDLInt || type.code == kDLUInt) && weft_stored_type_name(type));
}

static int64_t integer_at(const DLTensor *tensor, int64_t index) {
    int64_t bytes = tensor->dtype.bits / 8;
    uint64_t bits = 0;
    memcpy(&bits, weft_host_data(tensor) + index * bytes, (size_t)bytes);
    if (tensor->dtype.code != kDLInt)
        return bits > INT64_MAX ? INT64_MAX : (int64_t)bits;
    uint64_t sign = (uint64_t)1 << (tensor->dtype.bits - 1);
    return (int64_t)((bits ^ sign) - sign);
}

/* torch.ones gives floats, so a mask may be of any dtype. */
static double mask_at(const DLTensor *mask, int64_t index) {
    if (!mask)
        return 1;
    if (is_integer(mask->dtype))
        return (double)integer_at(mask, index);
    return weft_load(weft_dtype_from_dlpack(mask->dtype), weft_host_data(mask), index);
}

static weft_status check_input(const DLTensor *tensor, const DLTensor *ids, bool may_be_float) {
    WEFT_RETURN_IF(weft_check_host_tensor(tensor));
    const char *type = weft_stored_type_name(tensor->dtype);
    WEFT_EXPECT(is_integer(tensor->dtype) ||
                    (may_be_float && weft_is_float(weft_dtype_from_dlpack(tensor->dtype))),
                WEFT_E_SHAPE, "it holds %s, but must hold integers", type ? type : "no known type");
    weft_shape_words shape = weft_shape_in_words(tensor->shape, tensor->ndim);
    WEFT_EXPECT(tensor->ndim == 2 && tensor->shape[0] > 0 && tensor->shape[1] > 0, WEFT_E_SHAPE,
                "it has shape %s, but must be [batch, tokens] and not empty", shape.text);
    WEFT_EXPECT(!ids || (tensor->shape[0] == ids->shape[0] && tensor->shape[1] == ids->shape[1]),
                WEFT_E_SHAPE, "it has shape %s, but \"input_ids\" has %s", shape.text,
                weft_shape_in_words(ids->shape, 2).text);
    return WEFT_OK;
}

static weft_status find_inputs(const weft_tensor *inputs, size_t count, batch *out) {
    const struct {
        const char *name;
        const DLTensor **tensor;
    } wanted[] = {
        {"input_ids", &out->ids}, {"attention_mask", &out->mask}, {"labels", &out->labels}};
    for (size_t w = 0; w < WEFT_COUNT(wanted); w++) {
        for (size_t i = 0; i < count; i++) {
            if (!inputs[i].name || strcmp(inputs[i].name, wanted[w].name) != 0)
                continue;
            weft_status status =
                check_input(&inputs[i].tensor, out->ids, wanted[w].tensor == &out->mask);
            WEFT_RETURN_IF(weft_status_wrap(status, "tensor \"%s\"", wanted[w].name));
            *wanted[w].tensor = &inputs[i].tensor;
        }
        WEFT_EXPECT(out->ids, WEFT_E_NOT_FOUND, "tensor \"input_ids\" is missing");
    }
    return WEFT_OK;
}

static bool has_padding(const batch *given) {
    for (int64_t i = 0; given->mask && i < given->ids->shape[0] * given->ids->shape[1]; i++)
        if (mask_at(given->mask, i) == 0)
            return true;
    return false;
}

static weft_status at_token(weft_status status, const char *name, int64_t row, int64_t column) {
    return weft_status_wrap(status, "%s[%" PRId64 ", %" PRId64 "]", name, row, column);
}

/* A token's position is the number of unmasked ones before it. */
static weft_status feed_row(const weft_model *model, const batch *given, int64_t row,
                            weft_feed *feed) {
    int64_t tokens = feed->shape[1], position = 0;
    for (int64_t column = 0; column < tokens; column++) {
        int64_t index = row * tokens + column, id = integer_at(given->ids, index);
        double mask = mask_at(given->mask, index);
        if (mask != 0 && mask != 1)
            return at_token(WEFT_FAIL(WEFT_E_RANGE, "%g is neither 0 nor 1", mask),
                            "attention_mask", row, column);
        if (mask == 1) {
            WEFT_RETURN_IF(at_token(weft_model_check_id(model, id), "input_ids", row, column));
            weft_feed_set(feed, index, (int32_t)id, position++);
        }
        int64_t label = given->labels ? integer_at(given->labels, index) : WEFT_IGNORED_LABEL;
        if (label != WEFT_IGNORED_LABEL && column > 0) {
            WEFT_RETURN_IF(at_token(weft_model_check_id(model, label), "labels", row, column));
            feed->targets[index - 1] = (int32_t)label;
        }
    }
    return weft_status_wrap(weft_model_check_length(model, position), "input_ids[%" PRId64 "]",
                            row);
}

static weft_graph_form scoring_form(const weft_model *model, int64_t rows, bool gradients) {
    return (weft_graph_form){.purpose = WEFT_FOR_SCORING,
                             .dtype = model->dtype,
                             .batch = rows,
                             .has_loss = gradients,
                             .has_gradients = gradients};
}

/* Release the feed after a failure too. */
static weft_status feed_batch(const weft_model *model, const weft_tensor *inputs, size_t count,
                              bool gradients, weft_graph_form *form, weft_feed *feed) {
    batch given = {0};
    WEFT_RETURN_IF(weft_model_check_context(model));
    WEFT_RETURN_IF(find_inputs(inputs, count, &given));
    WEFT_EXPECT(given.labels || !gradients, WEFT_E_NOT_FOUND,
                "tensor \"labels\" is missing, and gradients are those of the loss");
    *form = scoring_form(model, given.ids->shape[0], gradients);
    form->has_key_mask = has_padding(&given);
    form->has_loss = given.labels != NULL;
    WEFT_RETURN_IF(weft_feed_create(form, given.ids->shape[1], NULL, feed));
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
    return score(model, inputs, input_count, false, out);
}

weft_status weft_model_differentiate(weft_model *model, const weft_tensor *inputs,
                                     size_t input_count, weft_outputs **out) {
    return score(model, inputs, input_count, true, out);
}

weft_status weft_model_plan_gradients(weft_model *model, int64_t rows, weft_compile_options options,
                                      weft_plan **out) {
    weft_graph_form form = scoring_form(model, rows, true);
    weft_tensor seed = weft_loss_seed();
    options.inputs = &seed;
    options.input_count = 1;
    options.gradients = true;
    return weft_model_plan_with(model, &form, &options, out);
}

weft_status weft_model_check(weft_model *model, const weft_tensor *inputs, size_t input_count,
                             bool gradients, weft_check_result *result) {
    weft_status status = WEFT_OK;
    weft_graph_form form;
    weft_compile_options options;
    weft_feed feed = {0};
    weft_graph *graph = NULL;
    WEFT_TRY(feed_batch(model, inputs, input_count, gradients, &form, &feed));
    WEFT_TRY(weft_model_options_for(model, &form, feed.tensors, feed.count, &options));
    WEFT_TRY(weft_build_model(&model->description, &model->catalog, &form, &graph));
    WEFT_TRY(weft_check(model->context, graph, &options, result));
done:
    weft_graph_destroy(graph);
    weft_feed_release(&feed);
    return status;
}
