/* The text of a generation. A logits processor dictates the tokens. */
#include "tests/models/edit.h"

#include "models/tokenizer/unicode.h"

typedef struct text_case {
    const char *name, *tokenizer, *said, *stops[2], *text, *reason;
} text_case;

/* The tokenizers are tiny, so most of these characters take several tokens. */
static const text_case cases[] = {
    {"characters across tokens", "qwen", "añ 𝄞🙂 日本", {0}, "añ 𝄞🙂 日本", "length"},
    {"byte fallback, and the first space", "llama2", " a 𝄞🙂", {0}, " a 𝄞🙂", "length"},
    {"a stop across tokens", "qwen", "one 𝄞🙂 two", {"𝄞🙂"}, "one ", "stop_string"},
    {"a stop within a token", "qwen", "in the end", {"h"}, "in t", "stop_string"},
    {"a stop that only begins", "qwen", "a-b--c--", {"---"}, "a-b--c--", "length"},
    {"a stop that restarts", "qwen", "xaaab y", {"aab"}, "xa", "stop_string"},
    {"the first to be complete", "qwen", "0 1 2 3 4", {"1 2 3 4", "2 3"}, "0 1 ", "stop_string"},
};

enum { VOCABULARY = 2048 };

typedef struct dictation {
    int32_t *ids;
    const char *streamed;
} dictation;

static weft_status dictate(void *user, size_t row, weft_tokens ids, float *logits) {
    (void)row;
    int32_t next = ((dictation *)user)->ids[ids.count - 1];
    require(next < VOCABULARY);
    logits[next] = 1e9F;
    return WEFT_OK;
}

static bool collect(void *user, size_t row, const char *text, size_t size) {
    (void)row;
    dictation *d = user;
    assert_ok(weft_utf8_check((weft_slice){text, size}, 1));
    d->streamed = text_of("%s%.*s", d->streamed, (int)size, text);
    return true;
}

static void streams_whole_characters_up_to_a_stop(void **state) {
    const text_case *row = *state;
    weft_tokenizer *tokenizer = NULL;
    assert_ok(weft_tokenizer_load(
        source_path(text_of("tests/fixtures/tokenizers/%s.json", row->tokenizer)), &tokenizer));
    dictation d = {.streamed = ""};
    size_t count = 0;
    weft_encode_options encoding = {.size = sizeof encoding, .continues = true};
    assert_ok(
        weft_tokenizer_encode(tokenizer, row->said, strlen(row->said), &encoding, &d.ids, &count));
    test_model opened = open_model_on(
        "reference", 1, copy_model("llama_biased", text_of("{'vocab_size':%d}", VOCABULARY)),
        (weft_model_options){.random_weights = true});
    weft_generate_options options = {.size = sizeof options,
                                     .ignore_eos = true,
                                     .tokenizer = tokenizer,
                                     .stop_strings = row->stops,
                                     .stop_string_count = !!row->stops[0] + !!row->stops[1],
                                     .processors = &(weft_logits_processor){dictate, &d},
                                     .processor_count = 1,
                                     .on_text = collect,
                                     .user = &d};
    weft_tokens prompt = {(int32_t[]){5}, 1};
    weft_generation *generation = NULL;
    assert_ok(weft_generate(opened.model, &prompt, 1, (int64_t)count, &options, &generation));
    size_t size = 0;
    assert_string_equal(d.streamed, row->text);
    assert_string_equal(weft_generation_text(generation, 0, &size), row->text);
    assert_int_equal(size, strlen(row->text));
    assert_string_equal(weft_generation_finish_reason(generation, 0), row->reason);
    weft_generation_destroy(generation);

    options.stop_strings = (const char *[]){"\xC3"};
    options.stop_string_count = 1;
    assert_error(weft_generate(opened.model, &prompt, 1, 1, &options, &generation), WEFT_E_INVALID,
                 "stop string 1");
    close_model(opened);
    weft_free(d.ids);
    weft_tokenizer_destroy(tokenizer);
}

int main(void) {
    return RUN_TABLE(cases, streams_whole_characters_up_to_a_stop);
}
