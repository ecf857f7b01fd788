/* The C API among four processes, on communicators of the test's own. Every process runs every
 * test.
 */
#include "base/json.h"
#include "base/parallel.h"
#include "runtime/context.h"
#include "runtime/world/world.h"
#include "tests/support/hitch.h"
#include "tests/support/simulator.h"

#include <mpi.h>
#include <string.h>
#include <unistd.h>
#include <weft/autograd.h>

/* For calls in which MPI allocates what it never frees. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#define LEAKY(call) (__lsan_disable(), (call), __lsan_enable())
#else
#define LEAKY(call) (call)
#endif

enum { PROCESSES = 4, TIMEOUT = 200 };

/* All; the first three, beside the last alone; and two pairs, numbered backwards. */
static weft_world *everyone, *three, *pair;
static int rank;

static weft_world *join_split(int colour, int key) {
    MPI_Comm part;
    MPI_Comm_split(MPI_COMM_WORLD, colour, key, &part);
    weft_world *world = NULL;
    weft_world_options options = {.size = sizeof options, .mpi_comm = &part, .timeout = TIMEOUT};
    assert_ok(weft_world_join(&options, &world));
    MPI_Comm_free(&part); /* weft has its own. */
    return world;
}

static void wait_for_all(void) {
    assert_ok(weft_world_broadcast(everyone, NULL, 0));
}

/* Rank 0 runs the sketch on threads, and every process must get the same bits. */
static void assert_as_threads(weft_world *world, const char *text, const char *mode) {
    sketch s;
    tensor_list got, expected;
    sketch_parse(text, &s);
    weft_context_options options = {
        .ranks = weft_world_size(world), .threads = 1, .cp_mode = mode, .strict = true};
    bool is_first = weft_world_rank(world) == 0;
    if (is_first)
        assert_ok(sketch_run(&s, options, &expected));
    assert_ok(weft_world_broadcast(world, NULL, 0)); /* Its kernels are now in the cache. */
    options.world = world;
    assert_ok(sketch_run(&s, options, &got));
    for (size_t i = 0; i < got.count; i++) {
        size_t bytes = weft_tensor_bytes(&got.items[i].tensor);
        void *due = is_first ? expected.items[i].tensor.data : weft_arena_alloc(&s.arena, bytes);
        assert_ok(weft_world_broadcast(world, due, bytes));
        if (memcmp(got.items[i].tensor.data, due, bytes) != 0)
            fail_at(__FILE__, __LINE__, "%s differs in the mode %s", got.items[i].name, mode);
    }
    sketch_release(&s);
}

static const char *trained_attention(int tokens, const char *window) {
    return text_of("q: f32[2,S=%d,4,16] grad; k: f32[2,S=%d,2,16] grad; v: f32[2,S=%d,2,16] grad\n"
                   "o = attention(q=q, k=k, v=v, causal=true%s)",
                   tokens, tokens, tokens, window);
}

static void every_mode_equals_threads(void **state) {
    (void)state;
    static const char *const modes[] = {"all-gather", "head-tail", "ring", "a2a", "a2a+ring"};
    for (size_t i = 0; i < WEFT_COUNT(modes); i++)
        assert_as_threads(everyone, trained_attention(19, ""), modes[i]);
    assert_as_threads(everyone, trained_attention(37, ", window=[3,0]"), "ring");
}

static void split_communicators_and_empty_ranks_work(void **state) {
    (void)state;
    assert_int_equal(weft_world_size(three), rank < 3 ? 3 : 1);
    assert_int_equal(weft_world_rank(pair), rank < 2);
    assert_as_threads(three, trained_attention(2, ""), "ring");
    assert_as_threads(pair, trained_attention(rank % 2 ? 7 : 12, ""), "a2a");
}

/* The gradient's sum, the gather and the output each take several messages. */
static void long_transfers_equal_threads(void **state) {
    (void)state;
    assert_as_threads(
        three, "x: f32[1,S=7,70001] grad; w: param f32[70001] grad; y = mul(a=x, b=w)", "auto");
}

static weft_context_options shared_options(void) {
    return (weft_context_options){.world = everyone, .threads = 1, .cp_mode = "all-gather"};
}

static void forward_and_backward_calls_equal_a_whole_run(void **state) {
    (void)state;
    sketch s;
    sketch_plan p;
    tensor_list whole, parts;
    weft_saved *saved[2];
    sketch_parse(trained_attention(19, ""), &s);
    assert_ok(sketch_compile(&s, shared_options(), &p));
    assert_ok(sketch_execute(&s, &p, &whole));
    assert_ok(sketch_execute(&s, &p, &parts));
    for (size_t i = 0; i < parts.count; i++)
        memset(parts.items[i].tensor.data, 0xFF, weft_tensor_bytes(&parts.items[i].tensor));
    for (int call = 0; call < 2; call++)
        assert_ok(weft_plan_forward(p.plan, s.inputs.items, s.inputs.count, parts.items, 1,
                                    &saved[call]));
    for (int call = 0; call < 2; call++) {
        assert_ok(weft_plan_backward(p.plan, saved[call], s.inputs.items, s.inputs.count,
                                     parts.items + 1, 3, 0));
        weft_saved_destroy(saved[call]);
        assert_outputs_identical(&parts, &whole);
    }
    sketch_plan_release(&p);
    sketch_release(&s);
}

static void expect_from_all(const char *text, weft_context_options options, weft_code code,
                            const char *fragment) {
    sketch s;
    tensor_list outputs;
    sketch_parse(text, &s);
    assert_error(sketch_run(&s, options, &outputs), code, fragment);
    sketch_release(&s);
}

static void differences_are_quoted_on_every_rank(void **state) {
    (void)state;
    expect_from_all(ATTENTION_OF(rank == 2 ? 17 : 16), shared_options(), WEFT_E_INVALID,
                    "rank 2 has \"input q: f32[1,17,2,16]\" where rank 0 has \"input q: f32[1,16,");
    weft_context_options options = shared_options();
    options.cp_mode = rank == 3 ? "ring" : "a2a";
    expect_from_all(ATTENTION_OF(16), options, WEFT_E_INVALID,
                    "rank 3 has \"CP mode ring\" where rank 0 has \"CP mode a2a\"");
    options = shared_options();
    options.ranks = 3;
    expect_from_all(ATTENTION_OF(16), options, WEFT_E_INVALID, "there are 4 processes");
    expect_from_all(
        text_of("ids: i32[1,S=8] = %d; w: param f32[4,8]; y = embedding(ids=ids, table=w)",
                rank == 1),
        shared_options(), WEFT_E_INVALID, "rank 1 has \"input ids with the checksum");
}

static void an_error_on_one_rank_ends_all(void **state) {
    (void)state;
    weft_context_options options = shared_options();
    options.memory_limit = rank == 1 ? 1 : 0;
    expect_from_all(ATTENTION_OF(16), options, WEFT_E_MEMORY, "rank 1 needs");
    options = shared_options();
    options.device = rank == 3 ? "abacus" : NULL;
    expect_from_all(ATTENTION_OF(16), options, WEFT_E_INVALID, "abacus");
    /* Only one rank holds the token with the bad id. */
    expect_from_all("ids: i32[1,S=8] = 0,1,2,9,0,1,2,3; w: param f32[4,8]\n"
                    "y = embedding(ids=ids, table=w)",
                    shared_options(), WEFT_E_RANGE, "embedding");
}

/* A plan that has run once, and what it gave. */
typedef struct rehearsal {
    sketch s;
    sketch_plan p;
    tensor_list first;
} rehearsal;

static void rehearse(rehearsal *r, weft_context_options options) {
    sketch_parse(ATTENTION_OF(16), &r->s);
    assert_ok(sketch_compile(&r->s, options, &r->p));
    assert_ok(sketch_execute(&r->s, &r->p, &r->first));
}

static weft_status run_again(rehearsal *r) {
    tensor_list outputs;
    WEFT_RETURN_IF(sketch_execute(&r->s, &r->p, &outputs));
    assert_outputs_identical(&outputs, &r->first);
    return WEFT_OK;
}

static void end_rehearsal(rehearsal *r) {
    sketch_plan_release(&r->p);
    sketch_release(&r->s);
}

static void a_plan_runs_again_after_failures(void **state) {
    (void)state;
    rehearsal r;
    rehearse(&r, shared_options());
    assert_error(weft_plan_run(r.p.plan, r.s.inputs.items, rank == 2 ? 2 : 3, NULL, 0),
                 WEFT_E_NOT_FOUND, "input \"v\" is missing");
    assert_ok(run_again(&r));
    plant_hitch(r.p.context, 1, weft_context_cancel);
    r.p.context->options.no_replay = true; /* A replay would not call the hitch. */
    assert_error(run_again(&r), WEFT_E_CANCELLED, "cancelled");
    r.p.context->options.no_replay = false;
    assert_ok(run_again(&r));
    assert_error(rank == 0 ? weft_world_broadcast(everyone, NULL, 0) : run_again(&r),
                 WEFT_E_INVALID, "out of step");
    assert_ok(run_again(&r));
    if (rank == 3) {
        weft_status reason = WEFT_FAIL(WEFT_E_IO, "the disk is full");
        weft_world_abandon(everyone, reason);
        weft_status_free(reason);
    } else {
        assert_error(run_again(&r), WEFT_E_IO, "stopped by rank 3: the disk is full");
    }
    assert_ok(run_again(&r));
    end_rehearsal(&r);
}

static void a_rank_may_ask_for_no_outputs(void **state) {
    (void)state;
    rehearsal r;
    rehearse(&r, shared_options());
    assert_ok(rank == 2 ? run_again(&r) : weft_plan_run(r.p.plan, r.s.inputs.items, 3, NULL, 0));
    end_rehearsal(&r);
}

/* The graphs that this process launches in some more runs. */
static uint64_t replays_in(rehearsal *r, int runs) {
    gpusim_open()->reset_counters();
    for (int run = 0; run < runs; run++)
        assert_ok(run_again(r));
    return gpusim_open()->counters(GPUSIM_ALL_DEVICES).graph_launches;
}

static void all_ranks_replay_or_none(void **state) {
    (void)state;
    if (strcmp(test_device(), "cuda") != 0) /* Only cards replay. */
        return;
    if (!gpusim_open())
        skip();
    rehearsal r;
    weft_context_options options = shared_options();
    options.trace = true;
    options.recording = WEFT_RECORD_NOTHING;
    rehearse(&r, options);
    assert_int_equal(replays_in(&r, 8), 8);
    assert_ok(weft_context_record(r.p.context, rank ? WEFT_RECORD_NOTHING : WEFT_RECORD_EVENTS));
    assert_int_equal(replays_in(&r, 1), 0);
    assert_ok(weft_context_record(r.p.context, WEFT_RECORD_NOTHING));
    assert_int_equal(replays_in(&r, 1), 1);

    /* One process's key changes. Its capture then fails, which ends replay for all. */
    size_t wanted = rank != 1;
    for (int run = 0; run < 2; run++)
        assert_ok(weft_plan_run(r.p.plan, r.s.inputs.items, 3, r.first.items, wanted));
    assert_int_equal(gpusim_open()->counters(GPUSIM_ALL_DEVICES).graph_launches, 3);
    if (rank == 1)
        gpusim_open()->fail_call("cuGraphInstantiate", 0, 1);
    assert_int_equal(replays_in(&r, 12), 0);
    assert_true(r.p.context->options.no_replay);
    end_rehearsal(&r);
}

static void follow_a_rollback(const char *text, const char *fault) {
    sketch s;
    sketch_plan p;
    tensor_list outputs;
    sketch_parse(text, &s);
    weft_context_options options = shared_options();
    options.trace = true;
    options.cp_mode = "ring";
    if (rank == 2)
        setenv("WEFT_FAULT", fault, 1);
    assert_ok(sketch_compile(&s, options, &p));
    unsetenv("WEFT_FAULT");
    assert_ok(sketch_execute(&s, &p, &outputs));

    const char *path = scratch_path("trace.json");
    assert_ok(weft_context_save_trace(p.context, path));
    assert_int_equal(access(path, F_OK) == 0, rank == 0);
    json_t *trace = rank == 0 ? json_load_file(path, 0, NULL) : NULL, *event = NULL;
    size_t index = 0;
    unsigned followers = 0;
    json_array_foreach(json_object_get(trace, "traceEvents"), index, event) {
        const char *reason =
            json_string_value(json_object_get(json_object_get(event, "args"), "reason"));
        if (reason && strcmp(reason, "it failed on rank 2") == 0)
            followers |= 1U << json_integer_value(json_object_get(event, "pid"));
    }
    assert_int_equal(followers, rank == 0 ? 1 + 2 + 8 : 0);
    json_decref(trace);
    sketch_plan_release(&p);
    sketch_release(&s);
}

static void a_rollback_on_one_rank_is_followed_by_all(void **state) {
    (void)state;
    follow_a_rollback("x: f32[1,S=8,4]; a = mul(a=x, b=x); b = mul(a=x, b=x); y = add(a=a, b=b)",
                      "rewrite:simplify");
    follow_a_rollback(ATTENTION_OF(16), "rewrite:context-parallel");
}

/* Each process has a cache of its own, as on separate hosts, and only one has a bad card. */
static void kernels_that_are_wrong_on_one_rank_are_dropped_by_all(void **state) {
    (void)state;
    const gpusim_api *sim = test_simulator();
    if (!sim || rank % 2) /* One pair is enough. */
        return;
    sketch s;
    sketch_plan p;
    tensor_list got, expected;
    sketch_parse("x: bf16[S=80,64]; w: param bf16[64,64] spread 0.1; y = linear(x=x, w=w)", &s);
    weft_context_options options = {
        .world = pair, .cuda_kernels = "checked", .cache_dir = scratch_path("own-cache")};
    require(sim->set("WRONG_SUMS", weft_world_rank(pair) == 1 ? "mma" : "none"));
    assert_ok(sketch_compile(&s, options, &p));
    require(sim->set("WRONG_SUMS", NULL));
    sim->reset_counters();
    assert_ok(sketch_execute(&s, &p, &got));
    assert_int_equal(sim->launches_of("plain_gemm"), 1);
    assert_int_equal(sim->counters(GPUSIM_ALL_DEVICES).tensor_instructions, 0);
    assert_ok(sketch_run_plainly(&s, &expected));
    assert_outputs_match(&s, &got, &expected, false);
    sketch_plan_release(&p);
    sketch_release(&s);
}

static void the_snapshot_has_the_processes_that_recorded(void **state) {
    (void)state;
    sketch s;
    sketch_plan p;
    tensor_list outputs;
    sketch_parse(ATTENTION_OF(16), &s);
    weft_context_options options = shared_options();
    options.trace = true;
    options.recording = WEFT_RECORD_NOTHING;
    assert_ok(sketch_compile(&s, options, &p));
    if (rank % 2)
        assert_ok(weft_context_record(p.context, WEFT_RECORD_MEMORY));
    assert_ok(sketch_execute(&s, &p, &outputs));
    assert_ok(weft_context_save_trace(p.context, scratch_path("odd.json")));
    json_t *trace = json_load_file(scratch_path("odd.json"), 0, NULL);
    json_t *snapshot = json_load_file(scratch_path("odd.memory.json"), 0, NULL);
    int ranks[2] = {0};
    json_t *tensors = NULL;
    if (rank == 0) {
        require(trace && !json_unpack(snapshot, "{s[{si} {si s{so}}!]}", "ranks", "rank", &ranks[0],
                                      "rank", &ranks[1], "peak", "tensors", &tensors));
        require(ranks[0] == 1 && ranks[1] == 3 && json_array_size(tensors) > 0);
    } else {
        assert_null(snapshot);
    }
    json_decref(trace);
    json_decref(snapshot);
    sketch_plan_release(&p);
    sketch_release(&s);
}

static void stall(weft_context *context) {
    (void)context;
    wait_for_all(); /* Until the others have given up. */
}

static void a_stalled_rank_is_named(void **state) {
    (void)state;
    rehearsal r;
    weft_world *own = join_split(0, rank);
    weft_context_options options = shared_options();
    options.world = own;
    options.no_replay = true; /* No rank waits for another while they capture a graph. */
    rehearse(&r, options);
    wait_for_all();
    plant_hitch(r.p.context, 2, stall);
    r.p.context->options.timeout = 1;
    weft_status status = run_again(&r);
    if (rank != 2) {
        wait_for_all();
        assert_contains(weft_status_message(status), "(all_gather)");
        assert_contains(weft_status_message(status), "no answer from rank 2");
    }
    assert_error(status, WEFT_E_TIMEOUT, "timed out after 1 s");
    r.p.context->options.timeout = TIMEOUT;
    assert_ok(run_again(&r));
    end_rehearsal(&r);
    assert_ok(weft_world_leave(own, WEFT_OK));
}

static void processes_share_the_cores_and_the_cards(void **state) {
    (void)state;
    weft_context *context = NULL;
    weft_context_options options = {
        .size = sizeof options, .device = test_device(), .world = everyone};
    assert_ok(weft_context_create(&options, &context));
    assert_int_equal(context->options.threads, weft_max(weft_core_count() / PROCESSES, 1));
    assert_int_equal(context->options.first_ordinal, rank);
    weft_context_destroy(context);
}

static void a_process_counts_only_those_that_see_its_cards(void **state) {
    (void)state;
    static const char *const visible[PROCESSES] = {"0,1", "2", "0,1", "3"};
    const char *before = getenv("CUDA_VISIBLE_DEVICES");
    before = before ? text_of("%s", before) : NULL;
    setenv("CUDA_VISIBLE_DEVICES", visible[rank], 1);
    weft_world *own = join_split(0, rank);
    if (before)
        setenv("CUDA_VISIBLE_DEVICES", before, 1);
    else
        unsetenv("CUDA_VISIBLE_DEVICES");
    weft_context *context = NULL;
    weft_context_options options = {.size = sizeof options, .device = test_device(), .world = own};
    assert_ok(weft_context_create(&options, &context));
    assert_int_equal(context->options.first_ordinal, rank == 2);
    weft_context_destroy(context);
    assert_ok(weft_world_leave(own, WEFT_OK));
}

static void *join_on_this_thread(void *options) {
    weft_world *world = NULL;
    return weft_world_join(options, &world);
}

static void misuse_of_mpi_is_refused(void **state) {
    (void)state;
    weft_world *world = NULL;
    MPI_Comm none = MPI_COMM_NULL, all = MPI_COMM_WORLD;
    weft_world_options options = {.size = sizeof options};
    assert_error(weft_world_join(&options, &world), WEFT_E_INVALID, "either");
    options.start_mpi = true;
    assert_error(weft_world_join(&options, &world), WEFT_E_INVALID, "running already");
    options = (weft_world_options){.size = sizeof options, .mpi_comm = &none};
    assert_error(weft_world_join(&options, &world), WEFT_E_INVALID, "MPI_COMM_NULL");
    if (!everyone->funneled)
        return;
    pthread_t thread;
    void *status = NULL;
    options.mpi_comm = &all;
    require(pthread_create(&thread, NULL, join_on_this_thread, &options) == 0);
    pthread_join(thread, &status);
    assert_error(status, WEFT_E_INVALID, "only the thread that started MPI");
}

int main(void) {
    /* Each device stands for one thread level too. */
    int wanted = strcmp(test_device(), "reference") == 0 ? MPI_THREAD_FUNNELED
                 : strcmp(test_device(), "cpu") == 0     ? MPI_THREAD_MULTIPLE
                                                         : MPI_THREAD_SERIALIZED;
    int granted = 0, size = 0;
    LEAKY(MPI_Init_thread(NULL, NULL, wanted, &granted));
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    require(size == PROCESSES);
    everyone = join_split(0, rank);
    three = join_split(rank / 3, rank);
    pair = join_split(rank % 2, -rank);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_mode_equals_threads),
        cmocka_unit_test(split_communicators_and_empty_ranks_work),
        cmocka_unit_test(long_transfers_equal_threads),
        cmocka_unit_test(forward_and_backward_calls_equal_a_whole_run),
        cmocka_unit_test(differences_are_quoted_on_every_rank),
        cmocka_unit_test(an_error_on_one_rank_ends_all),
        cmocka_unit_test(a_plan_runs_again_after_failures),
        cmocka_unit_test(a_rank_may_ask_for_no_outputs),
        cmocka_unit_test(all_ranks_replay_or_none),
        cmocka_unit_test(a_rollback_on_one_rank_is_followed_by_all),
        cmocka_unit_test(kernels_that_are_wrong_on_one_rank_are_dropped_by_all),
        cmocka_unit_test(the_snapshot_has_the_processes_that_recorded),
        cmocka_unit_test(a_stalled_rank_is_named),
        cmocka_unit_test(processes_share_the_cores_and_the_cards),
        cmocka_unit_test(a_process_counts_only_those_that_see_its_cards),
        cmocka_unit_test(misuse_of_mpi_is_refused),
    };
    /* The first failure ends this process, and mpirun then ends the others. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    assert_ok(weft_world_leave(pair, WEFT_OK));
    assert_ok(weft_world_leave(three, WEFT_OK));
    assert_ok(weft_world_leave(everyone, WEFT_OK));
    LEAKY(MPI_Finalize());
    return failures;
}
