/* NVRTC compiles a plan's kernels on several threads at once. */
#include "base/parallel.h"
#include "tests/support/sketch.h"
#include "tests/support/trace_reader.h"

#include <string.h>

static void compiles_overlap(void **state) {
    (void)state;
    if (weft_core_count() < 2)
        skip();
    sketch job;
    sketch_plan plan;
    sketch_parse("x: f32[3,8]; w: f32[8]; y = rms_norm(x=x, weight=w); z = linear(x=x, w=x);"
                 "a: bf16[3,8]; b: bf16[8]; c = rms_norm(x=a, weight=b); d = linear(x=a, w=a)",
                 &job);
    weft_context_options options = {
        .target = "sm_90a", .cache_dir = scratch_path("cold"), .trace = true};
    assert_ok(sketch_compile(&job, options, &plan));
    assert_null(strstr(trace_list(plan.context, "compile", 0, "cache"), "hit"));
    assert_true(trace_most_at_once(plan.context, "compile", 0) >= 2);
    sketch_plan_release(&plan);
    sketch_release(&job);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(compiles_overlap)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
