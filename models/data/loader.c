/* Makes examples from windows of one token more, in the order of their epoch. */
#include "base/array.h"
#include "models/data/shuffle_index.h"
#include "runtime/consensus.h"

#include <assert.h>
#include <inttypes.h>
#include <xxhash.h>

struct weft_loader {
    weft_context *context;
    weft_order_rule rule;
    bool mask_documents;
    int32_t *end_ids; /* Only if they are used. */
    size_t end_id_count;
    uint64_t fingerprint;
    weft_shuffle_index index;
    int64_t window; /* The most tokens that one has. */
    uint8_t *flags; /* Of each token in the window at hand, as in a mark. */
    WEFT_ARRAY(weft_example) examples;
    WEFT_ARRAY(int32_t) storage; /* For each example, a window each of ids, targets and starts. */
};

static weft_status choose_length(const weft_dataset *dataset, int64_t wanted, int64_t *out) {
    WEFT_EXPECT(wanted >= 0 && wanted < INT32_MAX, WEFT_E_RANGE,
                "the sequence length must be from 1 to %d", INT32_MAX - 1);
    WEFT_EXPECT(dataset->token_count > 1, WEFT_E_INVALID,
                "it has %" PRId64 " of the two tokens that an example needs", dataset->token_count);
    *out = wanted ? wanted : dataset->packed_length;
    WEFT_EXPECT(*out, WEFT_E_INVALID, "it is not packed, so give a sequence length");
    return WEFT_OK;
}

static weft_status configure(weft_loader *l, const weft_dataset *dataset,
                             const weft_loader_options *options) {
    weft_status status = WEFT_OK;
    weft_loader_options o = {0};
    WEFT_TRY(weft_options_read(&o, sizeof o, options));
    WEFT_REQUIRE(o.end_ids || !o.end_id_count, WEFT_E_INVALID, "end_ids is null");
    l->rule = (weft_order_rule){.dataset = dataset, .seed = o.seed, .in_order = o.in_order};
    WEFT_TRY_IN(choose_length(dataset, o.sequence_length, &l->rule.length), "%s",
                dataset->paths.prefix);
    l->window = weft_min(l->rule.length + 1, dataset->token_count);
    WEFT_ALLOC(l->flags, (size_t)l->window);
    l->mask_documents = o.mask_documents;
    if (o.mask_documents && dataset->packed_length && !dataset->marks.count)
        l->end_id_count = o.end_id_count;
    WEFT_ALLOC(l->end_ids, l->end_id_count);
    for (size_t i = 0; i < l->end_id_count; i++)
        l->end_ids[i] = o.end_ids[i];
    uint64_t parts[] = {weft_order_key(&l->rule), dataset->marks.checksum, o.mask_documents,
                        XXH3_64bits(l->end_ids, l->end_id_count * sizeof *l->end_ids)};
    l->fingerprint = XXH3_64bits(parts, sizeof parts);
done:
    return status;
}

/* The second meeting lets all processes hear of one that differs. */
static weft_status agree(weft_context *context, weft_status outcome, uint64_t own) {
    uint64_t first = own;
    WEFT_RETURN_IF(weft_follow_first_rank(context, "a loader", outcome, &first, sizeof first));
    if (first != own)
        outcome = WEFT_FAIL(WEFT_E_INVALID, "its data set or its options differ from rank 0's");
    return weft_follow_first_rank(context, "a loader's data", outcome, NULL, 0);
}

weft_status weft_loader_create(weft_context *context, const weft_dataset *dataset,
                               const weft_loader_options *options, weft_loader **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(dataset);
    weft_loader *l = weft_zeroed(1, sizeof *l);
    weft_status status = l ? configure(l, dataset, options) : weft_out_of_memory();
    if (context)
        status = agree(context, status, l ? l->fingerprint : 0);
    if (status || !l) {
        weft_loader_destroy(l);
        return status;
    }
    l->context = context;
    *out = l;
    return WEFT_OK;
}

void weft_loader_destroy(weft_loader *loader) {
    if (!loader)
        return;
    weft_shuffle_index_release(&loader->index);
    free(loader->end_ids);
    free(loader->flags);
    free(loader->examples.items);
    free(loader->storage.items);
    free(loader);
}

int64_t weft_loader_epoch_size(const weft_loader *loader) {
    return weft_order_examples(&loader->rule);
}

uint64_t weft_loader_fingerprint(const weft_loader *loader) {
    return loader->fingerprint;
}

/* Appends tokens to the window, which has `*filled` of them. */
static weft_status take(weft_loader *l, int64_t position, int64_t count, int32_t *ids,
                        int64_t *filled) {
    const weft_dataset *d = l->rule.dataset;
    WEFT_RETURN_IF(weft_dataset_read(d, position, count, ids + *filled));
    weft_marks_apply(&d->marks, position, count, l->flags + *filled);
    *filled += count;
    return WEFT_OK;
}

/* A checksum shows only that a shuffle index is as someone wrote it. Checking each word as it is
 * used costs nothing when a large one is opened. */
static weft_status check_word(const weft_dataset *d, int64_t word, int64_t count) {
    WEFT_EXPECT(word >= 0 && word < count, WEFT_E_INVALID,
                "%s: its shuffle index points outside the data: remove its .shuffle files",
                d->paths.prefix);
    return WEFT_OK;
}

static weft_status fill_window(weft_loader *l, int64_t number, int32_t *ids, int64_t *filled) {
    const weft_dataset *d = l->rule.dataset;
    const int64_t *words = l->index.words;
    assert(words);
    memset(l->flags, 0, (size_t)l->window);
    if (!weft_is_stream(&l->rule)) {
        WEFT_RETURN_IF(check_word(d, words[number], d->sequence_count));
        return take(l, words[number] * l->window, l->window, ids, filled);
    }
    /* Packed sequences that stay in order continue each other, and then the marks know better. */
    uint8_t at_joint = l->rule.in_order && d->marks.count ? 0 : WEFT_MARK_START;
    const int64_t *start = words + d->document_count + 2 * number;
    WEFT_RETURN_IF(check_word(d, start[0], d->document_count));
    for (int64_t place = start[0], skipped = start[1];
         *filled < l->window && place < d->document_count; place++, skipped = 0) {
        WEFT_RETURN_IF(check_word(d, words[place], d->document_count));
        int64_t first = weft_dataset_document_start(d, words[place]);
        int64_t size = weft_dataset_document_start(d, words[place] + 1) - first;
        if (place == start[0])
            WEFT_RETURN_IF(check_word(d, skipped, size));
        l->flags[*filled] |= at_joint;
        int64_t count = weft_min(size - skipped, l->window - *filled);
        WEFT_RETURN_IF(take(l, first + skipped, count, ids, filled));
    }
    return WEFT_OK;
}

static bool is_end_id(const weft_loader *l, int32_t id) {
    for (size_t i = 0; i < l->end_id_count; i++)
        if (l->end_ids[i] == id)
            return true;
    return false;
}

static weft_status make_example(weft_loader *l, int64_t number, int32_t *ids, weft_example *out) {
    int64_t size = weft_loader_epoch_size(l), filled = 0;
    int64_t epoch = l->rule.in_order ? 0 : number / size;
    if (!l->index.words || l->index.epoch != epoch)
        WEFT_RETURN_IF(weft_shuffle_index_load(l->context, &l->rule, epoch, &l->index));
    WEFT_RETURN_IF(fill_window(l, number % size, ids, &filled));
    int32_t *targets = ids + l->window, *starts = targets + l->window;
    *out = (weft_example){ids, targets, (size_t)filled - 1, l->mask_documents ? starts : NULL};
    for (int32_t i = 1; i < filled; i++) {
        bool is_start =
            l->mask_documents && (l->flags[i] & WEFT_MARK_START || is_end_id(l, ids[i - 1]));
        targets[i - 1] = is_start || l->flags[i] & WEFT_MARK_UNSCORED ? WEFT_UNSCORED : ids[i];
        if (is_start && i < filled - 1)
            starts[out->document_start_count++] = i;
    }
    return WEFT_OK;
}

weft_status weft_loader_read(weft_loader *loader, int64_t first, size_t count,
                             const weft_example **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(loader);
    weft_status status = WEFT_OK;
    size_t stride = 3 * (size_t)loader->window;
    WEFT_REQUIRE(first >= 0 && count <= (size_t)(INT64_MAX - first) / stride, WEFT_E_RANGE,
                 "cannot read %zu examples from number %" PRId64 " on", count, first);
    WEFT_TRY(WEFT_RESERVE(&loader->examples, count));
    WEFT_TRY(WEFT_RESERVE(&loader->storage, count * stride));
    for (size_t i = 0; i < count; i++)
        WEFT_TRY(make_example(loader, first + (int64_t)i, loader->storage.items + i * stride,
                              &loader->examples.items[i]));
    *out = loader->examples.items;
done:
    return status && loader->context ? weft_fail_together(loader->context, status) : status;
}
