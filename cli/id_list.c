#include "id_list.h"

#include <ctype.h>
#include <string.h>

static const char blanks[] = " \t\r\n";

static const char *past_blanks(const char *text) {
    return text + strspn(text, blanks);
}

static int line_at(const char *text, const char *place) {
    int line = 1;
    for (; text < place; text++)
        line += *text == '\n';
    return line;
}

weft_status parse_ids(const char *text, size_t size, int32_t **ids, size_t *count) {
    weft_status status = WEFT_OK;
    ALLOCATE(*ids, size / 2);
    const char *next = past_blanks(text);
    bool is_open = *next == '[', has_commas = false, after_comma = false;
    for (next = past_blanks(next + is_open);;) {
        const char *rest = is_open && *next == ']' ? past_blanks(next + 1) : next;
        if (!after_comma && rest == text + size && is_open == (rest != next))
            return WEFT_OK;
        char *end = NULL;
        long long id = strtoll(next, &end, 10);
        if (end != next && *end == '.') /* A whole number that was a float, such as 7.0. */
            end += 1 + strspn(end + 1, "0");
        if (end == next || (*end && !strchr(" \t\r\n,]", *end)))
            break;
        if (id < 0 || id > INT32_MAX)
            return weft_status_new(WEFT_E_RANGE, "the id %.*s is outside the vocabulary",
                                   (int)(end - next), next);
        (*ids)[(*count)++] = (int32_t)id;
        next = past_blanks(end);
        after_comma = *next == ',';
        has_commas |= after_comma;
        if (has_commas && isdigit((unsigned char)*next) && memchr(end, '\n', (size_t)(next - end)))
            return INVALID("line %d starts a new list, but a file is one prompt",
                           line_at(text, next));
        next = past_blanks(next + after_comma);
    }
    size_t length = strcspn(next, blanks);
    status = INVALID(
        "expected integers between commas, but after %zu of them, in line %d, comes \"%.*s\"",
        *count, line_at(text, next), (int)(length < 20 ? length : 20), next);
done:
    return status;
}

json_t *ids_to_json(weft_tokens tokens) {
    json_t *array = json_array();
    for (size_t i = 0; i < tokens.count; i++) {
        if (json_array_append_new(array, json_integer(tokens.ids[i])) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}
