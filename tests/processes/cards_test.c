/* Which GPU a launched process takes, on simulated hosts with one or two, and what it holds. */
#include "tests/cli/samples.h"

#define RUN "run graph.json --inputs tensors.safetensors --output "

/* Two processes, after `setup` has changed what each finds in its environment. */
static outcome on_two(int cards, const char *setup) {
    const char *weft = text_of("%s", getenv("WEFT_TEST_COMMAND"));
    setenv("WEFT_TEST_COMMAND", text_of("%s", getenv("WEFT_TEST_LAUNCHER")), 1);
    outcome result =
        invoke("--oversubscribe --bind-to none -n 2 sh -c 'r=$OMPI_COMM_WORLD_RANK; "
               "export WEFT_GPUSIM_DEVICES=%d; %s; exec %s " RUN "out --device cuda' </dev/null",
               cards, setup, weft);
    setenv("WEFT_TEST_COMMAND", weft, 1);
    return result;
}

static void assert_right(outcome result) {
    check_success(result, __FILE__, __LINE__);
    succeed(RUN "alone --device reference");
    assert_int_equal(system(text_of("cd %s && cmp out alone && rm out", scratch_path(""))), 0);
}

#define AS_SRUN                                                                \
    "unset OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE; export SLURM_PROCID=$r " \
    "SLURM_STEP_NUM_TASKS=2"

static void the_second_process_needs_a_second_card(void **state) {
    (void)state;
    outcome result = on_two(1, AS_SRUN);
    assert_int_not_equal(result.status, 0);
    assert_contains(result.err, "rank 1 of 2: there is no GPU 1");
    assert_right(on_two(2, AS_SRUN));
}

static void a_process_that_is_given_a_card_takes_that(void **state) {
    (void)state;
    assert_right(on_two(1, AS_SRUN " CUDA_VISIBLE_DEVICES=$r"));
}

static void a_card_that_is_too_small_is_found_before_loading(void **state) {
    (void)state;
    write_config("wordy", "{\"vocab_size\": 100000}");
    setenv("WEFT_GPUSIM_MEMORY_MB", "4", 1);
    outcome result = invoke("generate wordy --random-weights 1 --ids 1 --device cuda");
    unsetenv("WEFT_GPUSIM_MEMORY_MB");
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "but its GPU has 4.2 MB free");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_second_process_needs_a_second_card),
        cmocka_unit_test(a_process_that_is_given_a_card_takes_that),
        cmocka_unit_test(a_card_that_is_too_small_is_found_before_loading),
    };
    require(getenv("WEFT_TEST_COMMAND") && getenv("WEFT_TEST_LAUNCHER"));
    write_samples();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
