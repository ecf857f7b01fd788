/* The sm_90a kernels against the reference, over several jobs for each block, several rounds of
 * every ring, and several orders of the warps. Rows share widths, since each pair is a compile. */
#include "tests/cuda/hopper.h"

#define LINEAR(type, rows, depth, features, use)                                          \
    "x: " #type "[" #rows "," #depth "]" use "; w: param " #type "[" #features "," #depth \
    "] spread 0.1" use ";"                                                                \
    "b: param " #type "[" #features "]; y = linear(x=x, w=w, bias=b);"

#define LAYER(storage, use)                                                               \
    "x: bf16[300,64]" use "; g: f32[300,2]" use "; i: i32[300,2] = 0,2,2,-1,0,3,0,2,2,0;" \
    "u: param bf16[4,320,64] spread 0.1" storage use                                      \
    "; d: param bf16[4,64,160] spread 0.1" storage use ";"                                \
    "a: bf16[4,320]; p,c,r = moe_permute(x=x, indices=i, experts=4);"                     \
    "h = grouped_matmul(x=p, w=u, counts=c, bias=a); f = glu(x=h);"                       \
    "o = grouped_matmul(x=f, w=d, counts=c); y = moe_unpermute(x=o, rows=r, weights=g)"

static const hopper_row products[] = {
    {"ragged edges, and the gradients", "hopper_gemm", LINEAR(bf16, 264, 648, 504, " grad"), 3},
    {"an odd width", "hopper_gemm", LINEAR(f16, 130, 72, 211, ""), 1},
    {"halves that split a tile, and an extra", "hopper_gemm",
     LINEAR(bf16, 140, 328, 300, "") "z = glu(x=y); r: bf16[140,150]; s = add(a=z, b=r)", 1},
    {"transposed halves", "hopper_gemm",
     "x: bf16[140,328]; w: bf16[2,328,304] spread 0.1; c: i32[2] = 131,5;"
     "y = grouped_matmul(x=x, w=w, counts=c, w_layout=io); z = glu(x=y)",
     1},
    {"heads", "hopper_gemm",
     "x: bf16[140,3,72] grad; w: bf16[360,72] spread 0.1 grad; y = head_linear(x=x, w=w, "
     "first_row=24, rows=80)",
     3},
    {"an expert layer with an idle expert", "hopper_gemm", LAYER("", " grad"), 6},
    {"MXFP4 experts", "hopper_gemm", LAYER(" as mxfp4", ""), 2},
    {"FP8 weights both ways, with rows that end inside a run", "hopper_gemm",
     "x: bf16[140,328] grad; w: param bf16[296,328] spread 0.1 as fp8b32; y = linear(x=x, w=w)", 2},
};

#define QKV(type, queries, keys, heads, kv_heads, key_width, value_width) \
    "q: " #type "[" queries "," #heads "," #key_width "] grad;"           \
    "k: " #type "[" keys "," #kv_heads "," #key_width "] grad;"           \
    "v: " #type "[" keys "," #kv_heads "," #value_width "] grad;"
#define ATTEND(options) "o,lse,top = attention(q=q, k=k, v=v" options ")"
#define USUAL(queries, keys, heads, kv_heads) QKV(bf16, queries, keys, heads, kv_heads, 64, 64)
#define PACKED "cu: i32[4] = 0,1,290,330; at: i32[4] = 0,3,300,345;"
#define THD ", layout=thd, cu_seqlens_q=cu, cu_seqlens_q_padded=at"
#define HOOKS "rng: i64[2] = -7,9; b: f32[1,2,289,290] grad; s: f32[2] spread 0.01; m: bool[S=350];"
#define EVERY_HOOK ", softcap=2, bias=b, alibi_slopes=s, key_mask=m, dropout=0.25, rng=rng"

static const hopper_row attention[] = {
    {"causal, at width 128", "hopper_",
     QKV(bf16, "1,300", "1,530", 2, 1, 128, 128) ATTEND(", causal=true"), 3},
    {"groups that straddle tiles, sequence first", "hopper_",
     USUAL("50,2", "450,2", 6, 2) ATTEND(", layout=sbhd, softmax=off_by_one"), 3},
    {"more queries than keys", "hopper_", USUAL("1,400", "1,130", 1, 1) ATTEND(", causal=true"), 3},
    {"a window in a ring", "hopper_", USUAL("1,S=601", "1,S=601", 1, 1) ATTEND(", window=[170,3]"),
     3, 2},
    {"shared keys", "hopper_", USUAL("3,70", "140", 2, 1) ATTEND(", shared_kv=true"), 3},
    {"split keys", "hopper_", USUAL("1,20", "1,1100", 1, 1) ATTEND(""), 3},
    {"padding full of NaN", "hopper_",
     "q: bf16[200,1,64] grad; k: bf16[200,1,64] grad; real: bf16[150,1,64] grad;"
     "junk: bf16[50,1,64] = nan; v = concat(a=real, b=junk, axis=0); cu: i32[2] = 0,150;" ATTEND(
         ", layout=thd, cu_seqlens_q=cu"),
     3},
    {"every hook, packed, in a ring", "hopper_",
     PACKED HOOKS QKV(f16, "S=350", "S=350", 2, 1, 48, 32) ATTEND(THD EVERY_HOOK), 3, 2},
    {"widths for teams", "hopper_", QKV(bf16, "1,140", "1,200", 1, 1, 192, 320) ATTEND(""), 3},
    {"latent", "hopper_",
     "q: bf16[1,40,2,576] spread 0.5 grad; k: bf16[1,170,1,576] grad;"
     "o = attention(q=q, k=k, v_dim=512, causal=true)",
     3},
    {"paged", "hopper_attention",
     "q: bf16[2,9,4,64]; k: bf16[20,1,32,64]; v: bf16[20,1,32,64];"
     "t: i32[2,10] = 7,3,19,0,11,5,14,2,9,16,1,18,4,13,6,10,17,8,15,12;"
     "at: i32[2,9] = -1,-1,0,1,2,3,4,5,6,300,301,302,303,304,305,306,307,308;"
     "o,lse = paged_attention(q=q, k=k, v=v, page_table=t, positions=at)",
     1},
};

#define FP8(options) ATTEND(", causal=true, fp8=" options)

static const hopper_row quantised[] = {
    {"per tensor", "hopper_", QKV(bf16, "1,200", "1,530", 2, 1, 128, 128) FP8("current"), 3,
     .is_fp8 = true},
    {"per tensor, packed, in a ring", "hopper_",
     PACKED QKV(f16, "S=350", "S=350", 2, 1, 64, 32) FP8("delayed" THD), 3, 2, .is_fp8 = true},
    {"in blocks", "hopper_", USUAL("1,140", "1,300", 1, 1) FP8("mxfp8"), 3},
};

#define SINKS(key_width, value_width)                                           \
    "sk: bf16[70,1," #key_width "] grad; sv: bf16[70,1," #value_width "] grad;" \
    "a,b = attention(q=q, k=sk, v=sv, shared_kv=true);"                         \
    "y,z = attention_merge(out_a=o, lse_a=l, out_b=a, lse_b=b)"
#define INDEXER(queries, keys, heads, width)                                                     \
    "q: bf16[" queries "," #heads "," #width "]; k: bf16[" keys "," #width "]; w: bf16[" queries \
    "," #heads "];"

static const hopper_row sparse[] = {
    {"latent, with sinks", "hopper_sparse",
     "q: bf16[1,3,72,576] spread 0.5 grad; k: bf16[1,150,1,576] grad; i: i32[1,3,140] in -1..150;"
     "o,l = sparse_attention(q=q, k=k, indices=i, v_dim=512);" SINKS(576, 512),
     3},
    {"narrow, with values of their own", "hopper_sparse",
     QKV(bf16, "1,5", "1,90", 128, 1, 64,
         64) "i: i32[1,5,400] in -1..90;"
             "o,l = sparse_attention(q=q, k=k, v=v, indices=i, causal=true)",
     3},
    {"the indexer", "hopper_indexer",
     INDEXER("1,21", "1,600,1", 64, 128) "i,s = indexer(q=q, k=k, weights=w, top_k=40)", 1},
    {"the indexer, paged and in parts", "hopper_indexer",
     INDEXER("1,5", "12,1,64", 20, 48) "t: i32[1,12] = 7,3,0,11,5,2,9,1,4,6,10,8;"
                                       "at: i32[1,5] = -1,3,700,701,702; i,s = indexer(q=q, k=k, "
                                       "weights=w, top_k=40, page_table=t, positions=at)",
     1},
};

int main(void) {
    return RUN_TABLE(products, runs_on_hopper) + RUN_TABLE(attention, runs_on_hopper) +
           RUN_TABLE(quantised, runs_on_hopper) + RUN_TABLE(sparse, runs_on_hopper);
}
