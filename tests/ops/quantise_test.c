/* The operators that bring attention's operands to 8 bits. Every device gives the same bits. */
#include "graph/ops/quantise.h"
#include "tests/support/fp8_codes.h"
#include "tests/support/simulator.h"
#include "tests/support/sketch.h"

#include <math.h>
#include <string.h>

typedef struct exact_case {
    const char *name, *graph;
    int ranks;
    const char *expected; /* The first output's elements, or null for the reference's. */
} exact_case;

#define SCALES "s: f32[5] = 0.01,0.003,1,0.0001,1;"
#define PACKED "n: i32[4] = 0,37,37,75; at: i32[4] = 0,41,43,90; m: bool[S=93];"
#define HIDING "lengths=n, starts=at, mask=m, layout=thd"
/* Wide enough that some elements of most blocks underflow. */
#define SPREAD(dims)                       \
    "a: f32" dims " spread 4; b: f32" dims \
    "; e = mul(a=a, b=a); f = mul(a=e, b=e); x = mul(a=f, b=b);"

static const exact_case cases[] = {
    {"amax of shown tokens",
     "x: bf16[S=6,1,1] = 1,-3,99,-inf,nan,77; n: i32[3] = 0,2,4; at: i32[3] = 0,3,5; o: f32[5] = 9;"
     "y = amax(x=x, lengths=n, starts=at, others=o, entries=6, layout=thd)",
     4, "9 3 3 9 9"},
    {"amax under a mask",
     "x: bf16[S=3,2,1,1] = 1,-2,30,4,5,60; m: bool[2,S=3] = 1,0,1,1,1,0; y = amax(x=x, mask=m, "
     "entries=1, layout=sbhd)",
     2, "5 0 0 0 0"},
    {"amax of nothing", "x: bf16[2,S=0,1,1]; y = amax(x=x, entries=1)", 2, "0 0 0 0 0"},
    {"amax of many blocks", "x: bf16[3,S=301,2,24]; y = amax(x=x, entries=16)", 1},
    {"scales", "a: f32[5] = 896,0,448,28672,100; y = fp8_scales(amax=a, terms=0.01)", 1,
     "2 1 1 0.5 4"},
    {"extreme scales", "a: f32[5] = 1e-37,3e38,3e38,3e38,0; y = fp8_scales(amax=a, terms=64)", 1},
    {"saturation and overflow",
     "x: bf16[1,6,1,1] = 449,-1e30,inf,nan,17,19;" SCALES "y = quantise(x=x, scales=s, entry=2)", 1,
     "448 -448 nan nan 16 20"},
    {"packed e4m3",
     "x: f16[S=93,2,24];" PACKED SCALES "y = quantise(x=x, scales=s, entry=1, " HIDING ")", 3},
    {"e5m2, gathered and widened",
     "x: bf16[1,S=7,3,5];" SCALES "c = quantise(x=x, scales=s, entry=3);"
     "g = slice(x=c, axis=1, start=2); y = cast(x=g, dtype=f32)",
     3},
    {"e5m2 in a sum",
     "x: bf16[1,2,1,16] = 1.1,-0.3; w: bf16[1,2,1,16] = 2; s: f32[5] = 1;"
     "c = quantise(x=x, scales=s, entry=3); y = sum(x0=w, x1=c, reduced=8)",
     1, "11 11"},
    {"blocks of channels", SPREAD("[2,S=9,2,70]") "y = quantise_blocks(x=x, dtype=bf16)", 2},
    {"a block has its own scale",
     "x: f32[1,1,2,2] = 448,0.0009,1,0.0009; y = quantise_blocks(x=x, dtype=bf16)", 1,
     "448 0 1 0.00091552734375"},
    {"blocks of packed tokens",
     SPREAD("[S=93,2,12]") PACKED "y = quantise_blocks(x=x, dtype=bf16, along_tokens=true, " HIDING
                                  ")",
     3},
    {"blocks of strided tokens",
     SPREAD("[S=70,2,1,4]") "y = quantise_blocks(x=x, dtype=bf16, along_tokens=true, layout=sbhd)",
     1},
    {"sequences and padding share no block",
     "x: f16[6,1,1] = 65504,0.0009765625,nan,0.0009765625,1,60000; n: i32[3] = 0,2,4; at: i32[3] = "
     "0,3,5;"
     "y = quantise_blocks(x=x, lengths=n, starts=at, layout=thd, along_tokens=true, dtype=f16)",
     1, "61440 0 0 0.0009765625 1 0"},
};

static double element(const weft_tensor *tensor, int64_t index) {
    return weft_load(weft_dtype_from_dlpack(tensor->tensor.dtype), tensor->tensor.data, index);
}

static void assert_element(const weft_tensor *tensor, int64_t index, double due) {
    double got = element(tensor, index);
    if (got != due && !(isnan(got) && isnan(due)))
        fail_msg("%s[%lld] is %.9g, expected %.9g", tensor->name, (long long)index, got, due);
}

static void gives_exact_results(void **state) {
    const exact_case *row = *state;
    if (!ranks_available(row->ranks))
        skip();
    sketch s;
    tensor_list got, expected;
    sketch_parse(row->graph, &s);
    static const char *const fusion = "fuse-elementwise"; /* It would move roundings. */
    weft_context_options options = {
        .ranks = row->ranks, .strict = true, .disabled_passes = &fusion, .disabled_pass_count = 1};
    assert_ok(sketch_run(&s, options, &got));
    options.device = "reference";
    assert_ok(sketch_run(&s, options, &expected));
    weft_type type;
    assert_ok(weft_type_of_tensor(&got.items[0].tensor, &type));
    char *text = (char *)row->expected;
    for (int64_t i = 0; i < weft_elements(&type); i++)
        assert_element(got.items, i, text ? strtod(text, &text) : element(expected.items, i));
    sketch_release(&s);
}

/* Every finite bf16, which includes each tie between two codes. */
static void check_every_value(void) {
    enum { VALUES = 1 << 16 };
    sketch s;
    tensor_list got;
    sketch_parse("x: bf16[1,64,8,128] = 0; s: f32[5] = 1;"
                 "a = quantise(x=x, scales=s, entry=0); b = quantise(x=x, scales=s, entry=3)",
                 &s);
    uint16_t *x = s.inputs.items[0].tensor.data;
    for (int i = 0; i < VALUES; i++)
        x[i] = (uint16_t)i;
    assert_ok(sketch_run(&s, (weft_context_options){.strict = true}, &got));
    for (int i = 0; i < VALUES; i++) {
        double value = element(s.inputs.items, i);
        assert_element(&got.items[0], i, isfinite(value) ? nearest_code(WEFT_F8E4M3, value) : NAN);
        assert_element(&got.items[1], i, isfinite(value) ? nearest_code(WEFT_F8E5M2, value) : NAN);
    }
    sketch_release(&s);
}

static void each_value_gets_the_nearest_code(void **state) {
    (void)state;
    const gpusim_api *simulator = test_simulator();
    if (!simulator) {
        check_every_value();
        return;
    }
    static const char *const cards[] = {"80", "89"}; /* Without an instruction for it, and with. */
    for (size_t i = 0; i < WEFT_COUNT(cards); i++) {
        assert_true(simulator->set("ARCH", cards[i]));
        check_every_value();
    }
    assert_true(simulator->set("ARCH", NULL));
}

static void a_history_lasts_1024_runs(void **state) {
    (void)state;
    sketch s;
    sketch_plan p;
    tensor_list got;
    sketch_parse(
        "a: f32[5] = 1,8,3,4,5; h: state f32[2,1024]; _,y = delay_amax(history=h, amax=a, first=1)",
        &s);
    assert_ok(sketch_compile(&s, (weft_context_options){.strict = true}, &p));
    float *amax = s.inputs.items[0].tensor.data;
    s.inputs.count = 1; /* The state starts as zeros, and is then kept. */
    for (int run = 0; run <= WEFT_AMAX_HISTORY + 1; run++) {
        amax[0] = (float)run;
        amax[1] = run ? 2 : 8;
        amax[2] = (float)(3 + run);
        assert_ok(sketch_execute(&s, &p, &got));
        assert_element(got.items, 0, run);
        assert_element(got.items, 1, run <= WEFT_AMAX_HISTORY ? 8 : 2);
        assert_element(got.items, 2, run ? 2 + run : 3);
        assert_element(got.items, 3, 4);
    }
    sketch_plan_release(&p);
    sketch_release(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_value_gets_the_nearest_code),
                                       cmocka_unit_test(a_history_lasts_1024_runs)};
    return RUN_TABLE(cases, gives_exact_results) + cmocka_run_group_tests(tests, NULL, NULL);
}
