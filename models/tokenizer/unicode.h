/* UTF-8, and the printable alphabet in which byte-level vocabularies spell bytes. */
#ifndef WEFT_MODELS_TOKENIZER_UNICODE_H
#define WEFT_MODELS_TOKENIZER_UNICODE_H

#include "base/text.h"

/* Borrowed bytes. */
typedef struct weft_slice {
    const char *data;
    size_t size;
} weft_slice;

static inline weft_slice weft_subslice(weft_slice text, size_t begin, size_t end) {
    return (weft_slice){text.data + begin, end - begin};
}

/* Refuses malformed UTF-8, with the line and byte where it starts. */
weft_status weft_utf8_check(weft_slice text);

/* The character at `*offset` of valid UTF-8; moves the offset past it. */
int32_t weft_utf8_next(weft_slice text, size_t *offset);

/* The character before `*offset` of valid UTF-8; moves the offset to its start. */
int32_t weft_utf8_previous(weft_slice text, size_t *offset);

bool weft_is_white_space(int32_t character);
bool weft_is_word_character(int32_t character);

/* Applies a normal form, given as utf8proc's options; 0 is none. The result is `text` itself or
 * lies in `*owned`, which the caller frees. */
weft_status weft_normalize(weft_slice text, unsigned form, char **owned, weft_slice *out);

/* The alphabet's characters are all below this. */
#define WEFT_ALPHABET_END 324

/* Appends one character of the alphabet per byte. */
void weft_spell_bytes(weft_slice bytes, weft_text *out);

/* Appends the bytes that `token` spells, or the token itself if it is not in the alphabet. */
void weft_unspell_bytes(weft_slice token, weft_text *out);

#endif
