#include "models/data/writer.h"

#include "models/data/marks.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

enum { NARROW_VOCABULARY = 65500, AT_ONCE = 2048 };

weft_status weft_data_writer_begin(const weft_data_paths *paths, int64_t vocabulary,
                                   int64_t sequence_length, weft_data_writer *out) {
    *out = (weft_data_writer){
        .paths = paths,
        .token_type = vocabulary < NARROW_VOCABULARY ? WEFT_TOKEN_U16 : WEFT_TOKEN_I32,
        .is_packed = sequence_length > 0,
        .longest = sequence_length ? sequence_length + 1 : INT32_MAX,
    };
    WEFT_RETURN_IF(weft_draft_begin(paths->tokens, &out->tokens));
    WEFT_RETURN_IF(weft_draft_begin(paths->index, &out->index));
    WEFT_RETURN_IF(weft_draft_begin(paths->marks, &out->marks));
    WEFT_RETURN_IF(weft_draft_begin(paths->index, &out->lengths));
    /* The header is filled in at the end. */
    return weft_draft_write(&out->marks, &(weft_marks_header){0}, sizeof(weft_marks_header));
}

static weft_status end_sequence(weft_data_writer *w) {
    int32_t length = (int32_t)(w->added.tokens - w->kept.tokens);
    w->kept = w->added;
    w->sequences += length > 0;
    return weft_draft_write(&w->lengths, &length, sizeof length);
}

static weft_status add_mark(weft_data_writer *w, bool is_scored) {
    uint64_t mark = (uint64_t)w->added.tokens << WEFT_MARK_SHIFT |
                    (w->in_document ? 0 : WEFT_MARK_START) | (is_scored ? 0 : WEFT_MARK_UNSCORED);
    w->added.needs_marks |= !is_scored || w->added.tokens > w->kept.tokens;
    w->added.marks++;
    w->in_document = true;
    w->is_scored = is_scored;
    return weft_draft_write(&w->marks, &mark, sizeof mark);
}

static weft_status write_ids(weft_data_writer *w, const int32_t *ids, size_t count) {
    if (w->token_type == WEFT_TOKEN_I32)
        return weft_draft_write(&w->tokens, ids, count * sizeof *ids);
    uint16_t narrow[AT_ONCE];
    for (size_t i = 0; i < count; i++)
        narrow[i] = (uint16_t)ids[i];
    return weft_draft_write(&w->tokens, narrow, count * sizeof *narrow);
}

weft_status weft_data_writer_add(weft_data_writer *writer, const int32_t *ids, size_t count,
                                 bool is_scored) {
    if (count && (!writer->in_document || is_scored != writer->is_scored))
        WEFT_RETURN_IF(add_mark(writer, is_scored));
    for (int64_t done = 0, step; done < (int64_t)count; done += step) {
        int64_t room = writer->kept.tokens + writer->longest - writer->added.tokens;
        step = weft_min(weft_min((int64_t)count - done, AT_ONCE), room);
        WEFT_RETURN_IF(write_ids(writer, ids + done, (size_t)step));
        writer->added.tokens += step;
        writer->added.scored += is_scored ? step : 0;
        if (step == room)
            WEFT_RETURN_IF(end_sequence(writer));
    }
    return WEFT_OK;
}

/* An empty document has a length of 0, so that the lengths alone show the documents. */
weft_status weft_data_writer_end_document(weft_data_writer *writer) {
    writer->in_document = false;
    writer->documents++;
    return writer->is_packed ? WEFT_OK : end_sequence(writer);
}

static weft_status write_header(weft_draft *draft, const void *header, size_t size) {
    if (fseeko(draft->stream, 0, SEEK_SET) != 0)
        return weft_file_error(draft->path, "write");
    WEFT_RETURN_IF(weft_draft_write(draft, header, size));
    return fflush(draft->stream) == 0 ? WEFT_OK : weft_file_error(draft->path, "write");
}

static weft_status map_draft(weft_draft *draft, weft_mapping *out) {
    if (fflush(draft->stream) != 0)
        return weft_file_error(draft->path, "write");
    return weft_map_descriptor(fileno(draft->stream), draft->path, out);
}

/* Megatron gives an empty document no sequence, so a length of 0 is left out. */
static weft_status write_index(weft_data_writer *w, const weft_mapping *spool) {
    const int32_t *lengths = (const int32_t *)spool->data;
    const int32_t *end = lengths + spool->size / sizeof *lengths;
    weft_index_header header = {.version = 1, .token_type = (uint8_t)w->token_type};
    memcpy(header.magic, WEFT_INDEX_MAGIC, sizeof header.magic);
    WEFT_RETURN_IF(weft_draft_write(&w->index, &header, sizeof header));
    for (const int32_t *length = lengths; length < end; length++)
        WEFT_RETURN_IF(weft_draft_write(&w->index, length, *length ? sizeof *length : 0));
    int64_t offset = 0, sequences = 0;
    for (const int32_t *length = lengths; length < end; length++) {
        WEFT_RETURN_IF(weft_draft_write(&w->index, &offset, *length ? sizeof offset : 0));
        offset += *length * weft_token_size(w->token_type);
    }
    WEFT_RETURN_IF(weft_draft_write(&w->index, &sequences, sizeof sequences));
    header.document_bounds = 1;
    for (const int32_t *length = lengths; length < end; length++) {
        sequences += *length > 0;
        if (!w->is_packed && *length == w->longest)
            continue; /* The document goes on. */
        WEFT_RETURN_IF(weft_draft_write(&w->index, &sequences, sizeof sequences));
        header.document_bounds++;
    }
    header.sequences = (uint64_t)sequences;
    return write_header(&w->index, &header, sizeof header);
}

static weft_status finish_marks(weft_data_writer *w) {
    weft_status status = WEFT_OK;
    weft_mapping index = {0}, tokens = {0}, marks = {0};
    size_t size = sizeof(weft_marks_header) + (size_t)w->kept.marks * sizeof(uint64_t);
    WEFT_TRY(weft_draft_cut(&w->marks, (int64_t)size));
    WEFT_TRY(map_draft(&w->index, &index));
    WEFT_TRY(map_draft(&w->tokens, &tokens));
    WEFT_TRY(map_draft(&w->marks, &marks));
    uint64_t fingerprint = weft_megatron_fingerprint(&index, &tokens);
    weft_marks_header header = weft_marks_header_for(&marks, fingerprint);
    WEFT_TRY(write_header(&w->marks, &header, sizeof header));
    weft_marks_announce(fileno(w->index.stream), fingerprint);
done:
    weft_unmap(&index);
    weft_unmap(&tokens);
    weft_unmap(&marks);
    return status;
}

/* Some file systems report a full disk only now. */
static weft_status synchronise(const weft_draft *draft) {
    bool is_safe = !draft->stream || fsync(fileno(draft->stream)) == 0 || errno == EINVAL;
    return is_safe ? WEFT_OK : weft_file_error(draft->path, "write");
}

weft_status weft_data_writer_finish(weft_data_writer *writer) {
    weft_status status = WEFT_OK;
    weft_mapping spool = {0};
    WEFT_TRY(
        weft_draft_cut(&writer->tokens, writer->kept.tokens * weft_token_size(writer->token_type)));
    WEFT_TRY(map_draft(&writer->lengths, &spool));
    WEFT_TRY(write_index(writer, &spool));
    if (writer->kept.needs_marks)
        WEFT_TRY(finish_marks(writer));
    else
        weft_draft_release(&writer->marks);
    WEFT_TRY(synchronise(&writer->tokens));
    WEFT_TRY(synchronise(&writer->marks));
    WEFT_TRY(synchronise(&writer->index));
done:
    weft_unmap(&spool);
    return status;
}

/* The index is the last, so there is never one beside files that are not its own. */
weft_status weft_data_writer_publish(weft_data_writer *writer) {
    int folder = open(writer->paths->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) /* Two writers take turns, where the file system has locks. */
        flock(folder, LOCK_EX);
    writer->marks.path = writer->paths->marks; /* Older marks go even if there are no new ones. */
    weft_draft *drafts[] = {&writer->tokens, &writer->marks, &writer->index};
    weft_status status = weft_drafts_publish(drafts, WEFT_COUNT(drafts));
    if (folder >= 0)
        close(folder);
    return status;
}

void weft_data_writer_release(weft_data_writer *writer) {
    weft_draft_release(&writer->tokens);
    weft_draft_release(&writer->index);
    weft_draft_release(&writer->marks);
    weft_draft_release(&writer->lengths);
}
