/* That ranks really share the work, and that a context outlives a failed run. */
#include "tests/support/sketch.h"
#include "tests/support/trace_reader.h"

/* The same nodes on every device: no GPU is needed to test a plan for one. */
static void p6_eight_tokens_on_four_ranks(void **state) {
    (void)state;
    enum { RANKS = 4, TOKENS = 8, HEADS = 2, WIDTH = 16 };
    if (!ranks_available(RANKS))
        skip();
    sketch s;
    sketch_plan p;
    sketch_parse("q: f32[1,S=8,2,16]; k: f32[1,S=8,2,16]; v: f32[1,S=8,2,16];"
                 "o,lse,top = attention(q=q, k=k, v=v, causal=true)",
                 &s);
    sketch_check(&s,
                 (weft_context_options){
                     .ranks = RANKS, .cp_mode = "all-gather", .trace = true, .strict = true},
                 &p);
    for (int rank = 0; rank < RANKS; rank++) {
        assert_string_equal(trace_list(p.context, "comm", rank, NULL),
                            "all_gather all_gather all_reduce ");
        /* Zigzag gives every rank the same number of visible pairs. */
        int pairs = TOKENS * (TOKENS + 1) / 2 / RANKS;
        assert_int_equal(trace_total(p.context, "kernel", rank, "flops"),
                         pairs * HEADS * 4 * WIDTH);
        weft_plan_usage usage = sketch_usage(&p, rank);
        assert_int_equal(trace_total(p.context, "comm", rank, "bytes"), usage.sent_bytes);
        int shares = 2 * (RANKS - 1) * (TOKENS / RANKS) * HEADS * WIDTH * 4;
        assert_in_range(usage.sent_bytes, shares, shares + 2 * HEADS * 4);
    }
    sketch_plan_release(&p);
    sketch_release(&s);
}

static void flops_count_only_visible_pairs(void **state) {
    (void)state;
    sketch s;
    sketch_plan p;
    tensor_list got;
    sketch_parse("q: f32[1,4,1,16]; m: bool[1,4] = 0,1,1,1; o = attention(q=q, k=q, v=q, "
                 "key_mask=m, causal=true, window=[1,0]);"
                 "c: state f32[2,1,8,16]; table: i32[1,2] = 1,0; at: i32[1,4] = -1,0,1,9;"
                 "p = paged_attention(q=q, k=c, v=c, page_table=table, positions=at)",
                 &s);
    assert_ok(sketch_compile(&s, (weft_context_options){.trace = true}, &p));
    assert_ok(sketch_execute(&s, &p, &got));
    assert_int_equal(trace_total(p.context, "kernel", 0, "flops"),
                     ((0 + 1 + 2 + 2) + (0 + 1 + 2 + 10)) * 4 * 16);
    sketch_plan_release(&p);
    sketch_release(&s);
}

static void a_graph_may_have_no_nodes(void **state) {
    (void)state;
    if (!ranks_available(2))
        skip();
    sketch s;
    tensor_list got;
    sketch_parse("x!: f32[S=5]", &s);
    assert_ok(sketch_run(&s, (weft_context_options){.ranks = 2, .strict = true}, &got));
    assert_memory_equal(got.items[0].tensor.data, s.inputs.items[0].tensor.data, 5 * sizeof(float));
    sketch_release(&s);
}

static void a_run_after_a_failure_is_right(void **state) {
    (void)state;
    if (!ranks_available(2))
        skip();
    sketch s;
    sketch_plan p;
    tensor_list expected, got;
    sketch_parse("t: i32[S=6] in 0..9; z: f32[S=6,9]; loss = cross_entropy(logits=z, targets=t)",
                 &s);
    int32_t *targets = s.inputs.items[0].tensor.data, kept = targets[2];
    assert_ok(sketch_run_plainly(&s, &expected));
    assert_ok(sketch_compile(&s, (weft_context_options){.ranks = 2}, &p));

    targets[2] = 9;
    assert_error(sketch_execute(&s, &p, &got), WEFT_E_RANGE, "holds 9");
    targets[2] = kept;
    weft_context_cancel(p.context);
    assert_error(sketch_execute(&s, &p, &got), WEFT_E_CANCELLED, "cancelled");
    assert_ok(sketch_execute(&s, &p, &got));
    assert_outputs_match(&s, &got, &expected, false);
    sketch_plan_release(&p);
    sketch_release(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(p6_eight_tokens_on_four_ranks),
        cmocka_unit_test(flops_count_only_visible_pairs),
        cmocka_unit_test(a_graph_may_have_no_nodes),
        cmocka_unit_test(a_run_after_a_failure_is_right),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
