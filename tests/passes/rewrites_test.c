/* What weft's passes leave to run, and passes of the user's. */
#include "tests/support/sketch.h"
#include "tests/support/trace_reader.h"

#include <string.h>

typedef struct rewrite_case {
    const char *name;
    const char *graph;
    const char *kernels, *collectives; /* On rank 0. With collectives there are two ranks. */
} rewrite_case;

static const rewrite_case cases[] = {
    {"equal nodes run once",
     "x: f32[3,4]; w: f32[4]; a = rms_norm(x=x, weight=w); b = rms_norm(x=x, weight=w, "
     "eps=0.00001)",
     "rms_norm "},
    {"nodes that differ in an attribute do not",
     "x: f32[3,4]; a = slice(x=x, start=1); b = slice(x=x, start=1, end=0); c = slice(x=x, "
     "start=2)",
     "slice slice "},
    {"twins pool their outputs",
     "q: f32[1,3,1,4]; o = attention(q=q, k=q, v=q); _,lse = attention(q=q, k=q, v=q)",
     "attention "},
    {"a dead node is dropped", "x: f32[4]; _ = glu(x=x); y = add(a=x, b=x)", "add "},
    {"constants fold and no-ops vanish",
     "x: f32[4]; a = constant(value=0.5); b = add(a=a, b=a); m = mul(a=x, b=b); c = cast(x=m, "
     "dtype=f32); s = slice(x=c); y = glu(x=s)",
     "glu "},
    {"a feed-forward block is two kernels",
     "x: f32[3,4]; u: f32[12,4]; d: f32[4,6]; p = linear(x=x, w=u); g = glu(x=p); o = linear(x=g, "
     "w=d); y = add(a=x, b=o)",
     "fused_linear fused_linear "},
    {"a product read twice by one chain fuses",
     "x: f32[3,4]; p = linear(x=x, w=x); s = activation(x=p, function=sigmoid); y = mul(a=p, b=s)",
     "fused_linear "},
    {"a small operand is not recomputed for every element",
     "x: f32[9,4]; b: f32[4]; s = activation(x=b, function=gelu); y = add(a=x, b=s)",
     "activation add "},
    {"snapshots of a state stay before its update",
     "c: state f32[1,1,4,4]; x: f32[1,1,1,4]; t: i32[1,1] = 0; copy = slice(x=c); r = "
     "activation(x=c, function=relu);"
     "c2 = cache_append(cache=c, x=x, page_table=t, positions=t); y = add(a=r, b=c2)",
     "slice activation cache_append add "},
    {"token-wise work needs no collective",
     "x: f32[S=6,4]; w: f32[4,4]; p = linear(x=x, w=w); y = reshape(x=p, shape=[S,2,2])", "linear ",
     ""},
    {"a value is gathered once",
     "x: f32[1,S=6,1,4]; a = attention(q=x, k=x, v=x); b = slice(x=x, axis=1, start=1)",
     "attention slice ", "all_gather "},
    {"the gradient of gathered keys is scattered, not summed whole",
     "q: f32[1,S=6,1,4]; k: f32[1,S=6,1,4] grad; i: i32[1,S=6,2] in 0..6;"
     "o = sparse_attention(q=q, k=k, indices=i, v_dim=4)",
     "sparse_attention sum fused_elementwise sparse_attention_backward ",
     "all_gather reduce_scatter "},
    {"a cache is never gathered",
     "c: state f32[2,1,4,4] split 2; q: f32[1,1,1,4]; t: i32[1,2] = 0,1; at: i32[1,1] = 6;"
     "o = paged_attention(q=q, k=c, v=c, page_table=t, positions=at)",
     "paged_attention merge_parts ", "all_gather all_gather "},
};

static void leaves_these_nodes(void **state) {
    const rewrite_case *row = *state;
    sketch s;
    sketch_plan p;
    sketch_parse(row->graph, &s);
    weft_context_options options = {.ranks = row->collectives ? 2 : 1,
                                    .cp_mode = "all-gather",
                                    .trace = true,
                                    .strict = true,
                                    .verify_passes = true};
    sketch_check(&s, options, &p);
    assert_string_equal(trace_list(p.context, "kernel", 0, NULL), row->kernels);
    assert_string_equal(trace_list(p.context, "comm", 0, NULL),
                        row->collectives ? row->collectives : "");
    sketch_plan_release(&p);
    sketch_release(&s);
}

static void a_long_chain_needs_two_buffers(void **state) {
    (void)state;
    const char *text = "v0: f32[64,64]; w: param f32[64];";
    for (int i = 0; i < 40; i++)
        text = text_of("%s v%d = rms_norm(x=v%d, weight=w);", text, i + 1, i);
    sketch s;
    sketch_parse(text, &s);
    weft_plan_usage usage = sketch_measure(&s, (weft_context_options){0}, 0);
    assert_int_equal(usage.activation_bytes, 2 * 64 * 64 * 4);
    sketch_release(&s);
}

/* Rewrites the first node, x + x, as `user` says. */
static weft_status rewrite_double(void *user, weft_graph *graph) {
    const char *how = user;
    weft_arg x, y;
    require(strcmp(weft_graph_node_op(graph, 0), "add") == 0);
    require(weft_graph_node_arg(graph, 0, "a", &x) && weft_graph_node_arg(graph, 0, "y", &y));
    weft_value factor =
        WEFT_APPLY(graph, "constant", WEFT_INT("value", strcmp(how, "wrongly") == 0 ? 3 : 2));
    weft_value from = (weft_value)(strcmp(how, "in a cycle") == 0 ? y.integer : x.integer);
    weft_value product = WEFT_APPLY(graph, "mul", WEFT_IN("a", from), WEFT_IN("b", factor));
    weft_graph_replace(graph, (weft_value)y.integer,
                       strcmp(how, "to a scalar") == 0 ? factor : product);
    return strcmp(how, "and gives up") == 0 ? weft_status_new(WEFT_E_INVALID, "second thoughts")
                                            : weft_graph_check(graph);
}

typedef struct user_case {
    const char *name;
    const char *kernels, *reason;
} user_case;

static const user_case user_cases[] = {
    {"rightly", "fused_elementwise ", "doubling: "},
    {"wrongly", "add ", "changed the values of output \"y\""},
    {"in a cycle", "add ", "depends on its own result"},
    {"to a scalar", "add ", "cannot replace a value of f32[5] by one of f32[]"},
    {"and gives up", "add ", "doubling:second thoughts"},
};

static void a_user_pass_is_a_transaction(void **state) {
    const user_case *row = *state;
    sketch s;
    sketch_plan p;
    weft_user_pass pass = {"doubling", rewrite_double, (void *)row->name};
    sketch_parse("x: f32[5]; y = add(a=x, b=x)", &s);
    sketch_check(&s,
                 (weft_context_options){
                     .passes = &pass, .pass_count = 1, .trace = true, .verify_passes = true},
                 &p);
    assert_string_equal(trace_list(p.context, "kernel", 0, NULL), row->kernels);
    assert_contains(trace_list(p.context, "pass", 0, "reason"), row->reason);
    sketch_plan_release(&p);
    sketch_release(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_long_chain_needs_two_buffers)};
    return RUN_TABLE(cases, leaves_these_nodes) +
           RUN_TABLE(user_cases, a_user_pass_is_a_transaction) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
