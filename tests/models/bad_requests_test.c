/* Requests that generation refuses. The example has no weights, so any work would fail otherwise.
 */
#include "tests/models/edit.h"

#include <math.h>

static test_model opened;
static const int32_t zeros[4097];
static const weft_tokens good = {zeros, 2};

static weft_status attempt(const weft_tokens *prompts, size_t count, int64_t limit,
                           weft_generate_options options) {
    weft_generation *out = NULL;
    options.size = sizeof options;
    weft_status status = weft_generate(opened.model, prompts, count, limit, &options, &out);
    assert_true(!status != !out);
    weft_generation_destroy(out);
    return status;
}

#define WITH(...) attempt(&good, 1, 1, (weft_generate_options){__VA_ARGS__})

static void prompts_and_limits(void **state) {
    (void)state;
    weft_generate_options none = {0};
    assert_error(attempt((weft_tokens[]){good, {(int32_t[]){1, 256}, 2}}, 2, 1, none), WEFT_E_RANGE,
                 "prompt 2: id 256 is outside the vocabulary of");
    assert_error(attempt(&(weft_tokens){(int32_t[]){-1}, 1}, 1, 1, none), WEFT_E_RANGE, "id -1");
    assert_error(attempt(&(weft_tokens){zeros, 4097}, 1, 1, none), WEFT_E_RANGE,
                 "4097 tokens exceed the context of");
    assert_error(attempt(&(weft_tokens){zeros, 0}, 1, 1, none), WEFT_E_INVALID,
                 "prompt 1: it has no tokens");
    assert_error(attempt(&good, 0, 1, none), WEFT_E_INVALID, "no prompt");
    assert_error(attempt(&good, 1, -1, none), WEFT_E_RANGE, "max_new_tokens");
    assert_error(WITH(.chunk_tokens = -1), WEFT_E_RANGE, "chunk_tokens");
    assert_ok(attempt(&good, 1, 0, none));
}

#define ASSERT_REFUSED(member, value)                                             \
    do {                                                                          \
        weft_sampling sampling = sampling_of(opened.model);                       \
        sampling.member = (value);                                                \
        assert_error(WITH(.sampling = &sampling), WEFT_E_RANGE, #member " must"); \
    } while (0)

static void sampling(void **state) {
    (void)state;
    static const double none_takes[] = {0, -1, NAN, INFINITY};
    for (size_t i = 0; i < WEFT_COUNT(none_takes); i++) {
        ASSERT_REFUSED(temperature, none_takes[i]);
        ASSERT_REFUSED(top_p, none_takes[i]);
        ASSERT_REFUSED(repetition_penalty, none_takes[i]);
    }
    ASSERT_REFUSED(top_p, 1.01);
    ASSERT_REFUSED(top_k, -1);
}

static void ends_and_callbacks(void **state) {
    (void)state;
    weft_tokens lists[] = {good, good};
    assert_error(WITH(.eos_ids = lists), WEFT_E_INVALID, "come together");
    assert_error(WITH(.eos_ids = lists, .eos_list_count = 2), WEFT_E_SHAPE, "one for each row");
    assert_error(WITH(.eos_ids = lists, .eos_list_count = 1, .ignore_eos = true), WEFT_E_INVALID,
                 "exclude each other");
    assert_error(WITH(.eos_ids = &(weft_tokens){(int32_t[]){256}, 1}, .eos_list_count = 1),
                 WEFT_E_RANGE, "end ids: id 256");
    assert_error(WITH(.processors = &(weft_logits_processor){0}, .processor_count = 1),
                 WEFT_E_INVALID, "logits processor 1 has no function");
    assert_error(WITH(.criterion_count = 1), WEFT_E_INVALID, "criterion 1 has no function");
    assert_error(WITH(.stop_strings = (const char *[]){"x"}, .stop_string_count = 1),
                 WEFT_E_INVALID, "need a tokenizer");
}

static void an_option_of_a_later_version(void **state) {
    (void)state;
    struct {
        weft_generate_options known;
        int64_t unknown;
    } longer = {{.size = sizeof longer}, 1};
    weft_generation *out = NULL;
    assert_error(weft_generate(opened.model, &good, 1, 1, &longer.known, &out), WEFT_E_UNSUPPORTED,
                 "");
}

static void matrices(void **state) {
    (void)state;
    int32_t mask[] = {0, 1, 0, 0};
    int64_t square[] = {2, 2}, wide[] = {1, 4};
    weft_tensor inputs[] = {weft_host_tensor_of("input_ids", WEFT_I32, (void *)zeros, square, 2),
                            weft_host_tensor_of("attention_mask", WEFT_I32, mask, square, 2)};
    weft_generation *out = NULL;
    assert_error(weft_generate_padded(opened.model, inputs, 2, 1, NULL, &out), WEFT_E_INVALID,
                 "prompt 2: it has no tokens");
    inputs[1].tensor.shape = wide;
    assert_error(weft_generate_padded(opened.model, inputs, 2, 1, NULL, &out), WEFT_E_SHAPE,
                 "attention_mask");
    inputs[0].tensor.ndim = 1;
    assert_error(weft_generate_padded(opened.model, inputs, 1, 1, NULL, &out), WEFT_E_SHAPE,
                 "input_ids");
}

static void prefixes(void **state) {
    (void)state;
    test_model other = open_model(fixture_model("gpt2"));
    weft_cache *cache = NULL, *kept = NULL;
    assert_ok(weft_cache_create(other.model, 1, &cache));
    assert_ok(attempt(&good, 1, 0, (weft_generate_options){.prefix = cache})); /* It is empty. */
    assert_ok(weft_cache_read(cache, &(weft_tokens){zeros, 63}, 1, NULL, NULL));
    assert_error(WITH(.prefix = cache), WEFT_E_INVALID, "a cache of another model");
    assert_error(WITH(.prefix = cache, .no_cache = true), WEFT_E_INVALID, "no_cache");
    assert_error(WITH(.cache_out = &kept, .no_cache = true), WEFT_E_INVALID, "no_cache");

    weft_generate_options options = {.size = sizeof options, .prefix = cache};
    weft_generation *out = NULL;
    assert_error(weft_generate(other.model, (weft_tokens[]){good, good}, 2, 1, &options, &out),
                 WEFT_E_SHAPE, "batch size of 1");
    assert_error(weft_generate(other.model, &good, 1, 1, &options, &out), WEFT_E_RANGE,
                 "with its prefix of 63: 65 tokens exceed");
    weft_cache_destroy(cache);
    close_model(other);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prompts_and_limits), cmocka_unit_test(sampling),
        cmocka_unit_test(ends_and_callbacks), cmocka_unit_test(an_option_of_a_later_version),
        cmocka_unit_test(matrices),           cmocka_unit_test(prefixes),
    };
    opened = open_model(source_path("examples/tiny-llama.json"));
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    close_model(opened);
    return failures;
}
