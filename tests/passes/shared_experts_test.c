/* What ranks hold, send and compute when they share the experts out, whichever passes have run. */
#include "tests/support/sketch.h"
#include "tests/support/trace_reader.h"

#include <stdlib.h>
#include <string.h>
#include <weft/check.h>

enum { RANKS = 4, TOKENS = 16, TOP_K = 4, EXPERTS = 8, WIDTH = 32, HIDDEN = 64 };
enum { EXPERT_FLOATS = 3 * WIDTH * HIDDEN + WIDTH, EXPERT_FLOPS = 2 * 3 * WIDTH * HIDDEN };

/* `tokens` is a dim, `grad` follows every float source, and `mark` each weight. */
static const char *layer(const char *tokens, const char *grad, const char *mark) {
    return text_of(
        "x: f32[%1$s,32]%2$s; l: f32[%1$s,8]%2$s; u: param f32[8,128,32] spread 0.2%2$s%3$s;"
        "d: param f32[8,32,64] spread 0.2%2$s%3$s; b: param f32[8,32]%2$s%3$s; @layers.0.experts;"
        "z = activation(x=x, function=silu);"
        "i,g = moe_route(logits=l, top_k=4); p,c,r = moe_permute(x=z, indices=i, experts=8);"
        "h = grouped_matmul(x=p, w=u, counts=c); f = glu(x=h);"
        "o = grouped_matmul(x=f, w=d, counts=c, bias=b); y = moe_unpermute(x=o, rows=r, weights=g)",
        tokens, grad, mark);
}

/* What a rank sends to gather or scatter one number for each token. */
enum { COLUMN = (RANKS - 1) * TOKENS / RANKS * 4, ROW_COLUMN = TOP_K * COLUMN };
enum {
    FORWARD = (2 * WIDTH + 2 * TOP_K) * COLUMN,
    BACKWARD = (2 * WIDTH + TOP_K) * COLUMN,
    DECODE = 2 * WIDTH * COLUMN,
    /* Both products' rows are all-reduced. */
    AS_WRITTEN = (WIDTH + TOP_K) * COLUMN + 2 * (2 * HIDDEN + WIDTH) * ROW_COLUMN,
};

typedef struct sharing_case {
    const char *name;
    int sent_bytes;
    bool gradients, recompute, decodes, marked;
    size_t disabled; /* How many of fuse-moe and local-experts. */
    const char *fault;
} sharing_case;

static const sharing_case cases[] = {
    {"fused", FORWARD},
    {"marked weights need no option", FORWARD, .marked = true},
    {"unfused", FORWARD, .disabled = 1},
    {"as written", AS_WRITTEN, .disabled = 2},
    {"marked, as written", AS_WRITTEN, .marked = true, .disabled = 2},
    {"a decode step is one reduction", DECODE, .decodes = true},
    {"gradients of weights are not sent", FORWARD + BACKWARD, .gradients = true},
    {"nor are they when unfused", FORWARD + BACKWARD, .gradients = true, .disabled = 1},
    {"recomputing gathers the tokens again", FORWARD + BACKWARD + WIDTH *COLUMN, .gradients = true,
     .recompute = true},
    {"fuse-moe fails", FORWARD, .fault = "rewrite:fuse-moe"},
    {"its kernels fail", FORWARD + BACKWARD, .gradients = true, .fault = "kernel:fuse-moe"},
    {"local-experts fails too", AS_WRITTEN, .disabled = 1, .fault = "kernel:local-experts"},
    {"context-parallel falls back", FORWARD, .fault = "rewrite:context-parallel"},
};

/* The bytes sent are exact, and leave no room for a weight or its gradient. */
static void weights_stay_apart(void **state) {
    static const char *const passes[] = {"fuse-moe", "local-experts"};
    const sharing_case *row = *state;
    sketch s;
    sketch_plan p;
    tensor_list expected, got;
    sketch_parse(layer(row->decodes ? "16" : "S=16", row->gradients ? " grad" : "",
                       row->marked ? " share experts" : ""),
                 &s);
    s.recompute = row->recompute;
    assert_ok(sketch_run_plainly(&s, &expected));
    if (row->fault)
        setenv("WEFT_FAULT", row->fault, 1);
    weft_context_options options = {.ranks = RANKS,
                                    .expert_parallel = !row->marked,
                                    .strict = !row->fault,
                                    .verify_passes = true,
                                    .trace = true,
                                    .disabled_passes = passes,
                                    .disabled_pass_count = row->disabled};
    weft_status status = sketch_compile(&s, options, &p);
    unsetenv("WEFT_FAULT");
    assert_ok(status);
    assert_int_equal(strstr(trace_list(p.context, "pass", 0, "status"), "rolled_back") != NULL,
                     row->fault != NULL);
    assert_ok(sketch_execute(&s, &p, &got));
    assert_outputs_match(&s, &got, &expected, false);
    for (int rank = 0; rank < RANKS; rank++) {
        assert_int_equal(sketch_usage(&p, rank).weight_bytes, EXPERTS / RANKS * EXPERT_FLOATS * 4);
        assert_int_equal(sketch_usage(&p, rank).sent_bytes, row->sent_bytes);
        assert_int_equal(trace_total(p.context, "comm", rank, "bytes"), row->sent_bytes);
    }
    sketch_plan_release(&p);
    sketch_release(&s);
}

static weft_plan_usage usage_on(int ranks, int rank, const char *graph) {
    sketch s;
    sketch_parse(graph, &s);
    weft_context_options options = {.ranks = ranks, .expert_parallel = true};
    weft_plan_usage usage = sketch_measure(&s, options, rank);
    sketch_release(&s);
    return usage;
}

static void a_rank_is_charged_for_its_share(void **state) {
    (void)state;
    const char *graph = layer("S=16", "", "");
    int64_t share = (int64_t)TOKENS * TOP_K * EXPERT_FLOPS / RANKS;
    assert_in_range(usage_on(RANKS, 1, graph).flops, share, share + share / 50);
    assert_int_equal(usage_on(2 * EXPERTS, 0, graph).weight_bytes, 0);
    assert_int_equal(usage_on(2 * EXPERTS, 1, graph).weight_bytes, EXPERT_FLOATS * 4);
    assert_int_equal(usage_on(2 * EXPERTS, 1, graph).nodes, usage_on(2, 1, graph).nodes);
}

/* With one expert for each rank in place of four, the rows take a quarter of the room. */
static void rows_are_bounded_by_the_experts_held(void **state) {
    (void)state;
    enum { MANY = 1024, ROW_BYTES = MANY * HIDDEN * 4 };
    const char *graph = layer("S=1024", "", "");
    assert_in_range(usage_on(EXPERTS, 0, graph).activation_bytes, ROW_BYTES,
                    usage_on(2, 0, graph).activation_bytes - (int64_t)3 * ROW_BYTES);
}

static void a_check_agrees(void **state) {
    (void)state;
    sketch s;
    sketch_plan p;
    sketch_parse(layer("S=5", " grad", ""), &s);
    assert_ok(sketch_compile(&s, (weft_context_options){.ranks = 3, .expert_parallel = true}, &p));
    weft_compile_options options = {.size = sizeof options,
                                    .inputs = s.inputs.items,
                                    .input_count = s.inputs.count,
                                    .weights = p.weights,
                                    .gradients = true};
    weft_check_result result = {.size = sizeof result};
    assert_ok(weft_check(p.context, s.graph, &options, &result));
    assert_false(result.differs);
    assert_true(result.compared > 6); /* The outputs. */
    sketch_plan_release(&p);
    sketch_release(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rank_is_charged_for_its_share),
        cmocka_unit_test(rows_are_bounded_by_the_experts_held),
        cmocka_unit_test(a_check_agrees),
    };
    return RUN_TABLE(cases, weights_stay_apart) + cmocka_run_group_tests(tests, NULL, NULL);
}
