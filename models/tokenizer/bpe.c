#include "models/tokenizer/bpe.h"

#include "models/tokenizer/scan.h"

#include <stdio.h>

struct weft_merge {
    int32_t left, right, merged;
    uint32_t rank; /* From 1, lowest first. 0 marks a free slot. */
};

/* The pair's slot, or the free one where it belongs. */
static struct weft_merge *find_merge(const weft_bpe *bpe, int32_t left, int32_t right) {
    uint64_t hash = ((uint64_t)left << 32 | (uint32_t)right) * 0x9E3779B97F4A7C15U;
    for (size_t i = hash >> 36;; i++) {
        struct weft_merge *slot = &bpe->merges[i & bpe->merge_mask];
        if (!slot->rank || (slot->left == left && slot->right == right))
            return slot;
    }
}

/* Early files have no type, but each kind of model has a member that the others lack. */
static const char *implied_type(const json_t *model) {
    if (json_object_get(model, "merges"))
        return "BPE";
    if (json_object_get(model, "max_input_chars_per_word"))
        return "WordPiece";
    if (json_object_get(model, "unk_id"))
        return "Unigram";
    return json_object_get(model, "unk_token") ? "WordLevel" : NULL;
}

weft_status weft_bpe_check_kind(const json_t *model) {
    const char *type = implied_type(model);
    WEFT_RETURN_IF(weft_json_string(model, "type", type ? WEFT_OPTIONAL : WEFT_REQUIRED, &type));
    WEFT_EXPECT(strcmp(type, "BPE") == 0, WEFT_E_UNSUPPORTED, "the type \"%s\" is not supported",
                type);
    static const char *const unused[] = {"dropout", "continuing_subword_prefix",
                                         "end_of_word_suffix"};
    for (size_t i = 0; i < WEFT_COUNT(unused); i++) {
        const json_t *value = json_object_get(model, unused[i]);
        WEFT_EXPECT(!json_is_true(value) && json_number_value(value) == 0 &&
                        json_string_length(value) == 0,
                    WEFT_E_UNSUPPORTED, "\"%s\" is not supported", unused[i]);
    }
    return WEFT_OK;
}

/* A merge is "left right" or ["left", "right"]. This joins the two, and says where. */
static bool read_pair(weft_slice merge, weft_text *joined, size_t *seam) {
    joined->count = 0;
    if (merge.data[0] == '"') {
        char *space = weft_scan_string(merge, joined) && !joined->failed
                          ? memchr(joined->items, ' ', joined->count)
                          : NULL;
        if (space) {
            *seam = (size_t)(space - joined->items);
            memmove(space, space + 1, joined->count - *seam);
            joined->count--;
        }
        return space != NULL;
    }
    weft_scan scan = weft_scan_open(merge, '[');
    weft_slice part = {0};
    while (weft_scan_next(&scan, NULL, &part)) {
        *seam = joined->count;
        if (!weft_scan_string(part, joined))
            return false;
    }
    return !scan.broken && scan.count == 2;
}

static weft_status read_merge(weft_bpe *bpe, weft_slice source, weft_text *joined,
                              struct weft_merge *merge) {
    size_t seam = 0;
    bool is_pair = read_pair(source, joined, &seam);
    if (joined->failed)
        return weft_out_of_memory();
    WEFT_EXPECT(is_pair, WEFT_E_INVALID, "expected two tokens");
    weft_slice both = {joined->items, joined->count};
    weft_slice tokens[] = {weft_subslice(both, 0, seam), weft_subslice(both, seam, both.size),
                           both};
    int32_t *ids[] = {&merge->left, &merge->right, &merge->merged};
    for (size_t i = 0; i < WEFT_COUNT(tokens); i++) {
        *ids[i] = weft_token_id(&bpe->vocabulary, tokens[i]);
        WEFT_EXPECT(*ids[i] >= 0, WEFT_E_INVALID, "\"%.*s\" is not in the vocabulary",
                    (int)tokens[i].size, tokens[i].data);
    }
    if (seam > 0 && seam < both.size)
        bpe->joins[(unsigned char)both.data[seam - 1]][(unsigned char)both.data[seam]] = true;
    return WEFT_OK;
}

static weft_status read_merges(weft_slice source, weft_bpe *bpe) {
    weft_status status = WEFT_OK;
    weft_text joined = {0};
    WEFT_ARRAY(struct weft_merge) merges = {0};
    weft_scan scan = weft_scan_open(source, '[');
    weft_slice entry = {0};
    while (weft_scan_next(&scan, NULL, &entry)) {
        struct weft_merge merge = {.rank = (uint32_t)scan.count};
        WEFT_TRY_IN(read_merge(bpe, entry, &joined, &merge), "merges[%zu]", merges.count);
        WEFT_TRY(WEFT_RESERVE(&merges, scan.count));
        merges.items[merges.count++] = merge;
    }
    WEFT_REQUIRE(!scan.broken, WEFT_E_INVALID, "\"merges\" must be a list");

    size_t capacity = 2;
    while (capacity < 2 * merges.count)
        capacity *= 2;
    WEFT_ALLOC(bpe->merges, capacity);
    bpe->merge_mask = capacity - 1;
    for (size_t i = 0; i < merges.count; i++)
        *find_merge(bpe, merges.items[i].left, merges.items[i].right) = merges.items[i];
done:
    free(merges.items);
    weft_text_release(&joined);
    return status;
}

weft_status weft_bpe_read(const json_t *model, weft_slice vocabulary, weft_slice merges,
                          weft_bpe *bpe) {
    const char *unknown = NULL;
    bool byte_fallback = false;
    WEFT_RETURN_IF(weft_json_bool(model, "byte_fallback", WEFT_OPTIONAL, &byte_fallback));
    WEFT_RETURN_IF(weft_json_string(model, "unk_token", WEFT_OPTIONAL, &unknown));
    WEFT_RETURN_IF(weft_json_bool(model, "fuse_unk", WEFT_OPTIONAL, &bpe->fuse_unknown));
    WEFT_RETURN_IF(weft_json_bool(model, "ignore_merges", WEFT_OPTIONAL, &bpe->ignore_merges));
    WEFT_RETURN_IF(weft_vocabulary_read(vocabulary, &bpe->vocabulary));
    bpe->unknown =
        unknown && *unknown ? (int32_t)weft_table_get_name(&bpe->vocabulary.ids, unknown) : -1;
    for (size_t byte = 0; byte < WEFT_COUNT(bpe->byte_ids); byte++) {
        char token[8];
        snprintf(token, sizeof token, "<0x%02zX>", byte);
        bpe->byte_ids[byte] =
            byte_fallback ? (int32_t)weft_table_get_name(&bpe->vocabulary.ids, token) : -1;
    }
    return read_merges(merges, bpe);
}

void weft_bpe_release(weft_bpe *bpe) {
    weft_vocabulary_release(&bpe->vocabulary);
    free(bpe->merges);
}

/* The merge of the symbol at `position` with the next one, or null. */
static const struct weft_merge *merge_at(const weft_bpe *bpe, const weft_bpe_scratch *scratch,
                                         int32_t position) {
    const struct weft_symbol *symbols = scratch->symbols.items;
    if (position < 0 || symbols[position].id < 0 || symbols[position].next < 0)
        return NULL;
    const struct weft_merge *merge =
        find_merge(bpe, symbols[position].id, symbols[symbols[position].next].id);
    return merge->rank ? merge : NULL;
}

static weft_status offer(const weft_bpe *bpe, weft_bpe_scratch *scratch, int32_t position) {
    const struct weft_merge *merge = merge_at(bpe, scratch, position);
    if (!merge)
        return WEFT_OK;
    uint64_t entry = (uint64_t)merge->rank << 32 | (uint32_t)position;
    size_t hole = scratch->heap.count;
    WEFT_RETURN_IF(WEFT_PUSH(&scratch->heap, entry));
    uint64_t *heap = scratch->heap.items;
    for (; hole > 0 && heap[(hole - 1) / 2] > entry; hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = entry;
    return WEFT_OK;
}

static uint64_t take_least(weft_bpe_scratch *scratch) {
    uint64_t *heap = scratch->heap.items;
    size_t count = --scratch->heap.count;
    uint64_t least = heap[0];
    uint64_t last = heap[count];
    size_t hole = 0;
    for (size_t child = 1; child < count; child = 2 * hole + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (last <= heap[child])
            break;
        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = last;
    return least;
}

/* Merges the waiting symbols, and moves what remains of them to `ids`. */
static weft_status merge_symbols(const weft_bpe *bpe, weft_bpe_scratch *scratch,
                                 weft_id_list *ids) {
    struct weft_symbol *symbols = scratch->symbols.items;
    if (scratch->symbols.count)
        symbols[scratch->symbols.count - 1].next = -1;
    for (size_t i = 0; i < scratch->symbols.count; i++)
        WEFT_RETURN_IF(offer(bpe, scratch, (int32_t)i));
    while (scratch->heap.count) {
        uint64_t entry = take_least(scratch);
        int32_t position = (int32_t)(entry & UINT32_MAX);
        const struct weft_merge *merge = merge_at(bpe, scratch, position);
        if (!merge || merge->rank != entry >> 32)
            continue; /* One of the two has been merged since. */
        struct weft_symbol *left = &symbols[position];
        struct weft_symbol *right = &symbols[left->next];
        left->id = merge->merged;
        left->next = right->next;
        right->id = -1;
        if (left->next >= 0)
            symbols[left->next].previous = position;
        WEFT_RETURN_IF(offer(bpe, scratch, left->previous));
        WEFT_RETURN_IF(offer(bpe, scratch, position));
    }
    for (size_t i = 0; i < scratch->symbols.count; i++)
        if (symbols[i].id >= 0)
            WEFT_RETURN_IF(WEFT_PUSH(ids, symbols[i].id));
    scratch->symbols.count = 0;
    return WEFT_OK;
}

/* Where no merge can join two neighbours, the two sides merge apart. That keeps the heap in the
 * processor's cache when a whole document is one word. */
static weft_status add_symbol(const weft_bpe *bpe, int32_t id, weft_bpe_scratch *scratch,
                              weft_id_list *ids) {
    weft_slice token = weft_token_spelling(&bpe->vocabulary, id);
    if (!bpe->joins[scratch->last_byte][(unsigned char)token.data[0]])
        WEFT_RETURN_IF(merge_symbols(bpe, scratch, ids));
    scratch->last_byte = token.size ? (unsigned char)token.data[token.size - 1] : 0;
    WEFT_EXPECT(scratch->symbols.count < INT32_MAX, WEFT_E_RANGE,
                "the text has a word of over 2 GB");
    int32_t position = (int32_t)scratch->symbols.count;
    return WEFT_PUSH(&scratch->symbols, (struct weft_symbol){id, position - 1, position + 1});
}

static bool has_byte_tokens(const weft_bpe *bpe, weft_slice character) {
    for (size_t i = 0; i < character.size; i++)
        if (bpe->byte_ids[(unsigned char)character.data[i]] < 0)
            return false;
    return true;
}

weft_status weft_bpe_encode(const weft_bpe *bpe, weft_slice word, weft_bpe_scratch *scratch,
                            weft_id_list *ids) {
    int32_t whole = bpe->ignore_merges ? weft_token_id(&bpe->vocabulary, word) : -1;
    if (whole >= 0)
        return WEFT_PUSH(ids, whole);

    /* As in the `tokenizers` library, an unknown character waits for the next that has a token. */
    bool owes_unknown = false;
    for (size_t end = 0; end < word.size;) {
        size_t begin = end;
        int32_t code = weft_utf8_next(word, &end);
        weft_slice character = weft_subslice(word, begin, end);
        int32_t id = code < WEFT_ALPHABET_END ? bpe->vocabulary.alphabet[code]
                                              : weft_token_id(&bpe->vocabulary, character);
        if (id < 0 && has_byte_tokens(bpe, character)) {
            for (size_t i = begin; i < end; i++)
                WEFT_RETURN_IF(
                    add_symbol(bpe, bpe->byte_ids[(unsigned char)word.data[i]], scratch, ids));
            continue;
        }
        if (owes_unknown && (id >= 0 || !bpe->fuse_unknown))
            WEFT_RETURN_IF(add_symbol(bpe, bpe->unknown, scratch, ids));
        owes_unknown = id < 0 && bpe->unknown >= 0;
        if (id >= 0)
            WEFT_RETURN_IF(add_symbol(bpe, id, scratch, ids));
    }
    if (owes_unknown)
        WEFT_RETURN_IF(add_symbol(bpe, bpe->unknown, scratch, ids));
    return merge_symbols(bpe, scratch, ids);
}

void weft_bpe_scratch_release(weft_bpe_scratch *scratch) {
    free(scratch->symbols.items);
    free(scratch->heap.items);
}
