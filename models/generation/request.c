#include "models/generation/request.h"

#include "models/cache/cache.h"
#include "models/generation/sampler.h"

#include <inttypes.h>
#include <string.h>

static weft_status read_sampling(weft_request *request) {
    const weft_sampling *defaults = &request->model->generation.sampling;
    request->sampling = *defaults;
    WEFT_RETURN_IF(weft_status_wrap(
        weft_options_read(&request->sampling, sizeof request->sampling, request->options.sampling),
        "sampling"));
    weft_sampling *s = &request->sampling;
    /* When greedy, the checkpoint's values do no harm, but a caller's bad ones are a mistake. */
    if (!s->do_sample) {
        s->temperature = s->temperature == defaults->temperature ? 1 : s->temperature;
        s->top_k = s->top_k == defaults->top_k ? 0 : s->top_k;
        s->top_p = s->top_p == defaults->top_p ? 1 : s->top_p;
    }
    weft_status status = weft_check_sampling(s);
    weft_status in_file = weft_check_sampling(defaults);
    if (status && in_file && strcmp(weft_status_message(status), weft_status_message(in_file)) == 0)
        status = weft_status_wrap(status, "generation_config.json");
    weft_status_free(in_file);
    return status;
}

static weft_status check_end_ids(const weft_request *request) {
    const weft_generate_options *options = &request->options;
    size_t lists = options->eos_list_count;
    WEFT_EXPECT(!options->eos_ids == !lists, WEFT_E_INVALID,
                "eos_ids and eos_list_count come together");
    WEFT_EXPECT(lists <= 1 || lists == request->count, WEFT_E_SHAPE,
                "there are %zu lists of end ids for a batch of %zu: give one, or one for each row",
                lists, request->count);
    WEFT_EXPECT(!lists || !options->ignore_eos, WEFT_E_INVALID,
                "eos_ids and ignore_eos exclude each other");
    for (size_t i = 0; i < lists; i++)
        WEFT_RETURN_IF(
            weft_status_wrap(weft_model_check_ids(request->model, options->eos_ids[i]), "end ids"));
    return WEFT_OK;
}

/* Text leaves out special tokens, so such a stop string would never be met. */
static weft_status check_plain(const weft_tokenizer *tokenizer, const char *stop) {
    weft_status status = WEFT_OK;
    int32_t *ids[2] = {0};
    size_t counts[2] = {0};
    for (int as_text = 0; as_text < 2; as_text++) {
        weft_encode_options options = {
            .size = sizeof options, .special_as_text = as_text, .continues = true};
        WEFT_TRY(weft_tokenizer_encode(tokenizer, stop, strlen(stop), &options, &ids[as_text],
                                       &counts[as_text]));
    }
    WEFT_REQUIRE(
        counts[0] == counts[1] && memcmp(ids[0], ids[1], counts[0] * sizeof **ids) == 0,
        WEFT_E_INVALID,
        "the stop string \"%s\" holds a special token, which text leaves out: make that an "
        "end token instead",
        stop);
done:
    weft_free(ids[0]);
    weft_free(ids[1]);
    return status;
}

static weft_status check_callbacks(const weft_request *request) {
    const weft_generate_options *options = &request->options;
    for (size_t i = 0; i < options->processor_count; i++)
        WEFT_EXPECT(options->processors && options->processors[i].run, WEFT_E_INVALID,
                    "logits processor %zu has no function", i + 1);
    for (size_t i = 0; i < options->criterion_count; i++)
        WEFT_EXPECT(options->criteria && options->criteria[i].run, WEFT_E_INVALID,
                    "stopping criterion %zu has no function", i + 1);
    WEFT_EXPECT(options->tokenizer || (!options->stop_string_count && !options->on_text),
                WEFT_E_INVALID, "stop strings and on_text need a tokenizer");
    WEFT_RETURN_IF(weft_check_stop_strings(weft_request_stops(request)));
    for (size_t i = 0; i < options->stop_string_count; i++)
        WEFT_RETURN_IF(check_plain(options->tokenizer, options->stop_strings[i]));
    return WEFT_OK;
}

static bool is_empty(const weft_cache *cache) {
    for (size_t row = 0; row < weft_cache_rows(cache); row++)
        if (weft_cache_tokens(cache, row).count > 0)
            return false;
    return true;
}

static weft_status read_cache_options(weft_request *request) {
    weft_generate_options *options = &request->options;
    if (options->prefix && is_empty(options->prefix))
        options->prefix = NULL;
    WEFT_EXPECT(options->chunk_tokens >= 0, WEFT_E_RANGE, "chunk_tokens must not be negative");
    WEFT_EXPECT(!options->no_cache || (!options->prefix && !options->cache_out), WEFT_E_INVALID,
                "with no_cache there can be neither a prefix nor a cache to keep");
    if (!options->prefix)
        return WEFT_OK;
    WEFT_EXPECT(options->prefix->store->model == request->model, WEFT_E_INVALID,
                "the prefix is a cache of another model");
    WEFT_EXPECT(weft_cache_rows(options->prefix) == request->count, WEFT_E_SHAPE,
                "the prefix has a batch size of %zu, but the prompts have one of %zu",
                weft_cache_rows(options->prefix), request->count);
    return WEFT_OK;
}

static weft_status check_prompt(const weft_request *request, size_t row) {
    weft_tokens prompt = request->prompts[row];
    int64_t prefix = weft_prefix_length(request, row);
    WEFT_EXPECT(prompt.count > 0, WEFT_E_INVALID, "it has no tokens");
    weft_status status = weft_model_check_length(request->model, prefix + (int64_t)prompt.count);
    WEFT_RETURN_IF(prefix ? weft_status_wrap(status, "with its prefix of %" PRId64, prefix)
                          : status);
    return weft_model_check_ids(request->model, prompt);
}

weft_status weft_request_read(weft_request *request, const weft_generate_options *options) {
    WEFT_RETURN_IF(weft_options_read(&request->options, sizeof request->options, options));
    WEFT_EXPECT(request->max_new_tokens >= 0, WEFT_E_RANGE, "max_new_tokens must not be negative");
    WEFT_EXPECT(request->prompts && request->count > 0, WEFT_E_INVALID, "there is no prompt");
    WEFT_RETURN_IF(read_sampling(request));
    WEFT_RETURN_IF(check_end_ids(request));
    WEFT_RETURN_IF(check_callbacks(request));
    WEFT_RETURN_IF(read_cache_options(request));
    for (size_t row = 0; row < request->count; row++)
        WEFT_RETURN_IF(weft_status_wrap(check_prompt(request, row), "prompt %zu", row + 1));
    return WEFT_OK;
}

bool weft_ends_row(const weft_request *request, size_t row, int32_t id) {
    const weft_generate_options *options = &request->options;
    weft_tokens list = options->eos_ids ? options->eos_ids[options->eos_list_count > 1 ? row : 0]
                                        : weft_model_end_ids(request->model);
    bool ends = false;
    for (size_t i = 0; i < list.count; i++)
        ends |= list.ids[i] == id;
    return ends && !options->ignore_eos;
}
