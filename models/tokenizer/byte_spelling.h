/* How vocabularies spell bytes: in a printable alphabet, or as tokens such as <0x0A>. */
#ifndef WEFT_MODELS_TOKENIZER_BYTE_SPELLING_H
#define WEFT_MODELS_TOKENIZER_BYTE_SPELLING_H

#include "models/tokenizer/unicode.h"

/* The alphabet's characters are all below this. */
#define WEFT_ALPHABET_END 324

/* Appends one character of the alphabet per byte. */
void weft_spell_bytes(weft_slice bytes, weft_text *out);

/* Appends the bytes that `token` spells, or the token itself if it is not in the alphabet. */
void weft_unspell_bytes(weft_slice token, weft_text *out);

/* The byte for which a token such as <0x0A> stands, or -1. */
int weft_fallback_byte(weft_slice token);

#endif
