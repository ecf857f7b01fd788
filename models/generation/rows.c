#include "models/generation/rows.h"

#include <string.h>

weft_status weft_rows_create(const weft_request *request, weft_rows *out) {
    weft_status status = WEFT_OK;
    out->request = request;
    out->unfinished = request->count;
    WEFT_TRY(weft_generation_create(request->prompts, request->count, &out->result));
    WEFT_ALLOC(out->views, request->count);
    if (!request->options.tokenizer)
        goto done;
    out->result->has_text = true;
    WEFT_ALLOC(out->decoders, request->count);
    weft_decoder_options options = {.size = sizeof options, .continues = true};
    for (size_t r = 0; r < request->count; r++)
        WEFT_TRY(weft_decoder_create(request->options.tokenizer, &options, &out->decoders[r]));
done:
    return status;
}

void weft_rows_release(weft_rows *rows) {
    for (size_t r = 0; rows->decoders && r < rows->request->count; r++)
        weft_decoder_destroy(rows->decoders[r]);
    free(rows->decoders);
    free(rows->views);
    weft_generation_destroy(rows->result);
}

/* Streams what the text settles. The last text settles all. */
static weft_status add_text(weft_rows *rows, size_t r, const char *text, size_t size,
                            bool is_last) {
    const weft_generate_options *options = &rows->request->options;
    weft_transcript *transcript = &rows->result->rows[r].transcript;
    size_t streamed = transcript->settled;
    WEFT_RETURN_IF(weft_transcript_add(transcript, weft_request_stops(rows->request), text, size));
    if (is_last)
        transcript->settled = transcript->text.count;
    if (options->on_text && transcript->settled > streamed)
        rows->asked_to_stop |= !options->on_text(
            options->user, r, transcript->text.items + streamed, transcript->settled - streamed);
    return WEFT_OK;
}

static weft_status finish_row(weft_rows *rows, size_t r, const char *reason) {
    rows->result->rows[r].finish_reason = reason;
    rows->unfinished--;
    if (!rows->decoders)
        return WEFT_OK;
    const char *rest = weft_decoder_finish(rows->decoders[r]);
    return add_text(rows, r, rest, strlen(rest), true);
}

static const char *reason_to_finish(const weft_request *request, size_t r, const weft_row *row) {
    if (weft_ends_row(request, r, row->ids.items[row->ids.count - 1]))
        return "eos";
    if (row->transcript.stopped)
        return "stop_string";
    if ((int64_t)(row->ids.count - row->prompt_length) == request->max_new_tokens)
        return "length";
    int64_t length = weft_prefix_length(request, r) + (int64_t)row->ids.count;
    return length >= request->model->description.context ? "context" : NULL;
}

static weft_status append(weft_rows *rows, size_t r, int32_t id) {
    const weft_generate_options *options = &rows->request->options;
    weft_row *row = &rows->result->rows[r];
    WEFT_RETURN_IF(WEFT_PUSH(&row->ids, id));
    if (options->on_token)
        rows->asked_to_stop |= !options->on_token(options->user, r, id);
    if (rows->decoders) {
        const char *text = "";
        size_t size = 0;
        WEFT_RETURN_IF(weft_decoder_push(rows->decoders[r], id, &text, &size));
        WEFT_RETURN_IF(add_text(rows, r, text, size, false));
    }
    const char *reason = reason_to_finish(rows->request, r, row);
    return reason ? finish_row(rows, r, reason) : WEFT_OK;
}

/* Every token of the step is reported, even after the caller asks to stop, as all are kept. */
weft_status weft_rows_append(weft_rows *rows, const int32_t *chosen, const float *logits) {
    const weft_generate_options *options = &rows->request->options;
    size_t count = rows->request->count;
    for (size_t r = 0; r < count; r++) {
        if (!rows->result->rows[r].finish_reason)
            WEFT_RETURN_IF(append(rows, r, chosen[r]));
        rows->views[r] = weft_generation_row(rows->result, r);
    }
    for (size_t i = 0; i < options->criterion_count; i++) {
        const weft_stopping_criterion *criterion = &options->criteria[i];
        bool stop = false;
        WEFT_RETURN_IF(
            weft_status_wrap(criterion->run(criterion->user, rows->views, count, logits, &stop),
                             "stopping criterion %zu", i + 1));
        rows->asked_to_stop |= stop;
    }
    return WEFT_OK;
}

weft_status weft_rows_finish(weft_rows *rows, const char *reason) {
    for (size_t r = 0; r < rows->request->count; r++)
        if (!rows->result->rows[r].finish_reason)
            WEFT_RETURN_IF(finish_row(rows, r, reason));
    return WEFT_OK;
}
