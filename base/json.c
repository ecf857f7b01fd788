#include "base/json.h"

#include "base/file.h"
#include "base/text.h"

#include <math.h>
#include <string.h>

static const size_t largest_file = (size_t)256 << 20;

/* Respells the words that Python writes but JSON lacks, outside strings. */
static void respell(const char *text, size_t size, weft_text *out) {
    static const char *const words[][2] = {{"Infinity", "1.7976931348623157e308"},
                                           {"NaN", "\"NaN\""}};
    size_t copied = 0;
    bool in_string = false;
    for (size_t i = 0; i < size; i++) {
        if (in_string && text[i] == '\\')
            i++;
        else if (text[i] == '"')
            in_string = !in_string;
        for (size_t w = 0; !in_string && w < WEFT_COUNT(words); w++) {
            size_t length = strlen(words[w][0]);
            if (size - i >= length && memcmp(text + i, words[w][0], length) == 0) {
                weft_text_append(out, text + copied, i - copied);
                weft_text_append(out, words[w][1], strlen(words[w][1]));
                copied = i + length;
            }
        }
    }
    weft_text_append(out, text + copied, size - copied);
}

static json_t *load(const char *text, size_t size, json_error_t *error) {
    locale_t previous = weft_use_c_locale();
    json_t *json = json_loadb(
        text, size, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, error);
    uselocale(previous);
    return json;
}

weft_status weft_json_parse(const char *text, size_t size, json_t **out) {
    WEFT_EXPECT(size < 2 || (memcmp(text, "\xFF\xFE", 2) != 0 && memcmp(text, "\xFE\xFF", 2) != 0),
                WEFT_E_INVALID, "the text is UTF-16; save it as UTF-8");
    if (size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0) {
        text += 3;
        size -= 3;
    }
    json_error_t error;
    *out = load(text, size, &error);
    if (!*out) {
        weft_text plain = {0};
        respell(text, size, &plain);
        if (!plain.failed && plain.count != size)
            *out = load(plain.items, plain.count, &error);
        weft_text_release(&plain);
    }
    WEFT_EXPECT(*out, WEFT_E_INVALID, "not valid JSON at line %d, column %d: %s", error.line,
                error.column, error.text);
    return WEFT_OK;
}

weft_status weft_json_read(const char *path, json_t **out) {
    weft_status status = WEFT_OK;
    weft_bytes bytes = {0};
    json_t *json = NULL;
    WEFT_TRY(weft_file_read(path, largest_file, &bytes));
    WEFT_TRY_IN(weft_json_parse(bytes.data, bytes.size, &json), "%s", path);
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
