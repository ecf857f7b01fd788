/* What fuse-moe and local-experts match, refuse and save. */
#include "tests/support/sketch.h"
#include "tests/support/trace_reader.h"

#include <stdlib.h>
#include <string.h>

#define INPUTS "x: f32[S=6,4]; g: f32[S=6,2]; i: i32[S=6,2] in 0..3; u: f32[3,8,4]; d: f32[3,4,4];"
#define PERMUTE INPUTS "p,c,r = moe_permute(x=x, indices=i, experts=3);"
#define UP "h = grouped_matmul(x=p, w=u, counts=c);"
#define GATE "f = glu(x=h);"
#define DOWN "o = grouped_matmul(x=f, w=d, counts=c);"
#define BACK "y = moe_unpermute(x=o, rows=r, weights=g);"
#define FUSED "moe_sort expert_matmul expert_matmul "
#define UNFUSED "moe_sort moe_spread expert_matmul glu expert_matmul moe_combine "

typedef struct layer_case {
    const char *name, *graph;
    const char *kernels;
    int gathered_bytes; /* If not -1 there are two ranks, and the first sends this much. */
    const char *fault;
} layer_case;

/* Of a rank's three tokens. */
enum { INDEX_BYTES = 3 * 2 * 4, TOKEN_BYTES = 3 * 4 * 4 };

static const layer_case cases[] = {
    {"a layer is a sort and two products", PERMUTE UP GATE DOWN BACK, FUSED, 0},
    {"a rollback gathers nothing", PERMUTE UP GATE DOWN BACK, UNFUSED, 0, "kernel:fuse-moe"},
    {"one rank's tables are the global ones",
     PERMUTE UP GATE DOWN BACK "all = identity(x=c); order = identity(x=r)", FUSED, -1},
    {"global tables need only the indices", PERMUTE UP GATE DOWN BACK "all = identity(x=c)",
     "moe_sort " FUSED, INDEX_BYTES},
    {"a product that is an output is kept",
     PERMUTE "h! = grouped_matmul(x=p, w=u, counts=c);" GATE DOWN BACK, UNFUSED, -1},
    {"permuted rows that are an output are kept",
     INPUTS "p!,c,r = moe_permute(x=x, indices=i, experts=3);" UP GATE DOWN BACK, UNFUSED, -1},
    {"another activation stays on its rank",
     PERMUTE
     "h = grouped_matmul(x=p, w=d, counts=c); f = activation(x=h, function=relu);" DOWN BACK,
     "moe_sort moe_spread expert_matmul activation expert_matmul moe_combine ", 0},
    {"other counts are no layer",
     PERMUTE UP GATE "k: i32[3] = 4; o = grouped_matmul(x=f, w=d, counts=k);" BACK,
     "moe_permute grouped_matmul glu grouped_matmul shard moe_unpermute ",
     INDEX_BYTES + TOKEN_BYTES},
    {"other rows are no layer",
     PERMUTE UP GATE DOWN "k: i32[S=6,2] in 0..12; y = moe_unpermute(x=o, rows=k, weights=g)",
     "moe_permute grouped_matmul glu grouped_matmul moe_unpermute ", INDEX_BYTES + TOKEN_BYTES},
    {"layers with the same choices share a sort",
     PERMUTE UP GATE DOWN BACK
     "p2,c2,r2 = moe_permute(x=y, indices=i, experts=3);"
     "h2 = grouped_matmul(x=p2, w=u, counts=c2); f2 = glu(x=h2);"
     "o2 = grouped_matmul(x=f2, w=d, counts=c2); y2 = moe_unpermute(x=o2, rows=r2, weights=g)",
     FUSED "expert_matmul expert_matmul ", 0},
};

static void leaves_these_nodes(void **state) {
    const layer_case *row = *state;
    sketch s;
    sketch_plan p;
    tensor_list expected, got;
    sketch_parse(row->graph, &s);
    assert_ok(sketch_run_plainly(&s, &expected));
    if (row->fault)
        setenv("WEFT_FAULT", row->fault, 1);
    weft_context_options options = {
        .ranks = row->gathered_bytes < 0 ? 1 : 2, .strict = !row->fault, .trace = true};
    weft_status status = sketch_compile(&s, options, &p);
    unsetenv("WEFT_FAULT");
    assert_ok(status);
    assert_ok(sketch_execute(&s, &p, &got));
    assert_outputs_match(&s, &got, &expected, false);
    assert_string_equal(trace_list(p.context, "kernel", 0, NULL), row->kernels);
    assert_int_equal(trace_total(p.context, "comm", 0, "bytes"),
                     row->gathered_bytes < 0 ? 0 : row->gathered_bytes);
    sketch_plan_release(&p);
    sketch_release(&s);
}

typedef struct expense {
    int64_t memory, traffic;
} expense;

static expense expense_of(int tokens, int width, int hidden, const char *grad, bool fused) {
    static const char *const pass = "fuse-moe";
    sketch s;
    sketch_plan p;
    tensor_list got;
    sketch_parse(text_of("x: f32[%1$d,%2$d]%4$s; g: f32[%1$d,2]%4$s; i: i32[%1$d,2] = 0,5,5,3;"
                         "u: param f32[8,%5$d,%2$d]%4$s; d: param f32[8,%2$d,%3$d]%4$s;"
                         "p,c,r = moe_permute(x=x, indices=i, experts=8);" UP GATE DOWN BACK,
                         tokens, width, hidden, grad, 2 * hidden),
                 &s);
    weft_context_options options = {
        .strict = true, .trace = true, .disabled_passes = &pass, .disabled_pass_count = !fused};
    assert_ok(sketch_compile(&s, options, &p));
    assert_ok(sketch_execute(&s, &p, &got));
    expense total = {sketch_usage(&p, 0).activation_bytes,
                     trace_total(p.context, "kernel", 0, "bytes")};
    sketch_plan_release(&p);
    sketch_release(&s);
    return total;
}

static void fusing_saves_memory_and_traffic(void **state) {
    (void)state;
    for (int variant = 0; variant < 4; variant++) {
        const char *grad = variant % 2 ? " grad" : "";
        int hidden = variant < 2 ? 8 : 56;
        expense fused = expense_of(300, 16, hidden, grad, true);
        expense plain = expense_of(300, 16, hidden, grad, false);
        assert_in_range(fused.memory, 0, plain.memory - 1);
        assert_in_range(fused.traffic, 0, plain.traffic - 1);
    }
}

static void one_token_reads_only_its_experts(void **state) {
    (void)state;
    enum { EXPERT_BYTES = 3 * 64 * 64 * 4 };
    assert_in_range(expense_of(1, 64, 64, "", true).traffic, 2 * EXPERT_BYTES,
                    2 * EXPERT_BYTES + EXPERT_BYTES / 10);
}

static void refuse_sizes(int64_t tokens, int64_t top_k, int64_t width, const char *message) {
    weft_graph *graph = NULL;
    weft_context *context = NULL;
    weft_plan *plan = NULL;
    assert_ok(weft_graph_create(&graph));
    weft_value x = weft_graph_input(graph, "x", WEFT_F32, (int64_t[]){tokens, width}, 2);
    weft_value indices = weft_graph_input(graph, "i", WEFT_I32, (int64_t[]){tokens, top_k}, 2);
    weft_graph_output(graph, "y",
                      WEFT_APPLY(graph, "moe_permute", WEFT_IN("x", x), WEFT_IN("indices", indices),
                                 WEFT_INT("experts", 8)));
    weft_context_options options = {.size = sizeof options, .device = "reference"};
    assert_ok(weft_context_create(&options, &context));
    assert_error(weft_compile(context, graph, NULL, &plan), WEFT_E_RANGE, message);
    weft_context_destroy(context);
    weft_graph_destroy(graph);
}

static void sizes_that_overflow_are_refused(void **state) {
    (void)state;
    refuse_sizes(1, 1 << 30, (int64_t)1 << 40, "is too large");
    refuse_sizes((int64_t)1 << 40, (int64_t)1 << 40, 1, "is too large");
    refuse_sizes(1 << 28, 8, 1, "more slots than i32 can number");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fusing_saves_memory_and_traffic),
        cmocka_unit_test(one_token_reads_only_its_experts),
        cmocka_unit_test(sizes_that_overflow_are_refused),
    };
    return RUN_TABLE(cases, leaves_these_nodes) + cmocka_run_group_tests(tests, NULL, NULL);
}
