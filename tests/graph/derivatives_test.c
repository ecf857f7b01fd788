/* Every gradient rule, against central differences of the forward reference. */
#include "graph/derivative.h"
#include "graph/gradient.h"
#include "runtime/dims.h"
#include "tests/support/sketch.h"

#include <math.h>
#include <string.h>

typedef struct rule_case {
    const char *name, *graph;
} rule_case;

#define QKV "q: f32[2,4,4,3] grad; k: f32[2,5,2,3] grad; v: f32[2,5,2,2] grad;"
#define ATTEND(rest) "o,l = attention(q=q, k=k, v=v, " rest ")"
#define LOGITS "x: f32[2,3,5] grad; t: i32[2,3] = 0,4,-100,2,2,1;"

static const rule_case cases[] = {
    {"arithmetic", "a: f32[2,1,3] grad; b: f32[4,1] grad; s = add(a=a, b=b); d = sub(a=b, b=a);"
                   "m = mul(a=a, b=b); square = mul(a=a, b=a); nothing = sub(a=b, b=b)"},
    {"ratio", "a: f32[2,3] grad; b: f32[3] = 2,-1.5,3 grad; y = ratio(a=a, b=b)"},
    {"a scaled mask", "m: f32[4] = 1,-inf,2 grad; s: f32[] = 0.5 grad; y = mul(a=m, b=s)"},
    {"constants", "x: f32[3] grad; c = constant(value=3); y = mul(a=c, b=x)"},
    {"activations", "x: f32[12] spread 2 grad; a = activation(x=x, function=silu); b = "
                    "activation(x=x, function=gelu);"
                    "c = activation(x=x, function=gelu_tanh); d = activation(x=x, function=relu);"
                    "e = activation(x=x, function=sigmoid)"},
    {"gates",
     "x: f32[3,6] spread 2 grad; a = glu(x=x); b = glu(x=x, activation=gelu, interleaved=true);"
     "c = glu(x=x, activation=gelu_tanh); d = glu(x=x, activation=clamped, limit=1.5, alpha=1.3)"},
    {"casts", "x: f32[2,6] grad; one: f32[]; blocks: f32[2,2]; a = cast(x=x, scale=one, dtype=f32);"
              "b = cast(x=x, scale=blocks, dtype=f32)"},
    {"layouts",
     "x: f32[2,7] grad; z: f32[2,2] grad; a = slice(x=x, start=1, end=3); b = slice(x=x, start=4, "
     "end=-1);"
     "c = slice(x=x, start=2); row = slice(x=x, axis=0, start=-1); j = concat(a=z, b=a, axis=0);"
     "r = reshape(x=j, shape=[-1]); y = identity(x=r)"},
    {"sums", "x: f32[2,3,4] grad; a = reduce_sum(x=x, squares=true); b = reduce_sum(x=x, axes=[1]);"
             "c = reduce_sum(x=x, axes=[0,-1], keep_dims=true)"},
    {"rope",
     "x: f32[3,2,8] grad; at: i32[3] in 0..1000; f: f32[2]; a = rope(x=x, positions=at, scale=1.5);"
     "b = rope(x=x, positions=at, inv_freq=f, start=2, rotary_dim=4, interleaved=true)"},
    {"linear",
     "x: f32[2,3,4] grad; w: f32[5,4] grad; b: f32[5] grad; y = linear(x=x, w=w, bias=b)"},
    {"embedding", "ids: i32[2,3] = 1,3,1,0,1,3; t: f32[5,3] grad; y = embedding(ids=ids, table=t)"},
    {"norms", "x: f32[3,6] grad; w: f32[6] grad; b: f32[6] grad; r = rms_norm(x=x, weight=w, "
              "weight_offset=1);"
              "l = layer_norm(x=x, weight=w, bias=b, eps=0.1)"},
    {"a mean loss", LOGITS "c: f32[5] = 1,2,0.5,3,1; m: bool[2,3] = 1,1,1,0,1,1;"
                           "y,w = cross_entropy(logits=x, targets=t, mask=m, class_weights=c)"},
    {"other losses", LOGITS "s = cross_entropy(logits=x, targets=t, reduction=sum);"
                            "n = cross_entropy(logits=x, targets=t, reduction=none)"},
    {"a loss with its projection",
     LOGITS "w: f32[6,5] grad; b: f32[6] grad; c: f32[6] = 1,2,0.5,3; m: bool[2,3] = 1,1,1,0,1,1;"
            "y = linear_cross_entropy(x=x, w=w, bias=b, targets=t, mask=m, class_weights=c, "
            "reduction=sum, scale=0.7)"},
    {"the indexer's scores",
     "q: f32[2,3,2,2] = 1,-2,0.5,1.5,-1,3,2 grad; k: f32[2,4,1,2] = 2,0.7,-1,1.6,0.3 grad;"
     "w: f32[2,3,2] = 1,-0.6,0.8,1.3,0.5 grad;"
     "i,s = indexer(q=q, k=k, weights=w, top_k=3, scale=0.7)"},
    {"causal attention", QKV ATTEND("causal=true")},
    {"attention's lse alone", QKV ATTEND("scale=0.9") "; seed o: none"},
    {"a window, a key mask and rows that see nothing",
     QKV "m: bool[2,5] = 1,0,0,1,1,0,1,1,0,0;" ATTEND("key_mask=m, window=[1,0]")},
    {"a soft cap, a bias and slopes", QKV
     "b: f32[1,4,4,5] grad; s: f32[4] spread 0.3;" ATTEND("softcap=1.5, bias=b, alibi_slopes=s")},
    {"a bias per key with holes", QKV "b: f32[2,1,1,5] = 0.5,-inf,1 grad;" ATTEND("bias=b")},
    {"sinks", QKV "s: f32[4] grad; m: bool[2,5] = 0,0,1,1,1;" ATTEND(
                  "softmax=learnable, sink=s, causal=true, key_mask=m")},
    {"off by one, with dropout",
     QKV "r: i64[2] = 7,3;" ATTEND("softmax=off_by_one, dropout=0.3, rng=r")},
    {"latent keys, sequence first", "q: f32[4,2,2,5] grad; k: f32[3,2,1,5] grad; o,l = "
                                    "attention(q=q, k=k, v_dim=3, layout=sbhd, causal=true)"},
    {"shared keys",
     "q: f32[2,3,2,3] grad; k: f32[4,1,3] grad; v: f32[4,1,2] grad;" ATTEND("shared_kv=true")},
    {"packed sequences with padding", "q: f32[8,2,3] grad; k: f32[8,1,3] grad; v: f32[8,1,2] grad; "
                                      "b: f32[3,1,3,3] grad; s: f32[2] grad;"
                                      "cu: i32[4] = 0,3,3,5; at: i32[4] = 0,4,5,7;" ATTEND(
                                          "layout=thd, cu_seqlens_q=cu, cu_seqlens_q_padded=at, "
                                          "bias=b, softmax=learnable, sink=s, causal=true")},
    {"sparse attention with repeated and unused slots",
     QKV "i: i32[2,4,3] in -1..5;"
         "o,l = sparse_attention(q=q, k=k, v=v, indices=i, causal=true)"},
    {"sparse attention over packed latent keys",
     "q: f32[7,2,4] grad; k: f32[7,1,4] grad; i: i32[7,3] in -1..2; cu: i32[3] = 0,3,5; at: i32[3] "
     "= 0,4,7;"
     "o,l = sparse_attention(q=q, k=k, indices=i, v_dim=3, layout=thd, cu_seqlens_q=cu, "
     "cu_seqlens_q_padded=at)"},
    {"sparse attention with sinks, and both its lses",
     QKV "i: i32[2,4,2] in -1..5; a: f32[2,2,3] grad; b: f32[2,2,2] grad;"
         "o,l,own = sink_sparse_attention(q=q, k=k, v=v, indices=i, sink_k=a, sink_v=b, "
         "sink_scale=0.4, causal=true)"},
    {"a key that all queries select, one that none does, and a sink",
     "q: f32[1,12,2,3] grad; k: f32[1,12,1,3] grad; sk: f32[1,1,3] grad; sv: f32[1,1,2] grad;"
     "i: i32[1,12,3] = 0,1,2, 3,0,4, 6,7,0, 0,8,9, 10,0,11;"
     "o,l = sparse_attention(q=q, k=k, indices=i, v_dim=2);"
     "a,b = attention(q=q, k=sk, v=sv, shared_kv=true);"
     "y = attention_merge(out_a=o, lse_a=l, out_b=a, lse_b=b)"},
    {"the indexer's loss",
     "q: f32[2,4,4,3]; k: f32[2,5,2,3]; i: i32[2,4,3] in -1..5; s: f32[2,4,3] grad;"
     "a = indexer_kl_loss(q=q, k=k, indices=i, scores=s, coeff=3);"
     "b = indexer_kl_loss(q=q, k=k, indices=i, scores=s, reduction=sum, scale=2)"},
    {"routing", "x: f32[2,6] = 0.5,-1,2,1.25,0,-0.5,1 grad; b: f32[6] = 0,0.3,-0.2; i,a = "
                "moe_route(logits=x, top_k=3, scale=2);"
                "j,c = moe_route(logits=x, top_k=3, score=topk_softmax); l,e = moe_route(logits=x, "
                "top_k=2, normalize=true);"
                "k,d = moe_route(logits=x, correction_bias=b, top_k=2, score=sigmoid, groups=3, "
                "top_groups=2, normalize=true)"},
    {"permuted rows",
     "x: f32[3,2] grad; i: i32[3,2] = 1,1,-1,0,2,0; p = moe_permute(x=x, indices=i, experts=3);"
     "z: f32[4,2] grad; r: i32[3,2] = 3,3,-1,0,1,0; g: f32[3,2] grad; y = moe_unpermute(x=z, "
     "rows=r, weights=g)"},
    {"grouped products",
     "x: f32[5,2] grad; w: f32[3,2,2] grad; b: f32[3,2] grad; c: i32[3] = 3,0,1;"
     "y = grouped_matmul(x=x, w=w, counts=c, bias=b); z = grouped_matmul(x=x, w=w, counts=c, "
     "w_layout=io)"},
    {"sorted rows",
     "x: f32[3,2] grad; i: i32[3,2] = 1,1,-1,0,2,0; w: f32[3,2,2] grad; b: f32[3,2] grad; g: "
     "f32[3,2] grad;"
     "s,c,r = moe_sort(indices=i, experts=3); p = moe_spread(x=x, rows=r, slots=s); y = "
     "moe_combine(x=p, rows=r, weights=g);"
     "h = expert_matmul(x=x, w=w, bias=b, counts=c, slots=s, rows=r, gathers=true, w_layout=io);"
     "z = expert_matmul(x=h, w=w, bias=b, counts=c, slots=s, rows=r, weights=g, combines=true)"},
    {"heads", "x: f32[3,2,2] grad; w: f32[10,3] grad; a = head_linear(x=x, w=w, first_row=1, "
              "rows=2, transposed=true);"
              "y = head_linear(x=a, w=w, first_row=2)"},
    {"merges", "a: f32[5,3] grad; la: f32[5] = 0.5,-inf,1,-inf,-1 grad; b: f32[5,3] grad;"
               "lb: f32[5] = 1,2,-inf,-inf,0.2 grad; o,l = attention_merge(out_a=a, lse_a=la, "
               "out_b=b, lse_b=lb)"},
};

static size_t floats_in(const DLTensor *tensor) {
    return weft_tensor_bytes(tensor) / sizeof(float);
}

/* The sum over the outputs of seed . output, with `*x` moved by `step`. */
static double objective(sketch *s, const sketch_plan *forward, float *x, float step) {
    tensor_list outputs;
    float was = *x;
    *x += step;
    assert_ok(sketch_execute(s, forward, &outputs));
    *x = was;
    double total = 0;
    for (size_t i = 0; i < outputs.count; i++) {
        const DLTensor *seed =
            tensor_list_find(&s->inputs, text_of("grad.%s", outputs.items[i].name));
        const float *y = outputs.items[i].tensor.data;
        for (size_t at = 0; seed && at < floats_in(seed); at++)
            total += y[at] == -INFINITY ? 0 : (double)y[at] * ((const float *)seed->data)[at];
    }
    return total;
}

static void matches_differences(void **state) {
    const float step = 0x1p-7F;
    sketch s;
    sketch_plan forward;
    tensor_list results;
    sketch_parse(((const rule_case *)*state)->graph, &s);
    assert_ok(sketch_run_plainly(&s, &results));
    s.gradients = false;
    assert_ok(sketch_compile(&s, (weft_context_options){.device = "reference"}, &forward));
    double largest = 0;
    for (size_t i = 0; i < results.count; i++) {
        const char *name = weft_gradient_subject(results.items[i].name);
        const float *dx = results.items[i].tensor.data;
        for (size_t at = 0; name && at < floats_in(&results.items[i].tensor); at++) {
            float *x = (float *)tensor_list_get(&s.inputs, name)->data + at;
            double slope =
                (objective(&s, &forward, x, step) - objective(&s, &forward, x, -step)) / (2 * step);
            if (!(isfinite(slope) && fabs(dx[at] - slope) <= 3e-4 * (1 + fabs(slope))))
                fail_msg("grad.%s[%zu] is %g, but the slope is %g", name, at, dx[at], slope);
            largest = fmax(largest, fabs(slope));
        }
    }
    assert_true(largest > 0.05);
    sketch_plan_release(&forward);
    sketch_release(&s);
}

static const weft_op *const operators[] = {
#define WEFT_OP(name) &weft_op_##name,
#include "generated/op_list.h" // NOLINT(readability-duplicate-include): it expands differently here.
#undef WEFT_OP
};

static void every_operator_has_a_rule(void **state) {
    (void)state;
    for (size_t i = 0; i < WEFT_COUNT(operators); i++) {
        const weft_op *op = operators[i];
        bool needs_state = op->updates_state || op == &weft_op_paged_attention;
        bool takes_gradient = op->inputs[0].name && !op->inputs[0].no_gradient;
        if (!op->internal && takes_gradient && !needs_state && !op->gradient)
            fail_msg("%s has no gradient rule", op->name);
    }
}

/* As sets of ports: those that held a float in some row, and those that a gradient went to. */
typedef struct coverage {
    unsigned floats, varied;
} coverage;

static void note_coverage(const rule_case *row, coverage *covered) {
    sketch s;
    weft_graph *graph = NULL;
    sketch_parse(row->graph, &s);
    weft_compile_options options = {.inputs = s.inputs.items, .input_count = s.inputs.count};
    assert_ok(weft_bind_dims(s.graph, &options, &graph));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const weft_node *node = &graph->nodes.items[i];
        size_t index = 0;
        while (operators[index] != node->op)
            index++;
        for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
            const weft_value_info *x = weft_info(graph, node->in[port]);
            if (!weft_is_float(x->type.dtype) || node->op->inputs[port].no_gradient)
                continue;
            covered[index].floats |= 1U << port;
            covered[index].varied |= (unsigned)(x->wants_grad || x->producer >= 0) << port;
        }
    }
    weft_graph_destroy(graph);
    sketch_release(&s);
}

static void every_rule_has_a_row(void **state) {
    (void)state;
    coverage covered[WEFT_COUNT(operators)] = {0};
    for (size_t i = 0; i < WEFT_COUNT(cases); i++)
        note_coverage(&cases[i], covered);
    for (size_t i = 0; i < WEFT_COUNT(operators); i++)
        if (operators[i]->gradient &&
            (!covered[i].floats || covered[i].varied != covered[i].floats))
            fail_msg("no row checks the gradients of all inputs of %s", operators[i]->name);
}

static void every_term_has_its_derivative(void **state) {
    (void)state;
    for (weft_term_kind kind = WEFT_TERM_ADD; kind <= WEFT_TERM_ERF; kind++)
        for (int side = 0; side < 2; side++) {
            weft_expr expr = {0};
            int terms[] = {weft_expr_input(&expr, 0), weft_expr_input(&expr, 1)};
            int y = weft_expr_binary(&expr, kind, terms[0], terms[1]);
            double x[] = {0.7, -1.3}, above[] = {0.7, -1.3};
            above[side] += 1e-7;
            double slope = (weft_expr_evaluate(&expr, above) - weft_expr_evaluate(&expr, x)) / 1e-7;
            int seed = weft_expr_constant(&expr, 3);
            weft_expr_finish(&expr, weft_expr_derive(&expr, y, terms[side], seed));
            assert_true(fabs(weft_expr_evaluate(&expr, x) - 3 * slope) < 1e-5);
        }
}

/* Differences cannot settle these, since each is a kink. */
static void kinks_follow_custom(void **state) {
    (void)state;
    sketch s;
    tensor_list got;
    sketch_parse(
        "x: f32[3] = -1,0,1 grad; a = activation(x=x, function=relu); seed a: f32[3] = 1;"
        "z: f32[3,2] = 2,2,2,-2,3,3 grad; b = glu(x=z, activation=clamped, limit=2, alpha=0);"
        "seed b: f32[3,1] = 1",
        &s);
    assert_ok(sketch_run_plainly(&s, &got));
    assert_memory_equal(tensor_list_get(&got, "grad.x")->data, ((float[]){0, 0, 1}),
                        3 * sizeof(float));
    assert_memory_equal(tensor_list_get(&got, "grad.z")->data, ((float[]){1.5F, 1, -0.5F, 1, 0, 0}),
                        6 * sizeof(float));
    sketch_release(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_operator_has_a_rule),
        cmocka_unit_test(every_rule_has_a_row),
        cmocka_unit_test(every_term_has_its_derivative),
        cmocka_unit_test(kinks_follow_custom),
    };
    return RUN_TABLE(cases, matches_differences) + cmocka_run_group_tests(tests, NULL, NULL);
}
