#include "base/printable.h"

#include <string.h>
#include <utf8proc.h>

static bool is_control(int32_t character) {
    bool breaks_or_turns = (character >= 0x2028 && character <= 0x202e) ||
                           (character >= 0x2066 && character <= 0x2069);
    bool is_barred_from_xml = character == 0xfffe || character == 0xffff;
    return character < ' ' || (character >= 0x7f && character <= 0x9f) || breaks_or_turns ||
           is_barred_from_xml;
}

static size_t printable_span(const char *string) {
    for (size_t span = 0;;) {
        int32_t character = 0;
        const char *next = string + span;
        ssize_t size =
            utf8proc_iterate((const uint8_t *)next, (ssize_t)strnlen(next, 4), &character);
        if (size <= 0 || is_control(character))
            return span;
        span += (size_t)size;
    }
}

bool weft_is_printable(const char *string) {
    return !string[printable_span(string)];
}

void weft_append_printable(weft_text *text, const char *string) {
    static const char digits[] = "0123456789abcdef";
    while (*string) {
        size_t span = printable_span(string);
        weft_text_append(text, string, span);
        string += span;
        if (*string) {
            uint8_t byte = (uint8_t)*string++;
            weft_text_append(text, (char[]){'\\', 'x', digits[byte / 16], digits[byte % 16]}, 4);
        }
    }
}
