/* P14: a pass that fails in any way leaves no mark, on any rank, and says so. */
#include "passes/pass.h"
#include "tests/support/sketch.h"
#include "tests/support/trace_reader.h"

#include <string.h>

static const char layer[] =
    "x: f32[1,S=9,16]; w: param f32[32,16] spread 0.3; p = linear(x=x, w=w); again = linear(x=x, "
    "w=w);"
    "g = glu(x=p); h = glu(x=again); r = add(a=g, b=x); q = reshape(x=r, shape=[1,S,2,8]);"
    "k = reshape(x=h, shape=[1,S,2,8]); n: f32[8]; v = rms_norm(x=k, weight=n); y = attention(q=q, "
    "k=k, v=v, causal=true);"
    "u: f32[16,16]; z = linear(x=x, w=u); out = add(a=z, b=x)";

typedef struct fault_case {
    const char *name; /* WEFT_FAULT. */
    const char *pass;
    int ranks;
    const char *reason;
} fault_case;

static const fault_case cases[] = {
    {"rewrite:fuse-elementwise", "fuse-elementwise", 1, "stopped halfway"},
    {"kernel:fuse-elementwise", "fuse-elementwise", 1, "(fused_linear)"},
    {"values:fuse-elementwise", "fuse-elementwise", 1, "changed the values of output \"y\""},
    {"rewrite:fuse-elementwise", "fuse-elementwise", 3, "stopped halfway"},
    {"kernel:fuse-elementwise", "fuse-elementwise", 3, "(fused_linear)"},
    {"values:fuse-elementwise", "fuse-elementwise", 3, "changed the values"},
    {"rewrite:simplify", "simplify", 1, "stopped"},
    {"rewrite:schedule", "schedule", 3, "stopped halfway"},
    {"values:schedule", "schedule", 2, "changed the values"},
    {"rewrite:plan-memory", "plan-memory", 2, "stopped halfway"},
    {"values:plan-memory", "plan-memory", 1, "changed the values"},
};

static void count_warnings(void *user, weft_log_level level, const char *message) {
    *(int *)user += level == WEFT_LOG_WARNING && strstr(message, "was rolled back");
}

/* The dump after a pass, or after the one `back` places before it. */
static const char *dump_after(const char *pass, int back) {
    int number = 1;
    while (strcmp(weft_pipeline[number - 1]->name, pass) != 0)
        number++;
    number -= back;
    const char *name = number ? weft_pipeline[number - 1]->name : "input";
    return read_whole(scratch_path(text_of("ir/plan1-%d-%s.txt", number, name)));
}

static void rolls_back(void **state) {
    const fault_case *row = *state;
    if (!ranks_available(row->ranks))
        skip();
    sketch s;
    sketch_plan without, faulty;
    tensor_list expected, got;
    int warnings = 0;
    sketch_parse(layer, &s);
    unsetenv("WEFT_FAULT");
    assert_ok(sketch_run_plainly(&s, &expected));
    weft_context_options options = {
        .ranks = row->ranks, .trace = true, .verify_passes = row->name[0] == 'v'};
    weft_context_options disabled = options;
    disabled.disabled_passes = &row->pass;
    disabled.disabled_pass_count = 1;
    assert_ok(sketch_compile(&s, disabled, &without));
    assert_ok(sketch_execute(&s, &without, &got));

    setenv("WEFT_FAULT", row->name, 1);
    options.dump_ir = scratch_path("ir");
    options.log = count_warnings;
    options.user = &warnings;
    assert_ok(sketch_compile(&s, options, &faulty));
    assert_ok(sketch_execute(&s, &faulty, &got));
    assert_outputs_match(&s, &got, &expected, false);
    assert_int_equal(warnings, 1);
    assert_string_equal(dump_after(row->pass, 0), dump_after(row->pass, 1));
    assert_contains(trace_list(faulty.context, "pass", 0, "status"),
                    text_of("%s:rolled_back", row->pass));
    assert_contains(trace_list(faulty.context, "pass", 0, "reason"), row->reason);
    for (int rank = 0; rank < row->ranks; rank++)
        assert_string_equal(trace_list(faulty.context, "kernel", rank, NULL),
                            trace_list(without.context, "kernel", rank, NULL));

    options.strict = true;
    assert_error(sketch_run(&s, options, &got), WEFT_E_COMPILE, "strict mode allows no rollback");
    sketch_plan_release(&without);
    sketch_plan_release(&faulty);
    sketch_release(&s);
}

static void a_required_pass_is_never_skipped(void **state) {
    (void)state;
    if (!ranks_available(2))
        skip();
    sketch s;
    sketch_plan p;
    sketch_parse(layer, &s);
    setenv("WEFT_FAULT", "rewrite:context-parallel", 1);
    assert_error(
        sketch_compile(
            &s, (weft_context_options){.ranks = 2, .cp_mode = "all-gather", .trace = true}, &p),
        WEFT_E_COMPILE, "nothing can replace it");
    assert_contains(trace_list(p.context, "pass", 0, "status"), "context-parallel:rolled_back");
    sketch_plan_release(&p);
    sketch_release(&s);
}

static void sound_passes_survive_checking(void **state) {
    (void)state;
    sketch s;
    sketch_plan p;
    unsetenv("WEFT_FAULT");
    sketch_parse(layer, &s);
    weft_context_options options = {
        .device = "reference", .ranks = 2, .trace = true, .strict = true, .verify_passes = true};
    assert_ok(sketch_compile(&s, options, &p));
    assert_string_equal(trace_list(p.context, "pass", 0, "status"),
                        "simplify:committed fuse-sink-sparse:unchanged "
                        "fuse-moe:unchanged local-experts:unchanged fuse-linear-loss:unchanged "
                        "autodiff:unchanged simplify-backward:unchanged recompute:unchanged "
                        "quantise-attention:unchanged "
                        "context-parallel:committed fuse-elementwise:committed "
                        "schedule:committed plan-memory:committed ");
    assert_string_equal(trace_list(p.context, "kernel", 0, NULL), "");
    sketch_plan_release(&p);
    sketch_release(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_required_pass_is_never_skipped),
        cmocka_unit_test(sound_passes_survive_checking),
    };
    return RUN_TABLE(cases, rolls_back) + cmocka_run_group_tests(tests, NULL, NULL);
}
