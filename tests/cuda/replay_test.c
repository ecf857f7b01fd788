/* When a plan's runs are replayed as a graph, and that they then give the same bits. */
#include "runtime/cuda/driver.h"
#include "runtime/replay_shelf.h"
#include "runtime/staging.h"
#include "tests/cuda/replayed.h"
#include "tests/support/trace_reader.h"

#include <string.h>
#include <weft/autograd.h>

#define PRODUCT_TEXT "x: f32[3,8]; w: f32[5,8]; y = linear(x=x, w=w)"
#define LAYER_TEXT                                                                          \
    "x: f32[2,S=13,2,16] grad; w: param f32[16,16] spread 0.25 grad; q = linear(x=x, w=w);" \
    "y = attention(q=q, k=x, v=x, causal=true)"

typedef struct subject {
    sketch job;
    sketch_plan plan;
} subject;

static void open_subject(const char *text, weft_context_options options, subject *out) {
    options.strict = true;
    sketch_parse(text, &out->job);
    assert_ok(sketch_compile(&out->job, options, &out->plan));
}

static void close_subject(subject *s) {
    sketch_plan_release(&s->plan);
    sketch_release(&s->job);
}

/* The first input gets other values, at another address. */
static void change_input(sketch *job) {
    DLTensor *x = &job->inputs.items[0].tensor;
    const float *old = x->data;
    float *values = x->data = weft_arena_alloc(&job->arena, weft_tensor_bytes(x));
    require(values);
    for (size_t i = 0; i < weft_tensor_bytes(x) / sizeof *values; i++)
        values[i] = old[i] * -0.75F;
}

static void assert_identical(const weft_tensor *got, const weft_tensor *expected, size_t count) {
    for (size_t i = 0; i < count; i++)
        assert_memory_equal(got[i].tensor.data, expected[i].tensor.data,
                            weft_tensor_bytes(&got[i].tensor));
}

typedef struct mode_case {
    const char *name;
    int ranks;
    const char *mode;
} mode_case;

static const mode_case modes[] = {
    {"one rank", 1},   {"all-gather", 2, "all-gather"},      {"head-tail", 2, "head-tail"},
    {"a2a", 2, "a2a"}, {"a ring on two streams", 3, "ring"},
};

static void replays_give_the_bits_of_direct_runs(void **state) {
    const mode_case *row = *state;
    if (!ranks_available(row->ranks))
        skip();
    subject s;
    sketch_plan direct;
    weft_context_options options = {.ranks = row->ranks, .cp_mode = row->mode};
    open_subject(LAYER_TEXT, options, &s);
    options.no_replay = true;
    assert_ok(sketch_compile(&s.job, options, &direct));
    for (int run = 0; run < 4; run++) {
        tensor_list got, expected;
        change_input(&s.job);
        assert_ok(sketch_execute(&s.job, &direct, &expected));
        if (gpusim_open()) {
            char kind = take_launch_kind(row->ranks);
            assert_true(run == 0 || kind == 'd');
        }
        assert_ok(sketch_execute(&s.job, &s.plan, &got));
        if (gpusim_open())
            assert_int_equal(take_launch_kind(row->ranks), run ? 'g' : 'd');
        assert_identical(got.items, expected.items, got.count);
    }
    sketch_plan_release(&direct);
    close_subject(&s);
}

/* Each letter of `places` is a run with x at that place on the card. Gives the runs' kinds. */
static const char *kinds_with_x_at(const char *places) {
    enum { PITCH = 256, PLACES = 26 };
    (void)simulator_or_skip();
    subject s;
    weft_memory memory;
    tensor_list outputs;
    open_subject(PRODUCT_TEXT, (weft_context_options){0}, &s);
    assert_ok(weft_memory_alloc(s.plan.context, 0, (int64_t)PLACES * PITCH, &memory));
    const char *kinds = "";
    DLTensor *x = &s.job.inputs.items[0].tensor;
    for (const char *place = places; *place; place++) {
        change_input(&s.job);
        DLTensor on_host = *x;
        x->data = (void *)memory.address;
        x->byte_offset = (uint64_t)(*place - 'A') * PITCH;
        x->device = (DLDevice){kDLCUDA, 0};
        assert_ok(weft_backend_cuda.write(s.plan.context->rank[0].device, weft_tensor_address(x),
                                          on_host.data, (int64_t)weft_tensor_bytes(x)));
        take_launch_kind(1);
        assert_ok(sketch_execute(&s.job, &s.plan, &outputs));
        kinds = text_of("%s%c", kinds, take_launch_kind(1));
        *x = on_host;
        job_check(&s.job, &outputs);
    }
    weft_memory_release(s.plan.context, &memory);
    close_subject(&s);
    return kinds;
}

typedef struct move_case {
    const char *name, *places, *kinds;
} move_case;

static const move_case moves[] = {
    {"a few addresses each keep a graph", "ABCDABCDBA", "ddddgggggg"},
    {"ever new addresses are never captured", "ABCDEFGH", "dddddddd"},
    {"nor are more than there is room for", "ABCDEABCDEABCDE", "ddddddddddddddd"},
    {"wasted graphs stop further ones", "AABBCCDDEEFFGGHH", "dgdgdgdgdddddddd"},
    {"a steady plan follows one move at once", "AAAAAAAAABCDA", "dgggggggggddg"},
};

static void graphs_follow_a_moving_tensor(void **state) {
    const move_case *row = *state;
    assert_string_equal(kinds_with_x_at(row->places), row->kinds);
}

static void each_state_has_its_own_graph(void **state) {
    (void)state;
    (void)simulator_or_skip();
    subject s;
    weft_state *states[2];
    tensor_list outputs;
    open_subject("x: f32[1] = 1; c: state f32[1]; t = add(a=c, b=x); y = assign(state=c, x=t)",
                 (weft_context_options){0}, &s);
    assert_ok(sketch_execute(&s.job, &s.plan, &outputs));
    for (int i = 0; i < 2; i++)
        assert_ok(weft_state_create(s.plan.context, &states[i]));
    for (int run = 0; run < 6; run++) {
        int runs_of_its_state = run / 2 + 1;
        take_launch_kind(1);
        assert_ok(weft_plan_run_on(s.plan.plan, states[run % 2], s.job.inputs.items, 1,
                                   outputs.items, 1));
        assert_int_equal(gpusim_open()->counters(0).graph_launches, runs_of_its_state > 1);
        assert_true(*(float *)outputs.items[0].tensor.data == (float)runs_of_its_state);
    }
    for (int i = 0; i < 2; i++)
        weft_state_destroy(states[i]);
    close_subject(&s);
}

/* The second forward call moves the first one's values aside. */
static void graphs_follow_saved_values(void **state) {
    (void)state;
    const gpusim_api *simulator = simulator_or_skip();
    subject s;
    tensor_list expected[2], got;
    weft_saved *saved[2];
    open_subject(LAYER_TEXT, (weft_context_options){0}, &s);
    const tensor_list *inputs = &s.job.inputs;
    assert_ok(sketch_execute(&s.job, &s.plan, &got));
    for (int call = 0; call < 2; call++) {
        change_input(&s.job);
        assert_ok(sketch_execute(&s.job, &s.plan, &expected[call]));
        assert_ok(weft_plan_forward(s.plan.plan, inputs->items, inputs->count, got.items, 1,
                                    &saved[call]));
        assert_identical(got.items, expected[call].items, 1);
    }
    for (int run = 0; run < 6; run++) {
        simulator->reset_counters();
        assert_ok(weft_plan_backward(s.plan.plan, saved[run % 2], inputs->items, inputs->count,
                                     got.items + 1, got.count - 1, WEFT_KEEP_SAVED));
        assert_int_equal(take_launch_kind(1), run < 2 ? 'd' : 'g');
        assert_identical(got.items + 1, expected[run % 2].items + 1, got.count - 1);
    }
    for (int call = 0; call < 2; call++)
        weft_saved_destroy(saved[call]);
    close_subject(&s);
}

static void a_trace_has_every_node_and_a_paused_one_replays(void **state) {
    (void)state;
    (void)simulator_or_skip();
    subject s;
    open_subject(PRODUCT_TEXT,
                 (weft_context_options){.trace = true, .recording = WEFT_RECORD_NOTHING}, &s);
    assert_string_equal(launch_kinds(&s.job, &s.plan, 2), "dg");
    assert_ok(weft_context_record(s.plan.context, WEFT_RECORD_EVENTS));
    assert_string_equal(launch_kinds(&s.job, &s.plan, 3), "ddd");
    assert_ok(weft_context_record(s.plan.context, WEFT_RECORD_NOTHING));
    assert_string_equal(launch_kinds(&s.job, &s.plan, 1), "g");
    assert_string_equal(trace_list(s.plan.context, "kernel", 0, NULL), "linear linear linear ");
    close_subject(&s);
}

static void large_host_tensors_are_copied_around_the_graph(void **state) {
    (void)state;
    enum { WIDTH = 1024, ROWS = WEFT_MOST_STAGING_BYTES / sizeof(float) / WIDTH + 1 };
    const gpusim_api *simulator = simulator_or_skip();
    subject s;
    tensor_list outputs;
    open_subject(text_of("t: f32[%d,%d] = 0; i: i32[1] = %d; y = embedding(table=t, ids=i)", ROWS,
                         WIDTH, ROWS - 1),
                 (weft_context_options){0}, &s);
    float *last_row = (float *)s.job.inputs.items[0].tensor.data + (size_t)(ROWS - 1) * WIDTH;
    assert_ok(sketch_execute(&s.job, &s.plan, &outputs));
    last_row[5] = 1;
    simulator->reset_counters();
    assert_ok(sketch_execute(&s.job, &s.plan, &outputs));
    assert_int_equal(simulator->counters(0).graph_launches, 1);
    assert_int_equal(simulator->counters(0).direct_copies, 1);
    assert_memory_equal(outputs.items[0].tensor.data, last_row, WIDTH * sizeof(float));
    close_subject(&s);
}

static void the_default_stream_replays(void **state) {
    (void)state;
    (void)simulator_or_skip();
    subject s;
    open_subject(PRODUCT_TEXT, (weft_context_options){.cuda_stream = CU_STREAM_LEGACY}, &s);
    assert_string_equal(launch_kinds(&s.job, &s.plan, 3), "dgg");
    close_subject(&s);
}

static void a_callers_capture_is_refused_and_survives(void **state) {
    (void)state;
    subject owner, s;
    tensor_list outputs;
    CUgraph graph = NULL;
    open_subject(PRODUCT_TEXT, (weft_context_options){0}, &owner);
    const weft_cuda_queue *queue = (weft_cuda_queue *)owner.plan.context->rank[0].queue;
    open_subject(PRODUCT_TEXT, (weft_context_options){.cuda_stream = queue->stream}, &s);
    assert_ok(weft_cuda_enter(queue->device));
    assert_ok(WEFT_CU(cuStreamBeginCapture, queue->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_error(sketch_execute(&s.job, &s.plan, &outputs), WEFT_E_INVALID, "is being captured");
    assert_ok(WEFT_CU(cuStreamEndCapture, queue->stream, &graph));
    assert_ok(weft_cuda_leave(WEFT_CU(cuGraphDestroy, graph)));
    for (int run = 0; run < 3; run++) {
        assert_ok(sketch_execute(&s.job, &s.plan, &outputs));
        job_check(&s.job, &outputs);
    }
    close_subject(&s);
    close_subject(&owner);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_state_has_its_own_graph),
        cmocka_unit_test(graphs_follow_saved_values),
        cmocka_unit_test(a_trace_has_every_node_and_a_paused_one_replays),
        cmocka_unit_test(large_host_tensors_are_copied_around_the_graph),
        cmocka_unit_test(the_default_stream_replays),
        cmocka_unit_test(a_callers_capture_is_refused_and_survives),
    };
    return RUN_TABLE(modes, replays_give_the_bits_of_direct_runs) +
           RUN_TABLE(moves, graphs_follow_a_moving_tensor) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
