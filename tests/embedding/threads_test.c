/* Two threads use weft at once. This comes first in its process, so they also race to load LLVM
 * and CUDA. Every context has two ranks, which are threads too. */
#include "tests/embedding/jobs.h"

#include <pthread.h>
#include <string.h>

enum { ROUNDS = 30 };

typedef struct worker {
    weft_status (*work)(struct worker *self);
    const graph_job *job;
    int64_t tokens;
    weft_plan *plan;
    weft_model *model;
    weft_trainer *trainer;
    const weft_tokenizer *tokenizer;
    const char *path;
    double loss;
    char *dump, *description;
    size_t id_count;
    pthread_barrier_t *start;
    weft_status result;
} worker;

static void *serve(void *user) {
    worker *self = user;
    pthread_barrier_wait(self->start);
    self->result = self->work(self);
    return NULL;
}

static void run_at_once(worker *first, worker *second) {
    pthread_barrier_t start;
    pthread_t threads[2];
    pthread_barrier_init(&start, NULL, 2);
    first->start = second->start = &start;
    require(pthread_create(&threads[0], NULL, serve, first) == 0);
    require(pthread_create(&threads[1], NULL, serve, second) == 0);
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
    pthread_barrier_destroy(&start);
    first->start = second->start = NULL;
    assert_ok(first->result);
    assert_ok(second->result);
}

static weft_status open_context(worker *self) {
    (void)self;
    weft_context *context = NULL;
    weft_context_options options = {.size = sizeof options, .device = test_device(), .ranks = 2};
    weft_status status = weft_context_create(&options, &context);
    weft_context_destroy(context);
    return status;
}

static weft_status run_plan(worker *self) {
    weft_plan_usage usage = {.size = sizeof usage};
    for (int round = 0; round < ROUNDS; round++) {
        WEFT_RETURN_IF(graph_job_run(self->job, self->plan, round + (int)self->tokens));
        WEFT_RETURN_IF(weft_plan_measure(self->plan, 1, &usage));
    }
    return WEFT_OK;
}

static weft_status compile_run_and_destroy(worker *self) {
    weft_status status = WEFT_OK;
    for (int plan = 0; plan < 3 && !status; plan++) {
        status = graph_job_compile(self->job, self->tokens, &self->plan);
        status = status ? status : run_plan(self);
        weft_plan_destroy(self->plan);
    }
    return status;
}

static weft_status generate(worker *self) {
    return generate_known_tokens(self->model, (weft_generate_options){0});
}

static weft_status train(worker *self) {
    WEFT_RETURN_IF(train_once(self->trainer, &self->loss));
    return train_once(self->trainer, &self->loss);
}

static weft_status read_shared_handles(worker *self) {
    weft_status status = WEFT_OK;
    int32_t *ids = NULL;
    weft_model *own = NULL;
    weft_workload workload = {sizeof workload, WEFT_TASK_GENERATE, .rows = 1, .tokens = 4};
    WEFT_TRY(weft_graph_dump(self->job->graph, WEFT_DUMP_TEXT, &self->dump));
    WEFT_TRY(weft_model_describe(self->model, &self->description));
    WEFT_TRY(
        weft_tokenizer_encode(self->tokenizer, "two threads", 11, NULL, &ids, &self->id_count));
    WEFT_TRY(weft_model_open(self->job->context, weft_model_folder(self->model), NULL, &own));
    WEFT_TRY(weft_model_check_fit(own, &workload));
    WEFT_TRY(weft_context_save_trace(self->job->context, self->path));
done:
    weft_model_destroy(own);
    weft_free(ids);
    return status;
}

static void two_contexts_open(void **state) {
    (void)state;
    run_at_once(&(worker){open_context}, &(worker){open_context});
}

static void two_plans_in_two_contexts(void **state) {
    (void)state;
    graph_job jobs[2];
    for (int i = 0; i < 2; i++)
        graph_job_create(new_context((weft_context_options){.ranks = 2, .threads = 2}),
                         (float)(2 + i), &jobs[i]);
    run_at_once(&(worker){compile_run_and_destroy, &jobs[0], 16},
                &(worker){compile_run_and_destroy, &jobs[1], 11});
    for (int i = 0; i < 2; i++) {
        graph_job_release(&jobs[i]);
        weft_context_destroy(jobs[i].context);
    }
}

static void two_plans_of_one_graph_and_weights_in_one_context(void **state) {
    (void)state;
    graph_job job;
    graph_job_create(
        new_context((weft_context_options){.ranks = 2, .cp_mode = "ring", .trace = true}), 2, &job);
    run_at_once(&(worker){compile_run_and_destroy, &job, 16},
                &(worker){compile_run_and_destroy, &job, 11});
    graph_job_release(&job);
    weft_context_destroy(job.context);
}

static void one_plan(void **state) {
    (void)state;
    graph_job job;
    weft_plan *plan = NULL;
    graph_job_create(new_context((weft_context_options){.ranks = 2}), 2, &job);
    assert_ok(graph_job_compile(&job, 16, &plan));
    run_at_once(&(worker){run_plan, &job, 0, plan}, &(worker){run_plan, &job, 50, plan});
    weft_plan_destroy(plan);
    graph_job_release(&job);
    weft_context_destroy(job.context);
}

static void one_model_generates_while_another_trains(void **state) {
    (void)state;
    weft_context *context =
        new_context((weft_context_options){.ranks = 2, .expert_parallel = true});
    weft_model *speaker = new_model(context), *learner = new_model(context);
    worker beside = {train, .trainer = new_tiny_trainer(learner)},
           alone = {train, .trainer = new_tiny_trainer(learner)};
    run_at_once(&(worker){generate, .model = speaker}, &beside);
    assert_ok(train(&alone));
    require(alone.loss > 0 && beside.loss == alone.loss);
    weft_trainer_destroy(beside.trainer);
    weft_trainer_destroy(alone.trainer);
    weft_model_destroy(speaker);
    weft_model_destroy(learner);
    weft_context_destroy(context);
}

static void const_handles_are_shared(void **state) {
    (void)state;
    graph_job job;
    weft_tokenizer *tokenizer = NULL;
    graph_job_create(new_context((weft_context_options){.ranks = 2, .trace = true}), 2, &job);
    assert_ok(weft_tokenizer_load(source_path("examples/byte-tokenizer.json"), &tokenizer));
    worker first = {read_shared_handles, &job, .model = new_model(job.context),
                    .tokenizer = tokenizer, .path = scratch_path("trace.json")},
           second = first;
    run_at_once(&first, &second);
    assert_string_equal(first.dump, second.dump);
    assert_string_equal(first.description, second.description);
    require(first.id_count >= strlen("two threads") && second.id_count == first.id_count);
    assert_contains(read_whole(first.path), "\n]}\n");
    weft_free(first.dump), weft_free(second.dump);
    weft_free(first.description), weft_free(second.description);
    weft_model_destroy(first.model);
    weft_tokenizer_destroy(tokenizer);
    graph_job_release(&job);
    weft_context_destroy(job.context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_contexts_open),
        cmocka_unit_test(two_plans_in_two_contexts),
        cmocka_unit_test(two_plans_of_one_graph_and_weights_in_one_context),
        cmocka_unit_test(one_plan),
        cmocka_unit_test(one_model_generates_while_another_trains),
        cmocka_unit_test(const_handles_are_shared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
