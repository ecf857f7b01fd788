/* The gradients of matrix products: both operands transposed, and sums over tokens. */
#include "tests/support/op_case.h"

static const op_case cases[] = {
    {"odd sizes",
     "x: f32[2,S=19,67] grad; w: f32[129,67] grad; b: f32[129] grad; y = linear(x=x, w=w, bias=b)",
     .ranks = 3},
    {"one row and stored weights",
     "x: f32[96] grad; w: param f32[50,96] as bf16 grad; y = linear(x=x, w=w)"},
    {"bf16 on an odd number of tokens",
     "x: bf16[S=75,72] grad; w: param bf16[136,72] as f32 grad; y = linear(x=x, w=w)", .ranks = 2},
    {"f16 on the widest tile", "x: f16[20,256] grad; w: f16[128,256] grad; y = linear(x=x, w=w)"},
    {"16 bits at odd widths", "x: bf16[21,19] grad; w: bf16[35,19] grad; y = linear(x=x, w=w)"},
    {"many tokens, in blocks and parts",
     "x: bf16[1101,16] grad; w: bf16[24,16] grad; y = linear(x=x, w=w);"
     "z: f32[1101,67]; v: f32[9,67] grad; u = linear(x=z, w=v)"},
    {"many features, in blocks", "x: f32[7,67] grad; w: f32[801,67] grad; y = linear(x=x, w=w)"},
    {"ranks with no rows",
     "x: bf16[S=3,16] grad; w: bf16[24,16] grad; b: bf16[24] grad; y = linear(x=x, w=w, bias=b)",
     .ranks = 5},
    {"no tokens",
     "x: f32[0,67] grad; w: f32[9,67] grad; b: f32[9] grad; y = linear(x=x, w=w, bias=b)"},
    {"no features, and no depth",
     "x: f32[5,3] grad; w: f32[0,3] grad; y = linear(x=x, w=w);"
     "z: f32[5,0] grad; v: f32[7,0] grad; b: f32[7] grad; u = linear(x=z, w=v, bias=b)"},
    {"dx takes the residual's gradient as an epilogue",
     "x: bf16[S=21,48] grad; w: bf16[48,48] spread 0.2; p! = linear(x=x, w=w); y = add(a=x, b=p)",
     .ranks = 2, .fuses = true},
    {"weights that are split too", "x: f32[S=9,67] grad; y = linear(x=x, w=x)", .ranks = 2},
    {"transposed weights",
     "x: f32[5,9] grad; w: f32[9,67] grad; y = linear(x=x, w=w, transposed=true)"},
};

int main(void) {
    return RUN_TABLE(cases, behaves_as_specified);
}
