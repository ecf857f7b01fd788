#include "base/text.h"

#include <stdio.h>
#include <string.h>

locale_t weft_use_c_locale(void) {
    /* The C library returns its built-in object for this locale, so there is nothing to free. */
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

char *weft_vformat(const char *format, va_list arguments) {
    char *text = NULL;
    locale_t previous = weft_use_c_locale();
    int length = vasprintf(&text, format, arguments);
    uselocale(previous);
    return length < 0 ? NULL : text;
}

bool weft_equal_in_any_case(const char *a, const char *b) {
    locale_t previous = weft_use_c_locale();
    bool equal = strcasecmp(a, b) == 0;
    uselocale(previous);
    return equal;
}

void weft_text_append(weft_text *text, const char *bytes, size_t size) {
    if (text->failed ||
        !weft_array_reserve(&text->items, &text->capacity, text->count + size + 1, 1)) {
        text->failed = true;
        return;
    }
    if (size)
        memcpy(text->items + text->count, bytes, size);
    text->count += size;
    text->items[text->count] = '\0';
}

void weft_text_printf(weft_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *piece = weft_vformat(format, arguments);
    va_end(arguments);
    if (!piece) {
        text->failed = true;
        return;
    }
    weft_text_append(text, piece, strlen(piece));
    free(piece);
}

weft_status weft_text_take(weft_text *text, char **out) {
    weft_text_append(text, "", 0);
    if (text->failed) {
        weft_text_release(text);
        return weft_out_of_memory();
    }
    *out = text->items;
    *text = (weft_text){0};
    return WEFT_OK;
}

void weft_text_release(weft_text *text) {
    free(text->items);
    *text = (weft_text){0};
}
