/* Checks the whole index once, so that reading needs to check only the tokens. */
#include "models/data/dataset.h"

#include "base/file.h"
#include "base/signature.h"

#include <inttypes.h>
#include <sys/stat.h>

static weft_status read_header(weft_dataset *d) {
    weft_index_header header = {0};
    size_t size = d->index.size;
    WEFT_EXPECT(size, WEFT_E_INVALID, "it is empty");
    WEFT_RETURN_IF(weft_check_signature(d->index.data, size, WEFT_CONTENT_FORMAT));
    memcpy(&header, d->index.data, size < sizeof header ? size : sizeof header);
    WEFT_EXPECT(memcmp(header.magic, WEFT_INDEX_MAGIC, sizeof header.magic) == 0, WEFT_E_INVALID,
                "not a Megatron index: it does not start with MMIDIDX");
    WEFT_EXPECT(size >= sizeof header, WEFT_E_INVALID, "it is truncated within its header");
    uint64_t version = header.version, sequences = header.sequences;
    uint64_t bounds = header.document_bounds;
    WEFT_EXPECT(version == 1, WEFT_E_UNSUPPORTED,
                "its format has version %" PRIu64 ", but this weft reads 1", version);
    WEFT_EXPECT(weft_token_size(header.token_type), WEFT_E_UNSUPPORTED,
                "its token type is %d, and not one from 1 to 8", header.token_type);
    WEFT_EXPECT(bounds > 0, WEFT_E_INVALID, "it has no list of documents");
    size_t needed = sizeof header + 12 * sequences + 8 * bounds;
    WEFT_EXPECT(sequences < size && bounds < size && needed <= size, WEFT_E_INVALID,
                "it is truncated: %zu bytes cannot hold %" PRIu64 " sequences in %" PRIu64
                " documents",
                size, sequences, bounds - 1);
    /* Multimodal data has a mode for each sequence. */
    WEFT_EXPECT(size == needed || size == needed + sequences, WEFT_E_INVALID,
                "it has %zu bytes, but its header calls for %zu", size, needed);
    d->token_type = header.token_type;
    d->token_size = weft_token_size(header.token_type);
    d->sequence_count = (int64_t)sequences;
    d->document_count = (int64_t)bounds - 1;
    d->lengths = d->index.data + sizeof header;
    d->offsets = d->lengths + 4 * sequences;
    d->document_bounds = d->offsets + 8 * sequences;
    return WEFT_OK;
}

static weft_status check_sequences(weft_dataset *d) {
    int64_t bytes = 0;
    int32_t common = d->sequence_count ? WEFT_UNALIGNED(int32_t, d->lengths, 0) : 0;
    for (int64_t i = 0; i < d->sequence_count; i++) {
        int32_t length = WEFT_UNALIGNED(int32_t, d->lengths, i);
        int64_t offset = WEFT_UNALIGNED(int64_t, d->offsets, i);
        WEFT_EXPECT(offset == bytes, WEFT_E_INVALID,
                    "sequence %" PRId64 " starts at byte %" PRId64
                    ", but those before it end at %" PRId64,
                    i, offset, bytes);
        WEFT_EXPECT(length >= 0 && !__builtin_add_overflow(bytes, length * d->token_size, &bytes),
                    WEFT_E_INVALID, "sequence %" PRId64 " has a length of %d", i, length);
        common = length == common ? common : 0;
    }
    d->token_count = bytes / d->token_size;
    d->packed_length = weft_max(common - 1, 0);
    return WEFT_OK;
}

static weft_status check_documents(const weft_dataset *d) {
    int64_t previous = WEFT_UNALIGNED(int64_t, d->document_bounds, 0);
    WEFT_EXPECT(previous == 0, WEFT_E_INVALID, "its first document starts at sequence %" PRId64,
                previous);
    for (int64_t i = 0; i < d->document_count; i++) {
        int64_t end = WEFT_UNALIGNED(int64_t, d->document_bounds, i + 1);
        WEFT_EXPECT(end >= previous, WEFT_E_INVALID, "document %" PRId64 " ends before it starts",
                    i);
        previous = end;
    }
    WEFT_EXPECT(previous == d->sequence_count, WEFT_E_INVALID,
                "its documents have %" PRId64 " sequences, but it lists %" PRId64, previous,
                d->sequence_count);
    return WEFT_OK;
}

static weft_status check_token_file(const weft_dataset *d) {
    size_t needed = (size_t)(d->token_count * d->token_size);
    if (d->tokens.size != needed)
        WEFT_RETURN_IF(weft_status_wrap(
            weft_check_signature(d->tokens.data, d->tokens.size, WEFT_CONTENT_NUMBERS), "%s",
            d->paths.tokens));
    WEFT_EXPECT(d->tokens.size == needed, WEFT_E_INVALID,
                "%s: it has %zu bytes, but %s calls for %zu: it %s", d->paths.tokens,
                d->tokens.size, d->paths.index, needed,
                d->tokens.size < needed ? "is truncated" : "belongs to another index");
    return WEFT_OK;
}

static weft_status map_index(weft_dataset *d) {
    weft_status status = weft_map_path(d->paths.index, &d->index);
    struct stat info;
    if (weft_status_code(status) == WEFT_E_NOT_FOUND && stat(d->paths.prefix, &info) == 0)
        return weft_status_wrap(status, "%s is no data set, such as weft pack makes",
                                d->paths.prefix);
    return status;
}

weft_status weft_dataset_open(const char *prefix, weft_dataset **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(prefix);
    weft_status status = WEFT_OK;
    weft_dataset *d = NULL;
    WEFT_ALLOC(d, 1);
    WEFT_TRY(weft_data_paths_make(prefix, &d->paths));
    WEFT_TRY(map_index(d));
    WEFT_TRY(weft_map_path(d->paths.tokens, &d->tokens));
    WEFT_TRY_IN(read_header(d), "%s", d->paths.index);
    WEFT_TRY_IN(check_sequences(d), "%s", d->paths.index);
    WEFT_TRY_IN(check_documents(d), "%s", d->paths.index);
    WEFT_TRY(check_token_file(d));
    d->fingerprint = weft_megatron_fingerprint(&d->index, &d->tokens);
    WEFT_TRY(weft_marks_open(&d->paths, d->fingerprint, &d->marks));
    /* A writer removes the index first, so if that is still there, the files belong together. */
    struct stat info;
    WEFT_REQUIRE(stat(d->paths.index, &info) == 0 && info.st_ino == d->index.inode, WEFT_E_IO,
                 "%s: it was replaced while it was being opened", d->paths.index);
    *out = d;
    d = NULL;
done:
    weft_dataset_destroy(d);
    return status;
}

void weft_dataset_destroy(weft_dataset *dataset) {
    if (!dataset)
        return;
    weft_unmap(&dataset->index);
    weft_unmap(&dataset->tokens);
    weft_unmap(&dataset->marks.file);
    weft_arena_release(&dataset->paths.arena);
    free(dataset);
}

int64_t weft_dataset_packed_length(const weft_dataset *dataset) {
    return dataset->packed_length;
}

int64_t weft_dataset_document_start(const weft_dataset *dataset, int64_t document) {
    int64_t sequence = WEFT_UNALIGNED(int64_t, dataset->document_bounds, document);
    if (sequence == dataset->sequence_count)
        return dataset->token_count;
    return WEFT_UNALIGNED(int64_t, dataset->offsets, sequence) / dataset->token_size;
}

weft_status weft_dataset_read(const weft_dataset *dataset, int64_t position, int64_t count,
                              int32_t *ids) {
    const char *tokens = dataset->tokens.data + position * dataset->token_size;
    int64_t valid = weft_tokens_to_ids(dataset->token_type, tokens, count, ids);
    WEFT_EXPECT(valid == count, WEFT_E_RANGE,
                "%s: token %" PRId64 " is not a whole number from 0 to %d", dataset->paths.tokens,
                position + valid, INT32_MAX);
    return WEFT_OK;
}
