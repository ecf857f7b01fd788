#include "base/status.h"

#include "base/printable.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct weft_error {
    weft_code code;
    char *message;
};

/* Needs no memory, and is never written or freed. */
static const struct weft_error out_of_memory = {WEFT_E_MEMORY, "out of memory"};

weft_status weft_out_of_memory(void) {
    return (weft_status)&out_of_memory;
}

/* Messages quote names from files, and end up on terminals. Takes `text`, which may be null. */
static char *made_printable(char *text) {
    if (!text || weft_is_printable(text))
        return text;
    weft_text escaped = {0};
    weft_append_printable(&escaped, text);
    free(text);
    if (escaped.failed)
        weft_text_release(&escaped);
    return escaped.items;
}

weft_status weft_status_new(weft_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *message = made_printable(weft_vformat(format, arguments));
    va_end(arguments);
    weft_status status = message ? malloc(sizeof *status) : NULL;
    if (!status) {
        free(message);
        return weft_out_of_memory();
    }
    *status = (struct weft_error){code, message};
    return status;
}

weft_status weft_status_wrap(weft_status status, const char *format, ...) {
    if (!status || status == &out_of_memory)
        return status;
    va_list arguments;
    va_start(arguments, format);
    char *context = made_printable(weft_vformat(format, arguments));
    va_end(arguments);
    char *joined = NULL;
    if (context && asprintf(&joined, "%s: %s", context, status->message) >= 0) {
        free(status->message);
        status->message = joined;
    }
    free(context);
    return status;
}

weft_code weft_status_code(weft_status status) {
    return status ? status->code : WEFT_E_NONE;
}

const char *weft_status_message(weft_status status) {
    return status ? status->message : "ok";
}

void weft_status_free(weft_status status) {
    if (!status || status == &out_of_memory)
        return;
    free(status->message);
    free(status);
}

weft_status weft_status_copy(weft_status status) {
    return status ? weft_status_new(status->code, "%s", status->message) : WEFT_OK;
}

weft_status weft_status_first(weft_status first, weft_status second) {
    if (!first)
        return second;
    weft_status_free(second);
    return first;
}

weft_status weft_options_read(void *to, size_t size, const void *from) {
    *(size_t *)to = size;
    if (!from)
        return WEFT_OK;
    size_t given = *(const size_t *)from;
    WEFT_EXPECT(given >= sizeof given, WEFT_E_INVALID,
                "options: set the member size to the size of the struct");
    for (size_t i = size; i < given; i++)
        WEFT_EXPECT(((const char *)from)[i] == 0, WEFT_E_UNSUPPORTED,
                    "options: a member is set that weft %s does not know", weft_version());
    memcpy((size_t *)to + 1, (const size_t *)from + 1, (given < size ? given : size) - sizeof size);
    return WEFT_OK;
}

void weft_free(void *memory) {
    free(memory);
}

const char *weft_version(void) {
    return WEFT_VERSION;
}

weft_status weft_struct_write(void *to, const void *from, size_t size) {
    WEFT_EXPECT(to, WEFT_E_INVALID, "there is no struct to fill in");
    size_t room = *(const size_t *)to;
    WEFT_EXPECT(room >= sizeof room, WEFT_E_INVALID,
                "set the member size to the size of the struct");
    memcpy(to, from, room < size ? room : size);
    *(size_t *)to = room;
    return WEFT_OK;
}
