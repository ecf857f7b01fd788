/* Whole models on every device, against what transformers computed. */
#include "tests/models/fixture.h"

#include "tests/support/simulator.h"

#include <math.h>

typedef struct model_case {
    const char *name, *fixture;
    int ranks;
    bool vocab_parallel;
} model_case;

#define AT(ranks, fixture) {#fixture " on " #ranks, #fixture, ranks}
#define ON_1_2_3(fixture) AT(1, fixture), AT(2, fixture), AT(3, fixture)

static const model_case in_f32[] = {
    ON_1_2_3(gpt2),           ON_1_2_3(llama_sharded),
    ON_1_2_3(mistral),        ON_1_2_3(qwen2_window_yarn),
    ON_1_2_3(qwen3),          AT(1, llama_tied_bf16),
    AT(1, llama_biased),      AT(1, gpt2_rescaled),
    AT(1, qwen3_layer_types),
};

static const model_case with_split_vocabulary[] = {
    {"a tied table beside one of positions", "gpt2", 3, true},
    {"a projection of its own", "mistral", 2, true},
};

static const model_case in_bf16[] = {
    AT(1, gpt2),  AT(1, llama_tied_bf16), AT(1, mistral), AT(1, qwen2_window_yarn),
    AT(1, qwen3), AT(2, llama_tied_bf16),
};

/* Each of these costs many kernels, so a device that compiles runs only the first, unless
 * WEFT_TEST_ALL_MODELS is set. */
static const model_case with_experts[] = {
    AT(1, deepseek_v32_fp8), AT(1, gpt_oss_mxfp4), AT(3, gpt_oss),
    AT(1, mixtral),          AT(1, qwen3_moe),     AT(1, granitemoe),
    AT(3, deepseek_v3),      AT(3, glm_moe_dsa),   AT(2, mimo_v2_flash),
};

static test_model open_case(const model_case *row, const char *device, weft_dtype dtype) {
    if (!ranks_available(row->ranks))
        skip();
    return open_model_with((weft_context_options){.device = device,
                                                  .ranks = row->ranks,
                                                  .vocab_parallel = row->vocab_parallel},
                           fixture_model(row->fixture), (weft_model_options){.dtype = dtype});
}

typedef struct difference {
    double largest, relative_l2;
} difference;

/* Over the unmasked positions. Padding may hold anything finite. */
static difference compare_logits(const char *fixture, const DLTensor *got, const DLTensor *wanted) {
    weft_safetensors *inputs = open_tensors(fixture_path(fixture, "inputs.safetensors"));
    const DLTensor *mask = tensor_in(inputs, "attention_mask");
    assert_int_equal(weft_dtype_from_dlpack(got->dtype), WEFT_F32);
    assert_int_equal(got->ndim, 3);
    assert_memory_equal(got->shape, wanted->shape, 3 * sizeof(int64_t));
    double largest = 0, error = 0, size = 0;
    for (int64_t i = 0; i < got->shape[0] * got->shape[1] * got->shape[2]; i++) {
        double a = weft_load(WEFT_F32, got->data, i), b = weft_load(WEFT_F32, wanted->data, i);
        require(isfinite(a));
        if (!weft_load_int(WEFT_I64, mask->data, i / got->shape[2]))
            continue;
        largest = fmax(largest, fabs(a - b));
        error += (a - b) * (a - b);
        size += b * b;
    }
    weft_safetensors_destroy(inputs);
    return (difference){largest, sqrt(error / size)};
}

static void assert_at_most(const char *what, double value, double limit) {
    if (!(value <= limit))
        fail_at(__FILE__, __LINE__, "%s is %g, above %g", what, value, limit);
}

static void check_scores(weft_model *model, const char *fixture) {
    weft_safetensors *expected = open_tensors(fixture_path(fixture, "expected.safetensors"));
    weft_outputs *outputs = score_batch(model, fixture);
    difference logits =
        compare_logits(fixture, output_of(outputs, "logits"), tensor_in(expected, "logits"));
    assert_at_most("the error of the logits", logits.largest, 5e-4);
    double loss = weft_load(WEFT_F32, output_of(outputs, "loss")->data, 0);
    double wanted = weft_load(WEFT_F32, tensor_in(expected, "loss")->data, 0);
    assert_at_most("the error of the loss", fabs(loss - wanted), 1e-4);
    weft_outputs_destroy(outputs);
    weft_safetensors_destroy(expected);
}

static void check_tokens(weft_model *model, const fixture_prompts *known, size_t first,
                         size_t count, double penalty) {
    weft_sampling sampling = sampling_of(model);
    sampling.repetition_penalty = penalty;
    weft_generate_options options = {
        .size = sizeof options, .sampling = &sampling, .ignore_eos = true};
    weft_generation *generation = NULL;
    assert_ok(
        weft_generate(model, known->prompts + first, count, NEW_TOKENS, &options, &generation));
    for (size_t row = 0; row < count; row++)
        assert_row(generation, row, known->new_ids[first + row], NEW_TOKENS, "length");
    weft_generation_destroy(generation);
}

static void matches_transformers(void **state) {
    const model_case *row = *state;
    test_model opened = open_case(row, test_device(), WEFT_F32);
    check_scores(opened.model, row->fixture);
    fixture_prompts known;
    read_prompts(row->fixture, &known);
    check_tokens(opened.model, &known, 0, PROMPT_COUNT - 1, 1);
    check_tokens(opened.model, &known, PROMPT_COUNT - 1, 1, known.penalty);
    close_model(opened);
}

/* Rounding may change a close choice, so each token must only be nearly the reference's best. */
static void check_decoding(weft_model *model, weft_model *reference, const char *fixture) {
    enum { STEPS = 4 };
    fixture_prompts known;
    read_prompts(fixture, &known);
    weft_generate_options options = {.size = sizeof options, .ignore_eos = true};
    weft_generation *generation = NULL;
    assert_ok(weft_generate(model, &known.prompts[1], 1, STEPS, &options, &generation));
    int32_t *ids = known.ids[1];
    int64_t length = (int64_t)known.prompts[1].count, shape[] = {1, length + STEPS};
    memcpy(ids + length, weft_generation_tokens(generation, 0).ids, STEPS * sizeof *ids);
    weft_tensor input = weft_host_tensor_of("input_ids", WEFT_I32, ids, shape, 2);
    weft_outputs *outputs = NULL;
    assert_ok(weft_model_run(reference, &input, 1, &outputs));
    int64_t vocabulary = weft_model_vocabulary_size(model);
    for (int64_t at = length; at < length + STEPS; at++) {
        const float *logits = (float *)output_of(outputs, "logits")->data + (at - 1) * vocabulary;
        for (int64_t id = 0; id < vocabulary; id++)
            assert_at_most("a better token's lead", logits[id] - logits[ids[at]], 0.25);
    }
    weft_outputs_destroy(outputs);
    weft_generation_destroy(generation);
}

/* The reference device is itself held to transformers' float64 results. */
static void matches_the_reference_in_bf16(void **state) {
    const model_case *row = *state;
    const gpusim_api *simulator = test_simulator();
    if (simulator) /* It decodes with the kernels of the older cards, and prefills with its own. */
        assert_true(simulator->set("ARCH", "90"));
    test_model opened = open_case(row, test_device(), WEFT_BF16);
    test_model reference = open_case(&(model_case){"", row->fixture, 1}, "reference", WEFT_BF16);
    if (simulator)
        simulator->reset_counters();
    weft_outputs *got = score_batch(opened.model, row->fixture);
    if (simulator) {
        assert_true(simulator->counters(GPUSIM_ALL_DEVICES).tensor_instructions > 0);
        assert_true(simulator->launches_of("hopper_gemm") > 0);
    }

    weft_outputs *wanted = score_batch(reference.model, row->fixture);
    weft_safetensors *exact = open_tensors(fixture_path(row->fixture, "expected.safetensors"));
    const DLTensor *logits = output_of(got, "logits");
    assert_at_most("the distance from the reference",
                   compare_logits(row->fixture, logits, output_of(wanted, "logits")).relative_l2,
                   5e-2);
    assert_at_most("the distance from float64",
                   compare_logits(row->fixture, logits, tensor_in(exact, "logits")).relative_l2,
                   5e-2);
    check_decoding(opened.model, reference.model, row->fixture);
    weft_safetensors_destroy(exact);
    weft_outputs_destroy(wanted);
    weft_outputs_destroy(got);
    close_model(reference);
    close_model(opened);
    if (simulator)
        assert_true(simulator->set("ARCH", NULL));
}

int main(void) {
    int failures = RUN_TABLE(in_f32, matches_transformers);
    failures += RUN_TABLE(in_bf16, matches_the_reference_in_bf16);

    bool all = getenv("WEFT_TEST_ALL_MODELS") || strcmp(test_device(), "reference") == 0;
    bool has_tensor_cores = strcmp(test_device(), "cuda") == 0;
    if (all || !has_tensor_cores)
        failures += RUN_TABLE(with_split_vocabulary, matches_transformers);
    size_t count = all ? WEFT_COUNT(with_experts) : 1;
    if (all || !has_tensor_cores)
        failures += run_table("experts in f32", with_experts, sizeof *with_experts, count,
                              matches_transformers);
    if (all || has_tensor_cores)
        failures += run_table("experts in bf16", with_experts, sizeof *with_experts, count,
                              matches_the_reference_in_bf16);
    return failures;
}
