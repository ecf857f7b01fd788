#include "models/data/input_format.h"

#include "base/signature.h"
#include "base/text.h"

#define AS_TEXT "give the format as \"text\""

static weft_slice skip_space(weft_slice text) {
    size_t i = 0;
    while (i < text.size && (text.data[i] == ' ' || (text.data[i] >= '\t' && text.data[i] <= '\r')))
        i++;
    return weft_subslice(text, i, text.size);
}

bool weft_is_blank(weft_slice line) {
    return skip_space(line).size == 0;
}

/* Whether the first character is `first`, and the next is among `seconds`, white space aside. */
static bool opens_with(weft_slice text, char first, const char *seconds) {
    text = skip_space(text);
    if (!text.size || text.data[0] != first)
        return false;
    text = skip_space(weft_subslice(text, 1, text.size));
    return text.size && strchr(seconds, text.data[0]);
}

/* A quote of Python's counts too, so that it is reported and not taken for prose. */
static bool opens_object(weft_slice text) {
    return opens_with(text, '{', "\"'}");
}

/* As in JSON Lines under a title, or with a damaged first line. */
static bool has_many_objects(weft_slice head) {
    size_t lines = 0, objects = 0;
    for (size_t begin = 0, end; begin < head.size; begin = end + 1) {
        const char *found = memchr(head.data + begin, '\n', head.size - begin);
        end = found ? (size_t)(found - head.data) : head.size;
        lines += !weft_is_blank(weft_subslice(head, begin, end));
        objects += opens_object(weft_subslice(head, begin, end));
    }
    return objects > 0 && 2 * objects >= lines;
}

static bool has_extension(const char *path, const char *first, const char *second) {
    const char *extension = strrchr(path, '.');
    return extension &&
           (weft_equal_in_any_case(extension, first) || weft_equal_in_any_case(extension, second));
}

static weft_status check_encoding(weft_slice head) {
    WEFT_RETURN_IF(weft_check_signature(head.data, head.size, WEFT_CONTENT_PROSE));
    WEFT_EXPECT(!memchr(head.data, '\0', head.size < 64 ? head.size : 64), WEFT_E_INVALID,
                "it has zero bytes, so it is binary or UTF-16; save it as UTF-8");
    return WEFT_OK;
}

/* A web page may be a document, but is more often what a failed download left. */
static weft_status check_not_page(const char *path, weft_slice head, weft_input_format format) {
    bool is_json = format == WEFT_INPUT_JSON_LINES;
    if (!is_json && weft_is_named_as_markup(path))
        return WEFT_OK;
    weft_status news = weft_check_signature(head.data, head.size, WEFT_CONTENT_FORMAT);
    if (!news || is_json)
        return news;
    return weft_status_first(
        WEFT_FAIL(WEFT_E_INVALID, "%s. To pack it as it is, " AS_TEXT, weft_status_message(news)),
        news);
}

static weft_status guess(const char *path, weft_slice head, weft_input_format *format) {
    *format = WEFT_INPUT_JSON_LINES;
    if (has_extension(path, ".jsonl", ".ndjson") || has_extension(path, ".json", ".jsonlines") ||
        (opens_object(head) && !has_extension(path, ".txt", ".md")))
        return WEFT_OK;
    WEFT_EXPECT(!opens_object(head) && !opens_with(head, '[', "{\"") && !has_many_objects(head),
                WEFT_E_INVALID, "it may be JSON or plain text: " AS_TEXT " or \"jsonl\"");
    WEFT_EXPECT(!has_extension(path, ".csv", ".tsv"), WEFT_E_INVALID,
                "a table is not read by its columns: convert it to JSON Lines, or " AS_TEXT);
    *format = WEFT_INPUT_TEXT;
    return WEFT_OK;
}

weft_status weft_settle_format(const char *path, weft_slice head, weft_input_format *format) {
    WEFT_RETURN_IF(check_encoding(head));
    bool is_guessed = *format == WEFT_INPUT_AUTO;
    if (is_guessed)
        WEFT_RETURN_IF(guess(path, head, format));
    if (is_guessed || *format == WEFT_INPUT_JSON_LINES)
        WEFT_RETURN_IF(check_not_page(path, head, *format));
    if (*format != WEFT_INPUT_JSON_LINES)
        return WEFT_OK;
    head = skip_space(head);
    WEFT_EXPECT(!opens_with(head, '[', "{\"]") && !weft_starts_with(head, (weft_slice){"{\n", 2}),
                WEFT_E_INVALID,
                "it is JSON, but not JSON Lines, which has one object on each line (jq -c '%s' "
                "makes that)",
                head.data[0] == '[' ? ".[]" : ".");
    return WEFT_OK;
}
