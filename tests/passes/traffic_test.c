/* What each mode sends, how evenly it shares the work, and what `auto` chooses. */
#include "passes/pass.h"
#include "tests/support/sketch.h"
#include "tests/support/trace_reader.h"

#include <string.h>

enum { MOST_RANKS = 8 };

/* Per rank, from the trace of one run. */
typedef struct totals {
    int64_t bytes[MOST_RANKS], flops[MOST_RANKS];
} totals;

static totals run_traced(const char *graph, int ranks, const char *mode) {
    sketch s;
    sketch_plan p;
    tensor_list got;
    totals t = {0};
    sketch_parse(graph, &s);
    weft_context_options options = {.ranks = ranks, .cp_mode = mode, .strict = true, .trace = true};
    assert_ok(sketch_compile(&s, options, &p));
    assert_ok(sketch_execute(&s, &p, &got));
    for (int rank = 0; rank < ranks; rank++) {
        t.bytes[rank] = trace_total(p.context, "comm", rank, "bytes");
        t.flops[rank] = trace_total(p.context, "kernel", rank, "flops");
    }
    sketch_plan_release(&p);
    sketch_release(&s);
    return t;
}

static const char *causal(const char *dtype, int tokens, int heads, const char *grad,
                          const char *window) {
    return text_of("q: %s[1,S=%d,%d,8]%s; k: %s[1,S=%d,%d,8]%s; v: %s[1,S=%d,%d,4]%s;"
                   "o = attention(q=q, k=k, v=v, causal=true%s)",
                   dtype, tokens, 2 * heads, grad, dtype, tokens, heads, grad, dtype, tokens, heads,
                   grad, window);
}

/* How many times a rank sends the global q and out, and the global k and v. `sums` counts their
 * partial gradients, which are f32. */
typedef struct traffic {
    double queries, keys, sums;
} traffic;

/* The table of docs/parallelism.md. */
static traffic due(weft_cp_mode mode, double n, bool backward) {
    double f = (n - 1) / n, a = 2, p = n / a;
    switch (mode) {
    case WEFT_CP_ALL_GATHER:
        return (traffic){0, f, backward ? f : 0};
    case WEFT_CP_HEAD_TAIL:
        return (traffic){1 / (2 * n), f, backward ? f : 0};
    case WEFT_CP_RING:
        return (traffic){0, f, backward ? 1 : 0};
    case WEFT_CP_A2A:
        return (traffic){f / n, f / n, 0};
    default:
        return (traffic){(a - 1) / (a * n), (p - 1) / n + (backward ? 0 : (a - 1) / (a * n)),
                         backward ? p / n : 0};
    }
}

static void check_traffic(weft_cp_mode mode, int ranks, weft_dtype dtype) {
    enum { TOKENS = 48, KV_HEADS = 12 };
    const char *name = weft_cp_mode_names[mode], *type = weft_dtype_name(dtype);
    totals forward = run_traced(causal(type, TOKENS, KV_HEADS, "", ""), ranks, name);
    totals both = run_traced(causal(type, TOKENS, KV_HEADS, " grad", ""), ranks, name);
    double size = (double)weft_dtype_size(dtype), keys = TOKENS * KV_HEADS * (8 + 4);
    double statistics = 2.0 * TOKENS * 2 * KV_HEADS * sizeof(float); /* lse and delta. */
    for (int backward = 0; backward < 2; backward++) {
        traffic t = due(mode, ranks, backward);
        double bytes = (t.queries * 2 * keys + t.keys * keys) * size +
                       t.sums * keys * sizeof(float) + backward * t.queries * statistics;
        for (int rank = 0; rank < ranks; rank++)
            assert_int_equal(backward ? both.bytes[rank] - forward.bytes[rank]
                                      : forward.bytes[rank],
                             (int64_t)(bytes + 0.5));
    }
}

static void each_mode_sends_what_the_manual_says(void **state) {
    (void)state;
    for (weft_cp_mode mode = WEFT_CP_ALL_GATHER; mode <= WEFT_CP_A2A_RING; mode++) {
        print_message("%s\n", weft_cp_mode_names[mode]);
        check_traffic(mode, 4, WEFT_F32);
        check_traffic(mode, 6, WEFT_BF16);
    }
}

/* The inputs are bf16. Besides the tensors, one all_reduce in each direction agrees on the amax. */
static void check_fp8_traffic(weft_cp_mode mode, const char *attributes) {
    enum { RANKS = 4, TOKENS = 48, KV_HEADS = 12, AMAX_BYTES = 2 * 5 * 4 * (RANKS - 1) / RANKS };
    const char *name = weft_cp_mode_names[mode];
    totals forward = run_traced(causal("bf16", TOKENS, KV_HEADS, "", attributes), RANKS, name);
    totals both = run_traced(causal("bf16", TOKENS, KV_HEADS, " grad", attributes), RANKS, name);
    double keys = TOKENS * KV_HEADS * (8 + 4), q = TOKENS * 2 * KV_HEADS * 8, out = q / 2;
    double statistics = 2.0 * TOKENS * 2 * KV_HEADS * sizeof(float);
    traffic t = due(mode, RANKS, false), back = due(mode, RANKS, true);
    double there = t.keys * keys + t.queries * (q + 2 * out);
    /* In a2a, what goes with the keys on the way back is their gradients, in bf16. */
    double again = back.keys * keys * (mode == WEFT_CP_A2A ? 2 : 1) +
                   back.sums * keys * sizeof(float) + back.queries * (2 * q + out + statistics);
    for (int rank = 0; rank < RANKS; rank++) {
        assert_int_equal(forward.bytes[rank], (int64_t)there + AMAX_BYTES);
        assert_int_equal(both.bytes[rank] - forward.bytes[rank], (int64_t)again + AMAX_BYTES);
    }
}

static void per_tensor_fp8_sends_a_byte_an_element(void **state) {
    (void)state;
    for (weft_cp_mode mode = WEFT_CP_ALL_GATHER; mode <= WEFT_CP_A2A_RING; mode++) {
        print_message("%s\n", weft_cp_mode_names[mode]);
        check_fp8_traffic(mode, ", fp8=current");
        check_fp8_traffic(mode, ", fp8=delayed");
    }
}

static void p4_a_window_sends_only_its_border(void **state) {
    (void)state;
    enum { RANKS = 4, LEFT = 5, TOKEN_BYTES = 2 * (8 + 4) * (int)sizeof(float) };
    for (weft_cp_mode mode = WEFT_CP_AUTO; mode <= WEFT_CP_A2A_RING; mode++) {
        const char *name = weft_cp_mode_names[mode];
        totals forward = run_traced(causal("f32", 64, 2, "", ", window=[5,0]"), RANKS, name);
        totals both = run_traced(causal("f32", 64, 2, " grad", ", window=[5,0]"), RANKS, name);
        int64_t all = 0, all_both = 0;
        for (int rank = 0; rank < RANKS; rank++) {
            all += forward.bytes[rank];
            all_both += both.bytes[rank];
        }
        /* There is a border wherever the next token is another rank's. */
        int borders = mode == WEFT_CP_HEAD_TAIL ? RANKS - 1 : 2 * (RANKS - 1);
        assert_int_equal(all, borders * LEFT * TOKEN_BYTES);
        assert_int_equal(all_both, 2 * all);
    }
}

static void eight_ranks_share_causal_work_evenly(void **state) {
    (void)state;
    for (weft_cp_mode mode = WEFT_CP_AUTO; mode <= WEFT_CP_A2A_RING; mode++) {
        totals t =
            run_traced(causal("f32", 64, 8, " grad", ""), MOST_RANKS, weft_cp_mode_names[mode]);
        int64_t all = 0;
        for (int rank = 0; rank < MOST_RANKS; rank++)
            all += t.flops[rank];
        for (int rank = 0; rank < MOST_RANKS; rank++)
            require((double)t.flops[rank] <= 1.05 * (double)all / MOST_RANKS);
    }
}

typedef struct choice_case {
    const char *name;
    int64_t tokens, heads, kv_heads, left;
    const char *note;
} choice_case;

static const choice_case choices[] = {
    {"few keys are gathered", 1024, 32, 1, -1, "(all-gather: estimated"},
    {"many KV heads are shared out", 4096, 64, 64, -1, "(a2a: estimated"},
    {"a long sequence with odd heads hides a ring's transfers", 262144, 3, 3, -1,
     "(ring: estimated"},
    {"a window needs only its border", 65536, 32, 8, 128, "(border: estimated"},
    {"keys that would fill the card are not gathered", 4194304, 32, 8, -1, "ms but too large"},
};

static void auto_says_why(void **state) {
    const choice_case *row = *state;
    weft_graph *graph = NULL;
    assert_ok(weft_graph_create(&graph));
    int64_t shape[] = {1, weft_graph_dim(graph, "S", true), row->heads, 128};
    weft_value q = weft_graph_input(graph, "q", WEFT_BF16, shape, 4);
    shape[2] = row->kv_heads;
    weft_value k = weft_graph_input(graph, "k", WEFT_BF16, shape, 4);
    weft_value v = weft_graph_input(graph, "v", WEFT_BF16, shape, 4);

    weft_graph_output(graph, "o",
                      WEFT_APPLY(graph, "attention", WEFT_IN("q", q), WEFT_IN("k", k),
                                 WEFT_IN("v", v), WEFT_FLAG("causal", true),
                                 WEFT_INTS("window", row->left, 0)));
    assert_ok(weft_graph_bind(graph, &row->tokens));
    weft_rates card = {3e14, 2.5e12, 2e11, 1.5e-5, 80e9};
    weft_transaction transaction = {.target = {.ranks = MOST_RANKS, .rates = card}};
    bool changed = false;
    char *text = NULL;
    assert_ok(weft_pass_run(&weft_pass_context_parallel, &transaction, &graph, &changed));
    assert_ok(weft_graph_dump(graph, WEFT_DUMP_TEXT, &text));
    assert_contains(text, row->note);
    free(text);
    weft_graph_destroy(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_mode_sends_what_the_manual_says),
        cmocka_unit_test(per_tensor_fp8_sends_a_byte_an_element),
        cmocka_unit_test(p4_a_window_sends_only_its_border),
        cmocka_unit_test(eight_ranks_share_causal_work_evenly),
    };
    return RUN_TABLE(choices, auto_says_why) + cmocka_run_group_tests(tests, NULL, NULL);
}
