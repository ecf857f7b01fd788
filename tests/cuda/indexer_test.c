/* The indexer's kernels: their registers, the work that they do, and their scratch memory. */
#include "graph/ops/indexer.h"
#include "tests/cuda/lowered.h"

enum { MMA_PRODUCTS = 16 * 8 * 16, HEADS = 64, WIDTH = 128 };

static job_shape usual(int queries, int keys, int top_k, bool backward) {
    const char *inputs = text_of("q: bf16[1,%d,64,128]; k: bf16[1,%d,1,128]; w: bf16[1,%d,64];",
                                 queries, keys, queries);
    if (!backward)
        return (job_shape){
            .text = text_of("%s i,s = indexer(q=q, k=k, weights=w, top_k=%d)", inputs, top_k)};
    const char *slots = "0";
    for (int slot = 1; slot < top_k; slot++)
        slots = text_of("%s,%d", slots, slot);
    return (job_shape){
        .text = text_of(
            "%s i: i32[1,%d,%d] = %s; g: f32[1,%d,%d];"
            "dq,dk,dw = indexer_backward(q=q, k=k, weights=w, indices=i, dscores=g, top_k=%d)",
            inputs, queries, top_k, slots, queries, top_k, top_k)};
}

typedef struct ptxas_case {
    const char *name, *kernel, *target;
    int queries;
    bool backward;
} ptxas_case;

static const ptxas_case kernels[] = {
    {"prefill", "indexer", "sm_90", 8},
    {"decode", "indexer", "sm_89", 1},
    {"backward", "indexer_backward", "sm_80", 8, true},
};

static void fits_without_spills(void **state) {
    const ptxas_case *row = *state;
    lowered node;
    job_shape shape = usual(row->queries, 64, 16, row->backward);
    lowered_open(&shape, &node);
    lowered_lower(&node, row->target);
    assert_string_equal(node.lowering.launches.items[0].recipe.name, row->kernel);
    assert_fits_without_spills(&node.lowering.launches.items[0], &node.target);
    lowered_release(&node);
}

/* Queries 0 to 15 see 49 to 64 keys, which are four pieces of 16. */
static void products_are_on_tensor_cores(void **state) {
    (void)state;
    gpusim_counters forward = job_count(usual(16, 64, 64, false), (weft_context_options){0});
    assert_int_equal(forward.tensor_instructions, 16 * 64 * HEADS * WIDTH / MMA_PRODUCTS);
    assert_int_equal(forward.bank_conflicts, 0);
    gpusim_counters backward = job_count(usual(4, 900, 32, true), (weft_context_options){0});
    assert_int_equal(backward.tensor_instructions, 3 * 4 * 32 * HEADS * WIDTH / MMA_PRODUCTS);
}

/* Only the call grows, so no tensor of that length is made. */
static void lower_long(int64_t queries, int64_t keys, bool backward, lowered *node) {
    job_shape shape = usual(1, 1, 1, backward);
    lowered_open(&shape, node);
    weft_type global[WEFT_MAX_INPUTS];
    node->node.attrs[weft_op_attr(node->node.op, "top_k")].integer = 2048;
    node->call.node = &node->node;
    for (int port = WEFT_INDEXER_Q; port <= WEFT_INDEXER_K; port++) {
        node->call.in[port].dims[1] = port == WEFT_INDEXER_Q ? queries : keys;
        global[port] = node->call.in[port];
        node->call.global_in[port] = &global[port];
    }
    lowered_lower(node, "sm_90a");
}

static void scratch_does_not_grow_with_the_length(void **state) {
    (void)state;
    for (int backward = 0; backward < 2; backward++) {
        lowered shorter, longer;
        lower_long(8192, 8192, backward, &shorter);
        lower_long(131072, 131072, backward, &longer);
        assert_int_equal(longer.lowering.scratch_bytes, shorter.lowering.scratch_bytes);
        assert_in_range(longer.lowering.scratch_bytes, 1, (backward ? 300 : 40) << 20);
        lowered_release(&shorter);
        lowered_release(&longer);
    }
}

static void one_query_fills_the_card(void **state) {
    (void)state;
    lowered node;
    lower_long(1, 131072, false, &node);
    assert_true(node.lowering.launches.items[0].grid[0] >= 4 * (int64_t)node.target.processors);
    lowered_release(&node);
}

/* With one multiprocessor, a block takes many pieces, and dk is summed over several launches. */
static void a_small_card_works_in_turns(void **state) {
    (void)state;
    const gpusim_api *simulator = simulator_or_skip();
    require(simulator->set("PROCESSORS", "1"));
    job_shape shape = {.text =
                           "q: f16[11,2,70,24] grad; k: f16[300,2,1,24] grad; w: f16[11,2,70] grad;"
                           "i,s = indexer(q=q, k=k, weights=w, top_k=20, layout=sbhd)"};
    weft_status status = job_attempt(&shape, (weft_context_options){0});
    require(simulator->set("PROCESSORS", NULL));
    assert_ok(status);
}

int main(void) {
    simulate_sm_80();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_are_on_tensor_cores),
        cmocka_unit_test(scratch_does_not_grow_with_the_length),
        cmocka_unit_test(one_query_fills_the_card),
        cmocka_unit_test(a_small_card_works_in_turns),
    };
    return RUN_TABLE(kernels, fits_without_spills) + cmocka_run_group_tests(tests, NULL, NULL);
}
