/* A quantised parameter whose reader has no kernel for it is widened, and never silently if large.
 */
#include "tests/support/op_case.h"

#include <string.h>

static void count_warning(void *user, weft_log_level level, const char *message) {
    *(int *)user += level == WEFT_LOG_WARNING && strstr(message, "\"w\" was widened") != NULL;
}

static void small_ones_are_widened(void **state) {
    (void)state;
    check_op_case(
        &(op_case){.graph = "v!: param f32[3,64] as mxfp4; w!: param bf16[2,3,70] as fp8b64"});
}

static void large_ones_are_a_fallback(void **state) {
    (void)state;
    sketch s;
    sketch_plan p;
    int warnings = 0;
    sketch_parse("w!: param f32[1025,1024] as mxfp4", &s);
    assert_error(sketch_compile(&s, (weft_context_options){.strict = true}, &p), WEFT_E_UNSUPPORTED,
                 "parameter \"w\": strict mode allows no widening");
    sketch_plan_release(&p);
    assert_ok(
        sketch_compile(&s, (weft_context_options){.log = count_warning, .user = &warnings}, &p));
    assert_int_equal(warnings, 1);
    sketch_plan_release(&p);
    sketch_release(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_ones_are_widened),
        cmocka_unit_test(large_ones_are_a_fallback),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
