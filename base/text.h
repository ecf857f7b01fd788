/* A growing string. A zeroed one is empty. It remembers running out of memory until it is taken. */
#ifndef WEFT_BASE_TEXT_H
#define WEFT_BASE_TEXT_H

#include "base/array.h"

#include <locale.h>
#include <stdarg.h>

typedef struct weft_text {
    char *items; /* Null, or terminated. */
    size_t count, capacity;
    bool failed;
} weft_text;

void weft_text_append(weft_text *text, const char *bytes, size_t size);

/* Appends printf style. Numbers have a decimal point in every locale. */
__attribute__((format(printf, 2, 3))) void weft_text_printf(weft_text *text, const char *format,
                                                            ...);

/* Hands over the string, which is never null on success, and leaves `text` empty either way. */
weft_status weft_text_take(weft_text *text, char **out);

void weft_text_release(weft_text *text);

/* vasprintf in the C locale. Free the result, which is null when memory runs out. */
__attribute__((format(printf, 1, 0))) char *weft_vformat(const char *format, va_list arguments);

/* Ignores the case of ASCII letters, even where the locale's rules are Turkish. */
bool weft_equal_in_any_case(const char *a, const char *b);

/* Switches this thread to the C locale. Pass the result to uselocale to switch back. */
locale_t weft_use_c_locale(void);

#endif
