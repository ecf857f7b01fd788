/* How generation ends, pads and calls back. tests/devices checks its tokens. */
#include "tests/models/edit.h"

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

static void end_ids_may_differ_by_row(void **state) {
    (void)state;
    fixture_prompts known;
    read_prompts("mistral", &known);
    weft_tokens ends[] = {{known.new_ids[0], 1}, {0}, {known.new_ids[2], 1}};
    weft_generate_options options = {.size = sizeof options, .eos_ids = ends, .eos_list_count = 3};
    const char *folder = fixture_model("mistral");
    weft_generation *generation = generate(folder, known.prompts, 3, NEW_TOKENS, &options);
    assert_row(generation, 0, known.new_ids[0], 1, "eos");
    assert_row(generation, 1, known.new_ids[1], NEW_TOKENS, "length");
    assert_row(generation, 2, known.new_ids[2], 1, "eos");
    weft_generation_destroy(generation);

    options.eos_ids = &(weft_tokens){&known.new_ids[1][5], 1};
    options.eos_list_count = 1;
    check_ends(folder, &known, known.new_ids[1][5], &options);
}

static void check_matrix(const weft_generation *generation, const fixture_prompts *known,
                         size_t new_tokens) {
    weft_outputs *matrix = NULL;
    assert_ok(weft_generation_matrix(generation, 9, &matrix));
    const DLTensor *ids = output_of(matrix, "input_ids"),
                   *mask = output_of(matrix, "attention_mask");
    size_t width = known->prompts[1].count + new_tokens; /* That prompt is the longest. */
    assert_memory_equal(ids->shape, ((int64_t[]){3, (int64_t)width}), 2 * sizeof(int64_t));
    for (size_t at = 0; at < 3 * width; at++) {
        size_t row = at / width, column = at % width, given = known->prompts[row].count;
        bool is_real = column < given + new_tokens;
        assert_int_equal(((int32_t *)mask->data)[at], is_real);
        assert_int_equal(((int32_t *)ids->data)[at], column < given ? known->ids[row][column]
                                                     : is_real ? known->new_ids[row][column - given]
                                                               : 9);
    }
    weft_outputs_destroy(matrix);
}

static void a_left_padded_matrix_comes_back_right_padded(void **state) {
    (void)state;
    fixture_prompts known;
    read_prompts("mistral", &known);
    int32_t ids[3][LONGEST_PROMPT] = {0}, mask[3][LONGEST_PROMPT] = {0};
    for (size_t row = 0; row < 3; row++)
        for (size_t i = 0, count = known.prompts[row].count; i < count; i++) {
            ids[row][LONGEST_PROMPT - count + i] = known.ids[row][i];
            mask[row][LONGEST_PROMPT - count + i] = 1;
        }
    int64_t shape[] = {3, LONGEST_PROMPT};
    weft_tensor inputs[] = {weft_host_tensor_of("input_ids", WEFT_I32, ids, shape, 2),
                            weft_host_tensor_of("attention_mask", WEFT_I32, mask, shape, 2)};
    test_model opened = open_model(fixture_model("mistral"));
    for (int64_t count = 0; count <= NEW_TOKENS; count += NEW_TOKENS) {
        weft_generation *generation = NULL;
        assert_ok(weft_generate_padded(opened.model, inputs, 2, count, &ignoring_eos, &generation));
        check_matrix(generation, &known, (size_t)count);
        weft_generation_destroy(generation);
    }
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

typedef struct hooks {
    int32_t favourite;
    size_t calls, prompt_length;
    float spoiler;
} hooks;

static weft_status favour_one(void *user, size_t row, weft_tokens ids, float *logits) {
    hooks *h = user;
    assert_int_equal(row, 0);
    assert_int_equal(ids.count, h->prompt_length + h->calls++);
    for (int id = 0; id < 67; id++)
        logits[id] = id == h->favourite ? 3.0F : id == h->favourite + 1 ? 2.0F : 0.0F;
    return WEFT_OK;
}

static weft_status double_all(void *user, size_t row, weft_tokens ids, float *logits) {
    (void)user, (void)row, (void)ids;
    for (int id = 0; id < 67; id++)
        logits[id] *= 2;
    return WEFT_OK;
}

static weft_status stop_after_three(void *user, const weft_tokens *rows, size_t count,
                                    const float *logits, bool *stop) {
    const hooks *h = user;
    assert_int_equal(count, 1);
    assert_int_equal(rows[0].count, h->prompt_length + h->calls);
    assert_true(logits[h->favourite] == 6); /* After both processors, and before the penalty. */
    *stop = h->calls == 3;
    return WEFT_OK;
}

static void processors_run_in_order_and_before_the_penalty(void **state) {
    (void)state;
    test_model opened = open_model(fixture_model("llama_biased"));
    hooks h = {.favourite = 40, .prompt_length = 2};
    weft_sampling sampling = sampling_of(opened.model);
    sampling.repetition_penalty = 2;
    weft_generate_options options = ignoring_eos;
    options.sampling = &sampling;
    options.processors = (weft_logits_processor[]){{favour_one, &h}, {double_all}};
    options.processor_count = 2;
    options.criteria = &(weft_stopping_criterion){stop_after_three, &h};
    options.criterion_count = 1;
    weft_generation *out = NULL;
    assert_ok(
        weft_generate(opened.model, &(weft_tokens){(int32_t[]){5, 6}, 2}, 1, 9, &options, &out));
    assert_row(out, 0, (int32_t[]){40, 41, 40}, 3, "stopped");
    weft_generation_destroy(out);
    close_model(opened);
}

static weft_status spoil(void *user, size_t row, weft_tokens ids, float *logits) {
    (void)row, (void)ids;
    const hooks *h = user;
    for (int id = 0; id < 67; id++)
        logits[id] = h->spoiler;
    return h->spoiler == 0 ? weft_status_new(WEFT_E_IO, "no grammar") : WEFT_OK;
}

static void a_processor_that_fails_is_blamed(void **state) {
    (void)state;
    test_model opened = open_model(fixture_model("llama_biased"));
    hooks h = {0};
    weft_generate_options options = ignoring_eos;
    options.processors = &(weft_logits_processor){spoil, &h};
    options.processor_count = 1;
    weft_tokens prompt = {(int32_t[]){5}, 1};
    weft_generation *out = NULL;
    assert_error(weft_generate(opened.model, &prompt, 1, 2, &options, &out), WEFT_E_IO,
                 "logits processor 1: no grammar");
    h.spoiler = NAN;
    assert_error(weft_generate(opened.model, &prompt, 1, 2, &options, &out), WEFT_E_RANGE,
                 "processors left a NaN");
    h.spoiler = -INFINITY;
    assert_error(weft_generate(opened.model, &prompt, 1, 2, &options, &out), WEFT_E_RANGE,
                 "ruled out every token");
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_end_token_ends_only_its_row),
        cmocka_unit_test(a_full_context_ends_a_row),
        cmocka_unit_test(end_ids_may_differ_by_row),
        cmocka_unit_test(a_left_padded_matrix_comes_back_right_padded),
        cmocka_unit_test(the_callback_streams_and_stops),
        cmocka_unit_test(processors_run_in_order_and_before_the_penalty),
        cmocka_unit_test(a_processor_that_fails_is_blamed),
        cmocka_unit_test(damaged_weights_are_an_error_and_not_token_0),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
