/* The tiny checkpoints in tests/fixtures/models. Inline, since suites of two folders use it. */
#ifndef WEFT_TESTS_MODELS_FIXTURE_H
#define WEFT_TESTS_MODELS_FIXTURE_H

#include "tests/support/testing.h"

#include "base/dtype.h"
#include "base/json.h"
#include "models/host_tensor.h"

#include <string.h>
#include <unistd.h>
#include <weft/generate.h>
#include <weft/safetensors.h>

static inline const char *fixture_path(const char *fixture, const char *file) {
    return source_path(text_of("tests/fixtures/models/%s/%s", fixture, file));
}

/* Its description, if it has one, or else its checkpoint. */
static inline const char *fixture_model(const char *fixture) {
    const char *description = fixture_path(fixture, "description.json");
    return access(description, F_OK) == 0 ? description : fixture_path(fixture, "model");
}

/* A cmocka test whose state is the name of a fixture. */
#define FOR(test, fixture) {#test " for " fixture, test, .initial_state = (fixture)}

typedef struct test_model {
    weft_context *context;
    weft_model *model;
} test_model;

static inline test_model open_model_with(weft_context_options settings, const char *path,
                                         weft_model_options options) {
    test_model opened = {0};
    settings.size = sizeof settings;
    settings.strict = true;
    options.size = sizeof options;
    assert_ok(weft_context_create(&settings, &opened.context));
    assert_ok(weft_model_open(opened.context, path, &options, &opened.model));
    return opened;
}

static inline test_model open_model_on(const char *device, int ranks, const char *path,
                                       weft_model_options options) {
    return open_model_with((weft_context_options){.device = device, .ranks = ranks}, path, options);
}

static inline test_model open_model(const char *path) {
    return open_model_on("reference", 1, path, (weft_model_options){0});
}

static inline void close_model(test_model opened) {
    weft_model_destroy(opened.model);
    weft_context_destroy(opened.context);
}

static inline weft_sampling sampling_of(const weft_model *model) {
    weft_sampling sampling = {.size = sizeof sampling};
    assert_ok(weft_model_sampling(model, &sampling));
    return sampling;
}

static inline weft_safetensors *open_tensors(const char *path) {
    weft_safetensors *file = NULL;
    assert_ok(weft_safetensors_open(path, &file));
    return file;
}

static inline const DLTensor *tensor_in(const weft_safetensors *file, const char *name) {
    const weft_tensor *found = weft_safetensors_find(file, name);
    require(found);
    return &found->tensor;
}

static inline const DLTensor *output_of(const weft_outputs *outputs, const char *name) {
    size_t count = 0;
    const weft_tensor *tensors = weft_outputs_tensors(outputs, &count);
    for (size_t i = 0; i < count; i++)
        if (strcmp(tensors[i].name, name) == 0)
            return &tensors[i].tensor;
    fail_at(__FILE__, __LINE__, "there is no output %s", name);
}

/* Runs a model on a fixture's batch. */
static inline weft_outputs *score_batch(weft_model *model, const char *fixture) {
    weft_safetensors *file = open_tensors(fixture_path(fixture, "inputs.safetensors"));
    size_t count = 0;
    const weft_tensor *inputs = weft_safetensors_tensors(file, &count);
    weft_outputs *outputs = NULL;
    assert_ok(weft_model_run(model, inputs, count, &outputs));
    weft_safetensors_destroy(file);
    return outputs;
}

enum { PROMPT_COUNT = 4, LONGEST_PROMPT = 32, NEW_TOKENS = 16 };

/* The prompts differ in length, and only the last has a penalty. */
typedef struct fixture_prompts {
    weft_tokens prompts[PROMPT_COUNT];
    double penalty;
    int32_t ids[PROMPT_COUNT][LONGEST_PROMPT], new_ids[PROMPT_COUNT][LONGEST_PROMPT];
} fixture_prompts;

static inline size_t read_ids(const json_t *prompt, const char *key, int32_t *out) {
    const json_t *ids = json_object_get(prompt, key);
    require(json_array_size(ids) <= LONGEST_PROMPT);
    for (size_t i = 0; i < json_array_size(ids); i++)
        out[i] = (int32_t)json_number_value(json_array_get(ids, i));
    return json_array_size(ids);
}

static inline void read_prompts(const char *fixture, fixture_prompts *out) {
    json_t *json = NULL;
    *out = (fixture_prompts){0};
    assert_ok(weft_json_read(fixture_path(fixture, "prompts.json"), &json));
    for (size_t i = 0; i < PROMPT_COUNT; i++) {
        const json_t *prompt = json_array_get(json_object_get(json, "prompts"), i);
        out->prompts[i] = (weft_tokens){out->ids[i], read_ids(prompt, "ids", out->ids[i])};
        require(read_ids(prompt, "new_ids", out->new_ids[i]) == NEW_TOKENS);
        out->penalty = json_number_value(json_object_get(prompt, "penalty"));
    }
    json_decref(json);
}

static inline void assert_row(const weft_generation *generation, size_t row, const int32_t *ids,
                              size_t count, const char *reason) {
    weft_tokens got = weft_generation_tokens(generation, row);
    assert_int_equal(got.count, count);
    for (size_t i = 0; i < count && i < got.count; i++)
        assert_int_equal(got.ids[i], ids[i]);
    assert_string_equal(weft_generation_finish_reason(generation, row), reason);
}

#endif
