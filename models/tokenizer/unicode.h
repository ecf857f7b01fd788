/* Slices of UTF-8 text, and their characters. */
#ifndef WEFT_MODELS_TOKENIZER_UNICODE_H
#define WEFT_MODELS_TOKENIZER_UNICODE_H

#include "base/text.h"

#include <string.h>

/* Borrowed bytes. */
typedef struct weft_slice {
    const char *data;
    size_t size;
} weft_slice;

static inline weft_slice weft_subslice(weft_slice text, size_t begin, size_t end) {
    return (weft_slice){text.data + begin, end - begin};
}

static inline bool weft_starts_with(weft_slice text, weft_slice start) {
    return text.size >= start.size && memcmp(text.data, start.data, start.size) == 0;
}

static inline void weft_append_slice(weft_text *out, weft_slice text) {
    weft_text_append(out, text.data, text.size);
}

typedef struct weft_replacement {
    weft_slice from, to; /* `from` is not empty. */
} weft_replacement;

void weft_append_replaced(weft_text *out, weft_slice text, weft_replacement replacement);

/* Refuses malformed UTF-8, with the line and byte where it starts. The text begins on `line`. */
weft_status weft_utf8_check(weft_slice text, size_t line);

/* The character at `*offset` of valid UTF-8; moves the offset past it. */
int32_t weft_utf8_next(weft_slice text, size_t *offset);

/* The character before `*offset` of valid UTF-8; moves the offset to its start. */
int32_t weft_utf8_previous(weft_slice text, size_t *offset);

/* The character that is all of `text`, or -1. */
int32_t weft_single_character(weft_slice text);

bool weft_is_white_space(int32_t character);
bool weft_is_word_character(int32_t character);

#endif
