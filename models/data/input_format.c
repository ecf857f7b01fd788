#include "models/data/input_format.h"

#include <strings.h>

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
    return extension && (!strcasecmp(extension, first) || !strcasecmp(extension, second));
}

static weft_status check_encoding(weft_slice head) {
    WEFT_EXPECT(!weft_starts_with(head, (weft_slice){"\xFF\xFE", 2}) &&
                    !weft_starts_with(head, (weft_slice){"\xFE\xFF", 2}),
                WEFT_E_INVALID, "it is UTF-16; save it as UTF-8");
    WEFT_EXPECT(!weft_starts_with(head, (weft_slice){"\x1F\x8B", 2}) &&
                    !weft_starts_with(head, (weft_slice){"\x28\xB5\x2F\xFD", 4}),
                WEFT_E_INVALID, "it is compressed; unpack it, or pipe it in unpacked");
    WEFT_EXPECT(!memchr(head.data, '\0', head.size < 64 ? head.size : 64), WEFT_E_INVALID,
                "it has zero bytes, so it is binary or UTF-16; save it as UTF-8");
    return WEFT_OK;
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
    if (*format == WEFT_INPUT_AUTO)
        WEFT_RETURN_IF(guess(path, head, format));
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
