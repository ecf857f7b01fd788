#include "base/json_screen.h"

#include "base/limits.h"
#include "base/status.h"

#include <string.h>

/* A minus sign carries over. NaN must not become a string or null, which would pass for a text or
 * for a default. */
static const struct {
    const char *python, *json;
} words[] = {{"Infinity", "1.7976931348623157e308"}, {"NaN", "[\"NaN\"]"}};

typedef struct container {
    size_t commas, most_entries;
    size_t name, name_end; /* The place of the last string before it, with its quotes. */
} container;

typedef struct screen {
    const char *text;
    size_t size;
    container open[WEFT_MAX_JSON_DEPTH + 1]; /* The first stands for the top level. */
    size_t depth, values;
    size_t string, string_end; /* The latest. */
    char *copy;                /* Null while only measuring. */
    size_t copied, copy_size;  /* How much of the text has made how much of the copy. */
} screen;

static size_t line_at(const screen *s, size_t place) {
    size_t line = 1;
    for (size_t i = 0; i < place; i++)
        line += s->text[i] == '\n';
    return line;
}

static void emit(screen *s, const char *bytes, size_t size) {
    if (s->copy)
        memcpy(s->copy + s->copy_size, bytes, size);
    s->copy_size += size;
}

static void respell_at(screen *s, size_t at) {
    for (size_t i = 0; i < WEFT_COUNT(words); i++) {
        size_t length = strlen(words[i].python);
        if (at < s->copied || s->size - at < length ||
            memcmp(s->text + at, words[i].python, length) != 0)
            continue;
        emit(s, s->text + s->copied, at - s->copied);
        emit(s, words[i].json, strlen(words[i].json));
        s->copied = at + length;
        s->values++;
    }
}

/* Returns the place of the closing quote. */
static size_t skip_string(screen *s, size_t at) {
    s->string = at;
    for (at++; at < s->size && s->text[at] != '"'; at++)
        at += s->text[at] == '\\';
    s->string_end = at + 1;
    return at;
}

static weft_status enter(screen *s, size_t at, size_t most_entries) {
    WEFT_EXPECT(s->depth < WEFT_MAX_JSON_DEPTH, WEFT_E_RANGE,
                "line %zu nests deeper than the limit of %d levels", line_at(s, at),
                WEFT_MAX_JSON_DEPTH);
    s->open[++s->depth] = (container){0, most_entries, s->string, s->string_end};
    s->string = s->string_end = 0;
    s->values++;
    return WEFT_OK;
}

static weft_status next_entry(screen *s) {
    enum { LONGEST_SHOWN = 64 };
    container *c = &s->open[s->depth];
    s->string = s->string_end = 0;
    s->values++;
    if (!s->depth || ++c->commas < c->most_entries)
        return WEFT_OK;
    size_t length = c->name_end - c->name;
    WEFT_EXPECT(length && length <= LONGEST_SHOWN, WEFT_E_RANGE,
                "a list or object has more than the limit of %zu entries", c->most_entries);
    return WEFT_FAIL(WEFT_E_RANGE, "%.*s has more than the limit of %zu entries", (int)length,
                     s->text + c->name, c->most_entries);
}

static weft_status walk(screen *s, size_t longest_list) {
    for (size_t at = 0; at < s->size && s->values <= WEFT_MAX_JSON_VALUES; at++) {
        char c = s->text[at];
        if (c == '"')
            at = skip_string(s, at);
        else if (c == ',')
            WEFT_RETURN_IF(next_entry(s));
        else if (c == '[' || c == '{')
            WEFT_RETURN_IF(enter(s, at, c == '[' ? longest_list : WEFT_MAX_TENSORS));
        else if (c == ']' || c == '}')
            s->depth -= s->depth > 0;
        else if (c == 'I' || c == 'N')
            respell_at(s, at);
    }
    WEFT_EXPECT(s->values <= WEFT_MAX_JSON_VALUES, WEFT_E_RANGE,
                "it has more than the limit of %d JSON values", WEFT_MAX_JSON_VALUES);
    emit(s, s->text + s->copied, s->size - s->copied);
    return WEFT_OK;
}

weft_status weft_json_screen(const char *text, size_t *size, size_t longest_list, char **respelt) {
    *respelt = NULL;
    if (!*size)
        return WEFT_OK;
    screen s = {.text = text, .size = *size};
    WEFT_RETURN_IF(walk(&s, longest_list));
    if (!s.copied)
        return WEFT_OK;
    *respelt = malloc(s.copy_size);
    WEFT_EXPECT(*respelt, WEFT_E_MEMORY, "out of memory");
    s = (screen){.text = text, .size = *size, .copy = *respelt};
    weft_status status = walk(&s, longest_list);
    *size = s.copy_size;
    return status;
}
