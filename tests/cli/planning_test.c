/* `weft compile` on large models, and runs that are refused because they cannot fit. */
#include "tests/cli/samples.h"
#include "tests/support/parts.h"

#include <string.h>
#include <sys/resource.h>

static double number_at(const char *text, const char *path) {
    return strtod(json_at(text, path), NULL);
}

/* Of all commands so far. Unlike the clock, it ignores what else the machine does. */
static double processor_seconds(void) {
    struct rusage usage;
    require(getrusage(RUSAGE_CHILDREN, &usage) == 0);
    return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
           1e-6 * (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
}

static const char *deepseek(void) {
    return source_path("examples/deepseek-v3.2.json");
}

static void a_million_tokens_on_64_ranks_are_planned_quickly(void **state) {
    (void)state;
    need_cuda_back_end();
    double before = processor_seconds();
    outcome result =
        invoke("compile %s --target sm_90a --cp 64 --tokens 1048576 --json", deepseek());
    struct rusage usage;
    require(getrusage(RUSAGE_CHILDREN, &usage) == 0);
    assert_int_equal(result.status, 0);
    assert_true(processor_seconds() - before < 10 && usage.ru_maxrss < 1000000);
    assert_contains(result.err, "context holds 163840 tokens");
    /* A latent, its rotated part and an indexer's key, in bf16; and one page for what follows. */
    assert_int_equal(number_at(result.out, "ranks/63/state_bytes"),
                     (int64_t)61 * (512 + 64 + 128) * 2 * (1048576 / 64 + 16));
    assert_in_range(number_at(result.out, "ranks/0/weight_bytes") / 1e9, 671, 700);
    assert_string_equal(json_at(result.out, "phases/1/name"), "later chunk");
    assert_string_equal(json_at(result.out, "phases/1/runs"), "127");
    assert_string_equal(json_at(result.out, "phases/2/parts/1/modes"), "split cache");
}

static double seconds_to_plan(int layers) {
    write_config("deep", text_of("{\"num_hidden_layers\": %d, \"hidden_size\": 512}", layers));
    double before = processor_seconds();
    succeed("compile deep --cp 2 --grad --kernels never");
    return processor_seconds() - before;
}

static void planning_is_linear_in_the_layers(void **state) {
    (void)state;
    need_cpu_back_end();
    double few = seconds_to_plan(200);
    assert_true(seconds_to_plan(1600) < 2 * 8 * few);
}

static void the_text_folds_layers_and_calls_the_time_an_estimate(void **state) {
    (void)state;
    need_cpu_back_end();
    write_config("five", "{\"num_hidden_layers\": 5}");
    const char *plan = "compile five --cp 2 --cp-mode ring --chunk-size 8 --kernels never";
    const char *out = succeed("%s", plan);
    assert_contains(out, "later chunk of 1 x 8 tokens, 3 times");
    assert_contains(out, "layers.0-4.attention");
    assert_contains(out, "ring: ");
    assert_contains(out, "Roofline estimate, not a measurement");
    assert_contains(invoke("%s --verbose", plan).out, "layers.2.attention");
    assert_contains(invoke("%s --memory 10kB", plan).err, "it cannot fit");
    out = succeed("compile five --cp 2 --cp-mode ring --grad --kernels never");
    assert_contains(out, "layers.0-4.attention.backward");
    assert_contains(out, "grad.model.layers.0-4.mlp.down_proj.weight");
}

static const char *refusal(const char *command) {
    outcome result = invoke("%s --device reference --trace trace.json", command);
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "it cannot fit: rank 0");
    assert_null(strstr(read_whole(scratch_path("trace.json")), "\"memory\""));
    return result.err;
}

static void every_command_refuses_before_it_allocates(void **state) {
    (void)state;
    static const char *const commands[] = {
        "run model --inputs tokens.safetensors --output out",
        "run model --inputs tokens.safetensors --output out --grad",
        "run graph.json --inputs tensors.safetensors --output out",
        "generate model --ids 1,2,3 --max-new-tokens 2",
        "generate model --inputs tokens.safetensors --max-new-tokens 2",
        "eval model --ids 1,2,3",
        "bench model --repeats 1",
        "bench model --repeats 1 --grad",
        "train model --batch tokens.safetensors --steps 1 --json",
        "train model --batch tokens.safetensors --steps 1 --json --dp 2 --shard-weights",
    };
    for (size_t i = 0; i < WEFT_COUNT(commands); i++) {
        assert_contains(refusal(text_of("%s --memory 100", commands[i])), "is said to have 0.1 kB");
        succeed("%s --device reference --memory 1MiB", commands[i]);
    }
    assert_int_equal(invoke("eval model --ids 1,2 --memory 3cubits").status, 2);
}

static void the_advice_is_what_makes_it_fit(void **state) {
    (void)state;
    write_config("wide", "{\"intermediate_size\": 256, \"max_position_embeddings\": 2000}");
    const char *ids = "1";
    for (int i = 1; i < 1000; i++)
        ids = text_of("%s,1", ids);
    write_scratch("ids", ids);
    const char *job = "generate wide --random-weights 1 --ids-file ids --memory 400kB --json";
    const char *error = refusal(text_of("%s --max-new-tokens 1 --cp 2 --dtype f16", job));
    assert_contains(error, "rank 0 and 1 more beside it need");
    assert_contains(error, "it would fit with --chunk-size 256 (");
    assert_null(strstr(error, "parallel"));
    assert_null(strstr(error, "--dtype"));
    succeed("%s --max-new-tokens 1 --cp 2 --dtype f16 --chunk-size 256 --device reference", job);
}

/* In bf16 a weight is no longer its own master, which costs more than the activations save. */
static void advice_for_a_training_counts_its_optimizer(void **state) {
    (void)state;
    write_scratch("text", text_of("%0300d", 123456789));
    assert_int_equal(invoke("pack model --input text --output set").status, 0);
    const char *job = "train model --random-weights 1 --data set --steps 1 --json --seq-len 30 "
                      "--batch-size 8 --memory 420kB";
    const char *error = refusal(text_of("%s --micro-batch-size 8", job));
    assert_contains(error, "--micro-batch-size 1 (");
    assert_null(strstr(error, "--dtype"));
    refusal(text_of("%s --micro-batch-size 8 --dtype bf16", job));
    succeed("%s --micro-batch-size 1 --device reference", job);
}

static void the_hosts_own_memory_is_the_default(void **state) {
    (void)state;
    write_config("vast", "{\"vocab_size\": 16000000, \"hidden_size\": 65536}");
    const char *job = "generate vast --random-weights 1 --ids 1";
    assert_contains(refusal(job), "--memory unlimited tries anyway");
    assert_contains(invoke("%s --memory unlimited --device reference", job).err,
                    "random weights need");
}

/* The file's 57 kB are used where they lie, whereas random weights take memory. */
static void weights_in_a_mapped_file_do_not_count(void **state) {
    (void)state;
    const char *job = "run model --inputs unlabelled.safetensors --output out --memory 30kB";
    succeed("%s --device reference", job);
    refusal(text_of("%s --random-weights 1", job));
}

static void tokens_that_may_never_come_do_not_count(void **state) {
    (void)state;
    write_config("long", "{\"max_position_embeddings\": 200000}");
    const char *job =
        "generate long --random-weights 1 --ids 1 --max-new-tokens 100000 --memory 2MB";
    const char *first = json_at(succeed("%s --max-new-tokens 1 --json --device reference", job),
                                "sequences/0/new_ids/0");
    succeed("%s --eos-ids %s --device reference", job, first);
    assert_contains(refusal(text_of("%s --ignore-eos", job)), "cache and state 1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_million_tokens_on_64_ranks_are_planned_quickly),
        cmocka_unit_test(planning_is_linear_in_the_layers),
        cmocka_unit_test(the_text_folds_layers_and_calls_the_time_an_estimate),
        cmocka_unit_test(every_command_refuses_before_it_allocates),
        cmocka_unit_test(the_advice_is_what_makes_it_fit),
        cmocka_unit_test(advice_for_a_training_counts_its_optimizer),
        cmocka_unit_test(the_hosts_own_memory_is_the_default),
        cmocka_unit_test(weights_in_a_mapped_file_do_not_count),
        cmocka_unit_test(tokens_that_may_never_come_do_not_count),
    };
    write_samples();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
