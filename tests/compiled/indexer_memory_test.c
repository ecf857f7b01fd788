/* The indexer's memory, at lengths that no test could fill. */
#include "tests/support/sketch.h"

static int64_t planned_bytes(int64_t tokens) {
    sketch s;
    sketch_plan p;
    sketch_parse("q: f16[1,S=1,70,24] grad; k: f16[1,S=1,1,24] grad; w: f16[1,S=1,70] grad;"
                 "i,s = indexer(q=q, k=k, weights=w, top_k=64)",
                 &s);
    for (size_t i = 0; i < s.inputs.count; i++)
        s.inputs.items[i].tensor.shape[1] = tokens;
    assert_ok(sketch_compile(&s, (weft_context_options){.strict = true}, &p));
    weft_plan_usage usage = {.size = sizeof usage};
    assert_ok(weft_plan_measure(p.plan, 0, &usage));
    sketch_plan_release(&p);
    sketch_release(&s);
    return usage.activation_bytes;
}

/* A matrix of scores would be half the memory at the shorter length, and most at the longer. */
static void memory_grows_linearly_with_length(void **state) {
    (void)state;
    assert_in_range(planned_bytes(20480), 1, planned_bytes(2048) * 101 / 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(memory_grows_linearly_with_length)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
