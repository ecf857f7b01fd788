#include "models/tokenizer/pattern.h"

#include <stdio.h>
#include <string.h>

#define WORD_CHARACTERS "\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}"
/* Outside a class, Oniguruma's \w also takes Latin-1's superscripts and fractions. */
#define LONE_WORD_CHARACTERS WORD_CHARACTERS "\\xB2\\xB3\\xB9\\xBC-\\xBE"
enum { DEEPEST_GROUP = 64 };

/* A pattern on its way from Oniguruma's dialect to PCRE2's. */
typedef struct translation {
    const char *next;
    weft_text out;
    bool in_class;
    size_t atom;                  /* Where in `out` the thing starts that a count would repeat. */
    size_t groups[DEEPEST_GROUP]; /* Where the open groups start. */
    size_t depth;
} translation;

static void copy(translation *t, size_t size) {
    weft_text_append(&t->out, t->next, size);
    t->next += size;
}

static void replace(translation *t, size_t size, const char *spelling) {
    weft_text_append(&t->out, spelling, strlen(spelling));
    t->next += size;
}

static weft_status refuse(const translation *t, int size) {
    return WEFT_FAIL(WEFT_E_UNSUPPORTED, "\"%.*s\" is not supported in a pattern", size, t->next);
}

/* The length through the next closing brace, or to the end. */
static size_t through_brace(const char *text) {
    size_t size = strcspn(text, "}");
    return size + (text[size] == '}');
}

/* PCRE2 reads a bare script name as its wider set of script extensions. */
static void translate_property(translation *t) {
    size_t size = through_brace(t->next);
    char script[64];
    snprintf(script, sizeof script, "\\%c{sc:%.*s", t->next[1], (int)size - 3, t->next + 3);
    int error;
    PCRE2_SIZE offset;
    pcre2_code *probe =
        pcre2_compile((PCRE2_SPTR)script, PCRE2_ZERO_TERMINATED, PCRE2_UTF, &error, &offset, NULL);
    if (probe)
        replace(t, size, script);
    else
        copy(t, size);
    pcre2_code_free(probe);
}

static weft_status translate_escape(translation *t) {
    char letter = t->next[1];
    if (letter == 's' || letter == 'S') /* PCRE2's own also takes U+180E. */
        replace(t, 2, letter == 's' ? "\\p{White_Space}" : "\\P{White_Space}");
    else if (letter == 'w')
        replace(t, 2, t->in_class ? WORD_CHARACTERS : "[" LONE_WORD_CHARACTERS "]");
    else if (letter == 'W' && !t->in_class)
        replace(t, 2, "[^" LONE_WORD_CHARACTERS "]");
    else if (letter == '\0' || strchr("WbBhHvVQKC", letter))
        return refuse(t, 2);
    else if ((letter == 'p' || letter == 'P') && t->next[2] == '{')
        translate_property(t);
    else
        copy(t, letter == 'x' && t->next[2] == '{' ? through_brace(t->next) : 2);
    return WEFT_OK;
}

/* To Oniguruma, X{1,3}+ is (?:X{1,3})+, and X{2}? is (?:X{2})?. */
static weft_status translate_count(translation *t) {
    size_t size = through_brace(t->next);
    if (t->next[1] == ',')
        return refuse(t, (int)size);
    bool is_exact = !memchr(t->next, ',', size);
    copy(t, size);
    if (*t->next != '+' && !(*t->next == '?' && is_exact))
        return WEFT_OK;
    size_t length = t->out.count - t->atom;
    weft_text_append(&t->out, "(?:)", 4);
    if (!t->out.failed) {
        char *atom = t->out.items + t->atom;
        memmove(atom + 3, atom, length);
        for (size_t i = 0; i < 3; i++)
            atom[i] = "(?:"[i];
    }
    return WEFT_OK;
}

static weft_status open_group(translation *t) {
    size_t flags = t->next[1] == '?' ? strspn(t->next + 2, "imsx-") : 0;
    if (flags && memchr(t->next + 2, 'm', flags)) /* There it lets a dot match a newline. */
        return refuse(t, (int)flags + 2);
    WEFT_EXPECT(t->depth < DEEPEST_GROUP, WEFT_E_RANGE, "groups nest too deeply");
    t->groups[t->depth++] = t->out.count;
    copy(t, 1);
    return WEFT_OK;
}

static weft_status translate_next(translation *t) {
    char c = *t->next;
    if (t->in_class) {
        if (c == '[' || (c == '&' && t->next[1] == '&')) /* Unions and intersections of classes. */
            return refuse(t, 2);
        t->in_class = c != ']';
    } else if (c == '{' && t->next[1] && strchr("0123456789,", t->next[1])) {
        return translate_count(t);
    } else if (c == '(') {
        return open_group(t);
    } else if (c == ')' && t->depth) {
        t->atom = t->groups[--t->depth];
    } else if ((c & 0xC0) != 0x80) {
        t->atom = t->out.count;
        t->in_class = c == '[';
    }
    if (c == '\\')
        return translate_escape(t);
    copy(t, 1);
    return WEFT_OK;
}

static weft_status pcre2_failure(weft_code code, const char *action, int error) {
    PCRE2_UCHAR reason[160] = "";
    pcre2_get_error_message(error, reason, sizeof reason);
    return WEFT_FAIL(code, "cannot %s the pattern: %s", action, (const char *)reason);
}

static weft_status compile(const char *source, uint32_t options, pcre2_code **out) {
    int error;
    PCRE2_SIZE offset;
    *out = pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, PCRE2_UTF | options, &error,
                         &offset, NULL);
    if (!*out)
        return pcre2_failure(WEFT_E_INVALID, "compile", error);
    /* Where executable memory is forbidden, the interpreter gives the same matches. */
    (void)pcre2_jit_compile(*out, PCRE2_JIT_COMPLETE);
    return WEFT_OK;
}

weft_status weft_pattern_compile(const char *regex, pcre2_code **out) {
    weft_status status = WEFT_OK;
    translation t = {.next = regex};
    char *source = NULL;
    while (*t.next)
        WEFT_TRY(translate_next(&t));
    WEFT_TRY(weft_text_take(&t.out, &source));
    WEFT_TRY(compile(source, PCRE2_UCP | PCRE2_MULTILINE, out));
done:
    weft_text_release(&t.out);
    free(source);
    return status;
}

weft_status weft_pattern_literal(const char *text, pcre2_code **out) {
    return compile(text, PCRE2_LITERAL, out);
}

weft_status weft_matcher_init(weft_matcher *matcher, size_t text_size) {
    matcher->data = pcre2_match_data_create(1, NULL);
    matcher->context = pcre2_match_context_create(NULL);
    if (!matcher->data || !matcher->context)
        return weft_out_of_memory();
    /* Enough steps to back out of a run as long as the text, yet an end to runaway patterns. */
    int64_t steps = 10000000 + 64 * (int64_t)text_size;
    pcre2_set_match_limit(matcher->context, (uint32_t)weft_min(steps, UINT32_MAX));
    return WEFT_OK;
}

void weft_matcher_release(weft_matcher *matcher) {
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
}

weft_status weft_pattern_find(const pcre2_code *pattern, weft_matcher *matcher, weft_slice text,
                              size_t from, weft_found *out) {
    PCRE2_SPTR subject = (PCRE2_SPTR)text.data;
    /* Checking the UTF-8 at each match would take quadratic time. */
    int result = pcre2_match(pattern, subject, text.size, from, PCRE2_NO_UTF_CHECK, matcher->data,
                             matcher->context);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) /* The interpreter's stack is on the heap. */
        result = pcre2_match(pattern, subject, text.size, from, PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT,
                             matcher->data, matcher->context);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH)
        return pcre2_failure(WEFT_E_RANGE, "match", result);
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(matcher->data);
    *out = result < 0 ? (weft_found){0} : (weft_found){true, bounds[0], bounds[1]};
    return WEFT_OK;
}
