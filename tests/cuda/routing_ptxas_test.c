/* What ptxas makes of the kernels around an expert layer's products. It needs no driver. */
#include "graph/ops/glu_backward.h"
#include "graph/ops/moe.h"
#include "tests/cuda/lowered.h"

typedef struct kernel_case {
    const char *name, *graph;
} kernel_case;

#define ROWS "x: bf16[1,2,64]; r: i32[1,2]; g: f32[1,2];"

static const kernel_case cases[] = {
    {"route", "x: f32[1,512]; i,w = moe_route(logits=x, top_k=8)"},
    {"its gradient", "x: f32[1,512]; i: i32[1,8]; g: f32[1,8];"
                     "y = moe_route_backward(logits=x, indices=i, dweights=g, top_k=8)"},
    {"sort", "i: i32[1,8]; s,c,r = moe_sort(indices=i, experts=512)"},
    {"spread", ROWS "y = moe_spread(x=x, rows=r, weights=g, slots=r, by_row=true)"},
    {"spread through a gate",
     ROWS "y = moe_spread(x=x, rows=r, weights=g, slots=r, by_row=true, pairing=halves)"},
    {"a bias's gradient", ROWS "c: i32[4]; y = grouped_bias_gradient(left=x, counts=c, slots=r)"},
};

static void fits_without_spills(void **state) {
    lowered node;
    lowered_open(&(job_shape){.text = ((const kernel_case *)*state)->graph}, &node);
    if (node.node.op == &weft_op_moe_spread && node.node.attrs[WEFT_SPREAD_PAIRING].given) {
        add_silu_gate(&node.formula);
        node.node.attrs[WEFT_SPREAD_FORMULA] =
            weft_gate_gradient_formula(node.job.graph, &node.formula, true);
    }
    lowered_lower(&node, "sm_90a");
    assert_fits_without_spills(node.lowering.launches.items, &node.target);
    lowered_release(&node);
}

int main(void) {
    return RUN_TABLE(cases, fits_without_spills);
}
