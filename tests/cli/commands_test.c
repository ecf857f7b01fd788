#include "tests/cli/samples.h"
#include "tests/support/parts.h"

#include <string.h>
#include <weft/safetensors.h>

#define REFERENCE " --device reference"

/* The tensor's f32 elements, as text that keeps every bit. */
static const char *values_in(const char *file_name, const char *name) {
    weft_safetensors *file = NULL;
    assert_ok(weft_safetensors_open(scratch_path(file_name), &file));
    const weft_tensor *found = weft_safetensors_find(file, name);
    require(found);
    const char *text = "";
    for (size_t at = 0; at < weft_tensor_bytes(&found->tensor) && at < 256; at += sizeof(float)) {
        float value;
        memcpy(&value, (char *)found->tensor.data + at, sizeof value);
        text = text_of("%s%.9g ", text, value);
    }
    weft_safetensors_destroy(file);
    return text;
}

static double number_at(const char *text, const char *path) {
    return strtod(json_at(text, path), NULL);
}

static void explains_itself(void **state) {
    (void)state;
    static const char *const names[] = {"run",   "generate", "tokenize", "bench", "compile",
                                        "check", "describe", "doctor",   "report"};
    const char *overview = succeed("--help");
    for (size_t i = 0; i < WEFT_COUNT(names); i++) {
        assert_contains(overview, text_of("\n  %s ", names[i]));
        assert_contains(succeed("%s --help", names[i]), text_of("Usage: weft %s ", names[i]));
    }
    assert_contains(succeed("help generate"), "--ignore-eos");
    assert_null(strstr(succeed("run -h"), "--ignore-eos"));
    assert_string_equal(succeed("--version"), text_of("weft %s\n", weft_version()));
    outcome alone = invoke(" ");
    assert_int_equal(alone.status, 2);
    assert_string_equal(alone.err, overview);
}

static void the_manual_lists_every_option(void **state) {
    (void)state;
    static const char *const names[] = {"run", "generate", "bench", "compile", "check", "report"};
    const char *manual = read_whole(source_path("docs/command.md"));
    for (size_t i = 0; i < WEFT_COUNT(names); i++) {
        const char *help = succeed("%s --help", names[i]);
        for (const char *line = help; (line = strstr(line + 1, "\n  --"));)
            assert_contains(manual, text_of("%.*s", (int)strcspn(line + 3, " "), line + 3));
    }
}

static void runs_a_graph_with_a_parameter(void **state) {
    (void)state;
    for (int ranks = 1; ranks <= 2; ranks++) {
        succeed(
            "run graph.json --inputs tensors.safetensors --output 'y é' --strict --cp=%d" REFERENCE,
            ranks);
        assert_string_equal(values_in("y é", "y"), "10 200 30 400 50 600 ");
    }
}

static void differentiates_a_graph(void **state) {
    (void)state;
    succeed(
        "run graph.json --grad --inputs tensors.safetensors --output dy --strict --cp 2" REFERENCE);
    assert_string_equal(values_in("dy", "y"), "10 200 30 400 50 600 ");
    assert_string_equal(values_in("dy", "grad.w"), "-4 14 ");
    const char *out = succeed("bench bare --grad --repeats 1 --json" REFERENCE);
    assert_true(number_at(out, "gradient_tokens_per_s") > 0);
}

static void warns_of_gradients_that_cannot_be_meant(void **state) {
    (void)state;
    outcome seedless = invoke(
        "run graph.json --grad --inputs misspelt.safetensors --output dy --strict" REFERENCE);
    assert_int_equal(seedless.status, 0);
    assert_contains(seedless.err, "warning: no float output Y has a seed");
    assert_string_equal(values_in("dy", "grad.w"), "0 0 ");

    write_scratch("unmarked.json",
                  "{\"format\": \"weft-graph/1\", \"inputs\": [{\"name\": \"x\", \"dtype\": "
                  "\"f32\", \"shape\": [2]}], \"nodes\": [], \"outputs\": [\"x\"]}");
    outcome unmarked = invoke("check unmarked.json --grad" REFERENCE);
    assert_int_equal(unmarked.status, 0);
    assert_contains(unmarked.err, "warning: no input of the graph is marked");
}

/* Without seeds, it would compare zeros with zeros. */
static void check_draws_seeds_unless_an_output_has_one(void **state) {
    (void)state;
    const char *check = "check graph.json --grad --json" REFERENCE;
    const char *seeded = succeed("%s --inputs tensors.safetensors", check);
    const char *misspelt = succeed("%s --inputs misspelt.safetensors", check);
    assert_string_equal(json_at(misspelt, "compared"), json_at(seeded, "compared"));
}

/* With one key, the exact dq and dk are 0, and each device gives its own roundings instead. */
static void check_accepts_a_few_elements_of_noise(void **state) {
    (void)state;
    need_cpu_back_end();
    write_scratch(
        "one.json",
        "{\"format\": \"weft-graph/1\", \"inputs\": ["
        "{\"name\": \"q\", \"dtype\": \"f32\", \"shape\": [\"B\", 1, 1, 16], \"grad\": true},"
        "{\"name\": \"k\", \"dtype\": \"f32\", \"shape\": [\"B\", 1, 1, 16], \"grad\": true},"
        "{\"name\": \"v\", \"dtype\": \"f32\", \"shape\": [\"B\", 1, 1, 16], \"grad\": true}],"
        "\"nodes\": [{\"op\": \"attention\", \"inputs\": {\"q\": \"q\", \"k\": \"k\", \"v\": "
        "\"v\"},"
        "\"outputs\": {\"out\": \"o\"}}], \"outputs\": [\"o\"]}");
    for (int batch = 1; batch <= 4; batch++)
        succeed("check one.json --grad --device cpu --dim B=%d", batch);
}

static void checks_graphs_and_models(void **state) {
    (void)state;
    assert_contains(succeed("check graph.json --cp 3 --grad" REFERENCE), "tensors agree");
    const char *out = succeed("check model --cp 2 --grad --tokens 5 --json" REFERENCE);
    assert_string_equal(json_at(out, "differs"), "false");
    assert_true(number_at(out, "compared") > 40);

    setenv("WEFT_FAULT", "values:context-parallel", 1);
    outcome faulty =
        invoke("check graph.json --cp 2 --inputs tensors.safetensors --json" REFERENCE);
    unsetenv("WEFT_FAULT");
    assert_int_equal(faulty.status, 1);
    assert_contains(faulty.err, "node \"y\" (mul) is the first that differs");
    assert_contains(faulty.err, "element 5 is 1202 instead of 600");
    assert_string_equal(json_at(faulty.out, "differs"), "true");
}

static void a_description_gives_the_same_logits(void **state) {
    (void)state;
    write_scratch("saved/model.json", succeed("describe model"));
    succeed("run model --inputs tokens.safetensors --output first" REFERENCE);
    succeed("run saved/model.json --inputs tokens.safetensors --output second" REFERENCE);
    assert_string_equal(values_in("first", "logits"), values_in("second", "logits"));
    assert_string_equal(values_in("first", "loss"), values_in("second", "loss"));
    assert_string_equal(succeed("tokenize saved/model.json --prompt abc"),
                        succeed("tokenize model --prompt abc"));
}

static void a_failure_keeps_the_old_output_and_writes_the_trace(void **state) {
    (void)state;
    const char *old = write_scratch("old", "precious");
    write_tokens("far", (int32_t[]){1, 2, 400, 3});
    assert_int_equal(invoke("run model --inputs far --output old --trace late" REFERENCE).status,
                     1);
    assert_int_equal(invoke("run none.json --inputs far --output old --trace early").status, 1);
    assert_string_equal(read_whole(old), "precious");
    assert_int_equal(json_at(read_whole(scratch_path("late")), "traceEvents")[0], '[');
    assert_int_equal(json_at(read_whole(scratch_path("early")), "traceEvents")[0], '[');
}

static void a_bad_trace_path_is_refused_before_the_work(void **state) {
    (void)state;
    write_tokens("near", (int32_t[]){1, 2, 4, 3});
    assert_int_equal(
        invoke("run model --inputs near --output made --trace no/trace" REFERENCE).status, 1);
    assert_int_equal(invoke("run model --inputs near --output made --trace made" REFERENCE).status,
                     2);
    assert_false(scratch_exists("made"));
}

static void tokenizes_text_from_anywhere(void **state) {
    (void)state;
    const char *cases = read_whole(source_path("tests/fixtures/tokenizers/cases.json"));
    require(strcmp(json_at(cases, "cases/4/name"), "qwen") == 0);
    const char *text = json_at(cases, "texts/0");
    const char *ids = json_at(cases, "cases/4/ids/0");
    write_scratch("marked.txt", text_of("\xEF\xBB\xBF%s", text));
    assert_string_equal(json_at(succeed("tokenize model --json --prompt '%s'", text), "ids"), ids);
    const char *plain = text_of("%.*s\n", (int)strlen(ids) - 2, ids + 1);
    assert_string_equal(succeed("tokenize model --prompt-file marked.txt"), plain);
    assert_string_equal(succeed("tokenize model/tokenizer.json --prompt-file - <marked.txt"),
                        plain);
    assert_string_equal(json_at(succeed("tokenize model --json --prompt ''"), "ids"), "[]");
}

static void a_prompt_in_chat_form_gets_one_start_token(void **state) {
    (void)state;
    write_scratch("chat/tokenizer.json",
                  read_whole(source_path("tests/fixtures/tokenizers/llama3.json")));
    assert_string_equal(succeed("tokenize chat --prompt '<s></s>' --start-token auto"), "0,1\n");
    assert_string_equal(succeed("tokenize chat --prompt '<s></s>' --start-token always"),
                        "0,0,1\n");
    assert_string_equal(succeed("tokenize chat --prompt '</s>' --start-token never"), "1\n");
    assert_string_not_equal(
        succeed("tokenize chat --prompt '</s>' --start-token never --special-as-text"), "1\n");
}

static void benchmarks_graphs_and_models(void **state) {
    (void)state;
    const char *out = succeed("bench graph.json --inputs tensors.safetensors --repeats 3 --json "
                              "--trace runs" REFERENCE);
    assert_true(number_at(out, "median_ms") > 0);
    size_t runs = 0;
    for (const char *at = read_whole(scratch_path("runs")); (at = strstr(at + 1, "\"kernel\""));)
        runs++;
    assert_int_equal(runs, 4); /* One is the warm-up. */

    out = succeed("bench bare --new-tokens 4 --repeats 1 --json" REFERENCE);
    assert_true(number_at(out, "prefill_tokens_per_s") > 0);
    assert_true(number_at(out, "decode_tokens_per_s") > 0);
    assert_string_equal(json_at(out, "prompt_tokens"), "31");
}

static void compiles_a_graph_at_any_size(void **state) {
    (void)state;
    need_cpu_back_end();
    double three = number_at(succeed("compile graph.json --inputs tensors.safetensors --json"),
                             "graph/0/flops");
    assert_true(three > 0);
    const char *out = succeed("compile graph.json --tokens 30 --json");
    assert_true(number_at(out, "graph/0/flops") == 10 * three);
    out = succeed("compile graph.json --tokens 30 --dim S=6 --json --dump-ir passes");
    assert_true(number_at(out, "graph/0/flops") == 2 * three);
    assert_true(scratch_exists("passes"));
}

static void compiles_a_model_without_weights(void **state) {
    (void)state;
    need_cpu_back_end();
    write_config("shape", "{}");
    const char *out = succeed("compile shape --cp 2 --json");
    assert_true(number_at(out, "prefill/1/sent_bytes") > 0);
    assert_true(number_at(out, "decode/1/weight_bytes") > 0);
    assert_contains(succeed("compile shape --tokens 8"), "1 x 8 tokens in f32");
    double forward = number_at(out, "prefill/0/flops");
    assert_true(number_at(succeed("compile shape --cp 2 --grad --json"), "gradients/0/flops") >
                2 * forward);
}

static void compiles_for_a_card_that_is_not_there(void **state) {
    (void)state;
    need_cuda_back_end();
    const char *out = succeed("compile graph.json --tokens 30 --target sm_90a --json");
    assert_string_equal(json_at(out, "graph/0/kernels"), "1");
}

static void the_doctor_fails_only_for_a_device_that_was_asked_for(void **state) {
    (void)state;
    const char *out = succeed("doctor" REFERENCE);
    assert_contains(out, "\ncuda       not available: ");
    assert_contains(out, scratch_path("hub"));
    assert_int_equal(invoke("doctor --device cuda").status, 1);
}

/* A gradient of this model is far from the exact one, which must not count against a pass. */
static void passes_verify_with_fp8(void **state) {
    (void)state;
    const char *out = succeed("check %s --fp8 mxfp8 --grad --verify-passes --device reference",
                              source_path("tests/fixtures/models/gpt_oss/model"));
    assert_contains(out, "tensors agree");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(passes_verify_with_fp8),
        cmocka_unit_test(explains_itself),
        cmocka_unit_test(the_manual_lists_every_option),
        cmocka_unit_test(runs_a_graph_with_a_parameter),
        cmocka_unit_test(differentiates_a_graph),
        cmocka_unit_test(warns_of_gradients_that_cannot_be_meant),
        cmocka_unit_test(check_draws_seeds_unless_an_output_has_one),
        cmocka_unit_test(check_accepts_a_few_elements_of_noise),
        cmocka_unit_test(checks_graphs_and_models),
        cmocka_unit_test(a_description_gives_the_same_logits),
        cmocka_unit_test(a_failure_keeps_the_old_output_and_writes_the_trace),
        cmocka_unit_test(a_bad_trace_path_is_refused_before_the_work),
        cmocka_unit_test(tokenizes_text_from_anywhere),
        cmocka_unit_test(a_prompt_in_chat_form_gets_one_start_token),
        cmocka_unit_test(benchmarks_graphs_and_models),
        cmocka_unit_test(compiles_a_graph_at_any_size),
        cmocka_unit_test(compiles_a_model_without_weights),
        cmocka_unit_test(compiles_for_a_card_that_is_not_there),
        cmocka_unit_test(the_doctor_fails_only_for_a_device_that_was_asked_for),
    };
    setenv("CUDA_VISIBLE_DEVICES", "-1", 1);
    write_samples();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
