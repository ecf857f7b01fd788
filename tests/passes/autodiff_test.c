/* What autodiff builds, apart from the values, which tests/graph/derivatives_test.c checks. */
#include "tests/support/sketch.h"
#include "tests/support/trace_reader.h"

#include <string.h>

/* The first rank's events of one category, in a run on the reference. */
static const char *events_of(const char *graph, int ranks, const char *category, const char *arg) {
    sketch s;
    sketch_plan p;
    tensor_list outputs;
    sketch_parse(graph, &s);
    weft_context_options options = {
        .device = "reference", .ranks = ranks, .trace = true, .strict = true};
    assert_ok(sketch_compile(&s, options, &p));
    assert_ok(sketch_execute(&s, &p, &outputs));
    const char *events = trace_list(p.context, category, 0, arg);
    sketch_plan_release(&p);
    sketch_release(&s);
    return events;
}

static void token_wise_gradients_stay_sharded(void **state) {
    (void)state;
    const char *graph =
        "x: bf16[2,S=9,16] grad; at: i32[S=9] in 0..9; gain: bf16[8] grad; idle: bf16[2,S=9] grad;"
        "blocks: f32[2,S=9,2]; l: f32[2,S=9,2] grad; g = glu(x=x); m = mul(a=g, b=gain);"
        "part = slice(x=x, start=2, end=10); j = concat(a=m, b=part); c = cast(x=j, scale=blocks, "
        "dtype=f32);"
        "h = reshape(x=c, shape=[2,S,2,8]); r = rope(x=h, positions=at); a = activation(x=h, "
        "function=gelu);"
        "z = mul(a=l, b=l); o,lse = attention_merge(out_a=r, lse_a=l, out_b=a, lse_b=z)";
    /* The one for the gain, which all tokens share. */
    assert_string_equal(events_of(graph, 3, "comm", NULL), "all_reduce ");
}

static void a_shared_weight_is_reduced_once(void **state) {
    (void)state;
    const char *graph =
        "ids: i32[S=9] in 0..8; w: param bf16[8,8] grad; e = embedding(ids=ids, table=w);"
        "h = linear(x=e, w=w); y = linear(x=h, w=w)";
    assert_string_equal(events_of(graph, 3, "comm", NULL), "all_reduce ");
}

static void slices_that_tile_are_only_joined(void **state) {
    (void)state;
    const char *graph = "x: f32[1,5,1,12] grad; q = slice(x=x, end=4); v = slice(x=x, start=8);"
                        "k = slice(x=x, start=4, end=8); y = attention(q=q, k=k, v=v)";
    assert_contains(events_of(graph, 1, "kernel", "node"),
                    "attention_backward:y.backward concat:x.backward concat:x.backward ");
    assert_null(strstr(events_of(graph, 1, "kernel", NULL), "zeros"));
}

static void an_output_without_a_seed_costs_nothing(void **state) {
    (void)state;
    assert_string_equal(
        events_of("x: f32[3,4] grad; y = glu(x=x); seed y: none", 1, "kernel", NULL), "glu zeros ");
}

static void without_inputs_every_float_output_has_a_seed(void **state) {
    (void)state;
    sketch s;
    tensor_list outputs;
    sketch_plan p;
    sketch_parse("x: f32[4] grad; n!: i32[2]; a = glu(x=x); b = add(a=x, b=x); seed b: none", &s);
    size_t count = s.inputs.count;
    s.inputs.count = 0;
    assert_ok(sketch_compile(&s, (weft_context_options){.device = "reference"}, &p));
    s.inputs.count = count;
    assert_error(sketch_execute(&s, &p, &outputs), WEFT_E_NOT_FOUND, "input \"grad.b\" is missing");
    sketch_plan_release(&p);
    sketch_release(&s);
}

/* The keys' bias moves all of a row's logits alike, so its gradient is nothing but roundings. */
static const char layer[] =
    "x: f32[1,S=9,16] grad; w: param f32[16,16] spread 0.3 grad; b: param f32[16] grad;"
    "p = linear(x=x, w=w, bias=b); k = reshape(x=p, shape=[1,S,2,8]); q = reshape(x=x, "
    "shape=[1,S,2,8]);"
    "y = attention(q=q, k=k, v=q, causal=true)";

static void verified_passes_accept_gradients(void **state) {
    (void)state;
    sketch s;
    tensor_list outputs;
    sketch_parse(layer, &s);
    weft_context_options options = {
        .device = "reference", .ranks = 3, .strict = true, .verify_passes = true};
    assert_ok(sketch_run(&s, options, &outputs));
    setenv("WEFT_FAULT", "values:simplify-backward", 1);
    assert_error(sketch_run(&s, options, &outputs), WEFT_E_COMPILE, "changed the values");
    unsetenv("WEFT_FAULT");
    sketch_release(&s);
}

static void the_pass_is_never_skipped(void **state) {
    (void)state;
    static const char *const pass = "autodiff";
    sketch s;
    tensor_list outputs;
    sketch_parse(layer, &s);
    weft_context_options options = {.device = "reference"};
    setenv("WEFT_FAULT", "rewrite:autodiff", 1);
    assert_error(sketch_run(&s, options, &outputs), WEFT_E_COMPILE, "nothing can replace it");
    unsetenv("WEFT_FAULT");
    options.disabled_passes = &pass;
    options.disabled_pass_count = 1;
    assert_error(sketch_run(&s, options, &outputs), WEFT_E_INVALID, "cannot be disabled");
    sketch_release(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(token_wise_gradients_stay_sharded),
        cmocka_unit_test(a_shared_weight_is_reduced_once),
        cmocka_unit_test(slices_that_tile_are_only_joined),
        cmocka_unit_test(an_output_without_a_seed_costs_nothing),
        cmocka_unit_test(without_inputs_every_float_output_has_a_seed),
        cmocka_unit_test(verified_passes_accept_gradients),
        cmocka_unit_test(the_pass_is_never_skipped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
