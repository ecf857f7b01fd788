/* Mixes of parts that no published model has, held to other ways of saying the same thing. */
#include "tests/models/edit.h"
#include "tests/support/trace_reader.h"

#include <math.h>

static const weft_model_options seeded = {.size = sizeof seeded, .random_weights = true, .seed = 7};
static const char llama[] = "examples/tiny-llama.json", sparse[] = "examples/sink-sparse-moe.json";

#define SINK_LOGITS "'sink_logits':'{layer}.sink_logits'"
#define SINKS "'sinks':{'count':3,'keys':'{layer}.sink_keys','values':'{layer}.sink_values'}"
#define INDEXER(top_k)                                                                    \
    "'indexer':{'heads':8,'head_width':8,'top_k':" #top_k ",'q':{'weight':'{layer}.iq'}," \
    "'k':{'weight':'{layer}.ik'},'weights':{'weight':'{layer}.iw'}}"

static const char *patched(const char *example, const char *patch) {
    const char *path = save_description(source_path(example), patch);
    patch_json(path, "{'layer_count':2}");
    return path;
}

/* It destroys both. */
static double distance(weft_outputs *first, weft_outputs *second) {
    const DLTensor *a = output_of(first, "logits"), *b = output_of(second, "logits");
    double largest = 0;
    for (size_t i = 0; i < weft_tensor_bytes(a) / sizeof(float); i++) {
        double difference = fabsf(((float *)a->data)[i] - ((float *)b->data)[i]);
        require(isfinite(difference));
        largest = fmax(largest, difference);
    }
    weft_outputs_destroy(first);
    weft_outputs_destroy(second);
    return largest;
}

typedef struct pair_case {
    const char *name, *example, *first, *second;
    bool same;
} pair_case;

/* On 12 tokens, an indexer that picks 16 keys picks all. */
static const pair_case pairs[] = {
    {"absorbed and expanded", sparse, ATTENTION("'sinks':'-'"),
     ATTENTION("'sinks':'-','indexer':'-'"), true},
    {"fused and merged sinks", sparse, "{}", ATTENTION("'indexer':'-'"), true},
    {"sink logits beside a selection", llama, ATTENTION(SINK_LOGITS "," SINKS "," INDEXER(16)),
     ATTENTION(SINK_LOGITS "," SINKS), true},
    {"a selection counts", llama, ATTENTION(INDEXER(4)), "{}", false},
    {"sinks count", sparse, "{}", ATTENTION("'sinks':'-'"), false},
    {"the top softmax is the normalised one", sparse, "{}",
     FEED_FORWARD("'routing':{'score':'topk_softmax','normalize':false}"), true},
};

static void compare(void **state) {
    const pair_case *row = *state;
    weft_outputs *first = score_tokens(patched(row->example, row->first), seeded, 12);
    double apart = distance(first, score_tokens(patched(row->example, row->second), seeded, 12));
    assert_true(row->same ? apart < 1e-4 : apart > 1e-2);
}

static void a_zero_sink_key_is_a_zero_sink_logit(void **state) {
    (void)state;
    float zeros[32] = {0};
    const char *folder = copy_model("mixtral", "{}");
    DLTensor logits = weft_host_tensor_of("", WEFT_F32, zeros, (int64_t[]){4}, 1).tensor;
    DLTensor keys = weft_host_tensor_of("", WEFT_F32, zeros, (int64_t[]){1, 32}, 2).tensor;
    replace_tensor(folder, "sinks", &logits);
    replace_tensor(folder, "keys", &keys);
    const char *by_logit = save_description(folder, ATTENTION("'sink_logits':'sinks'"));
    const char *by_key =
        save_description(folder, ATTENTION("'sinks':{'count':1,'keys':'keys','values':'keys'}"));
    weft_outputs *first = score_tokens(by_logit, (weft_model_options){0}, 9);
    assert_true(distance(first, score_tokens(by_key, (weft_model_options){0}, 9)) < 1e-4);
}

typedef struct mix {
    const char *name, *example, *patch;
} mix;

static const mix mixes[] = {
    {"the sparse example", sparse, ATTENTION("'indexer':{'top_k':4}")},
    {"a latent window with both sinks", sparse, ATTENTION("'indexer':'-','window':5," SINK_LOGITS)},
    {"selected heads with both sinks", llama,
     ATTENTION("'value_width':16," SINK_LOGITS "," SINKS "," INDEXER(4))},
    {"experts without a gate", sparse,
     FEED_FORWARD("'activation':'relu','gate_up':'-','up':{'weight':'{layer}.{expert}.up','bias':'{"
                  "layer}.b'}")},
};

static void decodes_as_it_scores(void **state) {
    enum { PROMPT = 7, STEPS = 5 };
    const mix *row = *state;
    test_model opened = open_model_on("reference", 3, patched(row->example, row->patch), seeded);
    int32_t ids[PROMPT + STEPS] = {9, 200, 31, 4, 77, 150, 6};
    /* The longer prompt pads the one that is checked. */
    weft_tokens prompts[] = {{ids, PROMPT}, {(int32_t[]){1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, 10}};
    weft_generation *generation = NULL;
    assert_ok(weft_generate(opened.model, prompts, 2, STEPS, NULL, &generation));
    memcpy(ids + PROMPT, weft_generation_tokens(generation, 0).ids, STEPS * sizeof *ids);
    weft_tensor input =
        weft_host_tensor_of("input_ids", WEFT_I32, ids, (int64_t[]){1, PROMPT + STEPS}, 2);
    weft_outputs *outputs = NULL;
    assert_ok(weft_model_run(opened.model, &input, 1, &outputs));
    int64_t vocabulary = weft_model_vocabulary_size(opened.model);
    for (int64_t at = PROMPT; at < PROMPT + STEPS; at++) {
        const float *logits = (float *)output_of(outputs, "logits")->data + (at - 1) * vocabulary;
        for (int64_t id = 0; id < vocabulary; id++)
            assert_true(logits[id] <= logits[ids[at]] + 1e-4);
    }
    weft_outputs_destroy(outputs);
    weft_generation_destroy(generation);
    close_model(opened);
}

/* Checks the passes of prefill and of decoding. */
static void assert_in_both_plans(const char *path, const char *statuses) {
    weft_context_options options = {.size = sizeof options, .device = "reference", .trace = true};
    test_model opened = {0};
    weft_generation *generation = NULL;
    assert_ok(weft_context_create(&options, &opened.context));
    assert_ok(weft_model_open(opened.context, path, &seeded, &opened.model));
    weft_generate_options to_the_end = {.size = sizeof to_the_end, .ignore_eos = true};
    assert_ok(weft_generate(opened.model, &(weft_tokens){(int32_t[]){1, 2, 3}, 3}, 1, 2,
                            &to_the_end, &generation));
    const char *passes = trace_list(opened.context, "pass", 0, "status");
    assert_contains(passes, statuses);
    assert_contains(strstr(passes, statuses) + 1, statuses);
    weft_generation_destroy(generation);
    close_model(opened);
}

#define ALL_EXPERTS_FUSED "fuse-moe:committed local-experts:unchanged"

static void the_example_gets_both_fusions(void **state) {
    (void)state;
    assert_in_both_plans(source_path(sparse), "fuse-sink-sparse:committed " ALL_EXPERTS_FUSED);
}

static const char *const expert_fixtures[] = {"mixtral",          "qwen3_moe",     "granitemoe",
                                              "gpt_oss",          "gpt_oss_mxfp4", "deepseek_v3",
                                              "deepseek_v32_fp8", "glm_moe_dsa",   "mimo_v2_flash"};

static void all_its_experts_are_fused(void **state) {
    assert_in_both_plans(fixture_model(*(const char *const *)*state), ALL_EXPERTS_FUSED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_zero_sink_key_is_a_zero_sink_logit),
        cmocka_unit_test(the_example_gets_both_fusions),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    failures += RUN_TABLE(pairs, compare);
    failures += RUN_TABLE(mixes, decodes_as_it_scores);
    return failures + RUN_TABLE(expert_fixtures, all_its_experts_are_fused);
}
