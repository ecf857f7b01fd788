/* How generation ends, streams and refuses. tests/devices checks its tokens. */
#include "tests/models/edit.h"

#include "models/choice.h"

#include <math.h>

static const weft_generate_options ignoring_eos = {.size = sizeof ignoring_eos, .ignore_eos = true};

static weft_generation *generate(const char *path, const weft_tokens *prompts, size_t count,
                                 int64_t limit, const weft_generate_options *options) {
    test_model opened = open_model(path);
    weft_generation *generation = NULL;
    assert_ok(weft_generate(opened.model, prompts, count, limit, options, &generation));
    close_model(opened);
    return generation;
}

/* Holds each row to its expected tokens, up to the first `eos`. */
static void check_ends(const char *folder, const fixture_prompts *known, int32_t eos,
                       const weft_generate_options *options) {
    weft_generation *generation = generate(folder, known->prompts, 3, NEW_TOKENS, options);
    for (size_t row = 0; row < 3; row++) {
        size_t count = 1;
        while (count < NEW_TOKENS && known->new_ids[row][count - 1] != eos)
            count++;
        assert_row(generation, row, known->new_ids[row], count,
                   known->new_ids[row][count - 1] == eos ? "eos" : "length");
    }
    weft_generation_destroy(generation);
}

static void an_end_token_ends_only_its_row(void **state) {
    (void)state;
    fixture_prompts known;
    read_prompts("mistral", &known);
    int32_t early = known.new_ids[0][0], late = known.new_ids[1][5];
    const char *folder = copy_model("mistral", text_of("{'eos_token_id':%d}", early));
    const char *settings = text_of("%s/generation_config.json", folder);
    patch_json(settings, text_of("{'eos_token_id':[5000,%d]}", late));
    check_ends(folder, &known, late, NULL);
    check_ends(save_description(folder, NULL), &known, late, NULL);
    check_ends(folder, &known, -1, &ignoring_eos);
    patch_json(settings, "{'eos_token_id':null}");
    check_ends(folder, &known, early, NULL);
    patch_json(settings, "{'eos_token_id':[1.5]}");
    assert_error(try_to_open(folder), WEFT_E_INVALID, "generation_config.json: \"eos_token_id\"");
}

static void a_full_context_ends_a_row(void **state) {
    (void)state;
    fixture_prompts known;
    read_prompts("mistral", &known);
    const char *folder = copy_model("mistral", "{'max_position_embeddings':23}");
    weft_generation *generation = generate(folder, known.prompts, 3, NEW_TOKENS, &ignoring_eos);
    assert_row(generation, 0, known.new_ids[0], NEW_TOKENS, "length");
    assert_row(generation, 1, known.new_ids[1], 1, "context");
    assert_row(generation, 2, known.new_ids[2], 11, "context");
    weft_generation_destroy(generation);

    generation = generate(fixture_path("gpt2_rescaled", "model"),
                          &(weft_tokens){(int32_t[60]){0}, 60}, 1, INT64_MAX, &ignoring_eos);
    assert_int_equal(weft_generation_tokens(generation, 0).count, 4);
    assert_string_equal(weft_generation_finish_reason(generation, 0), "context");
    weft_generation_destroy(generation);
}

/* The rows cross pages and ranks, in prefill and in decoding. Scoring uses no cache. */
static void cached_tokens_equal_uncached_ones(void **state) {
    (void)state;
    enum { STEPS = 8, ROWS = 3 };
    static const size_t lengths[ROWS] = {125, 1, 61};
    int32_t ids[ROWS][125 + STEPS];
    weft_tokens prompts[ROWS];
    for (size_t row = 0; row < ROWS; row++) {
        for (size_t i = 0; i < lengths[row]; i++)
            ids[row][i] = (int32_t)((i * i + row) % 67);
        prompts[row] = (weft_tokens){ids[row], lengths[row]};
    }
    test_model opened = open_model_on("reference", 2, fixture_path("qwen3_layer_types", "model"),
                                      (weft_model_options){0});
    weft_generation *generation = NULL;
    assert_ok(weft_generate(opened.model, prompts, ROWS, STEPS, &ignoring_eos, &generation));
    for (size_t row = 0; row < ROWS; row++) {
        memcpy(&ids[row][lengths[row]], weft_generation_tokens(generation, row).ids,
               STEPS * sizeof(int32_t));
        int64_t shape[] = {1, (int64_t)lengths[row] + STEPS};
        weft_tensor input = weft_host_tensor_of("input_ids", WEFT_I32, ids[row], shape, 2);
        weft_outputs *outputs = NULL;
        assert_ok(weft_model_run(opened.model, &input, 1, &outputs));
        const float *logits = output_of(outputs, "logits")->data;
        for (size_t at = lengths[row]; at < lengths[row] + STEPS; at++)
            assert_int_equal(ids[row][at], weft_argmax(logits + (at - 1) * 67, 67));
        weft_outputs_destroy(outputs);
    }
    weft_generation_destroy(generation);
    close_model(opened);
}

typedef struct stream {
    int32_t ids[2][NEW_TOKENS];
    size_t counts[2];
} stream;

static bool stop_at_the_third(void *user, size_t row, int32_t id) {
    stream *seen = user;
    seen->ids[row][seen->counts[row]++] = id;
    return row != 0 || seen->counts[row] < 3;
}

static void the_callback_streams_and_stops(void **state) {
    (void)state;
    fixture_prompts known;
    read_prompts("llama_biased", &known);
    stream seen = {0};
    weft_generate_options options = ignoring_eos;
    options.on_token = stop_at_the_third;
    options.user = &seen;
    weft_generation *generation =
        generate(fixture_path("llama_biased", "model"), known.prompts, 2, NEW_TOKENS, &options);
    for (size_t row = 0; row < 2; row++) {
        assert_row(generation, row, known.new_ids[row], 3, "stopped");
        assert_row(generation, row, seen.ids[row], seen.counts[row], "stopped");
    }
    weft_generation_times times = {.size = sizeof times};
    assert_ok(weft_generation_measure(generation, &times));
    assert_int_equal(times.decode_steps, 2);
    assert_true(times.compile_seconds > 0 && times.prefill_seconds > 0 && times.decode_seconds > 0);
    weft_generation_destroy(generation);
}

/* The example has no weights, so any work would fail in another way. */
static void bad_requests_are_refused_before_any_work(void **state) {
    (void)state;
    test_model opened = open_model(source_path("examples/tiny-llama.json"));
    weft_model *model = opened.model;
    weft_generation *out = NULL;
    static const int32_t zeros[4097];
    weft_tokens good = {zeros, 2}, prompts[] = {good, {(int32_t[]){1, 256}, 2}};
    assert_error(weft_generate(model, prompts, 2, 1, NULL, &out), WEFT_E_RANGE,
                 "prompt 2: id 256 is outside the vocabulary of");
    assert_error(weft_generate(model, &(weft_tokens){(int32_t[]){-1}, 1}, 1, 1, NULL, &out),
                 WEFT_E_RANGE, "id -1");
    assert_error(weft_generate(model, &(weft_tokens){zeros, 4097}, 1, 1, NULL, &out), WEFT_E_RANGE,
                 "4097 tokens exceed the context of");
    assert_error(weft_generate(model, &(weft_tokens){zeros, 0}, 1, 1, NULL, &out), WEFT_E_INVALID,
                 "prompt 1: it has no tokens");
    assert_error(weft_generate(model, &good, 0, 1, NULL, &out), WEFT_E_INVALID, "no prompt");
    assert_error(weft_generate(model, &good, 1, -1, NULL, &out), WEFT_E_RANGE, "max_new_tokens");
    weft_generate_options options = {.size = sizeof options, .repetition_penalty = NAN};
    assert_error(weft_generate(model, &good, 1, 1, &options, &out), WEFT_E_RANGE, "penalty");
    assert_null(out);

    assert_ok(weft_generate(model, &good, 1, 0, NULL, &out));
    assert_row(out, 0, zeros, 0, "length");
    weft_generation_destroy(out);
    close_model(opened);
}

static void damaged_weights_are_an_error_and_not_token_0(void **state) {
    (void)state;
    const char *folder = copy_model("llama_biased", "{}");
    weft_tensor norm = weft_host_tensor_of("", WEFT_F32, (float[64]){NAN}, (int64_t[]){64}, 1);
    replace_tensor(folder, "model.norm.weight", &norm.tensor);
    test_model opened = open_model(folder);
    weft_generation *out = NULL;
    assert_error(weft_generate(opened.model, &(weft_tokens){(int32_t[]){5}, 1}, 1, 1, NULL, &out),
                 WEFT_E_RANGE, "the logits are NaN");
    close_model(opened);
}

static void argmax_takes_the_first_of_the_largest(void **state) {
    (void)state;
    enum { COUNT = 200 };
    for (int64_t winner = 0; winner < COUNT; winner++) {
        float logits[COUNT];
        for (int64_t i = 0; i < COUNT; i++)
            logits[i] = i == winner || (i > winner && i % 3) ? -1 : i % 2 ? -2 : -INFINITY;
        assert_int_equal(weft_argmax(logits, COUNT), winner);
        logits[COUNT - 1 - winner] = NAN;
        assert_int_equal(weft_argmax(logits, COUNT), -1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_end_token_ends_only_its_row),
        cmocka_unit_test(a_full_context_ends_a_row),
        cmocka_unit_test(cached_tokens_equal_uncached_ones),
        cmocka_unit_test(the_callback_streams_and_stops),
        cmocka_unit_test(bad_requests_are_refused_before_any_work),
        cmocka_unit_test(damaged_weights_are_an_error_and_not_token_0),
        cmocka_unit_test(argmax_takes_the_first_of_the_largest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
