/* What long sequences need of the modes: rounding that does not grow, and memory that shrinks. */
#include "graph/type.h"
#include "passes/pass.h"
#include "tests/support/sketch.h"

#include <math.h>
#include <string.h>

static const char *causal(const char *dtype, int tokens, int heads, const char *grad,
                          const char *window) {
    const char *operand = text_of("%s[1,S=%d,%d,16]%s", dtype, tokens, heads, grad);
    return text_of("q: %s; k: %s; v: %s; o = attention(q=q, k=k, v=v, causal=true%s)", operand,
                   operand, operand, window);
}

static int64_t elements_of(const weft_tensor *tensor) {
    return (int64_t)weft_tensor_bytes(&tensor->tensor) / (tensor->tensor.dtype.bits / 8);
}

static double distance(const weft_tensor *rounded, const weft_tensor *exact) {
    double sum = 0;
    for (int64_t i = 0; i < elements_of(exact); i++)
        sum += pow(weft_load(WEFT_BF16, rounded->tensor.data, i) -
                       weft_load(WEFT_F32, exact->tensor.data, i),
                   2);
    return sqrt(sum);
}

static void p5_rounding_does_not_grow_with_the_ranks(void **state) {
    (void)state;
    sketch narrow, wide;
    tensor_list exact, alone, shared;
    sketch_parse(causal("bf16", 1024, 1, " grad", ""), &narrow);
    sketch_parse(causal("f32", 1024, 1, " grad", ""), &wide);
    for (size_t input = 0; input < wide.inputs.count; input++)
        for (int64_t i = 0; i < elements_of(&wide.inputs.items[input]); i++)
            weft_store(WEFT_F32, wide.inputs.items[input].tensor.data, i,
                       weft_load(WEFT_BF16, narrow.inputs.items[input].tensor.data, i));
    assert_ok(sketch_run_plainly(&wide, &exact));
    assert_ok(sketch_run(&narrow, (weft_context_options){.strict = true}, &alone));
    assert_int_equal(exact.count, 4);
    for (int ranks = 2; ranks <= 8 && ranks_available(ranks); ranks *= 2)
        for (weft_cp_mode mode = WEFT_CP_ALL_GATHER; mode <= WEFT_CP_A2A_RING; mode++) {
            weft_context_options options = {
                .ranks = ranks, .cp_mode = weft_cp_mode_names[mode], .strict = true};
            assert_ok(sketch_run(&narrow, options, &shared));
            for (size_t i = 0; i < exact.count; i++)
                require(distance(&shared.items[i], &exact.items[i]) <=
                        2 * distance(&alone.items[i], &exact.items[i]));
        }
    sketch_release(&narrow);
    sketch_release(&wide);
}

/* All that the busiest rank allocates for a run: tensors, scratch memory and staging. */
static double planned_bytes(const char *graph, int ranks) {
    sketch s;
    sketch_plan p;
    sketch_parse(graph, &s);
    weft_context_options options = {.target = strcmp(test_device(), "cpu") == 0 ? "host" : "sm_90a",
                                    .ranks = ranks,
                                    .cp_mode = "ring",
                                    .strict = true};
    assert_ok(sketch_compile(&s, options, &p));
    int64_t most = 0;
    for (int rank = 0; rank < ranks; rank++) {
        weft_plan_usage usage = {.size = sizeof usage};
        assert_ok(weft_plan_measure(p.plan, rank, &usage));
        most = weft_max(most, usage.activation_bytes);
    }
    sketch_plan_release(&p);
    sketch_release(&s);
    print_message("%d ranks: %lld bytes\n", ranks, (long long)most);
    return (double)most;
}

static void memory_grows_linearly_with_length(void **state) {
    (void)state;
    for (int backward = 0; backward < 2; backward++) {
        const char *grad = backward ? " grad" : "";
        require(planned_bytes(causal("bf16", 40960, 1, grad, ""), 1) <=
                10.1 * planned_bytes(causal("bf16", 4096, 1, grad, ""), 1));
    }
}

static void a_ring_divides_memory_by_its_ranks(void **state) {
    (void)state;
    static const char *const windows[] = {"", ", window=[4000,0]"};
    for (int variant = 0; variant < 4; variant++) {
        const char *graph =
            causal("bf16", 16384, 1, variant % 2 ? " grad" : "", windows[variant / 2]);
        require(planned_bytes(graph, 32) <= 1.1 / 4 * planned_bytes(graph, 8));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(p5_rounding_does_not_grow_with_the_ranks),
        cmocka_unit_test(memory_grows_linearly_with_length),
        cmocka_unit_test(a_ring_divides_memory_by_its_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
