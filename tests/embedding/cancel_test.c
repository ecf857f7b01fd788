/* Another thread cancels each kind of long call, and the handles go on working. */
#include "base/clock.h"
#include "tests/embedding/jobs.h"

#include <pthread.h>
#include <string.h>
#include <time.h>

typedef struct canceller {
    weft_context *context;
    const char *task; /* Whose progress starts the thread, once. */
    int64_t delay_ns;
    pthread_t thread;
} canceller;

static void *cancel(void *user) {
    const canceller *c = user;
    nanosleep(&(struct timespec){c->delay_ns / 1000000000, c->delay_ns % 1000000000}, NULL);
    weft_context_cancel(c->context);
    return NULL;
}

static void start(canceller *c) {
    require(pthread_create(&c->thread, NULL, cancel, c) == 0);
}

static void join(const canceller *c) {
    require(pthread_join(c->thread, NULL) == 0);
}

/* A callback only chooses the moment: it asks to go on. */
static bool cancel_in_task(void *user, const char *task, int64_t done, int64_t total) {
    (void)done, (void)total;
    canceller *c = user;
    if (c->task && strcmp(c->task, task) == 0) {
        c->task = NULL;
        start(c);
        join(c);
    }
    return true;
}

static bool cancel_after_token(void *user, size_t row, int32_t id) {
    (void)row, (void)id;
    return cancel_in_task(user, "token", 0, 0);
}

static weft_status cancel_in_pass(void *user, weft_graph *graph) {
    (void)graph;
    cancel_in_task(user, "pass", 0, 0);
    return WEFT_OK;
}

static void open_context(canceller *c, weft_context_options options) {
    *c = (canceller){0};
    options.ranks = 2;
    options.progress = cancel_in_task;
    options.user = c;
    c->context = new_context(options);
}

static void a_compile_ends_in_each_of_its_stages(void **state) {
    (void)state;
    static const char *const tasks[] = {"pass", "compiling", "loading"};
    canceller c;
    graph_job job;
    weft_plan *plan = NULL;
    weft_user_pass pass = {"cancel", cancel_in_pass, &c};
    open_context(&c, (weft_context_options){.passes = &pass, .pass_count = 1});
    graph_job_create(c.context, 2, &job);
    for (size_t i = 0; i < WEFT_COUNT(tasks); i++) {
        if (strcmp(tasks[i], "compiling") == 0 && strcmp(test_device(), "reference") == 0)
            continue; /* It has no kernels. */
        c.task = tasks[i];
        assert_error(graph_job_compile(&job, 8, &plan), WEFT_E_CANCELLED, "cancelled");
        assert_null(c.task);
    }
    assert_ok(graph_job_compile(&job, 8, &plan));
    assert_ok(graph_job_run(&job, plan, 0));
    weft_plan_destroy(plan);
    graph_job_release(&job);
    weft_context_destroy(c.context);
}

static void each_request_ends_exactly_one_run(void **state) {
    (void)state;
    canceller c;
    graph_job job;
    weft_plan *plan = NULL;
    open_context(&c, (weft_context_options){0});
    graph_job_create(c.context, 2, &job);
    assert_ok(graph_job_compile(&job, 16, &plan));
    for (int round = 0; round < 40; round++) {
        weft_status status = WEFT_OK;
        c.delay_ns = round * 50000L;
        start(&c);
        while (!status)
            status = graph_job_run(&job, plan, round);
        join(&c);
        assert_error(status, WEFT_E_CANCELLED, "cancelled");
        assert_ok(graph_job_run(&job, plan, round));
    }
    weft_plan_destroy(plan);
    graph_job_release(&job);
    weft_context_destroy(c.context);
}

static void a_model_generates_after_a_cancelled_load_and_decode(void **state) {
    (void)state;
    canceller c;
    open_context(&c, (weft_context_options){0});
    weft_model *model = new_model(c.context);
    weft_generate_options options = {.on_token = cancel_after_token, .user = &c};
    c.task = "loading";
    assert_error(generate_known_tokens(model, options), WEFT_E_CANCELLED, "cancelled");
    c.task = "token";
    assert_error(generate_known_tokens(model, options), WEFT_E_CANCELLED, "cancelled");
    assert_ok(generate_known_tokens(model, options));
    weft_model_destroy(model);
    weft_context_destroy(c.context);
}

/* The requests are spread over the length of a step, so that some meet the update. */
static void training_goes_on_as_if_never_cancelled(void **state) {
    (void)state;
    int requests = strcmp(test_device(), "cuda") == 0 ? 3 : 10;
    canceller c;
    open_context(&c, (weft_context_options){0});
    weft_model *model = new_model(c.context);
    weft_trainer *disturbed = new_tiny_trainer(model), *calm = new_tiny_trainer(model);
    double loss = 0, expected = 0;
    assert_ok(train_once(disturbed, &loss));
    int64_t begin = weft_now_ns();
    assert_ok(train_once(disturbed, &loss));
    int64_t step_ns = weft_now_ns() - begin, steps = 2;
    for (int i = 0; i < requests; i++) {
        weft_status status = WEFT_OK;
        c.delay_ns = step_ns * i / requests;
        start(&c);
        while (!(status = train_once(disturbed, &loss)))
            steps++;
        join(&c);
        assert_error(status, WEFT_E_CANCELLED, "cancelled");
    }
    assert_ok(train_once(disturbed, &loss));
    for (int64_t step = 0; step <= steps; step++)
        assert_ok(train_once(calm, &expected));
    require(expected > 0 && loss == expected);
    weft_trainer_destroy(disturbed);
    weft_trainer_destroy(calm);
    weft_model_destroy(model);
    weft_context_destroy(c.context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_compile_ends_in_each_of_its_stages),
        cmocka_unit_test(each_request_ends_exactly_one_run),
        cmocka_unit_test(a_model_generates_after_a_cancelled_load_and_decode),
        cmocka_unit_test(training_goes_on_as_if_never_cancelled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
