/* What checked choice makes of long jobs, and how it compares results. It needs no driver. */
#include "graph/ops/attention.h"
#include "runtime/choice/compare.h"
#include "runtime/choice/inputs.h"
#include "runtime/choice/specimen.h"
#include "runtime/plan.h"
#include "tests/cuda/lowered.h"

#include <math.h>

enum { TOKENS = 1 << 15, CHECK = 1 << 25 };

typedef struct family {
    const char *name, *graph;
    const char *contested; /* Operators that must be among those with candidates. */
    int ranks;
    const char *cp_mode;
} family;

#define HEADS(tokens)                                                                          \
    "q: bf16[" tokens ",16,64] grad; k: bf16[" tokens ",4,64] grad; v: bf16[" tokens ",4,64] " \
    "grad;"
#define EXPERTS                                                                                   \
    "x: bf16[S=4,512] grad; g: f32[S=4,4] grad; i: i32[S=4,4] in 0..16;"                          \
    "u: param bf16[16,256,512] grad share experts; d: param bf16[16,512,128] grad share experts;" \
    "p,c,r = moe_permute(x=x, indices=i, experts=16); h = grouped_matmul(x=p, w=u, counts=c);"    \
    "f = glu(x=h); o = grouped_matmul(x=f, w=d, counts=c);"                                       \
    "y = moe_unpermute(x=o, rows=r, weights=g)"
#define LOSS                                                                                     \
    "x: bf16[S=4,512] grad; w: param bf16[3001,512] grad share vocabulary; t: i32[S=4] in 0..9;" \
    "z = linear(x=x, w=w); loss = cross_entropy(logits=z, targets=t)"

static const family families[] = {
    {"a gated product and its residual",
     "x: bf16[S=4,512]; w: param bf16[1024,512]; b: param bf16[1024]; h = linear(x=x, w=w, bias=b);"
     "f = glu(x=h); y = add(a=f, b=x)",
     "fused_linear"},
    {"a product's gradients",
     "x: f16[S=4,512] grad; w: param f16[768,512] grad; y = linear(x=x, w=w)",
     "linear linear_weight_gradient", 4},
    {"the fused loss", LOSS, "linear_cross_entropy"},
    {"the loss of a shared vocabulary", LOSS, "linear_class_statistics linear_class_gradient", 2},
    {"experts", EXPERTS, "expert_matmul grouped_weight_gradient"},
    {"shared experts", EXPERTS, "expert_matmul grouped_weight_gradient", 4},
    {"a ring with a window",
     HEADS("2,S=4") "o = attention(q=q, k=k, v=v, causal=true, window=[9000,0], scale=40)",
     "attention attention_backward", 2, "ring"},
    {"packed and padded sequences, by head",
     HEADS("S=4") "n: i32[5] = 0; at: i32[5] = 0; s: f32[16]; rng: i64[2];"
                  "o = attention(q=q, k=k, v=v, layout=thd, cu_seqlens_q=n, cu_seqlens_q_padded=at,"
                  "alibi_slopes=s, rng=rng, dropout=0.1)",
     "attention attention_backward", 2, "a2a"},
    {"FP8 attention", HEADS("1,S=4") "o = attention(q=q, k=k, v=v, causal=true, fp8=current)",
     "attention attention_backward"},
    {"a cache that is dealt out",
     "c: state bf16[4096,2,16,64] split 2; table: i32[4,1024] = 0; at: i32[4,1] = 0; q: "
     "bf16[4,1,8,64];"
     "o = paged_attention(q=q, k=c, v=c, page_table=table, positions=at)",
     "paged_attention", 2},
    {"an indexer and sparse attention",
     HEADS("1,S=4") "a: bf16[1,S=4,16,64] grad; b: bf16[1,S=4,1,64] grad; w: bf16[1,S=4,16] grad;"
                    "i,s = indexer(q=a, k=b, weights=w, top_k=512);"
                    "o = sparse_attention(q=q, k=k, v=v, indices=i)",
     "indexer indexer_backward sparse_attention sparse_attention_backward", 2},
};

static void assert_same_kernels(const weft_contest *contest, const weft_specimen *specimen) {
    weft_call call;
    weft_specimen_call(specimen, &call);
    for (weft_candidate c = WEFT_NEWEST; c < WEFT_PLAIN; c++) {
        weft_arena arena = {0};
        weft_target target = contest->targets[c];
        target.processors = specimen->processors[c];
        weft_lowering lowering = {.call = &call, .target = &target, .arena = &arena};
        assert_ok(weft_lower(contest->compiler, &lowering));
        assert_true(!weft_is_among(c, contest->entrants) ||
                    weft_contest_is_covered(contest, c, &lowering));
        free(lowering.launches.items);
        weft_arena_release(&arena);
    }
}

/* The reference finds no bad index, and each result has numbers to compare. */
static void assert_inputs_are_telling(const weft_specimen *specimen) {
    weft_arena arena = {0};
    weft_call call;
    weft_specimen_call(specimen, &call);
    weft_form forms[WEFT_MAX_INPUTS] = {0};
    void *in[WEFT_MAX_INPUTS] = {0};
    weft_fault fault = {0};
    weft_buffers buffers = {.fault = &fault};
    for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
        forms[port] = call.in[port].dtype;
        if (call.node->in[port])
            buffers.in[port] = in[port] = weft_arena_alloc(&arena, weft_type_bytes(&call.in[port]));
    }
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        if (call.node->out[port])
            buffers.out[port] = weft_arena_alloc(&arena, weft_type_bytes(&call.out[port]));
    assert_ok(weft_make_up_inputs(&call, forms, in));
    assert_ok(call.node->op->reference(&call, &buffers));
    assert_int_equal(fault.raised, 0);
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++) {
        int64_t count = call.node->out[port] ? weft_elements(&call.out[port]) : 0, telling = 0;
        for (int64_t i = 0; i < count; i++) {
            double value = weft_load(call.out[port].dtype, buffers.out[port], i);
            require(value == -INFINITY || fabs(value) < 1e4);
            telling += isfinite(value) && value != 0;
        }
        assert_true(4 * telling >= count);
    }
    weft_arena_release(&arena);
}

static void assert_shrinks(const weft_contest *contest) {
    weft_specimen check, race;
    assert_ok(weft_specimen_make(contest, contest->entrants, WEFT_TO_CHECK, CHECK, &check));
    assert_in_range(check.work, CHECK / 16, 8 * CHECK);
    assert_same_kernels(contest, &check);
    assert_inputs_are_telling(&check);

    assert_ok(
        weft_specimen_make(contest, contest->entrants, WEFT_TO_TIME, INT64_C(1) << 38, &race));
    assert_in_range(race.bytes, 4 << 20, 256 << 20);
    assert_int_equal(race.processors[WEFT_NEWEST], contest->targets[WEFT_NEWEST].processors);
    assert_same_kernels(contest, &race);
}

static void shrinks_with_its_kernels_and_gets_valid_inputs(void **state) {
    const family *row = *state;
    sketch s;
    weft_context *context = NULL;
    weft_plan *plan = NULL;
    sketch_parse(row->graph, &s);
    weft_context_options options = {.size = sizeof options,
                                    .target = "sm_90a",
                                    .ranks = row->ranks,
                                    .cp_mode = row->cp_mode,
                                    .strict = true,
                                    .expert_parallel = true,
                                    .vocab_parallel = true};
    weft_compile_options sizes = {.size = sizeof sizes,
                                  .dims = &(weft_dim_size){"S", TOKENS},
                                  .dim_count = 1,
                                  .gradients = s.gradients};
    assert_ok(weft_context_create(&options, &context));
    assert_ok(weft_compile_outline(context, s.graph, &sizes, &plan));
    const char *seen = " ";
    for (size_t i = 0; i < plan->graph->nodes.count; i++) {
        const weft_node *node = &plan->graph->nodes.items[i];
        if (node->op->collective)
            continue;
        weft_call call;
        weft_contest contest;
        weft_node_call(plan->graph, node, context->ranks - 1, context->ranks, &call);
        assert_ok(weft_contest_open(&weft_compiler_nvrtc, &context->target, &call, &contest));
        if (contest.entrants) {
            assert_shrinks(&contest);
            seen = text_of("%s%s ", seen, node->op->name);
        }
        weft_contest_release(&contest);
    }
    for (const char *op = row->contested; *op; op += strspn(op, " ")) {
        assert_contains(seen, text_of(" %.*s ", (int)strcspn(op, " "), op));
        op += strcspn(op, " ");
    }
    weft_plan_destroy(plan);
    weft_context_destroy(context);
    sketch_release(&s);
}

static void open_paged(int queries, int pages, lowered *node, weft_contest *contest) {
    lowered_open(&(job_shape){WEFT_BF16, .queries = queries, .keys = 16 * pages, .heads = 32,
                              .kv_heads = 1, .key_width = 128, .value_width = 128, .paged = true},
                 node);
    lowered_lower(node, "sm_90a");
    assert_ok(weft_contest_open(&weft_compiler_nvrtc, &node->target, &node->call, contest));
}

static void a_paged_call_is_classed_by_its_queries_and_raced_on_a_long_cache(void **state) {
    (void)state;
    static const int shapes[][2] = {{6, 4}, {6, 64}, {600, 64}};
    weft_digest keys[WEFT_COUNT(shapes)];
    for (size_t i = 0; i < WEFT_COUNT(shapes); i++) {
        lowered node;
        weft_contest contest;
        weft_specimen race;
        open_paged(shapes[i][0], shapes[i][1], &node, &contest);
        keys[i] = contest.key;
        assert_ok(
            weft_specimen_make(&contest, contest.entrants, WEFT_TO_TIME, INT64_C(1) << 38, &race));
        assert_int_equal(race.in[WEFT_PAGED_TABLE].dims[1], 1024);
        weft_contest_release(&contest);
        lowered_release(&node);
    }
    assert_memory_equal(&keys[0], &keys[1], sizeof keys[0]);
    assert_memory_not_equal(&keys[0], &keys[2], sizeof keys[0]);
}

typedef struct comparison {
    const char *name;
    float values[4];
    int32_t keys[4];       /* Only for the indexer. */
    const char *complaint; /* Null if they pass. */
} comparison;

static void assert_verdict(weft_status verdict, const comparison *row) {
    if (row->complaint)
        assert_error(verdict, WEFT_E_DEVICE, row->complaint);
    else
        assert_ok(verdict);
}

static const comparison tensors[] = {
    {"a rounding, and a number where none is due", {2.01F, -1, -INFINITY, 7}},
    {"one element off", {2, -1.1F, -INFINITY, NAN}, .complaint = "element 1 is -1.1"},
    {"an element that was not written", {NAN, -1, -INFINITY, NAN}, .complaint = "element 0"},
    {"a row that should be empty", {2, -1, 0, NAN}, .complaint = "element 2"},
};

static void floats_are_compared(void **state) {
    comparison row = *(const comparison *)*state;
    float expected[] = {2, -1, -INFINITY, NAN};
    weft_call call = {&(weft_node){&weft_op_linear, .out = {1}}, .in = {{WEFT_BF16}},
                      .out = {{WEFT_F32, 1, {4}}}};
    assert_verdict(weft_compare_outputs(&call, (void *[]){expected}, (void *[]){row.values}), &row);
}

static const comparison choices[] = {
    {"the same keys", {9, 4, 6.01F, -INFINITY}, {1, 5, 8, -1}},
    {"a near tie for the last place", {9, 6, 4.01F, -INFINITY}, {1, 8, 9, -1}},
    {"a clear winner left out", {9, 4, 4, -INFINITY}, {1, 5, 9, -1}, "row 0"},
    {"a wrong score", {8, 4, 6, -INFINITY}, {1, 5, 8, -1}, "row 0"},
    {"keys out of order", {9, 6, 4, -INFINITY}, {1, 8, 5, -1}, "row 0"},
    {"a key too many", {9, 4, 6, 4}, {1, 5, 8, 9}, "row 0"},
};

static void choices_may_differ_in_near_ties(void **state) {
    comparison row = *(const comparison *)*state;
    int32_t keys[] = {1, 5, 8, -1};
    float scores[] = {9, 4, 6, -INFINITY};
    weft_call call = {&(weft_node){&weft_op_indexer, .out = {1, 2}}, .in = {{WEFT_BF16}},
                      .out = {{WEFT_I32, 1, {4}}, {WEFT_F32, 1, {4}}}};
    assert_verdict(
        weft_compare_outputs(&call, (void *[]){keys, scores}, (void *[]){row.keys, row.values}),
        &row);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_paged_call_is_classed_by_its_queries_and_raced_on_a_long_cache)};
    return cmocka_run_group_tests(tests, NULL, NULL) +
           RUN_TABLE(families, shrinks_with_its_kernels_and_gets_valid_inputs) +
           RUN_TABLE(tensors, floats_are_compared) +
           RUN_TABLE(choices, choices_may_differ_in_near_ties);
}
