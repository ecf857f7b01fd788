/* Elementwise operators, their fusions, and operators that only move elements. */
#include "tests/support/op_case.h"

static const op_case cases[] = {
    {"broadcasting from both sides", "a: f32[2,S=7,1,5]; b: f32[3,1]; y = add(a=a, b=b)",
     .ranks = 3},
    {"ragged bf16 product", "a: bf16[S=5,1031]; b: bf16[1031]; y = mul(a=a, b=b)", .ranks = 2},
    {"scalars", "a: f16[]; b: f16[]; y = sub(a=a, b=b)"},
    {"a replicated operand along the sequence", "a: f32[S=9,4]; b: f32[9,4]; y = add(a=b, b=a)",
     .ranks = 4},
    {"two sequence dims", "a: f32[S=5,1]; b: f32[T=7]; y = mul(a=a, b=b)", .ranks = 2},
    {"a one-token sequence that broadcasts", "a: f32[S=1,4]; b: f32[6,4]; y = add(a=a, b=b)",
     .ranks = 2},
    {"no elements", "a: f32[S=0,4]; b: f32[4]; y = add(a=a, b=b); z = reshape(x=y, shape=[S,-1,2])",
     .ranks = 2},
    {"activations", "x: f32[3,50] spread 4; a = activation(x=x, function=silu); b = "
                    "activation(x=x, function=gelu);"
                    "c = activation(x=x, function=gelu_tanh); d = activation(x=x, function=relu);"
                    "e = activation(x=x, function=sigmoid)"},
    {"activations that overflow exp", "x: f32[3,50] spread 1e4; a = activation(x=x, "
                                      "function=silu); b = activation(x=x, function=gelu_tanh)"},
    {"gates",
     "x: f32[S=5,74] spread 5; a = glu(x=x); b = glu(x=x, activation=gelu, interleaved=true);"
     "c = glu(x=x, activation=clamped, interleaved=true, limit=3)",
     .ranks = 2},
    {"a gate of one channel", "x: bf16[9,2]; y = glu(x=x)"},
    {"casts of f8 with scales",
     "x: f8e4m3[S=3,64]; one: f32[]; blocks: f32[S=3,2];"
     "a = cast(x=x, scale=one, dtype=f32); b = cast(x=x, scale=blocks, dtype=f32)",
     .ranks = 2},
    {"a cast rounds inside a fusion",
     "x: f32[100]; a = cast(x=x, dtype=bf16); b = cast(x=a, dtype=f32); y = sub(a=x, b=b)",
     .fuses = true},
    {"a cast to the same dtype rounds too",
     "a: bf16[1] = 256; b: bf16[1] = 0.5; s = add(a=a, b=b); r = cast(x=s, dtype=bf16); y = "
     "sub(a=r, b=a)",
     .fuses = true},
    {"f16 overflows and underflows",
     "x: f32[8] = 1e6,-1e6,65519,65520,1e-8,6e-8,1,-inf; y = cast(x=x, dtype=f16)"},
    {"a chain with a constant",
     "x: f32[S=6,33]; b: f32[33]; c = constant(value=0.25); s = add(a=x, b=b);"
     "g = activation(x=s, function=sigmoid); m = mul(a=g, b=c); y = mul(a=m, b=x)",
     .ranks = 2, .fuses = true},
    {"an exposed value survives fusion",
     "x: f32[40]; s! = add(a=x, b=x); m = mul(a=s, b=x); y = sub(a=m, b=s)", .fuses = true},
    {"more operands than one fusion holds",
     "a: f32[9]; b: f32[9]; c: f32[9]; d: f32[9]; e: f32[9]; f: f32[9]; g: f32[9]; h: f32[9]; i: "
     "f32[9];"
     "s1 = add(a=a, b=b); s2 = add(a=s1, b=c); s3 = add(a=s2, b=d); s4 = add(a=s3, b=e);"
     "s5 = add(a=s4, b=f); s6 = add(a=s5, b=g); s7 = add(a=s6, b=h); y = add(a=s7, b=i)",
     .fuses = true},
    {"slices and joins of any dtype",
     "a: i64[2,S=7,3] in -9..9; m: bool[S=7,5]; x = slice(x=a, start=1); y = concat(a=x, b=a);"
     "z = slice(x=m, start=-4, end=-1); none = slice(x=m, start=4, end=2)",
     .ranks = 2},
    {"across the sequence",
     "x: f16[2,S=7,3]; p: f16[2,2,3]; late = slice(x=x, axis=1, start=1); y = concat(a=p, b=late, "
     "axis=1);"
     "flat = reshape(x=x, shape=[-1,3])",
     .ranks = 3},
    {"inputs and parameters as outputs",
     "x!: f32[S=5,2]; w!: param f32[6] as bf16; v = reshape(x=w, shape=[2,3]); y = identity(x=x)",
     .ranks = 2},
    {"shapes that do not broadcast", "a: f32[2,3]; b: f32[4]; y = add(a=a, b=b)",
     .code = WEFT_E_SHAPE, .message = "node \"y\" (add): f32[2,3] and f32[4] do not broadcast"},
    {"mixed dtypes", "a: f32[3]; b: f16[3]; y = mul(a=a, b=b)", .code = WEFT_E_SHAPE,
     .message = "input \"b\" is f16[3]"},
    {"an odd gate", "x: f32[3]; y = glu(x=x)", .code = WEFT_E_SHAPE, .message = "must be even"},
    {"a scale that does not divide", "x: f32[2,6]; s: f32[2,4]; y = cast(x=x, scale=s, dtype=f32)",
     .code = WEFT_E_SHAPE, .message = "\"scale\""},
    {"a reshape that loses elements", "x: f32[7]; y = reshape(x=x, shape=[2,-1])",
     .code = WEFT_E_SHAPE, .message = "cannot make f32[7] into"},
    {"a size that overflows", "x: f32[0]; y = reshape(x=x, shape=[0,4000000000,4000000000])",
     .code = WEFT_E_RANGE, .message = "too large"},
    {"an axis that is not there", "x: f32[7]; y = slice(x=x, axis=1)", .code = WEFT_E_SHAPE,
     .message = "\"axis\""},
};

int main(void) {
    return RUN_TABLE(cases, behaves_as_specified);
}
