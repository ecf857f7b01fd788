/* The command under mpirun, with processes that differ, die, stall or are interrupted. */
#include "runtime/context.h"
#include "tests/cli/samples.h"
#include "tests/support/hitch.h"

#include <limits.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

/* Each process works in a folder of its own, named by its rank, and leaves its id there. */
static const char *processes(int count, const char *program, const char *arguments) {
    return text_of("-n %d sh -c 'cd $OMPI_COMM_WORLD_RANK && echo $$ >id && exec \"$@\"' sh %s %s",
                   count, program, arguments);
}

static const char *weft, *launcher;

static child launch(const char *groups) {
    for (int rank = 0; rank < 3; rank++) {
        write_scratch(text_of("%d/id", rank), "");
        unlink(scratch_path(text_of("%d/trace.json", rank)));
    }
    setenv("WEFT_TEST_COMMAND", launcher, 1);
    child running = start(text_of("--oversubscribe --bind-to none %s", groups));
    setenv("WEFT_TEST_COMMAND", weft, 1);
    return running;
}

static outcome on(int count, const char *arguments) {
    return finish(launch(processes(count, weft, text_of("%s </dev/null", arguments))));
}

static void assert_all_say(outcome result, int ranks, const char *fragment) {
    assert_int_not_equal(result.status, 0);
    for (int rank = 0; ranks >> rank; rank++) {
        if (!(ranks >> rank & 1))
            continue;
        const char *line = strstr(result.err, text_of("weft: rank %d: ", rank));
        if (!line)
            fail_at(__FILE__, __LINE__, "rank %d says nothing in: %s", rank, result.err);
        assert_contains(text_of("%.*s", (int)strcspn(line, "\n"), line), fragment);
    }
}

/* The ranks that have an event of the category in the trace, as bits. */
static int traced_ranks(const char *category) {
    json_t *trace = json_loads(read_whole(scratch_path("0/trace.json")), 0, NULL), *event = NULL;
    require(trace);
    size_t index = 0;
    int ranks = 0;
    json_array_foreach(json_object_get(trace, "traceEvents"), index, event) {
        const char *found = json_string_value(json_object_get(event, "cat"));
        if (found && strcmp(found, category) == 0)
            ranks |= 1 << json_integer_value(json_object_get(event, "pid"));
    }
    json_decref(trace);
    return ranks;
}

static void only_the_first_rank_writes(void **state) {
    (void)state;
    const char *run = "run ../graph.json --inputs ../tensors.safetensors --device reference "
                      "--output out --trace trace.json --dump-ir dumps";
    check_success(on(3, run), __FILE__, __LINE__);
    succeed("run graph.json --inputs tensors.safetensors --device reference --output alone");
    assert_int_equal(system(text_of("cmp %s %s", scratch_path("0/out"), scratch_path("alone"))), 0);
    assert_true(scratch_exists("0/dumps"));
    for (int rank = 1; rank < 3; rank++)
        assert_false(scratch_exists(text_of("%d/out", rank)) ||
                     scratch_exists(text_of("%d/trace.json", rank)) ||
                     scratch_exists(text_of("%d/dumps", rank)));
    assert_int_equal(traced_ranks("kernel"), 7);
    assert_int_equal(traced_ranks("io"), 7);
    assert_int_equal(traced_ranks("comm"), 0);
}

static void generation_equals_that_of_threads(void **state) {
    (void)state;
    write_scratch("prompt", "Hello");
    const char *rest = "--prompt-file - --max-new-tokens 9 --ignore-eos --device reference --json";
    const char *expected = succeed("generate model --cp 3 %s <prompt", rest);
    outcome result =
        finish(launch(processes(3, weft, text_of("generate ../model --cp 3 %s <prompt", rest))));
    assert_string_equal(check_success(result, __FILE__, __LINE__), expected);
    result = finish(launch(processes(1, weft, text_of("generate ../model %s <prompt", rest))));
    assert_string_equal(check_success(result, __FILE__, __LINE__), expected);
}

static void a_cache_moves_between_processes_and_threads(void **state) {
    (void)state;
    const char *rest =
        "--temperature 5 --seed 1 --max-new-tokens 9 --ignore-eos --device reference";
    const char *ids = "1";
    for (int id = 2; id < 150; id++)
        ids = text_of("%s,%d", ids, id);
    const char *read = "--random-weights 1 --max-new-tokens 0 --device reference";
    check_success(on(3, text_of("generate ../long --ids %s --chunk-size 80 --save-cache ../kv %s",
                                ids, read)),
                  __FILE__, __LINE__);
    const char *expected = succeed("generate long --random-weights 1 --ids %s,7 %s", ids, rest);
    assert_string_equal(
        succeed("generate long --random-weights 1 --load-cache kv --ids 7 %s", rest), expected);
    outcome result =
        on(2, text_of("generate ../long --random-weights 1 --load-cache ../kv --ids 7 %s", rest));
    assert_string_equal(check_success(result, __FILE__, __LINE__), expected);
    assert_all_say(on(2, "generate ../model --load-cache ../kv --ids 7 --device reference"), 3,
                   "another model");
}

static void training_equals_that_of_threads(void **state) {
    (void)state;
    write_scratch("text", text_of("%0150d", 123456789));
    assert_int_equal(invoke("pack model --input text --output set").status, 0);
    const char *rest = "--seq-len 9 --batch-size 2 --lr 0.01 --schedule constant --device "
                       "reference --json --resume";
    succeed("train model --data set --steps 4 --cp 3 --out threads %s", rest);
    for (int steps = 2; steps <= 4; steps += 2)
        check_success(on(3, text_of("train ../model --data ../set --steps %d --out ../processes %s",
                                    steps, rest)),
                      __FILE__, __LINE__);
    assert_int_equal(
        system(text_of("diff -r %s %s", scratch_path("threads"), scratch_path("processes"))), 0);
}

static void random_shares_train_and_are_saved_whole(void **state) {
    (void)state;
    static const char *const variants[] = {"--dtype bf16", "--freeze model.embed_tokens.weight"};
    for (size_t i = 0; i < WEFT_COUNT(variants); i++) {
        const char *rest = text_of("--random-weights 1 --batch %s --steps 1 --vocab-parallel "
                                   "--shard-weights --device reference --json %s",
                                   scratch_path("tokens.safetensors"), variants[i]);
        succeed("train model --cp 3 --out whole%zu %s", i, rest);
        check_success(on(3, text_of("train ../model --out ../shares%zu %s", i, rest)), __FILE__,
                      __LINE__);
        assert_int_equal(system(text_of("diff -r %s%zu %s%zu", scratch_path("whole"), i,
                                        scratch_path("shares"), i)),
                         0);
    }
}

static void a_benchmark_ends_on_all_ranks_at_once(void **state) {
    (void)state;
    outcome result =
        on(2, "bench ../graph.json --inputs ../tensors.safetensors --device reference --json");
    assert_string_equal(json_at(check_success(result, __FILE__, __LINE__), "device"), "reference");
}

static void check_compares_the_processes_with_the_reference(void **state) {
    (void)state;
    outcome result = on(3, "check ../model --tokens 11 --grad --cp-mode ring --device reference");
    assert_contains(check_success(result, __FILE__, __LINE__), "agree on reference with --cp 3");
}

static void processes_share_their_hosts_memory(void **state) {
    (void)state;
    write_config("wordy", "{\"vocab_size\": 10000}");
    const char *job = "wordy --random-weights 1 --ids 1,2,3 --max-new-tokens 3 --temperature 5 "
                      "--seed 1 --device reference --memory 3MB --json";
    succeed("generate %s --cp 3", job);
    assert_all_say(on(3, text_of("generate ../%s", job)), 7, "rank 0 and 2 more beside it need");
}

static void random_weights_are_the_same_in_shares(void **state) {
    (void)state;
    const char *job = "--random-weights 1 --ids 1,2,3,4 --device reference --json";
    const char *shares = "--vocab-parallel --shard-weights";
    outcome result = on(3, text_of("eval ../model %s %s", job, shares));
    assert_string_equal(check_success(result, __FILE__, __LINE__),
                        succeed("eval model --cp 3 %s %s", job, shares));
    result = on(3, text_of("check ../model --random-weights 1 --device reference %s", shares));
    assert_contains(check_success(result, __FILE__, __LINE__), "agree");
}

static void cp_must_be_the_number_of_processes(void **state) {
    (void)state;
    outcome result = on(2, "generate ../model --ids 1 --cp 3");
    assert_int_equal(result.status, 2);
    assert_contains(result.err, "--cp is 3, but 2 processes were launched");
}

static outcome on_two(const char *first, const char *second) {
    return finish(launch(
        text_of("%s : %s </dev/null", processes(1, weft, first), processes(1, weft, second))));
}

static void a_missing_file_on_one_rank_ends_all(void **state) {
    (void)state;
    assert_all_say(on_two("generate ../model --ids 1 --device reference --trace trace.json",
                          "generate ../absent.json --ids 1 --device reference --trace trace.json"),
                   3, "absent.json: No such file");
    assert_int_equal(traced_ranks("kernel"), 0);
}

static void an_output_that_cannot_be_written_fails_all(void **state) {
    (void)state;
    assert_all_say(on(2, "run ../graph.json --inputs ../tensors.safetensors --device reference "
                         "--output absent/out"),
                   3, "absent/out");
}

static void a_process_that_never_starts_mpi_is_given_up(void **state) {
    (void)state;
    const char *first = processes(1, weft, "generate ../model --ids 1 --timeout 0.5");
    assert_all_say(finish(launch(text_of("%s : -n 1 sleep 100 </dev/null", first))), 1,
                   "MPI_Init did not return within 0.5 s");
}

/* Sends the signal once tokens are coming, to a rank or with -1 to mpirun. */
static outcome disturb(int rank, int signal, const char *options) {
    child running = launch(processes(
        3, weft,
        text_of("generate ../long --ids 1 --random-weights 1 --ignore-eos --max-new-tokens 100000 "
                "--device reference --trace trace.json %s </dev/null",
                options)));
    require(read(running.out, &(char){0}, 1) == 1);
    long id =
        rank < 0 ? running.id : strtol(read_whole(scratch_path(text_of("%d/id", rank))), NULL, 10);
    require(id > 1 && kill((pid_t)id, signal) == 0);
    return finish(running);
}

static void a_killed_rank_is_named_and_the_trace_is_written(void **state) {
    (void)state;
    assert_all_say(disturb(1, SIGKILL, ""), 5, "no answer from rank 1");
    assert_int_equal(traced_ranks("kernel") & 3, 1);
}

static void a_stopped_first_rank_is_named(void **state) {
    (void)state;
    outcome result = disturb(0, SIGSTOP, "--timeout 4");
    assert_all_say(result, 6, "timed out after 4 s");
    assert_all_say(result, 6, "no answer from rank 0");
}

static void an_interrupt_ends_all_and_leaves_the_trace(void **state) {
    (void)state;
    assert_all_say(disturb(2, SIGINT, ""), 7, "cancelled");
    assert_int_equal(traced_ranks("kernel") & 1, 1);
}

static void vanish(weft_context *context) {
    (void)context;
    _exit(3);
}

/* A program with no MPI of its own, whose rank 1 exits between two collectives. */
static int lose_a_rank(void) {
    sketch s;
    sketch_plan p;
    tensor_list outputs;
    weft_world *world = NULL;
    weft_world_options options = {.size = sizeof options, .start_mpi = true};
    assert_ok(weft_world_join(&options, &world));
    sketch_parse(ATTENTION_OF(16), &s);
    assert_ok(
        sketch_compile(&s, (weft_context_options){.world = world, .cp_mode = "all-gather"}, &p));
    plant_hitch(p.context, 1, vanish);
    p.context->options.timeout = 1;
    weft_status status = sketch_execute(&s, &p, &outputs);
    fprintf(stderr, "weft: rank %d: %s\n", weft_world_rank(world), weft_status_message(status));
    sketch_plan_release(&p);
    assert_error(weft_world_leave(world, status), WEFT_E_TIMEOUT, "rank 1");
    fputs("left in time\n", stderr);
    _exit(1);
}

static void a_rank_that_exits_mid_step_is_named(void **state) {
    (void)state;
    char self[PATH_MAX] = "";
    require(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
    /* mpirun would end the others before the timeout does. */
    outcome result = finish(launch(text_of("--mca odls_base_sigkill_timeout 2 %s </dev/null",
                                           processes(3, self, "lose-a-rank"))));
    assert_all_say(result, 5, "(all_gather)");
    assert_all_say(result, 5, "timed out after 1 s of waiting for rank 1");
    assert_contains(result.err, "left in time");
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "lose-a-rank") == 0)
        return lose_a_rank();
    require(getenv("WEFT_TEST_COMMAND") && getenv("WEFT_TEST_LAUNCHER"));
    weft = text_of("%s", getenv("WEFT_TEST_COMMAND"));
    launcher = text_of("%s", getenv("WEFT_TEST_LAUNCHER"));
    write_samples();
    write_config("long", "{\"max_position_embeddings\": 200000}");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_first_rank_writes),
        cmocka_unit_test(generation_equals_that_of_threads),
        cmocka_unit_test(a_cache_moves_between_processes_and_threads),
        cmocka_unit_test(training_equals_that_of_threads),
        cmocka_unit_test(random_shares_train_and_are_saved_whole),
        cmocka_unit_test(a_benchmark_ends_on_all_ranks_at_once),
        cmocka_unit_test(check_compares_the_processes_with_the_reference),
        cmocka_unit_test(processes_share_their_hosts_memory),
        cmocka_unit_test(random_weights_are_the_same_in_shares),
        cmocka_unit_test(cp_must_be_the_number_of_processes),
        cmocka_unit_test(a_missing_file_on_one_rank_ends_all),
        cmocka_unit_test(an_output_that_cannot_be_written_fails_all),
        cmocka_unit_test(a_process_that_never_starts_mpi_is_given_up),
        cmocka_unit_test(a_killed_rank_is_named_and_the_trace_is_written),
        cmocka_unit_test(a_stopped_first_rank_is_named),
        cmocka_unit_test(an_interrupt_ends_all_and_leaves_the_trace),
        cmocka_unit_test(a_rank_that_exits_mid_step_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
