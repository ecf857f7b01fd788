/* The gradients of embeddings, norms and the loss. */
#include "tests/support/op_case.h"
#include "tests/support/trace_reader.h"

static const op_case cases[] = {
    {"repeated and unused ids",
     "ids: i64[2,S=47] in 0..11; t: f16[14,13] grad; y = embedding(ids=ids, table=t)", .ranks = 3},
    {"one frequent id, in a table with more rows than owners",
     "ids: i32[150] = 7,7,7,2055,7,4103,0,7,4999; t: param f32[5000,132] as bf16 grad;"
     "y = embedding(ids=ids, table=t)"},
    {"a table on ranks with no tokens",
     "ids: i32[S=2] = 3,3; t: f32[5,132] grad; y = embedding(ids=ids, table=t)", .ranks = 4},
    {"a tied table",
     "ids: i32[S=9] in 0..50; w: param f32[50,132] as bf16 grad spread 0.1; e = embedding(ids=ids, "
     "table=w);"
     "z = linear(x=e, w=w); loss = cross_entropy(logits=z, targets=ids)",
     .ranks = 2},
    {"an id past the table",
     "ids: i32[S=4] = 1,2,11,-1; dy: f32[S=4,132]; t = embedding_backward(ids=ids, dy=dy, rows=11)",
     .ranks = 2, .code = WEFT_E_RANGE, .message = "outside the table's 11 rows"},

    {"norms",
     "x: f32[2,S=5,70] grad; w: f32[70] grad; b: param f32[70] as bf16 grad;"
     "r = rms_norm(x=x, weight=w, eps=0.01, weight_offset=1); l = layer_norm(x=x, weight=w, "
     "bias=b)",
     .ranks = 3},
    {"a wide bf16 norm", "x: bf16[3,4104] grad; w: bf16[4104] grad; y = rms_norm(x=x, weight=w)"},
    {"an f16 norm on ranks with no rows",
     "x: f16[S=2,19] grad; w: f16[19] grad; y = layer_norm(x=x, weight=w)", .ranks = 4},
    {"a mean far from zero, and only the weight's gradient",
     "x: f32[2,70] = 101,99,100.5,100,98,102,103,97; w: f32[70] grad; y = layer_norm(x=x, "
     "weight=w)"},
    {"a norm of no rows, and of no columns",
     "x: f32[0,70] grad; w: f32[70] grad; y = rms_norm(x=x, weight=w);"
     "z: f32[3,0] grad; v: f32[0] grad; u = rms_norm(x=z, weight=v)"},

    {"a weighted mean over ranks with unequal weights",
     "z: f32[2,S=7,53] spread 3 grad; t: i64[2,S=7] = 3,-100,52,0,7; m: bool[2,S=7];"
     "w: f32[53] = 0.5,1,2; loss = cross_entropy(logits=z, targets=t, mask=m, class_weights=w)",
     .ranks = 3},
    {"a mean on fewer tokens than ranks",
     "z: f32[S=2,53] grad; t: i64[S=2] in 0..53; loss = cross_entropy(logits=z, targets=t)",
     .ranks = 4},
    {"seeds per token and for a sum",
     "z: bf16[S=5,2101] spread 30 grad; t: i32[S=5] in 0..2101;"
     "each = cross_entropy(logits=z, targets=t, reduction=none);"
     "sum = cross_entropy(logits=z, targets=t, reduction=sum)",
     .ranks = 2},
    {"ignored tokens pass nothing on, whatever they hold",
     "z: f32[S=4,53] grad = nan; t: i64[S=4] = -100; loss = cross_entropy(logits=z, targets=t);"
     "each = cross_entropy(logits=z, targets=t, reduction=none); seed each: f32[4] = nan",
     .ranks = 2},
    {"live tokens of no weight",
     "z: f32[S=4,53] grad; t: i64[S=4] in 0..53; w: f32[53] = 0;"
     "loss = cross_entropy(logits=z, targets=t, class_weights=w)",
     .ranks = 2},
    {"impossible classes", "z: f16[3,4] grad = -inf,1,-inf,2; t: i32[3] = 1,3; loss = "
                           "cross_entropy(logits=z, targets=t)"},
};

/* Ranks add up the loss, its weight and the three parameters' gradients, and send nothing else. */
static void tokens_stay_on_their_ranks(void **state) {
    (void)state;
    sketch s;
    sketch_plan p;
    tensor_list outputs;
    sketch_parse("ids: i32[S=9] in 0..50; w: param f32[50,16] grad; g: param f32[16] grad;"
                 "e = embedding(ids=ids, table=w); n = layer_norm(x=e, weight=g);"
                 "v: param f32[50,16] grad; z = linear(x=n, w=v);"
                 "loss = cross_entropy(logits=z, targets=ids)",
                 &s);
    weft_context_options options = {
        .device = "reference", .ranks = 3, .strict = true, .trace = true};
    assert_ok(sketch_compile(&s, options, &p));
    assert_ok(sketch_execute(&s, &p, &outputs));
    assert_string_equal(trace_list(p.context, "comm", 0, NULL),
                        "all_reduce all_reduce all_reduce all_reduce all_reduce ");
    sketch_plan_release(&p);
    sketch_release(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(tokens_stay_on_their_ranks)};
    return RUN_TABLE(cases, behaves_as_specified) + cmocka_run_group_tests(tests, NULL, NULL);
}
