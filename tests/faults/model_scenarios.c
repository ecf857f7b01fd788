#include "models/host_tensor.h"
#include "tests/faults/scenarios.h"

#include <string.h>

static void note_tokens(weft_tokens tokens) {
    note_bytes(tokens.ids, tokens.count * sizeof *tokens.ids);
}

void tokenize(const scenario *subject) {
    static const char text[] = "Caf\xC3\xA9s aren't 42 <|endoftext|> times \xF0\x9F\x99\x82\n";
    weft_tokenizer *tokenizer = NULL;
    weft_decoder *decoder = NULL;
    int32_t *ids = NULL;
    size_t count = 0, size = 0;
    STEP(weft_tokenizer_load(subject->input, &tokenizer));
    STEP(weft_tokenizer_encode(tokenizer, text, strlen(text), NULL, &ids, &count));
    note_tokens((weft_tokens){ids, count});
    STEP(weft_decoder_create(tokenizer, NULL, &decoder));
    for (size_t i = 0; i < count; i++) {
        const char *piece = NULL;
        STEP(weft_decoder_push(decoder, ids[i], &piece, &size));
        note_bytes(piece, size);
    }
    weft_decoder_destroy(decoder);
    weft_free(ids);
    weft_tokenizer_destroy(tokenizer);
}

opened_model open_model(const scenario *subject) {
    opened_model opened = {create_context(subject)};
    weft_model_options options = {.size = sizeof options,
                                  .dtype = WEFT_F32,
                                  .random_weights = asks_for(subject, "random"),
                                  .fp8 = asks_for(subject, "fp8") ? "delayed" : NULL};
    STEP(weft_model_open(opened.context, subject->input, &options, &opened.model));
    return opened;
}

void close_model(opened_model opened) {
    WATCHED(weft_model_destroy(opened.model));
    WATCHED(weft_context_destroy(opened.context));
}

void describe(const scenario *subject) {
    weft_model *model = NULL;
    char *text = NULL;
    bool is_model = false;
    STEP(weft_model_probe(subject->input, &is_model));
    note_bytes(&is_model, sizeof is_model);
    STEP(weft_model_open(NULL, subject->input, NULL, &model));
    STEP(weft_model_describe(model, &text));
    note_bytes(text, strlen(text));
    note_tokens(weft_model_end_ids(model));
    weft_free(text);
    WATCHED(weft_model_destroy(model));
}

void score_with_gradients(const scenario *subject) {
    opened_model opened = open_model(subject);
    int32_t ids[] = {5, 6, 7, 8};
    int64_t shape[] = {1, WEFT_COUNT(ids)};
    weft_tensor inputs[] = {weft_host_tensor_of("input_ids", WEFT_I32, ids, shape, 2),
                            weft_host_tensor_of("labels", WEFT_I32, ids, shape, 2)};
    weft_outputs *outputs = NULL;
    STEP(weft_model_differentiate(opened.model, inputs, 2, &outputs));
    size_t count = 0;
    const weft_tensor *tensors = weft_outputs_tensors(outputs, &count);
    for (size_t i = 0; i < count; i++)
        note_floats(tensors[i].tensor.data, weft_tensor_bytes(&tensors[i].tensor) / sizeof(float));
    weft_outputs_destroy(outputs);
    close_model(opened);
}

void plan_job(const scenario *subject) {
    opened_model opened = open_model(subject);
    weft_workload workload = {.size = sizeof workload, .rows = 1, .tokens = 8, .decode_steps = 2};
    weft_forecast *forecast = NULL;
    STEP(weft_model_check_fit(opened.model, &workload));
    STEP(weft_model_forecast(opened.model, &workload, 0, &forecast));
    note_forecast(forecast);
    close_model(opened);
}

static void score_and_cut(weft_model *model) {
    weft_cache *cache = NULL;
    int32_t ids[] = {5, 6, 7, 8};
    float losses[WEFT_COUNT(ids)] = {0};
    weft_read_options in_chunks = {.size = sizeof in_chunks, .chunk_tokens = 2};
    STEP(weft_cache_create(model, 1, &cache));
    while (!ATTEMPT(weft_cache_score(cache, &(weft_tokens){ids, WEFT_COUNT(ids)}, 1, &in_chunks,
                                     (float *[]){losses})))
        weft_cache_clear(cache); /* It holds the chunks that were finished. */
    note_floats(losses, WEFT_COUNT(ids) - 1);
    STEP(weft_cache_truncate(cache, 0, 3));
    note_tokens(weft_cache_tokens(cache, 0));
    WATCHED(weft_cache_destroy(cache));
}

void sample_and_score(const scenario *subject) {
    opened_model opened = open_model(subject);
    weft_sampling sampling = {.size = sizeof sampling};
    STEP(weft_model_sampling(opened.model, &sampling));
    sampling.do_sample = true;
    sampling.top_k = 5;
    sampling.top_p = 0.9;
    sampling.repetition_penalty = 1.2;
    weft_generate_options options = {.size = sizeof options, .sampling = &sampling};
    int64_t shape[] = {2, 2};
    weft_tensor inputs[] = {
        weft_host_tensor_of("input_ids", WEFT_I32, (int32_t[]){5, 6, 0, 7}, shape, 2),
        weft_host_tensor_of("attention_mask", WEFT_I32, (int32_t[]){1, 1, 0, 1}, shape, 2)};
    weft_generation *generation = NULL;
    weft_outputs *matrix = NULL;
    STEP(weft_generate_padded(opened.model, inputs, 2, 2, &options, &generation));
    STEP(weft_generation_matrix(generation, 0, &matrix));
    const DLTensor *ids = &weft_outputs_tensors(matrix, &(size_t){0})->tensor;
    note_bytes(ids->data, weft_tensor_bytes(ids));
    weft_outputs_destroy(matrix);
    weft_generation_destroy(generation);
    score_and_cut(opened.model);
    close_model(opened);
}

static void continue_saved_cache(weft_model *model) {
    weft_cache *loaded = NULL, *fork = NULL;
    size_t vocabulary = (size_t)weft_model_vocabulary_size(model);
    float *logits = calloc(vocabulary, sizeof *logits);
    require(logits);
    STEP(weft_cache_load(model, "out/cache", &loaded));
    STEP(weft_cache_fork(loaded, NULL, 0, &fork));
    STEP(weft_cache_read(fork, &(weft_tokens){(int32_t[]){9}, 1}, 1, NULL, logits));
    note_floats(logits, vocabulary);
    note_tokens(weft_cache_tokens(fork, 0));
    free(logits);
    WATCHED(weft_cache_destroy(fork));
    WATCHED(weft_cache_destroy(loaded));
}

const weft_tokenizer *sample_tokenizer(void) {
    static weft_tokenizer *tokenizer;
    if (!tokenizer)
        assert_ok(weft_tokenizer_load("model", &tokenizer));
    return tokenizer;
}

void generate(const scenario *subject) {
    weft_cache *cache = NULL;
    weft_generation *generation = NULL;
    weft_generate_options options = {.size = sizeof options,
                                     .tokenizer = sample_tokenizer(),
                                     .stop_strings = (const char *[]){"never"},
                                     .stop_string_count = 1,
                                     .cache_out = &cache};
    opened_model opened = open_model(subject);
    weft_tokens prompt = {(int32_t[]){5, 6}, 2};
    STEP(weft_generate(opened.model, &prompt, 1, 2, &options, &generation));
    note_tokens(weft_generation_row(generation, 0));
    size_t size = 0;
    const char *text = weft_generation_text(generation, 0, &size);
    note_bytes(text, size);
    weft_generation_destroy(generation);

    write_older("out/cache");
    SAVING_STEP(weft_cache_save(cache, "out/cache"));
    WATCHED(weft_cache_destroy(cache));
    continue_saved_cache(opened.model);
    close_model(opened);
}
