#include "models/tokenizer/bpe.h"

#include "models/tokenizer/scan.h"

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

/* A merge is written as "left right" or as ["left", "right"]. This joins the two, and says where.
 */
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

static weft_status read_merge(const weft_bpe *bpe, weft_slice source, weft_text *joined,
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
    WEFT_RETURN_IF(weft_json_string(model, "unk_token", WEFT_OPTIONAL, &unknown));
    WEFT_RETURN_IF(weft_json_bool(model, "fuse_unk", WEFT_OPTIONAL, &bpe->fuse_unknown));
    WEFT_RETURN_IF(weft_json_bool(model, "ignore_merges", WEFT_OPTIONAL, &bpe->ignore_merges));
    WEFT_RETURN_IF(weft_vocabulary_read(vocabulary, &bpe->vocabulary));
    bpe->unknown = unknown ? (int32_t)weft_table_get_name(&bpe->vocabulary.ids, unknown) : -1;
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
        int32_t id = bpe->vocabulary.alphabet[character];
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
    int32_t whole = bpe->ignore_merges ? weft_token_id(&bpe->vocabulary, word) : -1;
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
