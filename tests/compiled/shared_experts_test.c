/* The kernels of shared experts in 16 bits, whose partial sums are f32, and with quantised weights.
 * tests/ops/moe_layer_test.c has the corner cases, in f32. */
#include "tests/support/op_case.h"

#define LAYER(tokens, up, down)                                                               \
    "x: bf16[" tokens ",64]; l: f32[" tokens ",3]; i,g = moe_route(logits=l, top_k=2);"       \
    "u: param bf16[3,64,64] spread 0.2 share experts" up ";"                                  \
    "d: param bf16[3,64,32] spread 0.2 share experts" down ";"                                \
    "p,c,r = moe_permute(x=x, indices=i, experts=3); h = grouped_matmul(x=p, w=u, counts=c);" \
    "f = glu(x=h); o = grouped_matmul(x=f, w=d, counts=c); y = moe_unpermute(x=o, rows=r, "   \
    "weights=g)"

static const op_case cases[] = {
    {"fewer rows than slots, and a rank without experts", LAYER("S=70", " grad", ""), .ranks = 4},
    {"more slots than one block sorts", LAYER("S=1100", "", ""), .ranks = 2},
    {"one token, quantised", LAYER("1", " as mxfp4", " as fp8b32"), .ranks = 4},
    {"global rows",
     "x: bf16[S=90,64]; w: param bf16[5,64,64] share experts; c: i32[5] = 20,0,33,1,30;"
     "y = grouped_matmul(x=x, w=w, counts=c)",
     .ranks = 3},
};

static void equals_the_reference(void **state) {
    const op_case *row = *state;
    if (!ranks_available(row->ranks))
        skip();
    sketch s;
    tensor_list expected, got;
    sketch_parse(row->graph, &s);
    assert_ok(sketch_run_plainly(&s, &expected));
    assert_ok(sketch_run(&s, (weft_context_options){.ranks = row->ranks, .strict = true}, &got));
    assert_outputs_match(&s, &got, &expected, false);
    sketch_release(&s);
}

int main(void) {
    return RUN_TABLE(cases, equals_the_reference);
}
