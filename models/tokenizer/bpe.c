#include "models/tokenizer/bpe.h"

#include <assert.h>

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

static int32_t id_of(const weft_bpe *bpe, weft_slice token) {
    return (int32_t)weft_table_get(&bpe->vocabulary, token.data, token.size);
}

bool weft_json_as_id(const json_t *json, int32_t *out) {
    int64_t id = -1;
    if (!weft_json_as_int(json, &id) || id < 0 || id >= WEFT_ID_LIMIT)
        return false;
    *out = (int32_t)id;
    return true;
}

weft_status weft_bpe_check_kind(const json_t *model) {
    /* Early files have no type, and only BPE has merges. */
    const char *type = "BPE";
    weft_need need = json_object_get(model, "merges") ? WEFT_OPTIONAL : WEFT_REQUIRED;
    WEFT_RETURN_IF(weft_json_string(model, "type", need, &type));
    WEFT_EXPECT(strcmp(type, "BPE") == 0, WEFT_E_UNSUPPORTED, "the type \"%s\" is not supported",
                type);
    static const char *const unused[] = {"dropout", "byte_fallback", "continuing_subword_prefix",
                                         "end_of_word_suffix"};
    for (size_t i = 0; i < WEFT_COUNT(unused); i++) {
        const json_t *value = json_object_get(model, unused[i]);
        WEFT_EXPECT(!json_is_true(value) && json_number_value(value) == 0 &&
                        json_string_length(value) == 0,
                    WEFT_E_UNSUPPORTED, "\"%s\" is not supported", unused[i]);
    }
    return WEFT_OK;
}

static weft_status read_vocabulary(json_t *vocabulary, weft_bpe *bpe) {
    for (size_t i = 0; i < WEFT_ALPHABET_END; i++)
        bpe->alphabet[i] = -1;
    const char *key;
    const json_t *value;
    json_object_foreach(vocabulary, key, value) {
        weft_slice token = {key, strlen(key)};
        int32_t id = 0;
        WEFT_EXPECT(weft_json_as_id(value, &id), WEFT_E_INVALID,
                    "vocab: the id of \"%s\" must be an integer from 0 to %d", key,
                    WEFT_ID_LIMIT - 1);
        WEFT_RETURN_IF(weft_table_put(&bpe->vocabulary, token.data, token.size, id));
        size_t first_end = 0;
        int32_t first = token.size ? weft_utf8_next(token, &first_end) : WEFT_ALPHABET_END;
        if (first_end == token.size && first < WEFT_ALPHABET_END)
            bpe->alphabet[first] = id;
    }
    return WEFT_OK;
}

/* A merge is written as "left right" or as ["left", "right"]. */
static bool read_pair(const json_t *merge, weft_slice pair[2]) {
    if (json_is_string(merge)) {
        weft_slice text = {json_string_value(merge), json_string_length(merge)};
        const char *space = memchr(text.data, ' ', text.size);
        if (!space)
            return false;
        pair[0] = weft_subslice(text, 0, (size_t)(space - text.data));
        pair[1] = weft_subslice(text, pair[0].size + 1, text.size);
        return true;
    }
    for (size_t i = 0; i < 2; i++) {
        const json_t *part = json_array_get(merge, i);
        pair[i] = (weft_slice){json_string_value(part), json_string_length(part)};
    }
    return json_array_size(merge) == 2 && pair[0].data && pair[1].data;
}

static weft_status add_merge(weft_bpe *bpe, const json_t *merge, uint32_t rank, weft_text *joined) {
    weft_slice tokens[3];
    WEFT_EXPECT(read_pair(merge, tokens), WEFT_E_INVALID, "expected two tokens");
    joined->count = 0;
    weft_text_append(joined, tokens[0].data, tokens[0].size);
    weft_text_append(joined, tokens[1].data, tokens[1].size);
    if (joined->failed)
        return weft_out_of_memory();
    tokens[2] = (weft_slice){joined->items, joined->count};
    int32_t ids[3];
    for (size_t i = 0; i < 3; i++) {
        ids[i] = id_of(bpe, tokens[i]);
        WEFT_EXPECT(ids[i] >= 0, WEFT_E_INVALID, "\"%.*s\" is not in the vocabulary",
                    (int)tokens[i].size, tokens[i].data);
    }
    *find_merge(bpe, ids[0], ids[1]) = (struct weft_merge){ids[0], ids[1], ids[2], rank};
    return WEFT_OK;
}

static weft_status read_merges(const json_t *merges, weft_bpe *bpe) {
    weft_status status = WEFT_OK;
    weft_text joined = {0};
    size_t count = json_array_size(merges);
    size_t capacity = 2;
    while (capacity < 2 * count)
        capacity *= 2;
    WEFT_ALLOC(bpe->merges, capacity);
    bpe->merge_mask = capacity - 1;
    for (size_t i = 0; i < count; i++)
        WEFT_TRY_IN(add_merge(bpe, json_array_get(merges, i), (uint32_t)i + 1, &joined),
                    "merges[%zu]", i);
done:
    weft_text_release(&joined);
    return status;
}

weft_status weft_bpe_read(const json_t *model, weft_bpe *bpe) {
    json_t *vocabulary = NULL;
    json_t *merges = NULL;
    const char *unknown = NULL;
    WEFT_RETURN_IF(weft_json_object(model, "vocab", WEFT_REQUIRED, &vocabulary));
    WEFT_RETURN_IF(weft_json_array(model, "merges", WEFT_REQUIRED, &merges));
    WEFT_RETURN_IF(weft_json_string(model, "unk_token", WEFT_OPTIONAL, &unknown));
    WEFT_RETURN_IF(weft_json_bool(model, "fuse_unk", WEFT_OPTIONAL, &bpe->fuse_unknown));
    WEFT_RETURN_IF(weft_json_bool(model, "ignore_merges", WEFT_OPTIONAL, &bpe->ignore_merges));
    WEFT_RETURN_IF(read_vocabulary(vocabulary, bpe));
    bpe->unknown = unknown ? (int32_t)weft_table_get_name(&bpe->vocabulary, unknown) : -1;
    return read_merges(merges, bpe);
}

void weft_bpe_release(weft_bpe *bpe) {
    weft_table_release(&bpe->vocabulary);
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

/* Starts the linked list of symbols with one per character. */
static weft_status list_characters(const weft_bpe *bpe, weft_slice word,
                                   weft_bpe_scratch *scratch) {
    WEFT_EXPECT(word.size <= INT32_MAX, WEFT_E_RANGE, "the text has a word of over 2 GB");
    WEFT_RETURN_IF(WEFT_RESERVE(&scratch->symbols, word.size));
    int32_t count = 0;
    bool after_unknown = false;
    for (size_t offset = 0; offset < word.size;) {
        int32_t character = weft_utf8_next(word, &offset);
        assert(character < WEFT_ALPHABET_END);
        int32_t id = bpe->alphabet[character];
        bool is_unknown = id < 0;
        if (is_unknown && !(after_unknown && bpe->fuse_unknown))
            id = bpe->unknown;
        after_unknown = is_unknown;
        if (id >= 0) {
            scratch->symbols.items[count] = (struct weft_symbol){id, count - 1, count + 1};
            count++;
        }
    }
    if (count)
        scratch->symbols.items[count - 1].next = -1;
    scratch->symbols.count = (size_t)count;
    return WEFT_OK;
}

weft_status weft_bpe_encode(const weft_bpe *bpe, weft_slice word, weft_bpe_scratch *scratch,
                            weft_id_list *ids) {
    int32_t whole = bpe->ignore_merges ? id_of(bpe, word) : -1;
    if (whole >= 0)
        return WEFT_PUSH(ids, whole);

    WEFT_RETURN_IF(list_characters(bpe, word, scratch));
    struct weft_symbol *symbols = scratch->symbols.items;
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
    return WEFT_OK;
}

void weft_bpe_scratch_release(weft_bpe_scratch *scratch) {
    free(scratch->symbols.items);
    free(scratch->heap.items);
}
