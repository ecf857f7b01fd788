/* Checked choice on simulated cards. The tests share one cache of kernels, and start without
 * choices in it. */
#include "runtime/choice/rulings.h"
#include "tests/cuda/job.h"
#include "tests/support/trace_reader.h"

#include <string.h>
#include <weft/generate.h>

enum { INVALID_IMAGE = 200, OUT_OF_RESOURCES = 701 }; /* The driver's codes. */

static const gpusim_api *sim;
static int warnings;
static const char *warning;

static void note_warning(void *user, weft_log_level level, const char *message) {
    (void)user;
    warnings += level == WEFT_LOG_WARNING;
    warning = text_of("%s", message);
}

static void forget_choices(void) {
    assert_int_equal(system(text_of("rm -rf %s", scratch_path("cache/choices"))), 0);
}

static void use_card(const char *arch) {
    sim = simulator_or_skip();
    require(sim->set("ARCH", arch) && sim->set("WRONG_SUMS", NULL) && sim->set("STALLS", NULL) &&
            sim->set("WGMMA_COST", NULL));
    forget_choices();
}

static weft_context_options checked(void) {
    return (weft_context_options){.size = sizeof(weft_context_options),
                                  .device = "cuda",
                                  .cuda_kernels = "checked",
                                  .cache_dir = scratch_path("cache"),
                                  .trace = true,
                                  .log = note_warning};
}

static const char *product(int rows) {
    return text_of("x: bf16[S=%d,64]; w: param bf16[64,64] spread 0.1; y = linear(x=x, w=w)", rows);
}

/* What a new context does with one sketch. */
typedef struct story {
    weft_status status;
    uint64_t trial_launches;
    const char *statuses, *kernels, *reasons, *caches, *compiled;
    const char *executed;
    int64_t peak_bytes;
    weft_digest bits;
} story;

static story tell(const char *text, weft_context_options options) {
    sketch s;
    sketch_plan p;
    tensor_list outputs;
    sketch_parse(text, &s);
    warnings = 0;
    sim->reset_counters();
    story told = {sketch_compile(&s, options, &p)};
    told.trial_launches = sim->counters(GPUSIM_ALL_DEVICES).launches;
    if (!told.status) {
        assert_ok(sketch_execute(&s, &p, &outputs));
        job_check(&s, &outputs);
        const DLTensor *first = &outputs.items[0].tensor;
        told.bits = weft_digest_of(first->data, weft_tensor_bytes(first));
    }
    told.statuses = trace_list(p.context, "choice", 0, "status");
    told.kernels = trace_list(p.context, "choice", 0, "kernels");
    told.reasons = trace_list(p.context, "choice", 0, "reason");
    told.caches = trace_list(p.context, "choice", 0, "cache");
    told.compiled = trace_list(p.context, "compile", 0, NULL);
    told.executed = trace_list(p.context, "kernel", 0, NULL);
    told.peak_bytes = trace_peak(p.context, "memory", 0);
    sketch_plan_release(&p);
    sketch_release(&s);
    return told;
}

static story succeed_in(const char *text, weft_context_options options, int due_warnings) {
    story told = tell(text, options);
    assert_ok(told.status);
    assert_int_equal(warnings, due_warnings);
    return told;
}

static void a_warm_start_runs_no_trial_and_builds_only_the_winner(void **state) {
    (void)state;
    use_card("80");
    story cold = succeed_in(product(40), checked(), 0),
          warm = succeed_in(product(40), checked(), 0);
    assert_string_equal(cold.statuses, "linear:committed ");
    assert_string_equal(cold.kernels, "linear:newest ");
    assert_string_equal(cold.caches, "linear:miss ");
    assert_contains(cold.compiled, "plain_gemm ");
    assert_string_equal(cold.executed, "linear ");
    assert_int_equal(cold.trial_launches, 2);

    assert_string_equal(warm.caches, "linear:hit ");
    assert_string_equal(warm.compiled, "gemm ");
    assert_int_equal(warm.trial_launches, 0);
    assert_int_equal(warm.peak_bytes, cold.peak_bytes);
    assert_memory_equal(&warm.bits, &cold.bits, sizeof warm.bits);
    assert_int_equal(succeed_in(product(77), checked(), 0).trial_launches, 0);
}

static void a_pinned_kind_is_taken_untried(void **state) {
    (void)state;
    use_card("80");
    weft_context_options options = checked();
    options.cuda_kernels = "plain";
    story told = succeed_in(product(40), options, 0);
    assert_string_equal(told.compiled, "plain_gemm ");
    assert_string_equal(told.statuses, "");
    options.cuda_kernels = "fastest";
    weft_context *context = NULL;
    assert_error(weft_context_create(&options, &context), WEFT_E_INVALID, "choose checked, newest");
}

static void wrong_sums_are_rolled_back_once_for_all_ranks_and_stay_so(void **state) {
    (void)state;
    use_card("80");
    weft_context_options options = checked();
    options.ranks = 3;
    require(sim->set("WRONG_SUMS", "mma"));
    story told = succeed_in(product(100), options, 1);
    assert_contains(warning, "its newest kernels were rolled back to the plain ones: output \"y\"");
    assert_string_equal(told.statuses, "linear:committed linear:rolled_back ");
    assert_string_equal(told.kernels, "linear:plain linear:newest ");
    assert_contains(told.reasons, "but the plain kernel gives");

    require(sim->set("WRONG_SUMS", NULL));
    told = succeed_in(product(100), options, 1);
    assert_int_equal(told.trial_launches, 0);
    assert_string_equal(told.compiled, "plain_gemm ");
    options.strict = true;
    assert_error(tell(product(100), options).status, WEFT_E_COMPILE, "strict mode allows no");
}

static void another_card_has_its_own_choices(void **state) {
    (void)state;
    use_card("80");
    succeed_in(product(40), checked(), 0);
    require(sim->set("PROCESSORS", "100"));
    story told = succeed_in(product(40), checked(), 0);
    require(sim->set("PROCESSORS", NULL));
    assert_string_equal(told.caches, "linear:miss ");
}

static void a_kernel_that_does_not_launch_or_load_is_rolled_back(void **state) {
    (void)state;
    use_card("80");
    sim->fail_call("cuLaunchKernel", 1, OUT_OF_RESOURCES); /* The plain kernel runs first. */
    succeed_in(product(40), checked(), 1);
    assert_contains(warning, "rolled back to the plain ones: cuLaunchKernel");

    forget_choices();
    succeed_in(product(40), checked(), 0);
    sim->fail_call("cuModuleLoadData", 0, INVALID_IMAGE);
    succeed_in(product(40), checked(), 1);
    assert_contains(warning, "kernel gemm did not load");
    succeed_in(product(40), checked(), 0);
}

static void a_trial_keeps_to_the_memory_limit(void **state) {
    (void)state;
    use_card("80");
    weft_context_options options = checked();
    options.memory_limit = 10000;
    story told = tell(product(40), options);
    assert_error(told.status, WEFT_E_MEMORY, "its limit is 10000");
    assert_contains(warning, "its newest kernels could not be checked: a trial needs");
    assert_string_equal(told.statuses, "linear:unchecked ");
    assert_int_equal(sim->counters(GPUSIM_ALL_DEVICES).allocations, 0);
    assert_string_equal(succeed_in(product(40), checked(), 0).caches, "linear:miss ");
}

static void a_pass_with_a_broken_kernel_is_still_rolled_back(void **state) {
    (void)state;
    use_card("80");
    setenv("WEFT_FAULT", "kernel:fuse-elementwise", 1);
    story told = tell("x: bf16[40,64]; w: param bf16[64,64] spread 0.1; h = linear(x=x, w=w);"
                      "y = add(a=h, b=x)",
                      checked());
    unsetenv("WEFT_FAULT");
    assert_ok(told.status);
    assert_int_equal(warnings, 1);
    assert_contains(warning, "the pass fuse-elementwise was rolled back");
    assert_string_equal(told.statuses, "linear:committed ");
}

static void the_fastest_wins_and_is_kept(void **state) {
    (void)state;
    use_card("90");
    story told = succeed_in(product(200), checked(), 0);
    assert_string_not_equal(told.kernels, "linear:portable ");
    assert_contains(told.reasons, " us, portable ");

    forget_choices();
    require(sim->set("WGMMA_COST", "1000000000"));
    assert_string_equal(succeed_in(product(200), checked(), 0).kernels, "linear:portable ");
    require(sim->set("WGMMA_COST", NULL));
    assert_string_equal(succeed_in(product(200), checked(), 0).compiled, "gemm ");
}

static void wrong_hopper_kernels_give_way_to_portable_ones(void **state) {
    (void)state;
    use_card("90");
    require(sim->set("WRONG_SUMS", "wgmma"));
    story told = succeed_in(product(200), checked(), 2);
    assert_string_equal(told.kernels, "linear:portable linear:newest linear:other-tiles ");
    assert_string_equal(told.statuses, "linear:committed linear:rolled_back linear:rolled_back ");
}

static void a_kernel_that_stalls_is_rolled_back(void **state) {
    (void)state;
    use_card("90");
    require(sim->set("STALLS", "expire"));
    sim->lose_tma_load(0);
    assert_string_equal(succeed_in(product(200), checked(), 1).kernels,
                        "linear:other-tiles linear:newest ");
    assert_contains(warning, "a kernel gave up waiting on a barrier");
}

/* Without STALLS=expire, the simulator makes a stall a fault that ends all work. */
static void a_kernel_that_crashes_the_card_is_left_out_next_time(void **state) {
    (void)state;
    use_card("90");
    sim->lose_tma_load(0);
    assert_error(tell(product(200), checked()).status, WEFT_E_DEVICE,
                 "the newest kernels failed in their trial");
    sim->recover();
    assert_string_equal(succeed_in(product(200), checked(), 1).kernels,
                        "linear:other-tiles linear:newest ");
}

/* The launches of a compile in a context that keeps its choices to itself. */
static uint64_t count_trial_launches(const char *text, int64_t patience_ns) {
    sketch s;
    sketch_plan p = {0};
    weft_context_options options = checked();
    assert_ok(weft_context_create(&options, &p.context));
    p.context->rulings->patience_ns = patience_ns;
    free(p.context->rulings->folder);
    p.context->rulings->folder = NULL;
    sketch_parse(text, &s);
    sim->reset_counters();
    assert_ok(sketch_compile_in_context(&s, &p));
    uint64_t launches = sim->counters(GPUSIM_ALL_DEVICES).launches;
    weft_plan_destroy(p.plan);
    weft_weights_destroy(p.weights);
    assert_ok(sketch_compile_in_context(&s, &p));
    assert_int_equal(sim->counters(GPUSIM_ALL_DEVICES).launches, launches);
    sketch_plan_release(&p);
    sketch_release(&s);
    return launches;
}

static void only_a_fast_card_gets_larger_trials(void **state) {
    (void)state;
    use_card("80");
    assert_int_equal(count_trial_launches(product(3000), 0), 2);
    assert_int_equal(count_trial_launches(product(3000), INT64_MAX), 4);

    /* Two checks of four candidates; and two races of three, with five rounds of two runs. */
    use_card("90");
    require(sim->set("PROCESSORS", "2"));
    uint64_t launches = count_trial_launches(product(3000), INT64_MAX);
    require(sim->set("PROCESSORS", NULL));
    assert_int_equal(launches, 2 * 4 + 2 * 3 * 5 * 2);
}

static void the_first_writer_of_a_choice_wins_unless_it_is_damaged(void **state) {
    (void)state;
    const char *folder = scratch_path("race");
    weft_digest key = {1, 2};
    weft_bytes found = {0};
    assert_ok(weft_cache_store_once(folder, key, &(weft_bytes){"first", 5}));
    assert_ok(weft_cache_store_once(folder, key, &(weft_bytes){"second", 6}));
    require(weft_cache_fetch(folder, key, &found));
    assert_string_equal(found.data, "first");
    free(found.data);
    assert_int_equal(system(text_of("cd %s && test $(ls | wc -l) = 1 && truncate -s -1 *", folder)),
                     0);
    assert_ok(weft_cache_store_once(folder, key, &(weft_bytes){"third", 5}));
    require(weft_cache_fetch(folder, key, &found));
    assert_string_equal(found.data, "third");
    free(found.data);
}

/* Returns the trace's choices, and the new tokens in `bits`. */
static const char *generate(int64_t new_tokens, weft_digest *bits) {
    static const int32_t prompt[] = {5, 9, 2};
    weft_context_options options = checked();
    options.cuda_kernels = NULL;
    options.strict = true;
    weft_context *context = NULL;
    weft_model *model = NULL;
    weft_generation *generation = NULL;
    const char *path = write_scratch(
        "config.json", "{\"model_type\": \"llama\", \"vocab_size\": 64, \"hidden_size\": 16,"
                       "\"intermediate_size\": 16, \"num_hidden_layers\": 2,"
                       "\"num_attention_heads\": 1, \"max_position_embeddings\": 512}");
    assert_ok(weft_context_create(&options, &context));
    assert_ok(weft_model_open(
        context, path, &(weft_model_options){sizeof(weft_model_options), .random_weights = true},
        &model));
    assert_ok(weft_generate(
        model, &(weft_tokens){prompt, WEFT_COUNT(prompt)}, 1, new_tokens,
        &(weft_generate_options){sizeof(weft_generate_options), .ignore_eos = true}, &generation));
    *bits = weft_digest_of(weft_generation_tokens(generation, 0).ids, 2 * sizeof(int32_t));
    const char *choices = trace_list(context, "choice", 0, "cache");
    weft_generation_destroy(generation);
    weft_model_destroy(model);
    weft_context_destroy(context);
    return choices;
}

static void a_model_is_checked_by_default_and_decoding_adds_no_trial(void **state) {
    (void)state;
    use_card("80");
    unsetenv("WEFT_CUDA_KERNELS");
    weft_digest cold, warm;
    const char *choices = generate(2, &cold);
    assert_contains(choices, "paged_attention:miss");
    assert_contains(choices, "fused_linear:miss");
    assert_null(strstr(choices, "hit"));
    assert_null(strstr(generate(140, &warm), "miss"));
    assert_memory_equal(&cold, &warm, sizeof cold);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_warm_start_runs_no_trial_and_builds_only_the_winner),
        cmocka_unit_test(a_pinned_kind_is_taken_untried),
        cmocka_unit_test(wrong_sums_are_rolled_back_once_for_all_ranks_and_stay_so),
        cmocka_unit_test(another_card_has_its_own_choices),
        cmocka_unit_test(a_kernel_that_does_not_launch_or_load_is_rolled_back),
        cmocka_unit_test(a_trial_keeps_to_the_memory_limit),
        cmocka_unit_test(a_pass_with_a_broken_kernel_is_still_rolled_back),
        cmocka_unit_test(the_fastest_wins_and_is_kept),
        cmocka_unit_test(wrong_hopper_kernels_give_way_to_portable_ones),
        cmocka_unit_test(a_kernel_that_stalls_is_rolled_back),
        cmocka_unit_test(a_kernel_that_crashes_the_card_is_left_out_next_time),
        cmocka_unit_test(only_a_fast_card_gets_larger_trials),
        cmocka_unit_test(the_first_writer_of_a_choice_wins_unless_it_is_damaged),
        cmocka_unit_test(a_model_is_checked_by_default_and_decoding_adds_no_trial),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
