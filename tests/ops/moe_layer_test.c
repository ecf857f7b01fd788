/* Whole expert layers, fused and not, with shared experts and without. All have the same widths,
 * and so share their kernels. */
#include "tests/support/op_case.h"

#include <string.h>

#define TOKENS(dims) "x: f32[" dims ",32] grad; g: f32[" dims ",2] grad; i: i32[" dims ",2] "
#define EXPERTS                                                                       \
    "; u: param f32[4,32,32] spread 0.2 grad; d: param f32[4,32,16] spread 0.2 grad;" \
    "a: f32[4,32] grad; b: f32[4,32] grad; p,c,r = moe_permute(x=x, indices=i, experts=4);"
#define UP "h = grouped_matmul(x=p, w=u, counts=c, bias=a);"
#define DOWN \
    "o = grouped_matmul(x=f, w=d, counts=c, bias=b); y = moe_unpermute(x=o, rows=r, weights=g)"
#define LAYER EXPERTS UP "f = glu(x=h);" DOWN

static const op_case cases[] = {
    {"dropped slots, whole dropped tokens and experts named twice",
     TOKENS("2,S=19") "= 3,3,-1,0,-1,-1,2,1,0" LAYER, .ranks = 3},
    {"every slot dropped", TOKENS("S=3") "= -1" LAYER, .ranks = 2},
    {"ranks without tokens", TOKENS("S=3") "in 0..4" LAYER, .ranks = 8},
    {"no tokens", TOKENS("2,S=0") "= 0" LAYER, .ranks = 2},
    {"one token without an axis", "x: f32[32] grad; g: f32[2] grad; i: i32[2] = 3,1" LAYER,
     .ranks = 2},
    {"the tables are outputs",
     TOKENS("2,S=9") "in -1..4" LAYER "; all = identity(x=c); order = identity(x=r)", .ranks = 3},
    {"permuted rows are outputs", TOKENS("2,S=9") "in -1..4" EXPERTS UP "f! = glu(x=h);" DOWN,
     .ranks = 3},
    {"row-wise nodes between the products",
     TOKENS("2,S=9") "in -1..4" EXPERTS UP
                     "lo = slice(x=h, axis=1, end=16); hi = slice(x=h, start=16); e: f32[16] grad;"
                     "m = mul(a=lo, b=hi); f = mul(a=e, b=m);" DOWN,
     .ranks = 4},
    {"a node that tells rows apart",
     TOKENS("S=9") "in -1..4" EXPERTS UP
                   "v = glu(x=h); e: f32[18,16] grad; f = mul(a=e, b=v);" DOWN,
     .ranks = 3},
    {"only the weights are split",
     "x: f32[9,32] grad; g: f32[S=9,2] grad; i: i32[9,2] in -1..4" LAYER, .ranks = 3},
    {"only the indices are split",
     "x: f32[9,32] grad; g: f32[9,2] grad; i: i32[S=9,2] in -1..4" LAYER, .ranks = 3},
    {"the choices are split", "x: f32[9,32] grad; g: f32[9,S=2] grad; i: i32[9,S=2] in -1..4" LAYER,
     .ranks = 2},
    {"a router's choices, more than a rank has experts",
     "x: f32[S=21,32] grad; l: f32[S=21,4] grad; i,g = moe_route(logits=l, top_k=3)" LAYER,
     .ranks = 4},
    {"one rank's experts get all the rows",
     "x: f32[S=21,32] grad; l: f32[S=21,4] = 0,0,3,4; i,g = moe_route(logits=l, top_k=2)" LAYER,
     .ranks = 2},
    {"no choices", "x: f32[S=3,32] grad; g: f32[S=3,0]; i: i32[S=3,0]" LAYER, .ranks = 2},
    {"rows past the counts",
     "x: f32[S=19,32] grad; w: param f32[4,32,32] grad; b: f32[4,32] grad; c: i32[4] = 2,0,9,3;"
     "y = grouped_matmul(x=x, w=w, counts=c, bias=b)",
     .ranks = 3},
    {"an expert past the last", TOKENS("S=9") "= 0,1,2,4" LAYER, .ranks = 2, .code = WEFT_E_RANGE,
     .message = "\"indices\" holds 4, but there are 4 experts"},
    {"a negative count",
     "x: f32[9,32]; w: param f32[4,32,32]; c: i32[4] = 2,1,-1,3; y = grouped_matmul(x=x, w=w, "
     "counts=c)",
     .code = WEFT_E_RANGE, .message = "at expert 2"},
    {"counts whose sum wraps around",
     "x: f32[9,32]; w: param f32[4,32,32]; c: i32[4] = 2,2147483647,2147483647,3;"
     "y = grouped_matmul(x=x, w=w, counts=c)",
     .code = WEFT_E_RANGE, .message = "the 9 rows"},
    {"counts for other experts",
     "x: f32[9,32]; w: f32[4,32,32]; c: i32[3] = 1; y = grouped_matmul(x=x, w=w, counts=c)",
     .code = WEFT_E_SHAPE, .message = "\"counts\" is i32[3], but must be i32[4]"},
    {"a slice of each head's rows",
     "x: f32[2,S=5,3,16] grad; w: param f32[120,32] grad;"
     "z = head_linear(x=x, w=w, first_row=4, rows=16, transposed=true); y = head_linear(x=z, w=w, "
     "first_row=24)",
     .ranks = 3},
    {"rows that a head lacks",
     "x: f32[5,3,32]; w: f32[120,32]; y = head_linear(x=x, w=w, first_row=30, rows=11)",
     .code = WEFT_E_SHAPE, .message = "a head has 10 from row 30 on"},
};

/* Each form lacks one more of these passes. */
static const char *const passes[] = {"fuse-moe", "local-experts"};
enum { FUSED, UNFUSED, AS_WRITTEN, FORMS };

static weft_context_options options_for(int form, int ranks, bool expert_parallel) {
    return (weft_context_options){.ranks = ranks_available(ranks) ? ranks : 1,
                                  .strict = true,
                                  .disabled_passes = passes,
                                  .disabled_pass_count = (size_t)form,
                                  .expert_parallel = expert_parallel};
}

static void check_with(const op_case *row, weft_context_options options) {
    sketch s;
    tensor_list expected, got;
    sketch_parse(row->graph, &s);
    if (row->code) {
        assert_error(sketch_run(&s, options, &got), row->code, row->message);
    } else {
        assert_ok(sketch_run_plainly(&s, &expected));
        assert_ok(sketch_run(&s, options, &got));
        assert_outputs_match(&s, &got, &expected, false);
    }
    sketch_release(&s);
}

static void behaves_fused_and_not(void **state) {
    const op_case *row = *state;
    check_with(row, options_for(UNFUSED, row->ranks, false));
    for (int form = FUSED; form < FORMS; form++)
        check_with(row, options_for(form, row->ranks ? row->ranks : 3, true));
    check_op_case(row);
}

/* Whether exactly the odd experts have nothing but zeros in each parameter's gradient. */
static void assert_idle(const tensor_list *outputs, bool odd_ones) {
    int seen = 0;
    for (size_t i = 0; i < outputs->count; i++) {
        const DLTensor *tensor = &outputs->items[i].tensor;
        if (tensor->shape[0] != 4)
            continue;
        size_t each = weft_tensor_bytes(tensor) / sizeof(float) / 4;
        for (size_t expert = 0; expert < 4; expert++) {
            bool zero = true;
            for (size_t at = 0; at < each; at++)
                zero &= ((const float *)tensor->data)[expert * each + at] == 0;
            assert_int_equal(zero, odd_ones && expert % 2);
        }
        seen++;
    }
    assert_int_equal(seen, 4);
}

/* P11. The second step runs in the memory that the first has filled. */
static void idle_experts_get_exact_zeros(void **state) {
    (void)state;
    static const int32_t loads_5_0_9_0[] = {0, 2, 0, 2, 2, 2, 0, 2, 2, 2, 0, 2, 0, 2};
    for (int variant = 0; variant < 3 * FORMS; variant++) {
        sketch s;
        sketch_plan p;
        tensor_list got;
        sketch_parse(TOKENS("S=7") "= 0,1,2,3" LAYER, &s);
        int ranks = variant < FORMS ? 1 : 8;
        assert_ok(
            sketch_compile(&s, options_for(variant % FORMS, ranks, variant >= 2 * FORMS), &p));
        assert_ok(sketch_execute(&s, &p, &got));
        assert_idle(&got, false);
        assert_string_equal(s.inputs.items[2].name, "i");
        memcpy(s.inputs.items[2].tensor.data, loads_5_0_9_0, sizeof loads_5_0_9_0);
        assert_ok(sketch_execute(&s, &p, &got));
        assert_idle(&got, true);
        sketch_plan_release(&p);
        sketch_release(&s);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(idle_experts_get_exact_zeros)};
    return RUN_TABLE(cases, behaves_fused_and_not) + cmocka_run_group_tests(tests, NULL, NULL);
}
