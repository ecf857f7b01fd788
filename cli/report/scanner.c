#include "scanner.h"

#include "base/json_screen.h"
#include "base/limits.h"
#include "base/signature.h"

#include <errno.h>
#include <string.h>

typedef struct scanner {
    FILE *file;
    int next; /* The character at hand, or EOF. */
    long long line;
    bool in_object; /* The events may also be a bare array. */
    int error;      /* The errno of a failed read. */
    char *value;    /* The start of the latest value, */
    size_t size;    /* and the size of all of it. */
} scanner;

static void advance(scanner *s) {
    s->line += s->next == '\n';
    if (s->next == EOF)
        return;
    s->next = getc_unlocked(s->file);
    if (s->next == EOF && ferror(s->file))
        s->error = errno;
}

static int peek(scanner *s) {
    while (s->next == ' ' || s->next == '\n' || s->next == '\r' || s->next == '\t')
        advance(s);
    return s->next;
}

static bool accept(scanner *s, int wanted) {
    if (peek(s) != wanted)
        return false;
    advance(s);
    return true;
}

/* Finds where a value ends, and leaves checking it to Jansson. False if the file ends first. */
static bool cut_value(scanner *s) {
    size_t depth = 0;
    bool in_string = false, is_escaped = false;
    peek(s);
    for (s->size = 0; s->next != EOF;) {
        int c = s->next;
        if (!in_string && depth == 0 && (c == ',' || c == '}' || c == ']'))
            return true;
        if (s->size < WEFT_MAX_EVENT_BYTES)
            s->value[s->size] = (char)c;
        s->size++;
        advance(s);
        bool closes = in_string ? c == '"' && !is_escaped : c == '}' || c == ']';
        if (in_string) {
            is_escaped = c == '\\' && !is_escaped;
            in_string = !closes;
        } else {
            in_string = c == '"';
            depth = depth + (c == '{' || c == '[') - closes;
        }
        if (closes && depth == 0)
            return true;
    }
    return false;
}

/* For a file that does not start as JSON does. */
static weft_status check_kind(scanner *s) {
    for (s->size = 0; s->size < WEFT_SIGNATURE_BYTES && s->next != EOF; advance(s))
        s->value[s->size++] = (char)s->next;
    return weft_check_signature(s->value, s->size, WEFT_CONTENT_FORMAT);
}

/* Moves to just inside the array of events. */
static weft_status find_events(scanner *s) {
    static const char key[] = "\"traceEvents\"";
    for (const char *mark = "\xef\xbb\xbf"; *mark && s->next == (unsigned char)*mark; mark++)
        advance(s);
    if (peek(s) == EOF)
        return INVALID("the file is empty");
    if (accept(s, '['))
        return WEFT_OK;
    s->in_object = accept(s, '{');
    weft_status status = s->in_object && s->next ? WEFT_OK : check_kind(s);
    if (status)
        return status;
    for (bool more = s->in_object; more && cut_value(s); more = accept(s, ',')) {
        bool is_events = s->size == strlen(key) && memcmp(s->value, key, s->size) == 0;
        if (!accept(s, ':'))
            break;
        if (is_events && accept(s, '['))
            return WEFT_OK;
        cut_value(s);
    }
    return INVALID("not a trace: it has no array \"traceEvents\"; --trace FILE writes one");
}

static weft_status pass_on(const scanner *s, element_fn take, void *user) {
    if (s->size > WEFT_MAX_EVENT_BYTES)
        return INVALID("an event is longer than %d bytes", WEFT_MAX_EVENT_BYTES);
    size_t size = s->size;
    char *respelt = NULL;
    weft_status status = weft_json_screen(s->value, &size, SIZE_MAX, &respelt);
    if (status)
        return status;
    json_t *element = json_loadb(respelt ? respelt : s->value, size, JSON_DECODE_INT_AS_REAL, NULL);
    free(respelt);
    /* Jansson's message is left out because it quotes the file, control characters and all. */
    status = json_is_object(element) ? take(user, element)
                                     : INVALID("an event is not a valid JSON object");
    json_decref(element);
    return status;
}

static weft_status scan_events(scanner *s, element_fn take, void *user, bool *is_truncated) {
    while (!accept(s, ']')) {
        long long line = s->line;
        if (was_interrupted())
            return cancelled();
        if (!cut_value(s)) {
            /* An open quote or brace swallows the rest of the file, which is then no mere stump. */
            if (s->size > WEFT_MAX_EVENT_BYTES || memmem(s->value, s->size, "},\n{", 4))
                return INVALID("line %lld: an event does not end", line);
            *is_truncated = true;
            return WEFT_OK;
        }
        weft_status status = pass_on(s, take, user);
        if (status)
            return weft_status_wrap(status, "line %lld", line);
        if (!accept(s, ',') && peek(s) != ']' && peek(s) != EOF)
            return INVALID("line %lld: a comma must follow an event", line);
    }
    while (s->in_object && accept(s, ',') && cut_value(s) && accept(s, ':'))
        cut_value(s);
    if (s->in_object)
        accept(s, '}');
    if (peek(s) != EOF)
        return INVALID("line %lld: more follows the end of the trace", s->line);
    return WEFT_OK;
}

weft_status scan_trace(const char *path, element_fn take, void *user, bool *is_truncated) {
    weft_status status = WEFT_OK;
    scanner s = {.file = fopen(path, "rb"), .line = 1};
    if (!s.file)
        return weft_status_new(WEFT_E_IO, "%s: cannot open: %s", path, strerror(errno));
    ALLOCATE(s.value, WEFT_MAX_EVENT_BYTES);
    advance(&s);
    TRY(find_events(&s));
    TRY(scan_events(&s, take, user, is_truncated));
done:
    if (s.error) {
        weft_status_free(status);
        status = weft_status_new(WEFT_E_IO, "cannot read: %s", strerror(s.error));
    }
    free(s.value);
    fclose(s.file);
    return weft_status_wrap(status, "%s", path);
}
