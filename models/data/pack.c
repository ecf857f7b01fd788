/* From files to a data set, a few megabytes at a time: read, encode on all threads, write. */
#include "base/parallel.h"
#include "models/data/input_format.h"
#include "models/data/records.h"
#include "models/data/source.h"
#include "models/data/writer.h"
#include "models/tokenizer/blocks.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

/* None depends on the number of threads, so neither can the result. */
enum { BATCH_BYTES = 4 << 20, BATCH_RECORDS = 1 << 15, PART_BYTES = 1 << 16, HEAD_BYTES = 1 << 18 };

typedef struct packer {
    const weft_tokenizer *tokenizer;
    weft_pack_options options;
    weft_data_paths paths;
    weft_meter meter;
    weft_records records;
    weft_data_writer writer;
} packer;

static bool lacks_start(const packer *p, const int32_t *ids, size_t count) {
    const weft_id_list *start = &p->tokenizer->before;
    if (p->options.start_token != WEFT_START_AUTO || !start->count)
        return p->options.start_token == WEFT_START_ALWAYS;
    return count < start->count || memcmp(ids, start->items, start->count * sizeof *ids) != 0;
}

static weft_status add_ids(packer *p, const int32_t *ids, size_t count, bool is_scored) {
    const weft_id_list *start = &p->tokenizer->before;
    if (count && !p->writer.in_document && lacks_start(p, ids, count))
        WEFT_RETURN_IF(
            weft_data_writer_add(&p->writer, start->items, start->count, !p->options.prompt_field));
    return weft_data_writer_add(&p->writer, ids, count, is_scored);
}

/* As in Megatron, an empty document gets no end token. */
static weft_status end_document(packer *p) {
    const weft_id_list *after = &p->tokenizer->after;
    if (p->writer.in_document && p->options.start_token != WEFT_START_NEVER)
        WEFT_RETURN_IF(weft_data_writer_add(&p->writer, after->items, after->count, true));
    if (p->writer.in_document && p->options.ends_documents)
        WEFT_RETURN_IF(weft_data_writer_add(&p->writer, &p->options.end_id, 1, true));
    return weft_data_writer_end_document(&p->writer);
}

static weft_status write_records(packer *p) {
    WEFT_RETURN_IF(weft_records_encode(&p->records));
    for (size_t i = 0; i < p->records.list.count; i++) {
        const weft_record *record = &p->records.list.items[i];
        WEFT_RETURN_IF(add_ids(p, record->prompt.items, record->prompt.count, false));
        WEFT_RETURN_IF(add_ids(p, record->body.items, record->body.count, true));
        WEFT_RETURN_IF(end_document(p));
    }
    weft_records_clear(&p->records);
    return WEFT_OK;
}

static weft_status add_record(packer *p, const char *origin, size_t line, bool is_json,
                              weft_slice text) {
    if (p->records.text.count >= BATCH_BYTES || p->records.list.count >= BATCH_RECORDS)
        WEFT_RETURN_IF(write_records(p));
    return weft_records_add(&p->records, origin, line, is_json, text);
}

static weft_status pack_lines(packer *p, weft_source *source, weft_input_format format) {
    for (bool in_paragraph = false;;) {
        weft_slice line = {0};
        WEFT_RETURN_IF(weft_source_line(source, &line));
        if (!line.data)
            return WEFT_OK;
        if (weft_is_blank(line)) {
            in_paragraph = false;
        } else if (in_paragraph) {
            WEFT_RETURN_IF(weft_records_extend(&p->records, (weft_slice){"\n", 1}));
            WEFT_RETURN_IF(weft_records_extend(&p->records, line));
        } else {
            WEFT_RETURN_IF(
                add_record(p, source->name, source->line, format == WEFT_INPUT_JSON_LINES, line));
            in_paragraph = format == WEFT_INPUT_PARAGRAPHS;
        }
    }
}

static weft_status pack_long_text(packer *p, weft_source *source) {
    weft_status status = WEFT_OK;
    weft_block_encoder encoder = {.tokenizer = p->tokenizer,
                                  .stream = weft_source_stream(source),
                                  .block_size = BATCH_BYTES,
                                  .special_as_text = p->options.special_as_text,
                                  .part_size = PART_BYTES,
                                  .threads = p->options.threads};
    if (!encoder.stream)
        return weft_out_of_memory();
    WEFT_TRY(write_records(p));
    while (!encoder.finished) {
        const int32_t *ids = NULL;
        size_t count = 0;
        WEFT_TRY_IN(weft_block_encoder_next(&encoder, &ids, &count), "%s", source->name);
        WEFT_TRY(add_ids(p, ids, count, true));
    }
    WEFT_TRY(end_document(p));
done:
    fclose(encoder.stream);
    weft_block_encoder_release(&encoder);
    return weft_status_first(weft_status_copy(source->failure), status);
}

static weft_status pack_file(packer *p, const char *path) {
    weft_status status = WEFT_OK;
    weft_source source = {0};
    weft_slice head = {0};
    weft_input_format format = p->options.format;
    WEFT_TRY(weft_source_open(path, &p->meter, &source));
    WEFT_TRY(weft_source_peek(&source, HEAD_BYTES, &head));
    WEFT_TRY_IN(weft_settle_format(path, head, &format), "%s", source.name);
    if (format != WEFT_INPUT_TEXT)
        WEFT_TRY(pack_lines(p, &source, format));
    else if (head.size < HEAD_BYTES)
        WEFT_TRY(add_record(p, source.name, 1, false, head));
    else
        WEFT_TRY(pack_long_text(p, &source));
done:
    weft_source_close(&source);
    return status;
}

static int64_t vocabulary_size(const packer *p) {
    return (int64_t)p->tokenizer->bpe.vocabulary.texts.count;
}

/* The vocabulary decides how wide the stored ids are. */
static weft_status check_id(const packer *p, const char *what, int32_t id) {
    WEFT_EXPECT(id >= 0 && id < vocabulary_size(p), WEFT_E_RANGE,
                "%s is %d, but the tokenizer has ids 0 to %" PRId64, what, id,
                vocabulary_size(p) - 1);
    return WEFT_OK;
}

static weft_status check_template(const packer *p, const weft_id_list *ids) {
    for (size_t i = 0; i < ids->count && p->options.start_token != WEFT_START_NEVER; i++)
        WEFT_RETURN_IF(check_id(p, "an id in the post_processor's template", ids->items[i]));
    return WEFT_OK;
}

static weft_status settle_options(packer *p) {
    weft_pack_options *o = &p->options;
    WEFT_EXPECT((unsigned)o->format <= WEFT_INPUT_LINES, WEFT_E_INVALID,
                "format is %d, which is no weft_input_format", (int)o->format);
    WEFT_EXPECT((unsigned)o->start_token <= WEFT_START_NEVER, WEFT_E_INVALID,
                "start_token is %d, which is no weft_start_token", (int)o->start_token);
    WEFT_EXPECT(!o->prompt_field == !o->answer_field && !(o->prompt_field && o->text_field),
                WEFT_E_INVALID, "name a text field, or else both a prompt and an answer field");
    if (o->prompt_field || o->text_field) {
        WEFT_EXPECT(o->format <= WEFT_INPUT_JSON_LINES, WEFT_E_INVALID,
                    "only JSON Lines has fields");
        o->format = WEFT_INPUT_JSON_LINES;
    }
    if (o->ends_documents)
        WEFT_RETURN_IF(check_id(p, "the end id", o->end_id));
    WEFT_RETURN_IF(check_template(p, &p->tokenizer->before));
    WEFT_RETURN_IF(check_template(p, &p->tokenizer->after));
    WEFT_EXPECT(o->sequence_length >= 0 && o->sequence_length < INT32_MAX, WEFT_E_RANGE,
                "the sequence length must be from 1 to %d", INT32_MAX - 1);
    WEFT_EXPECT(o->threads >= 0, WEFT_E_RANGE, "threads is negative");
    o->threads = o->threads ? o->threads : weft_core_count();
    o->text_field = o->text_field ? o->text_field : "text";
    return WEFT_OK;
}

static weft_status check_not_output(const packer *p, const char *path, const struct stat *input) {
    const char *const outputs[] = {p->paths.tokens, p->paths.index, p->paths.marks};
    for (size_t i = 0; i < WEFT_COUNT(outputs); i++) {
        struct stat output;
        WEFT_EXPECT(stat(outputs[i], &output) != 0 || output.st_dev != input->st_dev ||
                        output.st_ino != input->st_ino,
                    WEFT_E_INVALID, "%s: this input would be overwritten as %s", path, outputs[i]);
    }
    return WEFT_OK;
}

/* Finds a mistyped last name before hours go into the first, and sums the sizes. */
static weft_status survey_inputs(packer *p, const char *const *inputs, size_t count) {
    bool is_sized = true, reads_standard_input = false;
    for (size_t i = 0; i < count; i++) {
        struct stat info;
        bool is_piped = weft_is_standard_input(inputs[i]);
        WEFT_EXPECT(!is_piped || !reads_standard_input, WEFT_E_INVALID,
                    "standard input can be read only once");
        reads_standard_input |= is_piped;
        if (is_piped ? fstat(STDIN_FILENO, &info) != 0
                     : stat(inputs[i], &info) != 0 || access(inputs[i], R_OK) != 0)
            return weft_file_error(inputs[i], "open");
        WEFT_EXPECT(!S_ISDIR(info.st_mode), WEFT_E_INVALID, "%s: a folder; name the files in it",
                    inputs[i]);
        WEFT_RETURN_IF(check_not_output(p, inputs[i], &info));
        is_sized &= S_ISREG(info.st_mode);
        p->meter.total = is_sized ? p->meter.total + info.st_size : 0;
    }
    return WEFT_OK;
}

static weft_status summarise(const weft_data_writer *w, weft_pack_summary *out) {
    WEFT_EXPECT(w->added.tokens, WEFT_E_INVALID, "the input has no text");
    WEFT_EXPECT(w->kept.tokens, WEFT_E_RANGE,
                "the input has %" PRId64 " tokens, and one sequence needs %" PRId64,
                w->added.tokens, w->longest);
    weft_pack_summary summary = {.documents = w->documents,
                                 .sequences = w->sequences,
                                 .tokens = w->kept.tokens,
                                 .scored_tokens = w->kept.scored,
                                 .dropped_tokens = w->added.tokens - w->kept.tokens};
    return out ? weft_status_wrap(weft_struct_write(out, &summary, sizeof summary), "summary")
               : WEFT_OK;
}

weft_status weft_pack(const weft_tokenizer *tokenizer, const char *const *inputs,
                      size_t input_count, const char *prefix, const weft_pack_options *options,
                      weft_pack_summary *summary) {
    WEFT_NEED(tokenizer && (inputs || !input_count) && prefix);
    for (size_t i = 0; i < input_count; i++)
        WEFT_NEED(inputs[i]);
    weft_status status = WEFT_OK;
    packer p = {.tokenizer = tokenizer, .records = {tokenizer, &p.options}};
    WEFT_TRY(weft_options_read(&p.options, sizeof p.options, options));
    WEFT_TRY(settle_options(&p));
    WEFT_TRY(weft_data_paths_make(prefix, &p.paths));
    p.meter = (weft_meter){p.options.progress, p.options.user};
    WEFT_TRY(survey_inputs(&p, inputs, input_count));
    WEFT_TRY(weft_data_writer_begin(&p.paths, vocabulary_size(&p), p.options.sequence_length,
                                    &p.writer));
    for (size_t i = 0; i < input_count; i++)
        WEFT_TRY(pack_file(&p, inputs[i]));
    WEFT_TRY(write_records(&p));
    WEFT_TRY(summarise(&p.writer, summary));
    WEFT_TRY(weft_data_writer_finish(&p.writer));
    /* An interrupt also ends whatever feeds a pipe, which looks like the end of the input. */
    p.meter.total = p.meter.done;
    WEFT_TRY(weft_meter_report(&p.meter));
    WEFT_TRY(weft_data_writer_publish(&p.writer));
done:
    weft_data_writer_release(&p.writer);
    weft_records_release(&p.records);
    weft_arena_release(&p.paths.arena);
    return status;
}
