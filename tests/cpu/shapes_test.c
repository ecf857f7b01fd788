/* Shapes large enough for several tasks, blocks and runs of keys. */
#include "tests/support/op_case.h"

static op_case cases[] = {
    {.name = "map cut within rows", .graph = "a: f32[7,9001]; b: f32[7,1]; y = mul(a=a, b=b)"},
    {.name = "copy cut within rows",
     .graph = "a: bf16[3,90001]; b: bf16[3,7]; y = concat(a=a, b=b)"},
    {.name = "gemm over two blocks of rows and of depth",
     .graph = "x: f32[523,771]; w: param f32[70,771] as bf16; r: f32[523,70];"
              "h = linear(x=x, w=w); y = add(a=h, b=r)",
     .fuses = true},
    {.name = "16-bit paired gemm over three blocks of depth",
     .graph = "x: bf16[29,1541]; w: bf16[202,1541] spread 0.05; h = linear(x=x, w=w); y = glu(x=h)",
     .fuses = true},
    {.name = "gemv over many columns",
     .graph = "x: f32[1,576]; z: f32[7,576]; w: param f32[1003,576] as bf16;"
              "a = linear(x=x, w=w); b = linear(x=z, w=w)"},
    {.name = "many tokens' rows",
     .graph = "ids: i32[301] in 0..50; table: param f32[50,200] as bf16; w: f32[200];"
              "e = embedding(ids=ids, table=table); n = rms_norm(x=e, weight=w);"
              "loss = cross_entropy(logits=n, targets=ids); h = reshape(x=n, shape=[301,5,40]);"
              "y = rope(x=h, positions=ids)"},
    {.name = "causal attention over many blocks",
     .graph = "q: f32[2,S=301,6,64]; k: f32[2,S=301,2,64]; v: f32[2,S=301,2,64];"
              "o,lse,top = attention(q=q, k=k, v=v, causal=true)",
     .ranks = 3},
    {.name = "a window that hides most lists",
     .graph = "q: bf16[1,S=700,2,32]; k: bf16[1,S=700,2,32]; m: bool[1,700];"
              "o = attention(q=q, k=k, v=k, key_mask=m, causal=true, window=[100,0])",
     .ranks = 2},
    {.name = "few queries split the keys",
     .graph = "q: bf16[1,2,7,128]; k: bf16[1,1500,1,128]; v: bf16[1,1500,1,128];"
              "o,lse,top = attention(q=q, k=k, v=v, causal=true)"},
    {.name = "one block of many queries splits the keys",
     .graph = "q: f32[1,100,1,32] spread 30; k: f32[1,900,1,32];"
              "o,lse = attention(q=q, k=k, v=k, causal=true)",
     .large_logits = true},
    {.name = "a sink counts once among parts of the keys",
     .graph =
         "few: f32[1,1,3,32]; many: f32[1,40,3,32]; k: f32[1,900,1,32]; s: f32[3] = 9,-inf,200;"
         "a,b,c = attention(q=few, k=k, v=k, softmax=learnable, sink=s);"
         "d,e,f = attention(q=many, k=k, v=k, softmax=learnable, sink=s)"},
    {.name = "packed decoding with every hook splits the keys",
     .graph = "q: f32[6,5,32]; k: f32[900,1,32]; cu: i32[5] = 0,1,2,2,4; at: i32[5] = 0,2,3,3,5;"
              "kv: i32[5] = 0,500,501,520,890; m: bool[900]; b: f32[4,5,2,500];"
              "s: f32[4,5] spread 0.01; rng: i64[2] = 1,2;"
              "o,lse,top = attention(q=q, k=k, v_dim=20, layout=thd, cu_seqlens_q=cu,"
              "cu_seqlens_q_padded=at, cu_seqlens_kv=kv, causal=true, key_mask=m, bias=b,"
              "alibi_slopes=s, softcap=1.5, softmax=off_by_one, dropout=0.2, rng=rng)"},
    {.name = "latent attention of 576 and 512 channels",
     .graph = "few: bf16[1,1,4,576]; many: bf16[1,3,16,576]; k: bf16[1,200,1,576];"
              "a,b = attention(q=few, k=k, v_dim=512);"
              "c,d = attention(q=many, k=k, v_dim=512, causal=true)"},
};

int main(void) {
    return RUN_TABLE(cases, behaves_as_specified);
}
