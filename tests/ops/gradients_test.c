/* The gradients of elementwise operators, of those that only move elements, of rope and of merges.
 */
#include "tests/support/op_case.h"

static const op_case cases[] = {
    {"broadcasting from both sides",
     "a: f32[2,S=7,1,5] grad; b: f32[3,1] grad; p = mul(a=a, b=b); y = sub(a=p, b=b)", .ranks = 3},
    {"16-bit parts are summed over ranks in f32",
     "a: bf16[S=5,35] grad; b: param bf16[35] grad; s = add(a=a, b=b); y = mul(a=s, b=a)",
     .ranks = 8},
    {"a weight with three uses",
     "x: f32[S=3,5]; b: f32[5] grad; s = add(a=x, b=b); t = mul(a=s, b=b); y = sub(a=t, b=b)",
     .ranks = 4},
    {"no tokens", "a: f32[S=0,4] grad; b: f32[4] grad; y = add(a=a, b=b)", .ranks = 2},
    {"what no seed reaches is zero",
     "a: f16[S=5,3] grad; b: f16[3] grad; c!: f32[S=5] grad; y = mul(a=a, b=b); seed y: none",
     .ranks = 2},
    {"a seed is ignored where the output is -inf",
     "a: f32[S=4] = 1,-inf grad; b: f32[] grad; y = add(a=a, b=b); seed y: f32[4] = 2,nan",
     .ranks = 2},
    {"activations", "x: f32[3,50] spread 4 grad; a = activation(x=x, function=gelu);"
                    "b = activation(x=x, function=relu); c = activation(x=x, function=sigmoid)"},
    {"activations that overflow exp",
     "x: f32[3,50] spread 1e4 grad; a = activation(x=x, function=silu);"
     "b = activation(x=x, function=gelu_tanh)"},
    {"gates",
     "x: f32[S=5,74] spread 5 grad; a = glu(x=x); b = glu(x=x, activation=clamped, "
     "interleaved=true, limit=3)",
     .ranks = 2},
    {"16-bit gates", "x: bf16[S=5,48] spread 2 grad; a = glu(x=x, activation=gelu_tanh); b = "
                     "glu(x=x, activation=gelu, interleaved=true)"},
    {"casts with scales",
     "x: bf16[S=3,64] grad; blocks: f32[S=3,2] grad; y = cast(x=x, scale=blocks, dtype=f32)",
     .ranks = 2},
    {"slices that tile, overlap and leave gaps",
     "x: f32[2,S=5,12] grad; a = slice(x=x, end=3); b = slice(x=x, start=3, end=7);"
     "c = slice(x=x, start=5, end=-2); none = slice(x=x, start=4, end=2); y = concat(a=c, b=a)",
     .ranks = 2},
    {"across the sequence",
     "x: f16[2,S=7,3] grad; p: f16[2,2,3] grad; late = slice(x=x, axis=1, start=1);"
     "y = concat(a=p, b=late, axis=1); flat = reshape(x=x, shape=[-1,3])",
     .ranks = 3},
    {"rope",
     "x: f32[2,S=5,3,40] grad; at: i32[S=5] in 0..1000000;"
     "y = rope(x=x, positions=at, start=2, rotary_dim=36, interleaved=true, scale=1.5)",
     .ranks = 2},
    {"a merge with empty parts",
     "a: f32[S=4,2] = 1,2,nan,nan,3,4,nan,nan grad; la: f32[S=4] = 0.5,-inf,1,-inf grad;"
     "b: f32[S=4,2] = 5,7,2,1,nan,nan,nan,nan grad; lb: f32[S=4] = 1,2,-inf,-inf grad;"
     "o,l = attention_merge(out_a=a, lse_a=la, out_b=b, lse_b=lb); seed l: f32[4] = 1,2,3,nan",
     .ranks = 3},
    {"an integer cannot have a gradient", "x: i32[3] grad; y = identity(x=x)",
     .code = WEFT_E_INVALID, .message = "only a float can have a gradient"},
    {"a cache has no gradient",
     "c: state f32[2,1,4,8]; x: f32[1,2,1,8] grad; t: i32[1,2] = 0,1; at: i32[1,2] = 0,1;"
     "n = cache_append(cache=c, x=x, page_table=t, positions=at);"
     "y = paged_attention(q=x, k=n, v=n, page_table=t, positions=at)",
     .code = WEFT_E_UNSUPPORTED, .message = "(paged_attention): a gradient would have to flow"},
};

int main(void) {
    return RUN_TABLE(cases, behaves_as_specified);
}
