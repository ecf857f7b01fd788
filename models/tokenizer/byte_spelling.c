#include "models/tokenizer/byte_spelling.h"

#include <ctype.h>
#include <utf8proc.h>

/* Printable Latin-1 stands for itself. The other bytes, which are 0 to 32, 127 to 160 and 173,
 * take the characters from 256 on, in order. */
static int32_t character_of_byte(int32_t byte) {
    if (byte <= 32)
        return 256 + byte;
    if (byte >= 127 && byte <= 160)
        return 289 + (byte - 127);
    return byte == 173 ? 323 : byte;
}

/* -1 for a character outside the alphabet. */
static int32_t byte_of_character(int32_t character) {
    if (character < 256)
        return character_of_byte(character) == character ? character : -1;
    if (character < 289)
        return character - 256;
    if (character < 323)
        return 127 + (character - 289);
    return character == 323 ? 173 : -1;
}

void weft_spell_bytes(weft_slice bytes, weft_text *out) {
    for (size_t i = 0; i < bytes.size; i++) {
        utf8proc_uint8_t encoded[4];
        int32_t character = character_of_byte((unsigned char)bytes.data[i]);
        weft_text_append(out, (char *)encoded, (size_t)utf8proc_encode_char(character, encoded));
    }
}

void weft_unspell_bytes(weft_slice token, weft_text *out) {
    size_t start = out->count;
    for (size_t offset = 0; offset < token.size;) {
        int32_t byte = byte_of_character(weft_utf8_next(token, &offset));
        if (byte < 0) {
            out->count = start;
            weft_text_append(out, token.data, token.size);
            return;
        }
        weft_text_append(out, &(char){(char)byte}, 1);
    }
}

int weft_fallback_byte(weft_slice token) {
    bool is_byte = token.size == 6 && memcmp(token.data, "<0x", 3) == 0 &&
                   isxdigit((unsigned char)token.data[3]) &&
                   isxdigit((unsigned char)token.data[4]) && token.data[5] == '>';
    return is_byte ? (int)strtol(token.data + 3, NULL, 16) : -1;
}
