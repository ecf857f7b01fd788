#include "models/batch.h"

#include "base/dtype.h"
#include "models/feed.h"
#include "models/host_tensor.h"

#include <inttypes.h>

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

weft_status weft_batch_find(const weft_tensor *inputs, size_t count, weft_batch *out) {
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

bool weft_batch_has_padding(const weft_batch *given) {
    for (int64_t i = 0; given->mask && i < given->ids->shape[0] * given->ids->shape[1]; i++)
        if (mask_at(given->mask, i) == 0)
            return true;
    return false;
}

static weft_status at_token(weft_status status, const char *name, int64_t row, int64_t column) {
    return weft_status_wrap(status, "%s[%" PRId64 ", %" PRId64 "]", name, row, column);
}

weft_status weft_batch_token(const weft_model *model, const weft_batch *given, int64_t row,
                             int64_t column, int32_t *out) {
    int64_t index = row * given->ids->shape[1] + column, id = integer_at(given->ids, index);
    double mask = mask_at(given->mask, index);
    if (mask != 0 && mask != 1)
        return at_token(WEFT_FAIL(WEFT_E_RANGE, "%g is neither 0 nor 1", mask), "attention_mask",
                        row, column);
    *out = mask == 1 ? (int32_t)id : -1;
    return mask == 1 ? at_token(weft_model_check_id(model, id), "input_ids", row, column) : WEFT_OK;
}

weft_status weft_batch_label(const weft_model *model, const weft_batch *given, int64_t row,
                             int64_t column, int32_t *out) {
    int64_t label = given->labels ? integer_at(given->labels, row * given->ids->shape[1] + column)
                                  : WEFT_IGNORED_LABEL;
    *out = (int32_t)label;
    if (label == WEFT_IGNORED_LABEL)
        return WEFT_OK;
    return at_token(weft_model_check_id(model, label), "labels", row, column);
}
