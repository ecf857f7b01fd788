#include "terminal.h"

#include <locale.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

typedef struct glyph {
    int size, width;
    bool is_safe;
} glyph;

/* What takes no room, such as an escape or a change of direction, becomes a question mark. */
static glyph glyph_at(const char *text) {
    static locale_t utf8;
    if ((unsigned char)*text < 0x80)
        return (glyph){1, 1, *text >= ' ' && *text != 0x7f};
    utf8 = utf8 ? utf8 : newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    locale_t before = uselocale(utf8);
    wchar_t code = 0;
    int size = (int)mbrtowc(&code, text, strnlen(text, 4), &(mbstate_t){0});
    int width = size > 0 ? wcwidth(code) : 0;
    uselocale(before);
    return (glyph){size > 0 ? size : 1, width > 0 ? width : 1, width > 0};
}

/* The end of as much as fits `room` columns. `*used` gets their number. */
static const char *fit(const char *text, int room, int *used) {
    for (*used = 0; *text;) {
        glyph g = glyph_at(text);
        if (*used + g.width > room)
            break;
        *used += g.width;
        text += g.size;
    }
    return text;
}

static void print_range(const char *text, const char *end) {
    while (text < end) {
        glyph g = glyph_at(text);
        if (g.is_safe)
            fwrite(text, 1, (size_t)g.size, stdout);
        else
            putchar(*text == '\n' || *text == '\t' ? ' ' : '?');
        text += g.size;
    }
}

int print_whole(const char *text) {
    int used = 0;
    print_range(text, fit(text, 1 << 30, &used));
    return used;
}

/* Returns the columns that it took. */
static int print_shortened(const char *text, int width) {
    const char *end = text + strlen(text);
    int rest = 0, used = 0;
    fit(text, 1 << 30, &rest);
    if (rest > width) {
        const char *head = fit(text, (width - 2) / 2, &used);
        print_range(text, head);
        used += printf("..");
        for (glyph g; used + rest > width; text += g.size, rest -= g.width)
            g = glyph_at(text);
    }
    print_range(text, end);
    return used + rest;
}

void print_cell(const char *text, int width) {
    printf("%*s", width - print_shortened(text, width), "");
}

void print_name(const char *text, int width) {
    print_shortened(text, width);
    putchar('\n');
}

void print_wrapped(const char *text, int indent, int most_lines) {
    for (int line = 1, used = 0; *text; line++) {
        const char *end = fit(text, SCREEN_WIDTH - indent - 3, &used);
        const char *space = *end ? memrchr(text, ' ', (size_t)(end - text)) : NULL;
        end = space && space > text ? space : end;
        printf("%*s", indent, "");
        print_range(text, end);
        puts(*end && line == most_lines ? "..." : "");
        if (line == most_lines)
            return;
        text = end + (*end == ' ');
    }
}
