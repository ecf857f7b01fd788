/* What goes wrong in a capture or in a replay gives one warning or one error, and nothing hangs. */
#include "runtime/context.h"
#include "runtime/cuda/capture.h"
#include "tests/cuda/replayed.h"
#include "tests/support/hitch.h"

#include <nccl.h>
#include <string.h>

static void keep_warning(void *user, weft_log_level level, const char *message) {
    const char **warnings = user;
    if (level == WEFT_LOG_WARNING)
        *warnings = text_of("%s%s\n", *warnings, message);
}

/* Attention that has run once, so that its next run is captured. */
static void warm_up(weft_context_options options, sketch *job, sketch_plan *plan) {
    options.cp_mode = "all-gather";
    sketch_parse(ATTENTION_OF(16), job);
    assert_ok(sketch_compile(job, options, plan));
    assert_string_equal(launch_kinds(job, plan, 1), "d");
}

typedef struct failure_case {
    const char *call;
    int ranks, code;
    const char *message;
} failure_case;

static const failure_case failures[] = {
    {"cuMemHostAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY},
    {"cuStreamBeginCapture", 1, CUDA_ERROR_NOT_SUPPORTED},
    {"cuStreamEndCapture", 1, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED},
    {"cuLaunchKernel", 2, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED},
    {"cuGraphInstantiate", 2, CUDA_ERROR_OUT_OF_MEMORY},
    {"ncclAllGather", 2, ncclInvalidUsage, "NCCL failed"},
};

static void a_failed_capture_warns_once_or_is_an_error(void **state) {
    const failure_case *row = *state;
    const char *cause = row->message ? row->message : row->call;
    const gpusim_api *simulator = simulator_or_skip();
    for (int strict = 0; strict < 2; strict++) {
        sketch job;
        sketch_plan plan;
        tensor_list outputs;
        const char *warnings = "";
        warm_up(
            (weft_context_options){
                .ranks = row->ranks, .strict = strict, .log = keep_warning, .user = &warnings},
            &job, &plan);
        simulator->fail_call(row->call, 0, row->code);
        if (strict) {
            weft_code code = row->code == CUDA_ERROR_OUT_OF_MEMORY ? WEFT_E_MEMORY : WEFT_E_DEVICE;
            assert_error(sketch_execute(&job, &plan, &outputs), code, cause);
            assert_string_equal(launch_kinds(&job, &plan, 2), "dg");
            assert_string_equal(warnings, "");
        } else {
            assert_string_equal(launch_kinds(&job, &plan, 3), "ddd");
            assert_contains(warnings, "launched one by one");
            assert_contains(warnings, cause);
            assert_string_equal(strchr(warnings, '\n'), "\n");
        }
        assert_null(strstr(simulator->report(), "would hang"));
        sketch_plan_release(&plan);
        sketch_release(&job);
    }
}

static void a_replay_reports_a_bad_id(void **state) {
    (void)state;
    (void)simulator_or_skip();
    sketch job;
    sketch_plan plan;
    tensor_list outputs;
    sketch_parse("i: i32[2] = 1,3; t: f32[4,8]; y = embedding(table=t, ids=i)", &job);
    assert_ok(sketch_compile(&job, (weft_context_options){.strict = true}, &plan));
    assert_string_equal(launch_kinds(&job, &plan, 2), "dg");
    int32_t *ids = job.inputs.items[0].tensor.data;
    ids[1] = 77;
    assert_error(sketch_execute(&job, &plan, &outputs), WEFT_E_RANGE, "77");
    assert_int_equal(take_launch_kind(1), 'g');
    ids[1] = 2;
    assert_ok(sketch_execute(&job, &plan, &outputs)); /* It also clears the record. */
    assert_string_equal(launch_kinds(&job, &plan, 1), "g");
    sketch_plan_release(&plan);
    sketch_release(&job);
}

static void cancelling_stops_a_capture_and_a_replay(void **state) {
    (void)state;
    const gpusim_api *simulator = simulator_or_skip();
    sketch job;
    sketch_plan plan;
    tensor_list outputs;
    const char *warnings = "";
    warm_up((weft_context_options){.ranks = 2, .log = keep_warning, .user = &warnings}, &job,
            &plan);
    plant_hitch(plan.context, 1, weft_context_cancel);
    assert_error(sketch_execute(&job, &plan, &outputs), WEFT_E_CANCELLED, "cancelled");
    assert_string_equal(launch_kinds(&job, &plan, 2), "dg");
    weft_context_cancel(plan.context);
    assert_error(sketch_execute(&job, &plan, &outputs), WEFT_E_CANCELLED, "cancelled");
    assert_int_equal(simulator->counters(GPUSIM_ALL_DEVICES).graph_launches, 0);
    assert_string_equal(launch_kinds(&job, &plan, 2), "dg");
    assert_string_equal(warnings, "");
    sketch_plan_release(&plan);
    sketch_release(&job);
}

/* A real NCCL would wait for ever to end a communicator that a graph still refers to. */
static void assert_graphs_are_gone(const weft_context *context) {
    for (int rank = 0; rank < context->ranks; rank++) {
        const weft_cuda_capture *capture =
            ((weft_cuda_device *)context->rank[rank].device)->captures;
        require(capture);
        assert_null(capture->graph);
    }
}

static void a_rank_that_is_lost_in_a_replay_is_an_error(void **state) {
    (void)state;
    const gpusim_api *simulator = simulator_or_skip();
    sketch job;
    sketch_plan plan;
    tensor_list outputs;
    warm_up((weft_context_options){.ranks = 2, .strict = true}, &job, &plan);
    assert_string_equal(launch_kinds(&job, &plan, 2), "gg");
    simulator->lose_rank(1, 1, false);
    assert_error(sketch_execute(&job, &plan, &outputs), WEFT_E_DEVICE, "NCCL");
    assert_graphs_are_gone(plan.context);
    simulator->recover();
    assert_string_equal(launch_kinds(&job, &plan, 2), "dg");
    sketch_plan_release(&plan);
    sketch_release(&job);
}

static struct {
    weft_capturer capturer;
    const weft_queue *idle;
} stall;

static weft_status replay_unless_idle(weft_queue *queue, weft_capture *capture) {
    return queue == stall.idle ? WEFT_OK : weft_cuda_capturer.replay(queue, capture);
}

static void a_replay_times_out_in_the_collective_that_waits(void **state) {
    (void)state;
    (void)simulator_or_skip();
    sketch job;
    sketch_plan plan;
    tensor_list outputs;
    warm_up((weft_context_options){.ranks = 2, .strict = true}, &job, &plan);
    assert_string_equal(launch_kinds(&job, &plan, 1), "g");
    weft_backend stalling = weft_backend_cuda;
    stall.capturer = weft_cuda_capturer;
    stall.capturer.replay = replay_unless_idle;
    stall.idle = plan.context->rank[1].queue;
    stalling.capturer = &stall.capturer;
    plan.context->backend = &stalling;
    plan.context->options.timeout = 0.2;
    assert_error(sketch_execute(&job, &plan, &outputs), WEFT_E_TIMEOUT,
                 "waiting in node \"o\" (all_gather): timed out after 0.2 s");
    assert_graphs_are_gone(plan.context);
    plan.context->backend = &weft_backend_cuda;
    sketch_plan_release(&plan);
    sketch_release(&job);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_replay_reports_a_bad_id),
        cmocka_unit_test(cancelling_stops_a_capture_and_a_replay),
        cmocka_unit_test(a_rank_that_is_lost_in_a_replay_is_an_error),
        cmocka_unit_test(a_replay_times_out_in_the_collective_that_waits),
    };
    return RUN_TABLE(failures, a_failed_capture_warns_once_or_is_an_error) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
