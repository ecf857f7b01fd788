#include "base/json.h"

#include "base/file.h"
#include "base/json_screen.h"
#include "base/limits.h"
#include "base/signature.h"
#include "base/text.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <utf8proc.h>

static const char *advice_on(const json_error_t *error) {
    if (json_error_code(error) == json_error_premature_end_of_input)
        return "; it is truncated, or lacks a closing bracket";
    return json_error_code(error) == json_error_invalid_utf8 ? "; save it as UTF-8" : "";
}

static weft_status parse(const char *text, size_t size, size_t longest_list, size_t flags,
                         json_t **out) {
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
    errno = 0;
    *out = json_loadb(respelt ? respelt : text, size,
                      flags | JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES, &error);
    bool lacks_memory = !*out && errno == ENOMEM; /* Jansson would blame the text. */
    uselocale(previous);
    free(respelt);
    if (lacks_memory)
        return weft_out_of_memory();
    WEFT_EXPECT(*out || json_error_code(&error) != json_error_null_character, WEFT_E_INVALID,
                "line %d, column %d: a name or path may not hold \\u0000", error.line,
                error.column);
    WEFT_EXPECT(*out, WEFT_E_INVALID, "not valid JSON at line %d, column %d: %s%s", error.line,
                error.column, error.text, advice_on(&error));
    return WEFT_OK;
}

weft_status weft_json_parse(const char *text, size_t size, json_t **out) {
    return parse(text, size, SIZE_MAX, JSON_ALLOW_NUL, out);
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
    WEFT_TRY_IN(parse(bytes.data, bytes.size, WEFT_MAX_NODES, 0, &json), "%s", path);
    WEFT_REQUIRE(json_is_object(json), WEFT_E_INVALID, "%s: expected a JSON object", path);
    *out = json_incref(json);
done:
    json_decref(json);
    free(bytes.data);
    return status;
}

static int append_piece(const char *piece, size_t size, void *text) {
    weft_text_append(text, piece, size);
    return 0;
}

/* json_dumps would not notice that memory ran out within a key, and give a text without it. */
weft_status weft_json_format(const json_t *json, size_t flags, char **out) {
    weft_text text = {0};
    locale_t previous = weft_use_c_locale();
    if (json_dump_callback(json, append_piece, &text, flags | JSON_ENCODE_ANY) != 0)
        text.failed = true;
    uselocale(previous);
    *out = NULL;
    return weft_text_take(&text, out);
}

json_t *weft_json_copy(json_t *object) {
    json_t *copy = json_object();
    if (json_object_update(copy, object) == 0)
        return copy;
    json_decref(copy);
    return NULL;
}

bool weft_json_can_hold(const char *text) {
    const utf8proc_uint8_t *at = (const utf8proc_uint8_t *)text;
    for (utf8proc_ssize_t left = (utf8proc_ssize_t)strlen(text), size; left > 0; left -= size) {
        if ((size = utf8proc_iterate(at, left, &(utf8proc_int32_t){0})) < 0)
            return false;
        at += size;
    }
    return true;
}

json_t *weft_json_label(const char *text) {
    return json_string(weft_json_can_hold(text) ? text : "(not UTF-8)");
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
