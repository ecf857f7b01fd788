#include "models/tokenizer/unicode.h"

#include <utf8proc.h>

void weft_append_replaced(weft_text *out, weft_slice text, weft_replacement replacement) {
    size_t copied = 0;
    for (size_t offset = 0; offset < text.size; offset++) {
        if (offset < copied || text.data[offset] != replacement.from.data[0] ||
            !weft_starts_with(weft_subslice(text, offset, text.size), replacement.from))
            continue;
        weft_append_slice(out, weft_subslice(text, copied, offset));
        weft_append_slice(out, replacement.to);
        copied = offset + replacement.from.size;
    }
    weft_append_slice(out, weft_subslice(text, copied, text.size));
}

static utf8proc_ssize_t read_character(weft_slice text, size_t offset, int32_t *character) {
    *character = (unsigned char)text.data[offset];
    if (*character < 0x80)
        return 1;
    return utf8proc_iterate((const utf8proc_uint8_t *)text.data + offset,
                            (utf8proc_ssize_t)(text.size - offset), character);
}

weft_status weft_utf8_check(weft_slice text, size_t line) {
    for (size_t offset = 0; offset < text.size;) {
        int32_t character;
        utf8proc_ssize_t length = read_character(text, offset, &character);
        WEFT_EXPECT(length > 0, WEFT_E_INVALID, "the text is not UTF-8: byte 0x%02X on line %zu",
                    (unsigned char)text.data[offset], line);
        line += character == '\n';
        offset += (size_t)length;
    }
    return WEFT_OK;
}

int32_t weft_utf8_next(weft_slice text, size_t *offset) {
    int32_t character;
    *offset += (size_t)read_character(text, *offset, &character);
    return character;
}

int32_t weft_utf8_previous(weft_slice text, size_t *offset) {
    do
        --*offset;
    while ((text.data[*offset] & 0xC0) == 0x80);
    size_t start = *offset;
    return weft_utf8_next(text, &start);
}

int32_t weft_single_character(weft_slice text) {
    size_t end = 0;
    int32_t first = text.size ? weft_utf8_next(text, &end) : -1;
    return end == text.size ? first : -1;
}

bool weft_is_white_space(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return (character >= '\t' && character <= '\r') || character == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool weft_is_word_character(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    bool is_joiner = character == 0x200C || character == 0x200D;
    /* Letters, marks, decimal digits and letter numbers are consecutive categories. */
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || is_joiner;
}
