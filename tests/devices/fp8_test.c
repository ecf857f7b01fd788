/* FP8 attention against a calculation of its own, and the history of the recipe `delayed`. */
#include "graph/type.h"
#include "tests/support/fp8_codes.h"
#include "tests/support/sketch.h"
#include "tests/support/trace_reader.h"

#include <math.h>
#include <string.h>
#include <weft/autograd.h>

enum { TOKENS = 70, WIDTH = 32, BLOCK = 32, ELEMENTS = TOKENS * WIDTH };
enum { Q, K, V, DOUT, TENSORS }; /* The results in these places are dq, dk, dv and out. */

static const char *const input_names[] = {"q", "k", "v", "grad.o"};
static const char *const result_names[] = {"grad.q", "grad.k", "grad.v", "o"};

typedef struct tensors {
    double of[TENSORS][ELEMENTS];
} tensors;

/* What the calculation rounds. */
typedef struct recipe {
    bool forward, backward, blocks;
    double amax[TENSORS]; /* Unless by blocks. */
} recipe;

static const char *one_head(const char *attributes) {
    return text_of(
        "q: f32[1,S=70,1,32] grad; k: f32[1,S=70,1,32] grad; v: f32[1,S=70,1,32] spread 30 grad;"
        "o = attention(q=q, k=k, v=v, causal=true, scale=0.25, %s);"
        "seed o: f32[1,70,1,32] spread 0.0001",
        attributes);
}

static float *floats_of(const sketch *s, int tensor) {
    return tensor_list_get(&s->inputs, input_names[tensor])->data;
}

static double amax_of(const float *x, int64_t step, int64_t count) {
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, fabsf(x[i * step]));
    return largest;
}

static void measure(const sketch *s, recipe *r) {
    for (int t = 0; t < TENSORS; t++)
        r->amax[t] = fmax(r->amax[t], amax_of(floats_of(s, t), 1, ELEMENTS));
}

static double rounded_operand(const recipe *r, int t, const float *x, int64_t at) {
    if (!(t == DOUT ? r->backward : r->forward))
        return x[at];
    if (!r->blocks) {
        double scale = r->amax[t] / (t == DOUT ? 57344 : 448);
        return scale * nearest_code(t == DOUT ? WEFT_F8E5M2 : WEFT_F8E4M3, x[at] / scale);
    }
    int64_t first = at / WIDTH / BLOCK * BLOCK;
    double amax =
        t == V ? amax_of(x + first * WIDTH + at % WIDTH, WIDTH, weft_min(BLOCK, TOKENS - first))
               : amax_of(x + at - at % WIDTH, 1, WIDTH);
    double scale = exp2(ceil(log2(amax / 448)));
    return scale * nearest_code(WEFT_F8E4M3, x[at] / scale);
}

static double rounded_p(bool rounds, double p) {
    return rounds ? nearest_code(WEFT_F8E4M3, 256 * p) / 256 : p;
}

static double rounded_ds(const recipe *r, double ds) {
    if (!r->backward || ds == 0)
        return ds;
    double least = r->blocks ? fabs(ds) / 448 : WIDTH * r->amax[DOUT] * r->amax[V] / 57344;
    double scale = exp2(ceil(log2(least)));
    return scale * nearest_code(r->blocks ? WEFT_F8E4M3 : WEFT_F8E5M2, ds / scale);
}

static double dot(const double *a, const double *b) {
    double sum = 0;
    for (int c = 0; c < WIDTH; c++)
        sum += a[c] * b[c];
    return sum;
}

static void add_row(double *to, double factor, const double *row) {
    for (int c = 0; c < WIDTH; c++)
        to[c] += factor * row[c];
}

static void calculate_row(const recipe *r, const tensors *x, int64_t i, tensors *y) {
    const double *q = x->of[Q] + i * WIDTH, *dout = x->of[DOUT] + i * WIDTH;
    double weights[TOKENS] = {0}, largest = 0, total = 0, *out = y->of[DOUT] + i * WIDTH;
    for (int64_t j = 0; j <= i; j++) {
        weights[j] = exp(0.25 * dot(q, x->of[K] + j * WIDTH));
        largest = fmax(largest, weights[j]);
        total += weights[j];
    }
    double power = exp2(ceil(log2(largest)));
    for (int64_t j = 0; j <= i; j++)
        add_row(out, rounded_p(r->forward, weights[j] / power) * power / total,
                x->of[V] + j * WIDTH);
    for (int64_t j = 0; j <= i; j++) {
        double p = weights[j] / total;
        double ds = rounded_ds(r, p * (dot(dout, x->of[V] + j * WIDTH) - dot(dout, out)));
        add_row(y->of[Q] + i * WIDTH, 0.25 * ds, x->of[K] + j * WIDTH);
        add_row(y->of[K] + j * WIDTH, 0.25 * ds, q);
        add_row(y->of[V] + j * WIDTH, rounded_p(r->backward, p), dout);
    }
}

static double distance(const tensor_list *got, const tensors *due, int t) {
    const float *result = tensor_list_get(got, result_names[t])->data;
    double error = 0, size = 0;
    for (int i = 0; i < ELEMENTS; i++) {
        error += pow(result[i] - due->of[t][i], 2);
        size += pow(due->of[t][i], 2);
    }
    return sqrt(error / size);
}

/* Leaving out any one rounding moves a result by 2e-2 or more. The limit has room for the few
 * weights that f32 puts on the other side of a tie. */
static const double AGREES = 5e-3;

static void assert_distances(const sketch *s, const tensor_list *got, const recipe *r, double least,
                             double most) {
    static tensors x, y;
    memset(&y, 0, sizeof y);
    for (int t = 0; t < TENSORS; t++)
        for (int i = 0; i < ELEMENTS; i++)
            x.of[t][i] = rounded_operand(r, t, floats_of(s, t), i);
    for (int i = 0; i < TOKENS; i++)
        calculate_row(r, &x, i, &y);
    for (int t = 0; t < TENSORS; t++) {
        double apart = distance(got, &y, t);
        if (!(apart >= least && apart <= most))
            fail_msg("%s is off by %.3g, not by %g to %g", result_names[t], apart, least, most);
    }
}

typedef struct recipe_case {
    const char *name, *attributes;
    recipe rounds;
    int ranks;
    const char *mode;
} recipe_case;

static const recipe_case recipes[] = {
    {"current", "fp8=current", {true, true}, 1},
    {"current in a ring", "fp8=current", {true, true}, 3, "ring"},
    {"current, forward only", "fp8=current, fp8_backward=false", {true}, 2, "a2a"},
    {"mxfp8", "fp8=mxfp8", {true, true, true}, 1},
    {"mxfp8, forward only", "fp8=mxfp8, fp8_backward=false", {true, false, true}, 2, "head-tail"},
};

static void rounds_as_the_recipe_says(void **state) {
    const recipe_case *row = *state;
    if (!ranks_available(row->ranks))
        skip();
    sketch s;
    tensor_list got;
    recipe r = row->rounds;
    sketch_parse(one_head(row->attributes), &s);
    measure(&s, &r);
    weft_context_options options = {.ranks = row->ranks, .cp_mode = row->mode, .strict = true};
    assert_ok(sketch_run(&s, options, &got));
    assert_distances(&s, &got, &r, 0, AGREES);
    assert_distances(&s, &got, &(recipe){0}, 2e-2, 0.15);
    sketch_release(&s);
}

static void multiply_inputs(const sketch *s, float factor) {
    for (size_t i = 0; i < s->inputs.count; i++)
        for (size_t at = 0; at < weft_tensor_bytes(&s->inputs.items[i].tensor) / sizeof(float);
             at++)
            ((float *)s->inputs.items[i].tensor.data)[at] *= factor;
}

/* The second run has room to spare, the third saturates, and the fourth has learnt from it. */
static void delayed_scales_come_from_earlier_runs(void **state) {
    (void)state;
    static const float factors[] = {1, 0.7F, 2.3F, 0.9F};
    sketch s;
    sketch_plan p;
    tensor_list got;
    recipe history = {true, true};
    sketch_parse(one_head("fp8=delayed"), &s);
    weft_context_options options = {
        .ranks = ranks_available(2) ? 2 : 1, .cp_mode = "ring", .strict = true};
    assert_ok(sketch_compile(&s, options, &p));
    measure(&s, &history);
    for (size_t run = 0; run < WEFT_COUNT(factors); run++) {
        recipe current = {true, true};
        multiply_inputs(&s, factors[run]);
        measure(&s, &current);
        assert_ok(sketch_execute(&s, &p, &got));
        assert_distances(&s, &got, &history, 0, AGREES);
        assert_distances(&s, &got, &current, run ? 2e-2 : 0, run ? 1 : AGREES);
        measure(&s, &history);
    }
    sketch_plan_release(&p);
    sketch_release(&s);
}

typedef struct history_case {
    const char *name, *fault;
    bool recompute, verify, in_phases;
} history_case;

static const history_case histories[] = {
    {"recompute", .recompute = true},
    {"--verify-passes", .verify = true},
    {"a rollback that compiles again", "kernel:fuse-elementwise"},
    {"separate forward and backward calls", .in_phases = true},
};

static void run_in_phases(const sketch *s, const sketch_plan *p, const tensor_list *outputs) {
    weft_saved *saved = NULL;
    const weft_tensor *seed = &s->inputs.items[s->inputs.count - 1];
    assert_ok(weft_plan_forward(p->plan, s->inputs.items, s->inputs.count - 1, outputs->items, 1,
                                &saved));
    assert_ok(
        weft_plan_backward(p->plan, saved, seed, 1, outputs->items + 1, outputs->count - 1, 0));
    weft_saved_destroy(saved);
}

static void the_history_is_the_same(void **state) {
    const history_case *row = *state;
    sketch s;
    sketch_plan plain, varied;
    sketch_parse(
        "x: f32[1,S=20,1,32] grad; u: f32[1,S=20,1,32]; @layers.0.attention; q = add(a=x, b=u);"
        "o = attention(q=q, k=x, v=u, causal=true, fp8=delayed); @layers.1.attention; k = add(a=o, "
        "b=u);"
        "y = attention(q=o, k=k, v=k, causal=true, fp8=delayed)",
        &s);
    weft_context_options options = {
        .ranks = ranks_available(2) ? 2 : 1, .cp_mode = "ring", .strict = true};
    assert_ok(sketch_compile(&s, options, &plain));
    s.recompute = row->recompute;
    options.verify_passes = row->verify;
    options.strict = !row->fault;
    options.trace = true;
    setenv("WEFT_FAULT", row->fault ? row->fault : "", 1);
    assert_ok(sketch_compile(&s, options, &varied));
    unsetenv("WEFT_FAULT");
    assert_contains(trace_list(varied.context, "pass", 0, "status"),
                    row->fault       ? "fuse-elementwise:rolled_back"
                    : row->recompute ? "recompute:committed quantise-attention:committed"
                                     : "quantise-attention:committed");
    for (int run = 0; run < 3; run++) {
        tensor_list expected, got;
        assert_ok(sketch_execute(&s, &plain, &expected));
        if (row->in_phases) {
            got = expected;
            for (size_t i = 0; i < got.count; i++)
                got.items[i].tensor.data =
                    weft_arena_alloc(&s.arena, weft_tensor_bytes(&got.items[i].tensor));
            run_in_phases(&s, &varied, &got);
        } else {
            assert_ok(sketch_execute(&s, &varied, &got));
        }
        assert_outputs_identical(&got, &expected);
        multiply_inputs(&s, run ? 0.6F : 1.3F);
    }
    sketch_plan_release(&plain);
    sketch_plan_release(&varied);
    sketch_release(&s);
}

static void fill_row(const sketch *s, const char *name, int64_t row, float value) {
    const DLTensor *tensor = tensor_list_get(&s->inputs, name);
    int64_t width = (int64_t)(weft_tensor_bytes(tensor) / sizeof(float)) / tensor->shape[0];
    for (int64_t i = 0; i < width; i++)
        ((float *)tensor->data)[row * width + i] = value;
}

/* Rows 5, 6 and 11 are padding, and the mask hides key 8. */
static void hidden_rows_change_no_bit(void **state) {
    sketch s;
    sketch_plan p;
    tensor_list clean, dirty;
    sketch_parse(
        text_of(
            "q: f32[S=12,1,32] grad; k: f32[S=12,1,32] grad; v: f32[S=12,1,32] grad;"
            "n: i32[3] = 0,5,9; at: i32[3] = 0,7,11; m: bool[S=12] = 1,1,1,1,1,1,1,1,0;"
            "o,lse = attention(q=q, k=k, v=v, key_mask=m, cu_seqlens_q=n, cu_seqlens_q_padded=at,"
            "layout=thd, fp8=%s)",
            (const char *)*state),
        &s);
    assert_ok(sketch_compile(
        &s, (weft_context_options){.ranks = ranks_available(2) ? 2 : 1, .strict = true}, &p));
    assert_ok(sketch_execute(&s, &p, &clean));
    static const char *const names[] = {"k", "v", "q", "grad.o", "grad.lse"};
    for (size_t i = 0; i < WEFT_COUNT(names); i++) {
        fill_row(&s, names[i], 5, 1e20F);
        fill_row(&s, names[i], 6, NAN);
        fill_row(&s, names[i], 11, -1e20F);
    }
    fill_row(&s, "k", 8, 1e20F);
    fill_row(&s, "v", 8, 1e20F);
    assert_ok(sketch_execute(&s, &p, &dirty));
    assert_outputs_identical(&dirty, &clean);
    sketch_plan_release(&p);
    sketch_release(&s);
}

static void nothing_stands_in_for_the_pass(void **state) {
    (void)state;
    static const char *const pass = "quantise-attention";
    sketch s;
    tensor_list got;
    sketch_parse(one_head("fp8=current"), &s);
    weft_context_options disabled = {.disabled_passes = &pass, .disabled_pass_count = 1};
    assert_error(sketch_run(&s, disabled, &got), WEFT_E_INVALID, "cannot be disabled");
    setenv("WEFT_FAULT", "rewrite:quantise-attention", 1);
    assert_error(sketch_run(&s, (weft_context_options){0}, &got), WEFT_E_COMPILE,
                 "nothing can replace it");
    setenv("WEFT_FAULT", "values:quantise-attention", 1);
    assert_error(sketch_run(&s, (weft_context_options){.verify_passes = true}, &got),
                 WEFT_E_COMPILE, "changed the values");
    unsetenv("WEFT_FAULT");
    sketch_release(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(delayed_scales_come_from_earlier_runs),
        cmocka_unit_test_prestate(hidden_rows_change_no_bit, "current"),
        cmocka_unit_test_prestate(hidden_rows_change_no_bit, "mxfp8"),
        cmocka_unit_test(nothing_stands_in_for_the_pass),
    };
    int failures = RUN_TABLE(recipes, rounds_as_the_recipe_says);
    failures += RUN_TABLE(histories, the_history_is_the_same);
    return failures + cmocka_run_group_tests(tests, NULL, NULL);
}
