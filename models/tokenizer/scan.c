#include "models/tokenizer/scan.h"

#include "base/json.h"

#include <errno.h>
#include <string.h>

static bool is_blank(char c) {
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

/* Moves to the next character that is not blank, and gives it; or 0 at the end. */
static char peek(weft_scan *scan) {
    for (; scan->offset < scan->text.size; scan->offset++)
        if (!is_blank(scan->text.data[scan->offset]))
            return scan->text.data[scan->offset];
    return '\0';
}

static void expect(weft_scan *scan, char c) {
    if (peek(scan) == c)
        scan->offset++;
    else
        scan->broken = true;
}

/* The offset of the quote that closes the string at `offset`, or one at or past the end. */
static size_t closing_quote(weft_slice text, size_t offset) {
    for (offset++; offset < text.size && text.data[offset] != '"'; offset++)
        offset += text.data[offset] == '\\';
    return offset;
}

/* A value ends at the first delimiter outside its own strings and brackets. */
static weft_slice take_value(weft_scan *scan) {
    peek(scan);
    weft_slice text = scan->text;
    size_t begin = scan->offset;
    size_t end = begin;
    for (size_t depth = 0; end < text.size; end++) {
        char c = text.data[end];
        if (c == '"')
            end = closing_quote(text, end);
        else if (c == '{' || c == '[')
            depth++;
        else if (depth > 0)
            depth -= c == '}' || c == ']';
        else if (c == ',' || c == ':' || c == '}' || c == ']' || is_blank(c))
            break;
    }
    if (end == begin || end >= text.size) {
        scan->broken = true;
        end = begin;
    }
    scan->offset = end;
    return weft_subslice(text, begin, end);
}

weft_scan weft_scan_open(weft_slice text, char opener) {
    weft_scan scan = {.text = text, .closer = opener == '{' ? '}' : ']'};
    expect(&scan, opener);
    return scan;
}

bool weft_scan_next(weft_scan *scan, weft_slice *key, weft_slice *value) {
    if (scan->broken)
        return false;
    if (peek(scan) == scan->closer) {
        scan->offset++;
        peek(scan);
        scan->broken = scan->offset != scan->text.size;
        return false;
    }
    if (scan->count++)
        expect(scan, ',');
    if (scan->closer == '}') {
        *key = take_value(scan);
        expect(scan, ':');
    }
    *value = take_value(scan);
    return !scan->broken;
}

weft_slice weft_scan_member(weft_slice object, const char *name) {
    size_t size = strlen(name);
    weft_scan scan = weft_scan_open(object, '{');
    weft_slice key = {0};
    weft_slice value = {0};
    while (weft_scan_next(&scan, &key, &value))
        if (key.size == size + 2 && memcmp(key.data + 1, name, size) == 0)
            return value;
    return weft_subslice(object, 0, 0);
}

/* A list or object is never wanted, and could be of any size. */
static json_t *parse(weft_slice value) {
    if (value.size && (value.data[0] == '[' || value.data[0] == '{'))
        return NULL;
    locale_t previous = weft_use_c_locale();
    json_t *json = json_loadb(value.data, value.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    uselocale(previous);
    return json;
}

static bool is_plain_string(weft_slice value) {
    if (value.size < 2 || value.data[0] != '"' || value.data[value.size - 1] != '"')
        return false;
    for (size_t i = 1; i + 1 < value.size; i++)
        if (value.data[i] == '\\' || value.data[i] == '"' || (unsigned char)value.data[i] < ' ')
            return false;
    return true;
}

bool weft_scan_string(weft_slice value, weft_text *out) {
    if (is_plain_string(value)) {
        weft_text_append(out, value.data + 1, value.size - 2);
        return true;
    }
    errno = 0;
    json_t *json = parse(value);
    out->failed |= !json && errno == ENOMEM;
    bool is_string = json_is_string(json);
    if (is_string)
        weft_text_append(out, json_string_value(json), json_string_length(json));
    json_decref(json);
    return is_string;
}

bool weft_scan_integer(weft_slice value, int64_t *out) {
    const size_t most_digits = 15;
    size_t digits = 0;
    for (*out = 0; digits < value.size && digits < most_digits; digits++) {
        if (value.data[digits] < '0' || value.data[digits] > '9')
            break;
        *out = 10 * *out + (value.data[digits] - '0');
    }
    if (digits > 0 && digits == value.size)
        return true;
    json_t *json = parse(value);
    bool is_integer = weft_json_as_int(json, out);
    json_decref(json);
    return is_integer;
}
