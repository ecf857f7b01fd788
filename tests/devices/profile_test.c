/* Recording chosen runs, and their allocation history. */
#include "runtime/context.h"
#include "tests/devices/layer.h"
#include "tests/support/sketch.h"
#include "tests/support/trace_reader.h"

#include <jansson.h>
#include <string.h>
#include <unistd.h>
#include <weft/autograd.h>

typedef struct trial {
    sketch s;
    sketch_plan p;
    tensor_list outputs;
} trial;

static void start(trial *t, const char *graph, int ranks) {
    if (!ranks_available(ranks))
        skip();
    sketch_parse(graph, &t->s);
    weft_context_options options = {
        .ranks = ranks, .cp_mode = "ring", .trace = true, .recording = WEFT_RECORD_NOTHING};
    assert_ok(sketch_compile(&t->s, options, &t->p));
}

static void run(trial *t, weft_recording what) {
    assert_ok(weft_context_record(t->p.context, what));
    assert_ok(sketch_execute(&t->s, &t->p, &t->outputs));
}

static void finish(trial *t) {
    sketch_plan_release(&t->p);
    sketch_release(&t->s);
}

static const char *written(trial *t, const char *name) {
    assert_ok(weft_context_save_trace(t->p.context, scratch_path(name)));
    return read_whole(scratch_path(name));
}

static void only_chosen_runs_are_recorded(void **state) {
    (void)state;
    trial t;
    start(&t, layer_sketch, 1);
    weft_context *context = t.p.context;
    assert_ok(sketch_execute(&t.s, &t.p, &t.outputs));
    assert_null(strstr(written(&t, "chosen.json"), "\"ts\""));

    run(&t, WEFT_RECORD_EVENTS);
    assert_int_equal(trace_total(context, "kernel", 0, "flops"), sketch_usage(&t.p, 0).flops);
    assert_int_equal(trace_peak(context, "memory", 0), context->rank[0].used_bytes);
    const char *before = written(&t, "chosen.json");
    assert_null(strstr(before, "\"tensor\""));

    run(&t, WEFT_RECORD_NOTHING);
    assert_string_equal(written(&t, "chosen.json"), before);
    assert_int_not_equal(access(scratch_path("chosen.memory.json"), F_OK), 0);
    assert_error(weft_context_record(context, WEFT_RECORD_NOTHING + 1), WEFT_E_INVALID, "3 is not");
    finish(&t);
}

static void recording_needs_a_trace(void **state) {
    (void)state;
    weft_context *context = NULL;
    weft_context_options options = {.size = sizeof options, .device = "reference"};
    assert_ok(weft_context_create(&options, &context));
    assert_error(weft_context_record(context, WEFT_RECORD_EVENTS), WEFT_E_INVALID,
                 "without a trace");
    weft_context_destroy(context);
}

typedef struct life {
    double begin, end;
    json_int_t bytes, offset;
    const char *node;
} life;

/* Each end follows its beginning in the file. */
static size_t read_lives(json_t *events, int rank, life *lives, size_t most) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(events); i++) {
        const char *phase = "", *id = NULL, *end_id = NULL;
        int pid = 0;
        life l;
        if (json_unpack(json_array_get(events, i), "{ss si sF s{ss} s{sI sI ss}}", "ph", &phase,
                        "pid", &pid, "ts", &l.begin, "id2", "local", &id, "args", "bytes", &l.bytes,
                        "offset", &l.offset, "node", &l.node) ||
            pid != rank)
            continue;
        assert_string_equal(phase, "b");
        require(!json_unpack(json_array_get(events, i + 1), "{ss sF s{ss}}", "ph", &phase, "ts",
                             &l.end, "id2", "local", &end_id));
        require(*phase == 'e' && strcmp(id, end_id) == 0 && l.begin <= l.end && count < most);
        lives[count++] = l;
    }
    return count;
}

static void assert_no_memory_is_shared(const life *lives, size_t count) {
    for (const life *a = lives; a < lives + count; a++)
        for (const life *b = lives; b < a; b++)
            require(a->offset < 0 || b->offset < 0 || a->end <= b->begin || b->end <= a->begin ||
                    a->offset + a->bytes <= b->offset || b->offset + b->bytes <= a->offset);
}

static void check_snapshot(trial *t, json_t *record, int rank) {
    json_int_t most = 0, allocated = 0, activations = 0, total = 0, before = INT64_MAX;
    json_t *tensors = NULL;
    int its_rank = -1;
    require(!json_unpack(record, "{si sI s{sI sI so}}", "rank", &its_rank, "peak_allocated_bytes",
                         &most, "peak", "allocated_bytes", &allocated, "activation_bytes",
                         &activations, "tensors", &tensors));
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        json_int_t bytes = json_integer_value(json_object_get(json_array_get(tensors, i), "bytes"));
        assert_in_range(bytes, 1, before);
        total += before = bytes;
    }
    assert_int_equal(its_rank, rank);
    assert_int_equal(total, activations);
    assert_int_equal(trace_peak(t->p.context, "activations", rank), activations);
    assert_int_equal(trace_peak(t->p.context, "memory", rank), most);
    assert_in_range(allocated, activations, most);
}

static void the_history_agrees_with_the_plan(void **state) {
    (void)state;
    trial t;
    life lives[200];
    start(&t, layer_sketch, 2);
    run(&t, WEFT_RECORD_MEMORY);
    assert_ok(weft_context_record(t.p.context, WEFT_RECORD_NOTHING));
    json_t *trace = json_loads(written(&t, "history.json"), 0, NULL);
    json_t *snapshot = json_load_file(scratch_path("history.memory.json"), 0, NULL);
    for (int rank = 0; rank < 2; rank++) {
        size_t count =
            read_lives(json_object_get(trace, "traceEvents"), rank, lives, WEFT_COUNT(lives));
        require(count > 20);
        assert_no_memory_is_shared(lives, count);
        check_snapshot(&t, json_array_get(json_object_get(snapshot, "ranks"), (size_t)rank), rank);
    }
    json_decref(trace);
    json_decref(snapshot);
    finish(&t);
}

static void the_peak_lists_what_is_alive(void **state) {
    (void)state;
    trial t;
    start(&t,
          "x: f32[4,8]; @first; a = concat(a=x, b=x); @second; b = concat(a=a, b=a);"
          "@third; y = slice(x=b, end=1)",
          1);
    run(&t, WEFT_RECORD_MEMORY);
    written(&t, "peak");
    const char *snapshot = read_whole(scratch_path("peak.memory.json"));
    assert_contains(snapshot, "\"peak\": {\"node\": \"second\"");
    assert_contains(snapshot, "\"activation_bytes\": 768, \"tensors\": [{\"node\": \"second\", "
                              "\"op\": \"concat\", \"shape\": \"f32[4,32]\", \"bytes\": 512");
    finish(&t);
}

static void a_backward_call_starts_with_what_was_saved(void **state) {
    (void)state;
    trial t;
    life lives[100];
    weft_saved *saved = NULL;
    start(&t, layer_sketch, 1);
    assert_ok(weft_plan_forward(t.p.plan, t.s.inputs.items, 1, NULL, 0, &saved));
    assert_ok(weft_context_record(t.p.context, WEFT_RECORD_MEMORY));
    assert_ok(weft_plan_backward(t.p.plan, saved, t.s.inputs.items + 1, 1, NULL, 0, 0));
    json_t *trace = json_loads(written(&t, "backward.json"), 0, NULL);
    size_t count = read_lives(json_object_get(trace, "traceEvents"), 0, lives, WEFT_COUNT(lives));
    size_t from_start = 0;
    for (size_t i = 0; i < count; i++) {
        bool is_forward = !strstr(lives[i].node, ".backward");
        require(lives[i].begin > 0 && (!is_forward || lives[i].begin == lives[0].begin));
        from_start += is_forward;
    }
    assert_in_range(from_start, 5, count - 5);
    json_decref(trace);
    weft_saved_destroy(saved);
    finish(&t);
}

int main(void) {
    setenv("WEFT_GPUSIM_EVENT_TIMES", "host", 1); /* Made-up times can precede the trace. */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_chosen_runs_are_recorded),
        cmocka_unit_test(recording_needs_a_trace),
        cmocka_unit_test(the_history_agrees_with_the_plan),
        cmocka_unit_test(the_peak_lists_what_is_alive),
        cmocka_unit_test(a_backward_call_starts_with_what_was_saved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
