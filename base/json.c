#include "base/json.h"

#include "base/file.h"
#include "base/json_screen.h"
#include "base/limits.h"
#include "base/signature.h"
#include "base/text.h"

#include <math.h>
#include <string.h>

static const char *advice_on(const json_error_t *error) {
    if (json_error_code(error) == json_error_premature_end_of_input)
        return "; it is truncated, or lacks a closing bracket";
    return json_error_code(error) == json_error_invalid_utf8 ? "; save it as UTF-8" : "";
}

static weft_status parse(const char *text, size_t size, size_t longest_list, json_t **out) {
    size_t mark = weft_byte_order_mark(text, size);
    if (mark) {
        text += mark;
        size -= mark;
    }
    char *respelt = NULL;
    *out = NULL;
    WEFT_RETURN_IF(weft_json_screen(text, &size, longest_list, &respelt));
    json_error_t error;
    locale_t previous = weft_use_c_locale();
    *out = json_loadb(respelt ? respelt : text, size,
                      JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &error);
    uselocale(previous);
    free(respelt);
    WEFT_EXPECT(*out, WEFT_E_INVALID, "not valid JSON at line %d, column %d: %s%s", error.line,
                error.column, error.text, advice_on(&error));
    return WEFT_OK;
}

weft_status weft_json_parse(const char *text, size_t size, json_t **out) {
    return parse(text, size, SIZE_MAX, out);
}

weft_status weft_json_read_text(const char *path, weft_bytes *out) {
    WEFT_RETURN_IF(weft_file_check_signature(path));
    return weft_file_read(path, WEFT_MAX_JSON_BYTES, out);
}

weft_status weft_json_read(const char *path, json_t **out) {
    weft_status status = WEFT_OK;
    weft_bytes bytes = {0};
    json_t *json = NULL;
    WEFT_TRY(weft_json_read_text(path, &bytes));
    WEFT_TRY_IN(parse(bytes.data, bytes.size, WEFT_MAX_NODES, &json), "%s", path);
    WEFT_REQUIRE(json_is_object(json), WEFT_E_INVALID, "%s: expected a JSON object", path);
    *out = json_incref(json);
done:
    json_decref(json);
    free(bytes.data);
    return status;
}

weft_status weft_json_format(const json_t *json, size_t flags, char **out) {
    locale_t previous = weft_use_c_locale();
    *out = json_dumps(json, flags | JSON_ENCODE_ANY);
    uselocale(previous);
    return *out ? WEFT_OK : weft_out_of_memory();
}

bool weft_json_as_int(const json_t *json, int64_t *out) {
    double number = json_number_value(json);
    if (!json_is_number(json) || number != floor(number) || fabs(number) > 0x1p53)
        return false;
    *out = (int64_t)number;
    return true;
}

/* What a getter returns for a member that is not of the `expected` kind. */
static weft_status unusable(const json_t *member, const char *key, weft_need need,
                            const char *expected) {
    WEFT_EXPECT(!member || json_is_null(member), WEFT_E_INVALID, "\"%s\" must be %s", key,
                expected);
    WEFT_EXPECT(need == WEFT_OPTIONAL, WEFT_E_INVALID, "\"%s\" is missing", key);
    return WEFT_OK;
}

weft_status weft_json_int(const json_t *object, const char *key, weft_need need, int64_t *out) {
    const json_t *member = json_object_get(object, key);
    return weft_json_as_int(member, out) ? WEFT_OK : unusable(member, key, need, "an integer");
}

weft_status weft_json_real(const json_t *object, const char *key, weft_need need, double *out) {
    const json_t *member = json_object_get(object, key);
    if (!json_is_number(member))
        return unusable(member, key, need, "a number");
    *out = json_number_value(member);
    return WEFT_OK;
}

weft_status weft_json_bool(const json_t *object, const char *key, weft_need need, bool *out) {
    const json_t *member = json_object_get(object, key);
    if (!json_is_boolean(member))
        return unusable(member, key, need, "true or false");
    *out = json_is_true(member);
    return WEFT_OK;
}

weft_status weft_json_string(const json_t *object, const char *key, weft_need need,
                             const char **out) {
    const json_t *member = json_object_get(object, key);
    if (!json_is_string(member))
        return unusable(member, key, need, "a string");
    *out = json_string_value(member);
    return WEFT_OK;
}

weft_status weft_json_array(const json_t *object, const char *key, weft_need need, json_t **out) {
    json_t *member = json_object_get(object, key);
    if (!json_is_array(member))
        return unusable(member, key, need, "a list");
    *out = member;
    return WEFT_OK;
}

weft_status weft_json_object(const json_t *object, const char *key, weft_need need, json_t **out) {
    json_t *member = json_object_get(object, key);
    if (!json_is_object(member))
        return unusable(member, key, need, "an object");
    *out = member;
    return WEFT_OK;
}

weft_status weft_json_only(const json_t *object, const char *const *known) {
    WEFT_EXPECT(json_is_object(object), WEFT_E_INVALID, "expected an object");
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)object, key, member) {
        const char *const *name = known;
        while (*name && strcmp(*name, key) != 0)
            name++;
        WEFT_EXPECT(*name, WEFT_E_INVALID, "unknown field \"%s\"", key);
    }
    return WEFT_OK;
}
