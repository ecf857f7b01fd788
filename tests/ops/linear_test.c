/* Matrix products and their epilogues. */
#include "tests/support/op_case.h"

static const op_case cases[] = {
    {"odd sizes", "x: f32[2,S=19,67]; w: f32[129,67]; b: f32[129]; y = linear(x=x, w=w, bias=b)",
     .ranks = 3},
    {"one row", "x: f32[96]; w: param f32[50,96] as bf16; y = linear(x=x, w=w)"},
    {"stored in f16", "x: f32[S=40,96]; w: param f32[50,96] as f16; y = linear(x=x, w=w)",
     .ranks = 2},
    {"bf16 with f32 storage",
     "x: bf16[S=70,64]; w: param bf16[211,64] as f32; y = linear(x=x, w=w)", .ranks = 2},
    {"f16", "x: f16[33,80]; w: f16[48,80]; b: param f16[48] as f32; y = linear(x=x, w=w, bias=b)"},
    {"no depth", "x: f32[5,0]; w: f32[7,0]; b: f32[7]; y = linear(x=x, w=w, bias=b)"},
    {"more ranks than rows", "x: f32[S=3,16]; w: param f32[8,16]; y = linear(x=x, w=w)",
     .ranks = 4},
    {"a residual",
     "x: f32[S=21,48]; w: param f32[48,48] as bf16; p = linear(x=x, w=w); y = add(a=x, b=p)",
     .ranks = 2, .fuses = true},
    {"a gate by halves, then a residual",
     "x: bf16[S=37,64]; w: param bf16[80,64] spread 0.2; b: bf16[80]; r: bf16[S=37,40];"
     "p = linear(x=x, w=w, bias=b); g = glu(x=p); y = add(a=g, b=r)",
     .ranks = 2, .fuses = true},
    {"an interleaved gate on two rows",
     "x: f32[2,64]; w: param f32[74,64] as bf16; b: f32[74]; p = linear(x=x, w=w, bias=b);"
     "y = glu(x=p, activation=clamped, interleaved=true)",
     .fuses = true},
    {"row, column and scalar operands",
     "x: f32[S=35,24]; w: f32[19,24]; row: f32[19]; column: f32[S=35,1]; one: f32[];"
     "p = linear(x=x, w=w); a = mul(a=p, b=row); b = add(a=column, b=a); y = mul(a=b, b=one)",
     .ranks = 2, .fuses = true},
    {"an activation and a cast",
     "x: bf16[20,32]; w: bf16[45,32] spread 0.3; p = linear(x=x, w=w); a = activation(x=p, "
     "function=gelu_tanh);"
     "y = cast(x=a, dtype=f32)",
     .fuses = true},
    {"an operand that no epilogue can read",
     "x: f32[2,5,8]; w: f32[6,8]; e: f32[5,6]; p = linear(x=x, w=w); y = add(a=p, b=e)"},
    {"an exposed product", "x: f32[5,8]; w: f32[6,8]; p! = linear(x=x, w=w); y = glu(x=p)"},
    {"a tied table",
     "ids: i32[S=9] in 0..50; w: param f32[50,32] as bf16; e = embedding(ids=ids, table=w); y = "
     "linear(x=e, w=w)",
     .ranks = 2},
    {"a wrong depth", "x: f32[5,8]; w: f32[6,9]; y = linear(x=x, w=w)", .code = WEFT_E_SHAPE,
     .message = "input \"w\" is f32[6,9], but must be f32[6,8]"},
};

int main(void) {
    return RUN_TABLE(cases, behaves_as_specified);
}
