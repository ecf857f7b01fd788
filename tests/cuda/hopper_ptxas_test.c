/* What ptxas makes of the sm_90a kernels at production shapes. It needs no driver. */
#include "graph/graph.h"
#include "tests/cuda/lowered.h"

#include <string.h>

typedef struct hopper_case {
    const char *name, *kernel;
    const char *text; /* Its last node is lowered, with 4,096 in place of each dim of 7. */
    int launches;
} hopper_case;

#define QKV(type, heads, key_width, value_width)                                       \
    "q: " #type "[1,7," #heads "," #key_width "]; k: " #type "[1,7,1," #key_width "];" \
    "v: " #type "[1,7,1," #value_width "]; l: f32[1,7," #heads "];"
#define DOUT(type, heads, width) "g: " #type "[1,7," #heads "," #width "];"
#define FORWARD(options) "o,m = attention(q=q, k=k, causal=true" options ")"
#define BACKWARD(options) \
    "dq,dk,dv = attention_backward(q=q, k=k, v=v, dout=g, lse=l, delta=l, causal=true" options ")"
#define HOOKS "b: f32[1,1,7,7]; s: f32[4]; rng: i64[2]; mask: bool[1,7];"
#define EVERY_HOOK ", bias=b, alibi_slopes=s, dropout=0.1, rng=rng, key_mask=mask, softcap=30"
#define SCALES "s: f32[5];"
#define FP8 ", fp8=current, quantised_from=bf16, scales=s"

#define LATENT               \
    QKV(bf16, 128, 576, 512) \
    DOUT(bf16, 128, 512) "i: i32[1,7,7]; sk: bf16[128,1,576]; sv: bf16[128,1,512];"
#define SPARSE "q=q, k=k, indices=i, v_dim=512, sink_k=sk, sink_v=sv"

#define EXPERTS "token: bf16[7,7]; row: bf16[7,2,7]; w: bf16[3,7,7]; c: i32[3]; s: i32[7,2];"
#define TABLES ", counts=c, slots=s, rows=s)"

static const hopper_case cases[] = {
    {"GEMM", "hopper_gemm", "x: bf16[7,7]; w: bf16[7,7]; y = linear(x=x, w=w)", 1},
    {"weight gradient", "hopper_gemm", "x: bf16[7,7]; y = linear_weight_gradient(dy=x, x=x)", 1},
    {"causal", "hopper_attention", QKV(bf16, 4, 128, 128) FORWARD(", v=v"), 1},
    {"causal, narrow", "hopper_attention", QKV(f16, 8, 64, 64) FORWARD(", v=v"), 1},
    {"causal, wide", "hopper_attention", QKV(bf16, 4, 256, 256) FORWARD(", v=v"), 1},
    {"unequal widths", "hopper_attention", QKV(bf16, 1, 192, 128) FORWARD(", v=v"), 1},
    {"latent", "hopper_attention", QKV(bf16, 16, 576, 512) FORWARD(", v_dim=512"), 1},
    {"every hook", "hopper_attention", QKV(bf16, 4, 128, 128) HOOKS FORWARD(", v=v" EVERY_HOOK), 1},
    {"paged prefill", "hopper_attention",
     "q: bf16[1,7,4,128]; k: bf16[7,1,16,128]; t: i32[1,7];"
     "o = paged_attention(q=q, k=k, v=k, page_table=t, positions=t)",
     1},
    {"FP8", "hopper_attention", QKV(f8e4m3, 4, 128, 128) SCALES FORWARD(", v=v" FP8), 1},
    {"backward", "hopper_backward", QKV(bf16, 4, 128, 128) DOUT(bf16, 4, 128) BACKWARD(""), 2},
    {"backward, narrow", "hopper_backward", QKV(f16, 8, 64, 64) DOUT(f16, 8, 64) BACKWARD(""), 2},
    {"backward, unequal widths", "hopper_backward",
     QKV(bf16, 1, 192, 128) DOUT(bf16, 1, 128) BACKWARD(""), 2},
    {"backward, every hook", "hopper_backward",
     QKV(bf16, 4, 128, 128) DOUT(bf16, 4, 128) HOOKS BACKWARD(EVERY_HOOK), 2},
    {"backward, FP8", "hopper_backward",
     QKV(f8e4m3, 4, 128, 128) DOUT(f8e5m2, 4, 128) SCALES BACKWARD(FP8), 2},
    {"sink plus sparse", "hopper_sparse", LATENT "o,m = sink_sparse_attention(" SPARSE ")", 1},
    {"its backward pass", "hopper_sparse",
     LATENT "dq,dk = sparse_attention_backward(" SPARSE ", dout=g, lse=l, delta=l)", 2},
    {"indexer", "hopper_indexer",
     "q: bf16[1,7,64,128]; k: bf16[1,7,1,128]; w: bf16[1,7,64];"
     "i = indexer(q=q, k=k, weights=w, top_k=2048)",
     1},
};

static bool is_new(const weft_launch *launch, const weft_launch *first) {
    for (; first < launch; first++)
        if (first->recipe.size == launch->recipe.size &&
            memcmp(first->recipe.data, launch->recipe.data, first->recipe.size) == 0)
            return false;
    return true;
}

static void neither_spills_nor_serialises(void **state) {
    const hopper_case *row = *state;
    lowered node;
    lowered_open(&(job_shape){.text = row->text}, &node);
    weft_graph *graph = node.job.graph;
    for (size_t value = 1; value < graph->values.count; value++) {
        weft_type *type = &graph->values.items[value].type;
        for (int axis = 0; axis < type->rank; axis++)
            type->dims[axis] = type->dims[axis] == 7 ? 4096 : type->dims[axis];
    }
    weft_node_call(graph, &node.node, 0, 1, &node.call);
    lowered_lower(&node, "sm_90a");
    const weft_launch *launches = node.lowering.launches.items;
    int checked = 0;
    for (const weft_launch *launch = launches; launch < launches + node.lowering.launches.count;
         launch++) {
        if (strcmp(launch->recipe.name, row->kernel) != 0 || !is_new(launch, launches))
            continue;
        assert_in_range(launch->grid[0], 128, node.target.processors);
        assert_fits_without_spills(launch, &node.target);
        checked++;
    }
    assert_int_equal(checked, row->launches);
    lowered_release(&node);
}

int main(void) {
    return RUN_TABLE(cases, neither_spills_nor_serialises);
}
