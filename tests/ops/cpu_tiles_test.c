/* Shapes on the edges of the CPU's tiles: vectors of 16 lanes, GEMM's 6 rows and 64 features, GEMV
 * up to 12 rows, and attention's panels of rows, blocks of 128 or 256 rows and lists of 96 keys. */
#include "tests/support/op_case.h"

static op_case cases[] = {
    {.name = "map with one lane left over", .graph = "a: f16[3,17]; b: f16[17]; y = add(a=a, b=b)"},
    {.name = "map of alternate channels",
     .graph = "x: bf16[3,50]; y = glu(x=x, activation=gelu, interleaved=true)"},
    {.name = "copies of each piece size",
     .graph = "x: bf16[3,70]; a = slice(x=x, start=1, end=2); b = slice(x=x, start=1, end=6);"
              "c = slice(x=x, start=1, end=14); d = slice(x=x, start=1, end=68)"},

    {.name = "gemv with fewer columns than streams",
     .graph = "x: f32[1,17]; w: f32[3,17]; y = linear(x=x, w=w)"},
    {.name = "gemv with a ragged last run",
     .graph = "x: f32[1,33]; w: param f32[69,33] as bf16; b: f32[69];"
              "y = linear(x=x, w=w, bias=b)"},
    {.name = "gemv at its most rows, and gemm at its fewest",
     .graph = "x: f16[12,20]; z: f16[13,20]; w: f16[65,20]; a = linear(x=x, w=w);"
              "b = linear(x=z, w=w)"},
    {.name = "gemv of interleaved pairs",
     .graph = "x: f32[5,20]; w: param f32[70,20] as f16; b: f32[70];"
              "h = linear(x=x, w=w, bias=b); y = glu(x=h, interleaved=true)",
     .fuses = true},
    {.name = "gemm of interleaved pairs",
     .graph = "x: f32[19,20]; w: param f32[70,20] as f16; b: f32[70];"
              "h = linear(x=x, w=w, bias=b); y = glu(x=h, interleaved=true)",
     .fuses = true},
    {.name = "gemm of halves, with a row's and a column's factor",
     .graph = "x: bf16[13,15]; w: bf16[66,15]; r: bf16[13,1]; c: bf16[33]; h = linear(x=x, w=w);"
              "g = glu(x=h); s = mul(a=g, b=r); y = add(a=s, b=c)",
     .fuses = true},
    {.name = "products of no depth",
     .graph = "x: f32[1,0]; z: f32[13,0]; w: f32[5,0]; b: f32[5]; p = linear(x=x, w=w, bias=b);"
              "q = linear(x=z, w=w, bias=b)"},

    {.name = "norm with one lane left over",
     .graph = "x: f32[3,17]; w: f32[17]; b: f32[17]; y = layer_norm(x=x, weight=w, bias=b)"},
    {.name = "rope with 9 and 17 pairs",
     .graph = "x: f32[3,2,40]; at: i64[3] = 0,7,1000003;"
              "a = rope(x=x, positions=at, start=3, rotary_dim=18, interleaved=true);"
              "b = rope(x=x, positions=at, start=1, rotary_dim=34)"},
    {.name = "loss one class past a block of sums",
     .graph = "x: f32[17,1025]; t: i32[17] = 1024,0,-100; y = cross_entropy(logits=x, targets=t)"},

    {.name = "one query and one key past a list",
     .graph = "q: f32[1,1,5,17]; k: f32[1,97,1,17]; v: f32[1,97,1,83];"
              "o,lse,top = attention(q=q, k=k, v=v)"},
    {.name = "one row past a block, in a window",
     .graph = "q: f32[1,43,3,17]; k: f32[1,103,1,17]; v: f32[1,103,1,7];"
              "o,lse,top = attention(q=q, k=k, v=v, window=[70,2])"},
    {.name = "masked keys that shorten the lists",
     .graph = "q: f16[2,33,1,16]; k: f16[2,140,1,16]; m: bool[2,140];"
              "o,lse = attention(q=q, k=k, v=k, key_mask=m, causal=true)"},
    {.name = "bias and dropout across masked keys, for many rows and for one",
     .graph = "many: f16[1,33,1,16]; one: f16[1,1,1,16]; k: f16[1,141,1,16]; m: bool[1,141];"
              "b: f16[1,1,33,141]; c: f16[1,1,1,141]; rng: i64[2] = -7,3;"
              "o,lse = attention(q=many, k=k, v=k, key_mask=m, bias=b, dropout=0.5, rng=rng);"
              "p,top = attention(q=one, k=k, v=k, key_mask=m, bias=c, dropout=0.5, rng=rng)"},
    {.name = "a window that starts within a draw and a vector of bias",
     .graph = "many: f32[1,35,1,16]; few: f32[1,2,3,16]; k: f32[1,131,1,16]; b: f32[1,1,1,131];"
              "rng: i64[2] = 5,9;"
              "o = attention(q=many, k=k, v=k, window=[98,0], bias=b, dropout=0.3, rng=rng);"
              "p = attention(q=few, k=k, v=k, window=[98,0], bias=b, dropout=0.3, rng=rng)"},
    {.name = "latent values that end within a vector of the keys",
     .graph = "many: f32[1,11,3,37]; few: f32[1,1,3,37]; k: f32[1,99,1,37];"
              "o = attention(q=many, k=k, v_dim=19); p = attention(q=few, k=k, v_dim=19)"},
    {.name = "a packed query whose heads lie in two blocks",
     .graph = "q: f32[100,3,16]; k: f32[100,1,16]; cu: i32[4] = 0,42,43,97; sink: f32[3];"
              "o,lse,top = attention(q=q, k=k, v=k, layout=thd, cu_seqlens_q=cu, causal=true,"
              "softmax=learnable, sink=sink)"},
    {.name = "packed prompts among single queries, in one block and across two",
     .graph = "q: f32[70,2,16]; k: f32[300,1,16]; cu: i32[7] = 0,1,40,41,41,66,68;"
              "kv: i32[7] = 0,110,150,151,160,200,300;"
              "o,lse,top = attention(q=q, k=k, v=k, layout=thd, cu_seqlens_q=cu, cu_seqlens_kv=kv,"
              "causal=true)"},
    {.name = "backward with one row past a block, one key past a list and ragged widths",
     .graph = "q: f32[1,257,1,17]; k: f32[1,97,1,17]; v: f32[1,97,1,83]; g: f32[1,257,1,83];"
              "d: f32[1,257,1]; _,lse = attention(q=q, k=k, v=v, window=[70,165]);"
              "dq,dk,dv = attention_backward(q=q, k=k, v=v, dout=g, lse=lse, delta=d,"
              "window=[70,165])"},
    {.name = "backward with bias and dropout across masked keys",
     .graph = "q: f16[1,33,1,16]; k: f16[1,141,1,16]; m: bool[1,141]; b: f16[1,1,33,141];"
              "d: f32[1,33,1]; rng: i64[2] = -7,3;"
              "_,lse = attention(q=q, k=k, v=k, key_mask=m, bias=b, dropout=0.5, rng=rng);"
              "dq,dk,dv,db = attention_backward(q=q, k=k, v=k, dout=q, lse=lse, delta=d,"
              "key_mask=m, bias=b, dropout=0.5, rng=rng)"},
    {.name = "merge of one row past a vector",
     .graph = "a: f32[17,83]; b: f32[17,83]; p: f32[17]; q: f32[17];"
              "o,lse = attention_merge(out_a=a, lse_a=p, out_b=b, lse_b=q)"},
};

int main(void) {
    return RUN_TABLE(cases, behaves_as_specified);
}
