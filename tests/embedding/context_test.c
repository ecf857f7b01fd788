/* What a program chooses for its context, and what it hears back. */
#include "tests/embedding/jobs.h"
#include "tests/support/trace_reader.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static bool is_on(const char *device) {
    return strcmp(test_device(), device) == 0;
}

static void compile_and_run(const graph_job *job, int64_t tokens, weft_plan **plan) {
    assert_ok(graph_job_compile(job, tokens, plan));
    assert_ok(graph_job_run(job, *plan, 0));
}

static void the_device_is_the_one_chosen(void **state) {
    (void)state;
    weft_context *context = new_context((weft_context_options){0});
    assert_string_equal(weft_context_device(context), test_device());
    weft_context_destroy(context);
    if (!is_on("cuda"))
        return;
    context = new_context((weft_context_options){.device = "auto"});
    assert_string_equal(weft_context_device(context), "cuda");
    weft_context_destroy(context);
    weft_context_options absent = {.size = sizeof absent, .device = "cuda", .first_ordinal = 99};
    assert_error(weft_context_create(&absent, &context), WEFT_E_UNAVAILABLE, "99");
}

static void plans_load_their_weights_once(void **state) {
    (void)state;
    graph_job job;
    weft_plan *first = NULL, *second = NULL;
    graph_job_create(new_context((weft_context_options){.trace = true}), 2, &job);
    assert_ok(graph_job_compile(&job, 16, &first));
    assert_ok(graph_job_compile(&job, 11, &second));
    assert_int_equal(trace_total(job.context, "io", 0, "bytes"), sizeof job.stored);
    assert_ok(graph_job_run(&job, first, 0));
    weft_plan_destroy(first);
    assert_ok(graph_job_run(&job, second, 1));
    weft_plan_destroy(second);
    graph_job_release(&job);
    weft_context_destroy(job.context);
}

static void the_memory_cap_refuses_a_plan_until_there_is_room(void **state) {
    (void)state;
    graph_job job;
    weft_plan *first = NULL, *second = NULL;
    graph_job_create(new_context((weft_context_options){.trace = true}), 2, &job);
    compile_and_run(&job, 16, &first);
    int64_t needed = trace_peak(job.context, "memory", 0);
    weft_plan_destroy(first);
    graph_job_release(&job);
    weft_context_destroy(job.context);

    graph_job_create(new_context((weft_context_options){.memory_limit = needed}), 2, &job);
    compile_and_run(&job, 16, &first);
    assert_error(graph_job_compile(&job, 16, &second), WEFT_E_MEMORY, "its limit is");
    assert_ok(graph_job_run(&job, first, 1));
    weft_plan_destroy(first);
    compile_and_run(&job, 16, &second);
    weft_plan_destroy(second);
    graph_job_release(&job);
    weft_context_destroy(job.context);
}

typedef struct listener {
    pthread_t caller;
    bool refuses;
    char task[16], finished[256], warnings[4096];
    int64_t done, total;
} listener;

static void append(char *text, size_t size, const char *word) {
    snprintf(text + strlen(text), size - strlen(text), "%s;", word);
}

static bool hear_progress(void *user, const char *task, int64_t done, int64_t total) {
    listener *heard = user;
    require(pthread_equal(pthread_self(), heard->caller));
    if (heard->done == heard->total)
        require(done == 0 && total > 0);
    else
        require(strcmp(task, heard->task) == 0 && total == heard->total && done > heard->done);
    require(done <= total);
    snprintf(heard->task, sizeof heard->task, "%s", task);
    heard->done = heard->refuses ? total : done;
    heard->total = total;
    if (done == total)
        append(heard->finished, sizeof heard->finished, task);
    return !heard->refuses;
}

static void hear_log(void *user, weft_log_level level, const char *message) {
    listener *heard = user;
    require(pthread_equal(pthread_self(), heard->caller));
    if (level == WEFT_LOG_WARNING)
        append(heard->warnings, sizeof heard->warnings, message);
}

static void progress_counts_up_and_can_refuse(void **state) {
    (void)state;
    graph_job job;
    weft_plan *plan = NULL;
    listener heard = {pthread_self(), .refuses = true};
    graph_job_create(
        new_context((weft_context_options){.ranks = 2, .progress = hear_progress, .user = &heard}),
        2, &job);
    assert_error(graph_job_compile(&job, 16, &plan), WEFT_E_CANCELLED, "cancelled");
    heard.refuses = false;
    compile_and_run(&job, 16, &plan);
    assert_contains(heard.finished, is_on("reference") ? "loading;" : "compiling;loading;");
    assert_int_equal(heard.done, sizeof job.stored * (is_on("cuda") ? 2 : 1));
    weft_plan_destroy(plan);
    graph_job_release(&job);
    weft_context_destroy(job.context);
}

static weft_status give_up(void *user, weft_graph *graph) {
    (void)user, (void)graph;
    return weft_status_new(WEFT_E_UNSUPPORTED, "not today");
}

/* A pass fails, a compiler rejects a kernel, the cache is no folder, and a run lacks its input. */
static weft_status meet_trouble(weft_context_options options) {
    weft_status status = WEFT_OK;
    weft_context *context = NULL;
    weft_graph *graph = NULL;
    weft_plan *plan = NULL;
    options.size = sizeof options;
    options.device = test_device();
    options.passes = &(weft_user_pass){"mine", give_up};
    options.pass_count = 1;
    WEFT_TRY(weft_context_create(&options, &context));
    WEFT_TRY(weft_graph_create(&graph));
    weft_value x = weft_graph_input(graph, "x", WEFT_F32, &(int64_t){4}, 1);
    weft_value sum = WEFT_APPLY(graph, "add", WEFT_IN("a", x), WEFT_IN("b", x));
    weft_graph_output(graph, "y", WEFT_APPLY(graph, "add", WEFT_IN("a", sum), WEFT_IN("b", x)));
    WEFT_TRY(weft_compile(context, graph, NULL, &plan));
    WEFT_TRY(weft_plan_run(plan, NULL, 0, NULL, 0));
done:
    weft_plan_destroy(plan);
    weft_graph_destroy(graph);
    weft_context_destroy(context);
    return status;
}

static void trouble_goes_to_the_log_and_is_never_printed(void **state) {
    (void)state;
    listener heard = {pthread_self()};
    const char *printed = write_scratch("printed", "");
    weft_context_options deaf = {.cache_dir = write_scratch("cache", "")}, listening = deaf;
    listening.log = hear_log;
    listening.user = &heard;
    setenv("WEFT_FAULT", "kernel:fuse-elementwise", 1);

    int out = dup(STDOUT_FILENO), err = dup(STDERR_FILENO), file = open(printed, O_WRONLY);
    require(out >= 0 && err >= 0 && file >= 0 && fflush(NULL) == 0);
    dup2(file, STDOUT_FILENO), dup2(file, STDERR_FILENO);
    weft_status without_log = meet_trouble(deaf), with_log = meet_trouble(listening);
    fflush(NULL);
    dup2(out, STDOUT_FILENO), dup2(err, STDERR_FILENO);
    close(file), close(out), close(err);

    unsetenv("WEFT_FAULT");
    assert_error(without_log, WEFT_E_NOT_FOUND, "input \"x\" is missing");
    assert_error(with_log, WEFT_E_NOT_FOUND, "input \"x\" is missing");
    assert_string_equal(read_whole(printed), "");
    assert_contains(heard.warnings, "the pass mine was rolled back: not today;");
    assert_contains(heard.warnings, "the pass fuse-elementwise was rolled back");
    assert_contains(heard.warnings, is_on("reference") ? "" : deaf.cache_dir);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_device_is_the_one_chosen),
        cmocka_unit_test(plans_load_their_weights_once),
        cmocka_unit_test(the_memory_cap_refuses_a_plan_until_there_is_room),
        cmocka_unit_test(progress_counts_up_and_can_refuse),
        cmocka_unit_test(trouble_goes_to_the_log_and_is_never_printed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
