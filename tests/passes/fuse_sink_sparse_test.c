/* What fuse-sink-sparse takes, what it leaves alone, and what it saves. */
#include "tests/support/sketch.h"
#include "tests/support/trace_reader.h"

typedef struct fusion_case {
    const char *name, *graph;
    const char *kernels;
} fusion_case;

#define TENSORS                                                                 \
    "q: f32[2,5,4,8]; k: f32[2,5,2,8]; i: i32[2,5,3] in -1..5; sk: f32[3,2,8];" \
    "sv: f32[3,2,4];"
#define SPARSE(results) results " = sparse_attention(q=q, k=k, indices=i, v_dim=4);"
#define SINKS(results, rest) results " = attention(shared_kv=true, " rest ");"
#define MERGE "y = attention_merge(out_a=o, lse_a=l, out_b=a, lse_b=b);"
#define USUAL "q=q, k=sk, v=sv"
#define WITH(tensors, rest) TENSORS tensors SPARSE("o,l") SINKS("a,b", rest) MERGE

#define PACKED(sparse, sinks)                                                             \
    "q: f32[7,4,8]; k: f32[7,2,8]; i: i32[7,2] in -1..2; sk: f32[3,2,8]; sv: f32[3,2,4];" \
    "cu: i32[3] = 0,2,5; at: i32[3] = 0,3,7;"                                             \
    "o,l = sparse_attention(q=q, k=k, indices=i, v_dim=4, layout=thd, " sparse            \
    ");" SINKS("a,b", USUAL ", layout=thd, " sinks) MERGE

#define PAGED(between)                                                                             \
    "q: f32[1,1,4,8]; c: state f32[2,2,4,8]; x: f32[1,1,2,8]; t: i32[1,2] = 1,0; p: i32[1,1] = 5;" \
    "i: i32[1,1,2] = 5,0; sk: f32[3,2,8]; sv: f32[3,2,4]; z: f32[1,1,2,8];"                        \
    "k = cache_append(cache=c, x=x, page_table=t, positions=p);"                                   \
    "o,l = sparse_attention(q=q, k=k, indices=i, v_dim=4, page_table=t, positions=p);" between     \
        SINKS("a,b", USUAL) MERGE

#define FUSED "sink_sparse_attention "
#define APART "sparse_attention attention attention_merge "

static const fusion_case cases[] = {
    {"the usual three nodes", WITH("", USUAL), FUSED},
    {"the sinks first", TENSORS SINKS("o,l", USUAL) SPARSE("a,b") MERGE, FUSED},
    {"sinks with their own scale", WITH("", USUAL ", scale=2"), FUSED},
    {"latent sinks", WITH("", "q=q, k=sk, v_dim=4"), FUSED},
    {"a window without limits", WITH("", USUAL ", window=[-1,-1]"), FUSED},
    {"the sparse lse is an output", TENSORS SPARSE("o,l!") SINKS("a,b", USUAL) MERGE, FUSED},
    {"the sparse lse is read before the merge",
     TENSORS SPARSE("o,l") "r = slice(x=l, end=1);" SINKS("a,b", USUAL) MERGE, FUSED "slice "},
    {"two layers",
     TENSORS SPARSE("o,l") SINKS("a,b", USUAL) MERGE
     "n = concat(a=y, b=y); o2,l2 = sparse_attention(q=n, k=k, indices=i, v_dim=4);" SINKS(
         "a2,b2", "q=n, k=sk, v=sv") "z = attention_merge(out_a=a2, lse_a=b2, out_b=o2, lse_b=l2)",
     FUSED "concat " FUSED},
    {"the same packing",
     PACKED("cu_seqlens_q=cu, cu_seqlens_q_padded=at", "cu_seqlens_q=cu, cu_seqlens_q_padded=at"),
     FUSED},
    {"a paged cache", PAGED(""), "cache_append " FUSED},

    {"the sparse out is an output", TENSORS SPARSE("o!,l") SINKS("a,b", USUAL) MERGE, APART},
    {"the sinks' out is an output", TENSORS SPARSE("o,l") SINKS("a!,b", USUAL) MERGE, APART},
    {"the sinks' lse is an output", TENSORS SPARSE("o,l") SINKS("a,b!", USUAL) MERGE, APART},
    {"the sinks' largest logit is wanted", TENSORS SPARSE("o,l") SINKS("a,b,m", USUAL) MERGE,
     APART},
    {"each out goes with the other's lse", TENSORS SPARSE("o,b") SINKS("a,l", USUAL) MERGE, APART},
    {"other queries", WITH("u: f32[2,5,4,8];", "q=u, k=sk, v=sv"), APART},
    {"other KV heads", WITH("u: f32[3,4,8];", "q=q, k=u, v_dim=4"), APART},
    {"causal sinks", WITH("", USUAL ", causal=true"), APART},
    {"a window", WITH("", USUAL ", window=[-1,1]"), APART},
    {"a soft cap", WITH("", USUAL ", softcap=1"), APART},
    {"another softmax", WITH("", USUAL ", softmax=off_by_one"), APART},
    {"a bias", WITH("u: f32[1,1,1,3];", USUAL ", bias=u"), APART},
    {"slopes", WITH("u: f32[4];", USUAL ", alibi_slopes=u"), APART},
    {"dropout", WITH("u: i64[2] = 1,2;", USUAL ", dropout=0.5, rng=u"), APART},
    {"keys that are not shared", TENSORS SPARSE("o,l") "a,b = attention(q=q, k=k, v_dim=4);" MERGE,
     APART},
    {"another packing", PACKED("cu_seqlens_q=cu, cu_seqlens_q_padded=at", "cu_seqlens_q=cu"),
     APART},
    {"sinks made from the sparse lse",
     "q: f32[1,5,4,4]; k: f32[1,5,1,4]; i: i32[1,5,3] in 0..5;" SPARSE(
         "o,l") "u = reshape(x=l, shape=[5,1,4]);" SINKS("a,b", "q=q, k=u, v=u") MERGE,
     APART},
    {"the cache changes in between",
     PAGED("_ = cache_append(cache=k, x=z, page_table=t, positions=p);"),
     "cache_append sparse_attention cache_append attention attention_merge "},
};

static void leaves_these_nodes(void **state) {
    const fusion_case *row = *state;
    sketch s;
    sketch_plan p;
    sketch_parse(row->graph, &s);
    weft_context_options options = {.trace = true, .strict = true, .verify_passes = true};
    sketch_check(&s, options, &p);
    assert_string_equal(trace_list(p.context, "kernel", 0, NULL), row->kernels);
    sketch_plan_release(&p);
    sketch_release(&s);
}

typedef struct expense {
    int64_t flops, moved, held;
} expense;

static expense expense_of(sketch *s, bool fused) {
    static const char *const pass = "fuse-sink-sparse";
    sketch_plan p;
    tensor_list outputs;
    weft_context_options options = {
        .trace = true, .disabled_passes = &pass, .disabled_pass_count = !fused};
    assert_ok(sketch_compile(s, options, &p));
    assert_ok(sketch_execute(s, &p, &outputs));
    expense total = {trace_total(p.context, "kernel", 0, "flops"),
                     trace_total(p.context, "kernel", 0, "bytes"),
                     sketch_usage(&p, 0).activation_bytes};
    sketch_plan_release(&p);
    return total;
}

static void moves_and_holds_less(void **state) {
    (void)state;
    sketch s;
    sketch_parse("q: f32[1,32,8,24] grad; k: f32[1,32,1,24] grad; i: i32[1,32,4] in 0..32;"
                 "sk: f32[3,1,24] grad; sv: f32[3,1,4] grad;" SPARSE("o,l") SINKS("a,b", USUAL)
                     MERGE,
                 &s);
    for (int gradients = 0; gradients < 2; gradients++) {
        s.gradients = gradients;
        expense fused = expense_of(&s, true), apart = expense_of(&s, false);
        assert_true(fused.moved < apart.moved);
        assert_true(fused.held < apart.held);
    }
    sketch_release(&s);
}

static void cost_follows_the_used_slots(void **state) {
    (void)state;
    expense expenses[2];
    for (int i = 0; i < 2; i++) {
        sketch s;
        sketch_parse(
            text_of("q: f32[1,2,4,8]; k: f32[1,%d,1,8]; i: i32[1,2,4] = 0,-1,7,3;" SPARSE("o"),
                    100 << 3 * i),
            &s);
        expenses[i] = expense_of(&s, true);
        sketch_release(&s);
    }
    assert_int_equal(expenses[0].flops, 2 * (2 * 3) * 4 * (8 + 4));
    assert_int_equal(expenses[0].flops, expenses[1].flops);
    assert_int_equal(expenses[0].moved, expenses[1].moved);
}

static void a_bad_index_names_the_node_that_was_given_it(void **state) {
    (void)state;
    sketch s;
    tensor_list outputs;
    sketch_parse("q: f32[1,2,8,24]; k: f32[1,4,1,24]; i: i32[1,2,2] = 0,1,4,2;"
                 "sk: f32[3,1,24]; sv: f32[3,1,4];" SPARSE("o,l") SINKS("a,b", USUAL) MERGE,
                 &s);
    assert_error(sketch_run(&s, (weft_context_options){.strict = true}, &outputs), WEFT_E_RANGE,
                 "\"sparse_attention\" (sink_sparse_attention)");
    sketch_release(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(moves_and_holds_less),
        cmocka_unit_test(a_bad_index_names_the_node_that_was_given_it),
        cmocka_unit_test(cost_follows_the_used_slots)};
    return RUN_TABLE(cases, leaves_these_nodes) + cmocka_run_group_tests(tests, NULL, NULL);
}
