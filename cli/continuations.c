#include "continuations.h"

#include "id_list.h"

static void print_heading(size_t row) {
    printf("==> prompt %zu <==\n", row + 1);
}

static void print_id(size_t index, int32_t id) {
    printf(index ? ",%d" : "%d", id);
}

/* A reader that has left does not cut short what is saved. */
static bool goes_on(const first_row *first) {
    if (flush_output() || !first->is_saved)
        return flush_output();
    weft_status status = finish_output();
    bool has_failed = status != WEFT_OK;
    weft_status_free(status);
    return !has_failed;
}

static bool on_token(void *user, size_t row, int32_t id) {
    first_row *first = user;
    if (row > 0)
        return true;
    if (first->tokens == 0 && first->rows > 1)
        print_heading(0);
    if (!first->as_text)
        print_id(first->tokens, id);
    first->tokens++;
    return goes_on(first);
}

static bool on_text(void *user, size_t row, const char *text, size_t size) {
    if (row == 0)
        fwrite(text, 1, size, stdout);
    return goes_on(user);
}

void stream_first_row(first_row *first, weft_generate_options *options) {
    first->as_text = options->tokenizer != NULL;
    options->on_token = on_token;
    options->on_text = first->as_text ? on_text : NULL;
    options->user = first;
}

void end_first_row(const first_row *first) {
    if (first->tokens)
        putchar('\n');
    flush_output();
}

void print_other_rows(const weft_generation *result) {
    for (size_t row = 1; row < weft_generation_rows(result); row++) {
        weft_tokens tokens = weft_generation_tokens(result, row);
        if (tokens.count == 0)
            continue;
        size_t size = 0;
        const char *text = weft_generation_text(result, row, &size);
        print_heading(row);
        if (text)
            fwrite(text, 1, size, stdout);
        for (size_t i = 0; !text && i < tokens.count; i++)
            print_id(i, tokens.ids[i]);
        putchar('\n');
    }
    flush_output();
}

static json_t *row_to_json(const weft_generation *result, size_t row) {
    weft_tokens given = weft_generation_row(result, row),
                made = weft_generation_tokens(result, row);
    given.count -= made.count;
    json_t *json =
        json_pack("{so so ss}", "prompt_ids", ids_to_json(given), "new_ids", ids_to_json(made),
                  "finish_reason", weft_generation_finish_reason(result, row));
    size_t size = 0;
    const char *text = weft_generation_text(result, row, &size);
    if (!text || json_object_set_new(json, "text", json_stringn(text, size)) == 0)
        return json;
    json_decref(json);
    return NULL;
}

weft_status print_rows_as_json(const weft_generation *result, const weft_sampling *sampling) {
    json_t *rows = json_array();
    for (size_t row = 0; row < weft_generation_rows(result); row++) {
        if (json_array_append_new(rows, row_to_json(result, row)) != 0) {
            json_decref(rows);
            return out_of_memory();
        }
    }
    return print_json(
        json_pack("{so so*}", "sequences", rows, "seed",
                  sampling->do_sample ? json_integer((json_int_t)sampling->seed) : NULL));
}
