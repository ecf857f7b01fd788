#include "models/tokenizer/nfc.h"

#include <utf8proc.h>

typedef WEFT_ARRAY(int32_t) character_list;

enum {
    LONGEST_DECOMPOSITION = 4,
    /* This Hangul vowel joins nothing, but utf8proc 2.8 drops it after an open syllable. */
    JUNGSEONG_O_YAE = 0x11A7,
};

static weft_status append_decomposed(character_list *list, int32_t character) {
    WEFT_RETURN_IF(WEFT_RESERVE(list, list->count + LONGEST_DECOMPOSITION));
    utf8proc_ssize_t count = utf8proc_decompose_char(
        character, list->items + list->count, LONGEST_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
    WEFT_EXPECT(count > 0 && count <= LONGEST_DECOMPOSITION, WEFT_E_UNSUPPORTED,
                "cannot decompose U+%04X", (unsigned)character);
    list->count += (size_t)count;
    return WEFT_OK;
}

static int combining_class(int32_t character) {
    return utf8proc_get_property(character)->combining_class;
}

typedef struct mark {
    int32_t character;
    size_t position; /* Marks of one class keep their order. */
} mark;

static int compare_marks(const void *first, const void *second) {
    const mark *a = first;
    const mark *b = second;
    int difference = combining_class(a->character) - combining_class(b->character);
    return difference ? difference : (a->position > b->position) - (a->position < b->position);
}

static weft_status sort_marks(int32_t *characters, size_t count) {
    mark *marks = calloc(count, sizeof *marks);
    if (!marks)
        return weft_out_of_memory();
    for (size_t i = 0; i < count; i++)
        marks[i] = (mark){characters[i], i};
    qsort(marks, count, sizeof *marks, compare_marks);
    for (size_t i = 0; i < count; i++)
        characters[i] = marks[i].character;
    free(marks);
    return WEFT_OK;
}

static weft_status order_canonically(character_list *list) {
    for (size_t begin = 0, end = 0; begin < list->count; begin = ++end) {
        while (end < list->count && combining_class(list->items[end]))
            end++;
        if (end - begin > 1)
            WEFT_RETURN_IF(sort_marks(list->items + begin, end - begin));
    }
    return WEFT_OK;
}

/* Moves the list's characters to `out`. */
static weft_status flush_composed(character_list *list, weft_text *out) {
    if (list->count == 0)
        return WEFT_OK;
    WEFT_RETURN_IF(order_canonically(list));
    WEFT_RETURN_IF(WEFT_RESERVE(list, list->count + 1)); /* The UTF-8 gets a terminator. */
    utf8proc_ssize_t size = utf8proc_reencode(list->items, (utf8proc_ssize_t)list->count,
                                              UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    WEFT_EXPECT(size >= 0, WEFT_E_INVALID, "cannot normalize the text: %s", utf8proc_errmsg(size));
    weft_text_append(out, (const char *)list->items, (size_t)size);
    list->count = 0;
    return WEFT_OK;
}

weft_status weft_append_nfc(weft_text *out, weft_slice text) {
    weft_status status = WEFT_OK;
    character_list pending = {0};
    for (size_t offset = 0; offset < text.size;) {
        int32_t character = weft_utf8_next(text, &offset);
        /* Nothing before these can combine with them or with what follows. */
        if (character == ' ' || character == JUNGSEONG_O_YAE)
            WEFT_TRY(flush_composed(&pending, out));
        WEFT_TRY(append_decomposed(&pending, character));
    }
    WEFT_TRY(flush_composed(&pending, out));
done:
    free(pending.items);
    return status;
}
