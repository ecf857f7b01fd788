/* The order that the schedule pass chooses, and the memory that plan-memory gives it. */
#include "runtime/plan.h"
#include "tests/support/sketch.h"

#include <string.h>

#define QKV(grad) \
    "q: f32[1,S=256,4,16]" grad "; k: f32[1,S=256,4,16]" grad "; v: f32[1,S=256,4,16]" grad ";"
#define ATTEND "o = attention(q=q, k=k, v=v, causal=true)"
#define PROJECT(y, x, w)                                                                 \
    w ": param f32[64,64] grad; " y "0 = linear(x=" x ", w=" w "); " y " = reshape(x=" y \
      "0, shape=[1,-1,4,16]);"
#define LAYER(y, x)                                                                    \
    PROJECT(y "q", x, y "wq")                                                          \
    PROJECT(y "k", x, y "wk")                                                          \
    PROJECT(y "v", x, y "wv")                                                          \
    y "o = attention(q=" y "q, k=" y "k, v=" y "v, causal=true);" y "f = reshape(x=" y \
      "o, shape=[1,-1,64]);" y "wo: param f32[64,64] grad;" y " = linear(x=" y "f, w=" y "wo);"

static const char two_layers[] = "x: f32[1,S=256,64] grad;" LAYER("a", "x") LAYER("b", "a");

typedef struct compiled {
    sketch s;
    sketch_plan p;
    const weft_graph *graph;
} compiled;

static void compile(const char *text, const char *mode, int ranks, compiled *c) {
    sketch_parse(text, &c->s);
    assert_ok(sketch_compile(
        &c->s, (weft_context_options){.ranks = ranks, .cp_mode = mode, .strict = true}, &c->p));
    c->graph = c->p.plan->graph;
}

static void release(compiled *c) {
    sketch_plan_release(&c->p);
    sketch_release(&c->s);
}

/* The operators from `begin` to `end`, without views. A transfer is followed by those that compute
 * beside it, in brackets. */
static const char *outline(const compiled *c, size_t begin, size_t end) {
    const char *text = "";
    for (const weft_node *node = c->graph->nodes.items + begin; node < c->graph->nodes.items + end;
         node++) {
        if (node->op->is_view)
            continue;
        const char *beside = "";
        for (int i = 1; i <= node->overlap; i++)
            if (!node[i].op->is_view && !node[i].op->collective)
                beside = text_of("%s%s%s", beside, *beside ? " " : "", node[i].op->name);
        text = text_of(node->overlap ? "%s%s[%s] " : "%s%s%s ", text, node->op->name, beside);
    }
    return text;
}

static const char *forward(const compiled *c) {
    return outline(c, 0, c->p.plan->forward_nodes);
}

static const char *backward(const compiled *c) {
    return outline(c, c->p.plan->forward_nodes, c->graph->nodes.count);
}

/* The nodes during which a value's memory is in use, on either queue. */
typedef struct life {
    int64_t first, last;
} life;

static life life_of(const compiled *c, weft_value owner) {
    const weft_graph *graph = c->graph;
    const weft_value *owners = c->p.plan->owners;
    life span = {weft_info(graph, owner)->producer, weft_info(graph, owner)->producer};
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const weft_node *node = &graph->nodes.items[i];
        bool touches = node->out[0] == owner;
        for (int port = 0; port < WEFT_MAX_INPUTS; port++)
            touches |= owners[node->in[port]] == owner;
        if (touches)
            span.last = weft_max(span.last, (int64_t)i + node->overlap);
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        if (owners[graph->outputs.items[i].value] == owner)
            span.last = INT64_MAX;
    return span;
}

/* The most results of one operator that are in memory at once. */
static int most_alive(const compiled *c, const weft_op *op) {
    int most = 0;
    for (int64_t now = 0; now < (int64_t)c->graph->nodes.count; now++) {
        int alive = 0;
        for (int64_t i = 0; i <= now; i++) {
            const weft_node *node = &c->graph->nodes.items[i];
            alive += node->op == op && life_of(c, node->out[0]).last >= now;
        }
        most = (int)weft_max(most, alive);
    }
    return most;
}

static int count_of(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

static void a_ring_hops_beside_the_step_before(void **state) {
    (void)state;
    compiled c;
    compile(QKV("") ATTEND, "ring", 3, &c);
    assert_string_equal(forward(&c), "send_recv[attention] send_recv[attention] attention "
                                     "send_recv[attention attention_merge] "
                                     "send_recv[attention attention_merge] attention "
                                     "attention_merge attention attention_merge ");
    release(&c);
    compile(QKV("") ATTEND, "ring", 8, &c);
    assert_int_equal(most_alive(&c, &weft_op_send_recv), 4);
    release(&c);
}

static void a_backward_ring_hides_all_but_the_way_home(void **state) {
    (void)state;
    enum { RANKS = 6 };
    compiled c;
    compile(QKV(" grad") ATTEND, "ring", RANKS, &c);
    assert_int_equal(count_of(backward(&c), "[attention_backward") +
                         count_of(backward(&c), "[accumulate attention_backward"),
                     4 * (RANKS - 1));
    assert_int_equal(most_alive(&c, &weft_op_send_recv), 6);
    release(&c);
}

static void projections_hide_gathers_and_all_to_alls(void **state) {
    (void)state;
    compiled c;
    compile(two_layers, "all-gather", 4, &c);
    assert_contains(
        forward(&c),
        "linear all_gather[linear linear] linear all_gather[linear] linear attention linear");
    release(&c);
    compile(two_layers, "a2a", 4, &c);
    assert_contains(
        forward(&c),
        "linear all_to_all[linear linear] linear all_to_all[linear] linear all_to_all attention ");
    release(&c);
}

static void a_second_gather_stays_near_its_use(void **state) {
    (void)state;
    compiled c;
    compile(two_layers, "all-gather", 4, &c);
    assert_int_equal(count_of(forward(&c), "all_gather"), 4);
    assert_int_equal(count_of(backward(&c), "all_gather["), 4);
    assert_int_equal(most_alive(&c, &weft_op_all_gather), 2);
    release(&c);
}

static void the_queries_gradient_hides_the_way_home_of_the_keys(void **state) {
    (void)state;
    compiled c;
    compile(two_layers, "all-gather", 4, &c);

    assert_int_equal(count_of(backward(&c), "reduce_scatter["), 4);
    release(&c);
}

static void weight_gradients_are_summed_beside_later_layers(void **state) {
    (void)state;
    compiled c;
    compile(two_layers, "ring", 2, &c);
    assert_int_equal(count_of(backward(&c), "all_reduce"), 8);
    assert_in_range(count_of(backward(&c), "all_reduce["), 7, 8);
    release(&c);
}

static void a_decode_step_keeps_one_queue(void **state) {
    (void)state;
    compiled c;
    compile("q: f32[1,1,2,16]; c: state f32[2,2,8,16] split 2; table: i32[1,2] = 1,0;"
            "at: i32[1,1] = 9; w: param f32[16,16];"
            "d = cache_append(cache=c, x=q, page_table=table, positions=at);"
            "o = paged_attention(q=q, k=d, v=d, page_table=table, positions=at);"
            "other = linear(x=q, w=w); y = add(a=o, b=other)",
            "auto", 2, &c);
    assert_contains(forward(&c), "all_gather");
    assert_false(c.p.plan->overlaps);
    release(&c);
}

static void check_disjoint(const compiled *c, weft_value a, weft_value b) {
    int ranks = c->p.context->ranks;
    const weft_value_info *x = weft_info(c->graph, a), *y = weft_info(c->graph, b);
    if (y->offset < 0 || x->offset + weft_capacity_bytes(&x->type, ranks) <= y->offset ||
        y->offset + weft_capacity_bytes(&y->type, ranks) <= x->offset)
        return;
    life first = life_of(c, a), second = life_of(c, b);
    require(first.last < second.first || second.last < first.first);
}

static void no_two_live_values_share_memory(void **state) {
    (void)state;
    for (weft_cp_mode mode = WEFT_CP_ALL_GATHER; mode <= WEFT_CP_A2A_RING; mode++) {
        compiled c;
        compile(two_layers, weft_cp_mode_names[mode], 4, &c);
        assert_true(c.p.plan->overlaps);
        for (weft_value a = 1; (size_t)a < c.graph->values.count; a++)
            for (weft_value b = 1; b < a && weft_info(c.graph, a)->offset >= 0; b++)
                check_disjoint(&c, a, b);
        release(&c);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_ring_hops_beside_the_step_before),
        cmocka_unit_test(a_backward_ring_hides_all_but_the_way_home),
        cmocka_unit_test(projections_hide_gathers_and_all_to_alls),
        cmocka_unit_test(a_second_gather_stays_near_its_use),
        cmocka_unit_test(the_queries_gradient_hides_the_way_home_of_the_keys),
        cmocka_unit_test(weight_gradients_are_summed_beside_later_layers),
        cmocka_unit_test(a_decode_step_keeps_one_queue),
        cmocka_unit_test(no_two_live_values_share_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
