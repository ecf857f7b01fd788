#include "models/tokenizer/added.h"

#include "base/limits.h"

static weft_status note_size(weft_added_set *set, size_t size) {
    size_t place = 0;
    while (place < set->sizes.count && set->sizes.items[place] > size)
        place++;
    if (place < set->sizes.count && set->sizes.items[place] == size)
        return WEFT_OK;
    WEFT_RETURN_IF(WEFT_PUSH(&set->sizes, size));
    size_t *sizes = set->sizes.items;
    memmove(sizes + place + 1, sizes + place, (set->sizes.count - 1 - place) * sizeof *sizes);
    sizes[place] = size;
    return WEFT_OK;
}

weft_status weft_added_put(weft_added_set *set, weft_slice content, weft_added_token token) {
    WEFT_EXPECT(content.size <= WEFT_MAX_ADDED_TOKEN_BYTES, WEFT_E_RANGE,
                "it is longer than the limit of %d bytes", WEFT_MAX_ADDED_TOKEN_BYTES);
    set->first_bytes[(unsigned char)content.data[0]] = true;
    WEFT_RETURN_IF(note_size(set, content.size));
    WEFT_RETURN_IF(WEFT_PUSH(&set->tokens, token));
    return weft_table_put(&set->by_content, content.data, content.size,
                          (int64_t)set->tokens.count - 1);
}

void weft_added_release(weft_added_set *set) {
    free(set->tokens.items);
    free(set->sizes.items);
    weft_table_release(&set->by_content);
}

/* The longest token that starts at `begin`, or null. */
static const weft_added_token *token_at(const weft_added_set *set, weft_slice text, size_t begin,
                                        size_t *end) {
    if (!set->first_bytes[(unsigned char)text.data[begin]])
        return NULL;
    for (size_t i = 0; i < set->sizes.count; i++) {
        size_t size = set->sizes.items[i];
        if (size > text.size - begin)
            continue;
        int64_t index = weft_table_get(&set->by_content, text.data + begin, size);
        if (index >= 0) {
            *end = begin + size;
            return &set->tokens.items[index];
        }
    }
    return NULL;
}

static bool touches_word(weft_slice text, size_t begin, size_t end) {
    return (begin > 0 && weft_is_word_character(weft_utf8_previous(text, &begin))) ||
           (end < text.size && weft_is_word_character(weft_utf8_next(text, &end)));
}

static size_t skip_space_left(weft_slice text, size_t offset, size_t limit) {
    size_t probe = offset;
    while (offset > limit && weft_is_white_space(weft_utf8_previous(text, &probe)))
        offset = probe;
    return offset;
}

static size_t skip_space_right(weft_slice text, size_t offset) {
    size_t probe = offset;
    while (offset < text.size && weft_is_white_space(weft_utf8_next(text, &probe)))
        offset = probe;
    return offset;
}

int32_t weft_added_next(weft_added_scan *scan, weft_slice *before) {
    weft_slice text = scan->text;
    while (scan->searched < text.size) {
        size_t begin = scan->searched;
        size_t end = begin + 1;
        const weft_added_token *token = token_at(scan->set, text, begin, &end);
        scan->searched = end;
        if (!token || (token->special && scan->skips_special) ||
            (token->single_word && touches_word(text, begin, end)))
            continue;
        if (token->lstrip)
            begin = skip_space_left(text, begin, scan->consumed);
        /* A token made of white space may lie within what the last one swallowed. */
        *before = weft_subslice(text, begin < scan->consumed ? begin : scan->consumed, begin);
        scan->consumed = token->rstrip ? skip_space_right(text, end) : end;
        return token->id;
    }
    *before = weft_subslice(text, scan->consumed, text.size);
    return -1;
}
