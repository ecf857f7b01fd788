#include "models/fields.h"

#include "base/text.h"

#include <float.h>
#include <inttypes.h>
#include <string.h>

weft_status weft_field_count(const json_t *object, const char *key, weft_need need, int64_t limit,
                             int64_t *out) {
    WEFT_RETURN_IF(weft_json_int(object, key, need, out));
    WEFT_EXPECT(!weft_field_given(object, key) || (*out >= 1 && *out <= limit), WEFT_E_RANGE,
                "\"%s\" is %" PRId64 ", but must be from 1 to %" PRId64, key, *out, limit);
    return WEFT_OK;
}

weft_status weft_field_block(const json_t *object, const char *key, int64_t out[2]) {
    const json_t *list = json_object_get(object, key);
    out[0] = out[1] = 128;
    for (size_t i = 0; list && i < 2; i++)
        WEFT_EXPECT(json_array_size(list) == 2 &&
                        weft_json_as_int(json_array_get(list, i), &out[i]) && out[i] >= 1 &&
                        out[i] <= WEFT_MAX_WIDTH,
                    WEFT_E_INVALID, "\"%s\" must be [rows, columns], each from 1 to %d", key,
                    WEFT_MAX_WIDTH);
    return WEFT_OK;
}

weft_status weft_field_positive(const json_t *object, const char *key, weft_need need,
                                double *out) {
    WEFT_RETURN_IF(weft_json_real(object, key, need, out));
    WEFT_EXPECT(!weft_field_given(object, key) || (*out >= FLT_MIN && *out <= FLT_MAX),
                WEFT_E_RANGE, "\"%s\" must be finite and above 0", key);
    return WEFT_OK;
}

weft_status weft_field_non_negative(const json_t *object, const char *key, weft_need need,
                                    double *out) {
    WEFT_RETURN_IF(weft_json_real(object, key, need, out));
    WEFT_EXPECT(*out >= 0 && *out <= FLT_MAX, WEFT_E_RANGE,
                "\"%s\" must be finite and not negative", key);
    return WEFT_OK;
}

static const char *name_of_row(const void *rows, size_t row_size, size_t index) {
    return *(const char *const *)((const char *)rows + index * row_size);
}

weft_status weft_field_choice(const json_t *object, const char *key, weft_need need,
                              const void *rows, size_t row_size, size_t count, size_t *out) {
    const char *given = NULL;
    WEFT_RETURN_IF(weft_json_string(object, key, need, &given));
    if (!given)
        return WEFT_OK;
    for (size_t i = 0; i < count; i++) {
        if (strcmp(name_of_row(rows, row_size, i), given) == 0) {
            *out = i;
            return WEFT_OK;
        }
    }
    weft_text known = {0};
    for (size_t i = 0; i < count; i++)
        weft_text_printf(&known, "%s%s", i ? ", " : "", name_of_row(rows, row_size, i));
    weft_status status =
        known.failed ? weft_out_of_memory()
                     : WEFT_FAIL(WEFT_E_UNSUPPORTED, "\"%s\" is \"%s\", but weft knows only: %s",
                                 key, given, known.items);
    weft_text_release(&known);
    return status;
}
