/* What the sparse operators are lowered to at production sizes. It needs no driver. */
#include "graph/ops/sparse.h"
#include "tests/cuda/lowered.h"

#include <string.h>

/* The latent shape, with sinks. `lower` gives it its tokens and slots. */
#define LATENT                                                        \
    "q: bf16[1,1,128,576]; k: bf16[1,1,1,576]; i: i32[1,1,1];"        \
    "sk: bf16[128,1,576]; sv: bf16[128,1,512]; g: bf16[1,1,128,512];" \
    "l: f32[1,1,128]; s: f32[1,1,1];"
#define OPERANDS "q=q, k=k, indices=i, v_dim=512, sink_k=sk, sink_v=sv"
#define FORWARD LATENT "o,m = sink_sparse_attention(" OPERANDS ")"
#define BACKWARD \
    LATENT "dq,dk,_,ds = sparse_attention_backward(" OPERANDS ", dout=g, lse=l, delta=l)"
#define LOSS LATENT "y = indexer_kl_loss(q=q, k=k, indices=i, scores=s)"

enum { SLOTS = 2048 };

typedef struct ptxas_case {
    const char *name, *text, *target;
} ptxas_case;

static const ptxas_case cases[] = {
    {"forward", FORWARD, "sm_90"},
    {"forward, on a small card", FORWARD, "sm_89"},
    {"backward", BACKWARD, "sm_90"},
    {"the indexer's loss", LOSS, "sm_80"},
};

static void lengthen(weft_type *types, int count, int64_t tokens) {
    for (weft_type *type = types; type < types + count; type++)
        if (type->rank > 1 && type->dims[0] == 1)
            type->dims[1] = tokens;
}

static void lower(const char *text, int64_t tokens, const char *target, lowered *node) {
    lowered_open(&(job_shape){.text = text}, node);
    lengthen(node->call.in, WEFT_MAX_INPUTS, tokens);
    lengthen(node->call.out, WEFT_MAX_OUTPUTS, tokens);
    node->call.in[WEFT_SPARSE_INDICES].dims[2] = SLOTS;
    lowered_lower(node, target);
}

static void fits_without_spills(void **state) {
    const ptxas_case *row = *state;
    lowered node;
    lower(row->text, 1, row->target, &node);
    const weft_launch *launches = node.lowering.launches.items;
    assert_string_equal(launches[0].recipe.name, "flash_sparse");
    for (size_t n = 0; n < node.lowering.launches.count; n++)
        if (strcmp(launches[n].recipe.name, "flash_sparse") == 0)
            assert_fits_without_spills(&launches[n], &node.target);
    lowered_release(&node);
}

static void one_query_is_spread_over_the_card(void **state) {
    (void)state;
    lowered node;
    lower(FORWARD, 1, "sm_90a", &node);
    const weft_launch *launch = node.lowering.launches.items;
    assert_in_range(launch->grid[0] * launch->grid[1], 64, node.target.processors);
    lowered_release(&node);
}

/* A gradient for every slot at once would take 32 times as much as q. */
static void scratch_is_no_larger_than_the_queries(void **state) {
    (void)state;
    for (int64_t tokens = 1024; tokens <= 65536; tokens *= 8) {
        lowered forward, backward;
        lower(FORWARD, tokens, "sm_90a", &forward);
        lower(BACKWARD, tokens, "sm_90a", &backward);
        assert_int_equal(forward.lowering.scratch_bytes, 0);
        assert_in_range(backward.lowering.scratch_bytes, 1,
                        weft_type_bytes(&backward.call.in[WEFT_SPARSE_Q]) * 102 / 100);
        lowered_release(&forward);
        lowered_release(&backward);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(one_query_is_spread_over_the_card),
                                       cmocka_unit_test(scratch_is_no_larger_than_the_queries)};
    return RUN_TABLE(cases, fits_without_spills) + cmocka_run_group_tests(tests, NULL, NULL);
}
