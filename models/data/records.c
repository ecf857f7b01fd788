#include "models/data/records.h"

#include "base/limits.h"
#include "base/parallel.h"

weft_status weft_records_add(weft_records *records, const char *origin, size_t line, bool is_json,
                             weft_slice text) {
    weft_record record = {origin, line, is_json, records->text.count, records->text.count};
    WEFT_RETURN_IF(WEFT_PUSH(&records->list, record));
    return weft_records_extend(records, text);
}

weft_status weft_records_extend(weft_records *records, weft_slice text) {
    weft_record *last = &records->list.items[records->list.count - 1];
    WEFT_EXPECT(last->end - last->begin + text.size <= WEFT_MAX_TEXT_BYTES, WEFT_E_RANGE,
                "%s: line %zu: its document is longer than the limit of %d MiB", last->origin,
                last->line, WEFT_MAX_TEXT_BYTES >> 20);
    WEFT_RETURN_IF(WEFT_RESERVE(&records->text, last->end + text.size + 1));
    memcpy(records->text.items + last->end, text.data, text.size);
    records->text.count = last->end += text.size;
    return WEFT_OK;
}

static weft_status encode_text(const weft_records *records, weft_slice text, bool continues,
                               weft_id_list *out) {
    weft_encode_options options = {.size = sizeof options,
                                   .start_token = WEFT_START_NEVER,
                                   .special_as_text = records->options->special_as_text,
                                   .continues = continues};
    return weft_tokenizer_encode(records->tokenizer, text.data, text.size, &options, &out->items,
                                 &out->count);
}

static weft_status missing_field(json_t *object, const char *name) {
    enum { MOST_SHOWN = 200 };
    weft_text others = {0};
    const char *key;
    json_t *member;
    json_object_foreach(object, key, member) {
        if (others.count < MOST_SHOWN)
            weft_text_printf(&others, "%s\"%s\"", others.count ? ", " : "", key);
    }
    weft_status status = WEFT_FAIL(WEFT_E_INVALID, "it has no field \"%s\"%s%s", name,
                                   others.count ? ", only " : "", others.count ? others.items : "");
    weft_text_release(&others);
    return status;
}

static weft_status encode_field(const weft_records *records, json_t *object, const char *name,
                                bool continues, weft_id_list *out) {
    const json_t *field = json_object_get(object, name);
    if (!field)
        return missing_field(object, name);
    WEFT_EXPECT(json_is_string(field), WEFT_E_INVALID, "\"%s\" must be a string", name);
    weft_slice text = {json_string_value(field), json_string_length(field)};
    return encode_text(records, text, continues, out);
}

/* The parser's line is always 1, which would mislead. */
static weft_status parse_line(weft_slice text, json_t **out) {
    weft_status status = weft_json_parse(text.data, text.size, out);
    const char *place = status ? strstr(weft_status_message(status), "column") : NULL;
    return place
               ? weft_status_first(WEFT_FAIL(WEFT_E_INVALID, "not valid JSON at %s", place), status)
               : status;
}

/* A prompt is encoded alone, so that it has the ids that it will have in generation. */
static weft_status encode_json(const weft_records *records, weft_slice text, weft_record *record) {
    weft_status status = WEFT_OK;
    const weft_pack_options *options = records->options;
    json_t *object = NULL;
    WEFT_TRY(parse_line(text, &object));
    WEFT_REQUIRE(json_is_object(object), WEFT_E_INVALID, "expected a JSON object");
    if (options->prompt_field)
        WEFT_TRY(encode_field(records, object, options->prompt_field, false, &record->prompt));
    WEFT_TRY(encode_field(records, object,
                          options->prompt_field ? options->answer_field : options->text_field,
                          record->prompt.count > 0, &record->body));
done:
    json_decref(object);
    return weft_status_wrap(status, "line %zu", record->line);
}

static weft_status encode_record(void *user, size_t index) {
    const weft_records *records = user;
    weft_record *record = &records->list.items[index];
    weft_slice text = {records->text.items + record->begin, record->end - record->begin};
    weft_status status =
        record->is_json ? encode_json(records, text, record) : weft_utf8_check(text, record->line);
    if (!status && !record->is_json)
        status = encode_text(records, text, false, &record->body);
    record->failure = weft_status_wrap(status, "%s", record->origin);
    return WEFT_OK;
}

weft_status weft_records_encode(weft_records *records) {
    WEFT_RETURN_IF(
        weft_parallel_for(records->list.count, records->options->threads, encode_record, records));
    for (size_t i = 0; i < records->list.count; i++)
        WEFT_RETURN_IF(weft_status_copy(records->list.items[i].failure));
    return WEFT_OK;
}

void weft_records_clear(weft_records *records) {
    for (size_t i = 0; i < records->list.count; i++) {
        free(records->list.items[i].prompt.items);
        free(records->list.items[i].body.items);
        weft_status_free(records->list.items[i].failure);
    }
    records->list.count = records->text.count = 0;
}

void weft_records_release(weft_records *records) {
    weft_records_clear(records);
    free(records->list.items);
    free(records->text.items);
}
