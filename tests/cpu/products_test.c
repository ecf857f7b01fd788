/* Grouped and quantised products on the edges of their tiles, for several thread counts. Experts
 * get no rows, GEMV's fewest and most, and GEMM's fewest. */
#include "base/array.h"
#include "tests/cpu/threads.h"
#include "tests/support/op_case.h"

#define UNEVEN "c: i32[6] = 1,0,12,13,0,101;"

/* The products of an expert layer with 5 experts, whose first has most of the rows. */
#define CHOICES "0,1,0,3,0,0,-1,-1,0,1,1,0,0,-1,0,1,0,1,0,1,0,1,0,1,0,1,0,1,0,1,0,1,0,4"
#define SORTED(tokens, choices)                                            \
    "i: i32[" tokens ",2] = " choices "; g: f32[" tokens ",2] spread 0.5;" \
    "s,c,r = moe_sort(indices=i, experts=5);"
#define TABLES "counts=c, slots=s, rows=r"

/* A whole layer, for the pass fuse-moe. */
#define LAYER(dtype, tokens, width, up, down, products, glu)                                      \
    "x: " dtype "[" tokens "," width "] grad; i: i32[" tokens ",2] = " CHOICES ";"                \
    "g: f32[" tokens ",2] spread 0.5;" up ";" down "; p,c,r = moe_permute(x=x, indices=i,"        \
    "experts=5); h = grouped_matmul(x=p, w=u, counts=c, bias=a, " products "); z = glu(x=h, " glu \
    "); o = grouped_matmul(x=z, w=d, counts=c, bias=b, " products ");"                            \
    "y = moe_unpermute(x=o, rows=r, weights=g)"
#define FLOAT_LAYER(tokens)                                                     \
    LAYER("f32", tokens, "70", "u: f32[5,70,82] spread 0.1 grad; a: f32[5,82]", \
          "d: f32[5,41,70] spread 0.1 grad; b: f32[5,70]", "w_layout=io",       \
          "interleaved=true, activation=clamped")
#define MXFP4_LAYER(tokens)                                                               \
    LAYER("f32", tokens, "96", "u: param f32[5,64,96] as mxfp4 spread 0.1; a: f32[5,64]", \
          "d: param f32[5,96,32] as mxfp4 spread 0.1; b: f32[5,96]", "w_layout=oi",       \
          "interleaved=false")

#define BOTH_WAYS(rows, w, features, depth)                                           \
    "x: f32[" rows "," depth "]; dy: f32[" rows "," features "];"                     \
    "w: param f32[" features "," depth "] as " w " spread 0.1; y = linear(x=x, w=w);" \
    "dx = linear(x=dy, w=w, transposed=true)"
#define HEADS(tokens)                                                          \
    "x: f32[" tokens ",3,40]; q: f32[" tokens ",3,17];"                        \
    "k: param f32[108,40] as fp8b32; v = head_linear(x=x, w=k, first_row=17);" \
    "a = head_linear(x=q, w=k, first_row=1, rows=17, transposed=true)"

static const op_case cases[] = {
    {"uneven counts, with rows to spare",
     "x: f32[140,33] grad; w: f32[6,70,33] spread 0.2 grad; b: f32[6,70];" UNEVEN
     "y = grouped_matmul(x=x, w=w, counts=c, bias=b)"},
    {"one expert over two blocks of rows",
     "x: f32[530,33] grad; w: f32[3,70,33] spread 0.2 grad; b: f32[3,70]; c: i32[3] = 0,529,1;"
     "y = grouped_matmul(x=x, w=w, counts=c, bias=b)"},
    {"no rows at all", "x: f32[0,33] grad; w: f32[3,70,33] grad; b: f32[3,70]; c: i32[3] = 0;"
                       "y = grouped_matmul(x=x, w=w, counts=c, bias=b)"},
    {"combining over two blocks of depth",
     SORTED("40", CHOICES) "h: bf16[40,2,771]; w: bf16[5,70,771] spread 0.04;"
                           "y = expert_matmul(x=h, w=w, " TABLES ", weights=g, combines=true)"},
    {"combining two blocks of tokens",
     SORTED("4099", CHOICES) "h: f32[4099,2,3]; w: f32[5,70,3];"
                             "y = expert_matmul(x=h, w=w, " TABLES ", weights=g, combines=true)"},
    {"combining few tokens that all name one expert twice",
     SORTED("11", "2") "h: f32[11,2,3]; w: f32[5,70,3];"
                       "y = expert_matmul(x=h, w=w, " TABLES ", weights=g, combines=true)"},
    {"a layer of interleaved, input-major experts", FLOAT_LAYER("53")},
    {"the same for one token", FLOAT_LAYER("1")},
    {"a layer of MXFP4 experts", MXFP4_LAYER("53")},
    {"the same for one token of MXFP4", MXFP4_LAYER("1")},

    {"transposed GEMV over two runs of sums",
     "x: f32[12,5]; w: param f32[5,700] as bf16; y = linear(x=x, w=w, transposed=true)"},
    {"FP8 with a short last block, for one row", BOTH_WAYS("1", "fp8b128", "37", "275")},
    {"the same for a few rows", BOTH_WAYS("5", "fp8b128", "37", "275")},
    {"FP8 in runs of 64, with huge, tiny and no activations",
     "w: param f32[37,320] as fp8b128; a: f32[1,320] spread 1e30; b: f32[3,320] spread 1e-30; c: "
     "f32[1,320] = 0;"
     "p = linear(x=a, w=w); q = linear(x=b, w=w); r = linear(x=c, w=w)"},
    {"FP8 over two blocks of depth", BOTH_WAYS("13", "fp8b128", "37", "790")},
    {"MXFP4 whose blocks of depth part a scale's", BOTH_WAYS("13", "mxfp4", "37", "800")},
    {"FP8 heads", HEADS("15")},
    {"FP8 heads of one token", HEADS("1")},
    {"heads with gradients", "x: f16[14,3,19] grad; w: f16[69,19] spread 0.2 grad;"
                             "y = head_linear(x=x, w=w, first_row=2, rows=19)"},
};

static void agrees_for_any_thread_count(void **state) {
    assert_agrees_on_threads(((const op_case *)*state)->graph);
}

int main(void) {
    return RUN_TABLE(cases, agrees_for_any_thread_count);
}
