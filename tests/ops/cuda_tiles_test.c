/* Shapes at the edges of the CUDA kernels' tiles, runs and splits. */
#include "tests/support/op_case.h"

#define LINEAR(type, rows, depth, features)                                             \
    "x: " #type "[" #rows "," #depth "]; w: param " #type "[" #features "," #depth "];" \
    "b: param " #type "[" #features "]; y = linear(x=x, w=w, bias=b);"

#define QKV(type, queries, keys, heads, kv_heads, key_width, value_width) \
    "q: " #type "[2," #queries "," #heads "," #key_width "];"             \
    "k: " #type "[2," #keys "," #kv_heads "," #key_width "];"             \
    "v: " #type "[2," #keys "," #kv_heads "," #value_width "];"

#define ATTEND(options) "o,lse,top = attention(q=q, k=k, v=v" options ")"

/* Two sequences of up to 160 keys, in pages that are out of order. */
#define PAGED(type, queries, positions, options)                                   \
    "q: " #type "[2," #queries ",4,32]; k: state " #type "[20,2,16,32] split 2;"   \
    "v: state " #type "[20,2,16,32] split 2; new: " #type "[2," #queries ",2,32];" \
    "table: i32[2,10] = 7,3,19,0,11,5,14,2,9,16,1,18,4,13,6,10,17,8,15,12;"        \
    "at: i32[2," #queries "] = " positions ";"                                     \
    "k2 = cache_append(cache=k, x=new, page_table=table, positions=at);"           \
    "o,lse = paged_attention(q=q, k=k2, v=v, page_table=table, positions=at" options ")"

#define MISSING_PAGE(positions)                                                                  \
    "q: bf16[1,2,4,32]; k: bf16[2,2,16,32]; table: i32[1,3] = 1,-1,0; at: i32[1,2] = " positions \
    "; o = paged_attention(q=q, k=k, v=k, page_table=table, positions=at, window=[4,0])"

#define RNG "rng: i64[2] = -7,9;"

/* Five sequences in 300 rows, across tiles and with padding that fills one. */
#define PACKED(type, width, options)                                                              \
    "q: " #type "[S=300,2," #width "]; k: " #type "[S=300,1," #width                              \
    "]; cu: i32[6] = 0,1,66,66,130,141; at: i32[6] = 0,1,67,200,264,280;"                         \
    "o,lse,top = attention(q=q, k=k, layout=thd, cu_seqlens_q=cu, cu_seqlens_q_padded=at" options \
    ")"

/* The first tile of keys is hidden by finite numbers. */
#define FINITE_MASK(type, number)                             \
    QKV(type, 20, 70, 1, 1, 16, 16)                           \
    "hidden: f32[1,1,1,66] = " number "; open: f32[1,1,1,4];" \
    "b = concat(a=hidden, b=open);" ATTEND(", bias=b")

/* q, k and v that want gradients, with these leading axes. */
#define LEARNED(type, queries, keys, heads, key_width, value_width)                       \
    "q: " #type "[" queries "," #heads "," #key_width "] grad;"                           \
    "k: " #type "[" keys ",1," #key_width "] grad; v: " #type "[" keys ",1," #value_width \
    "] grad;"

/* The rows that use this share their kernels. */
#define EVERY_HOOK(type, queries, keys, heads, bias, mask, options)                         \
    LEARNED(type, queries, keys, heads, 32, 32)                                             \
    RNG "b: f32[" bias "] grad; s: f32[" #heads "] spread 0.01; m: bool[" mask "];" ATTEND( \
        ", softcap=2, bias=b, alibi_slopes=s, key_mask=m, dropout=0.25, rng=rng" options)

static const op_case products[] = {
    {"GEMV with all its rows", LINEAR(bf16, 16, 1032, 17)},
    {"GEMV of the least depth", LINEAR(bf16, 1, 8, 1)},
    {"GEMV of depth 0", LINEAR(bf16, 2, 0, 5)},
    {"GEMM with its fewest rows", LINEAR(bf16, 17, 72, 211)},
    {"GEMM one past a tile", LINEAR(bf16, 65, 64, 65)},
    {"GEMM round its pipeline twice", LINEAR(f16, 64, 648, 64)},
    {"GEMM of depth 0", LINEAR(bf16, 20, 0, 5)},
    {"GEMM over several bands of tiles", LINEAR(bf16, 600, 8, 67)},
    {"GEMM with halves that split a tile",
     LINEAR(bf16, 33, 40, 150) "z = glu(x=y); r: bf16[33,75]; s = add(a=z, b=r)", .fuses = true},
    {"GEMM with interleaved gates",
     LINEAR(bf16, 33, 40, 136) "z = glu(x=y, interleaved=true, activation=clamped)", .fuses = true},
    {"GEMM with extras for rows and columns",
     LINEAR(bf16, 70, 40, 68) "r: bf16[70,1]; c: bf16[68]; s = mul(a=y, b=r); t = add(a=s, b=c)",
     .fuses = true},
    {"GEMV with halves", LINEAR(bf16, 3, 40, 42) "z = glu(x=y, activation=gelu)", .fuses = true},
    {"plain GEMV past its rows", LINEAR(f32, 5, 516, 17)},
    {"plain GEMV of odd depth", LINEAR(bf16, 2, 131, 19)},
    {"plain GEMM one past a tile", LINEAR(f32, 65, 36, 65)},
    {"plain GEMM of odd depth", LINEAR(bf16, 17, 33, 19)},
    {"plain GEMM of depth 0", LINEAR(f32, 20, 0, 5)},
    {"plain GEMM with halves", LINEAR(f32, 20, 36, 70) "z = glu(x=y)", .fuses = true},
    {"narrow weights under f32",
     "x: f32[2,264]; z: f32[20,264]; w: param f32[20,264] as bf16; y = linear(x=x, w=w);"
     "u = linear(x=z, w=w); ids: i32[5] in 0..20; e = embedding(ids=ids, table=w)"},
};

static const op_case attention[] = {
    {"one past a tile of rows and of keys", QKV(bf16, 129, 65, 1, 1, 16, 16) ATTEND("")},
    {"more queries than keys", QKV(bf16, 150, 20, 1, 1, 16, 16) ATTEND(", causal=true")},
    {"groups that straddle tiles", QKV(bf16, S = 50, S = 50, 6, 2, 16, 16) ATTEND(", causal=true"),
     .ranks = 3},
    {"window on both sides", QKV(bf16, S = 200, S = 200, 1, 1, 16, 16) ATTEND(", window=[70,3]"),
     .ranks = 2},
    {"more heads than a band", QKV(bf16, 17, 17, 5, 5, 16, 16) ATTEND(", causal=true")},
    {"prefill with split keys", QKV(bf16, 17, 1100, 1, 1, 16, 16) ATTEND(", causal=true")},
    {"no keys", QKV(bf16, 20, 0, 1, 1, 16, 16) ATTEND("")},
    {"negative scale", QKV(bf16, 20, 70, 1, 1, 16, 16) ATTEND(", causal=true, scale=-0.3")},
    {"padded widths", QKV(f16, 20, 130, 2, 1, 80, 48) ATTEND(", causal=true")},
    {"values wider than keys",
     QKV(bf16, 70, 70, 1, 1, 32, 144) "m: bool[2,70];" ATTEND(", key_mask=m")},
    {"widest heads in one slice", QKV(bf16, 20, 70, 1, 1, 256, 256) ATTEND(", causal=true")},
    {"decode with all its rows", QKV(bf16, 4, 333, 4, 1, 32, 32) ATTEND(", causal=true")},
    {"decode within a window", QKV(bf16, 1, 333, 4, 2, 32, 32) ATTEND(", window=[150,0]")},
    {"decode with a key mask",
     QKV(f16, 1, 200, 4, 2, 96, 16) "m: bool[2,200];" ATTEND(", key_mask=m")},
    {"plain, one past a tile", QKV(f32, 65, 65, 1, 1, 36, 20) ATTEND(", causal=true")},
    {"plain, in slices of odd width", QKV(bf16, 20, 70, 1, 1, 7, 131) ATTEND(", causal=true")},
    {"plain decode", QKV(f32, 1, 200, 4, 2, 16, 16) ATTEND("")},
    {"plain, keys of width 0", QKV(f32, 20, 70, 1, 1, 0, 4) ATTEND(", causal=true")},
    {"packed latent keys across tiles", PACKED(bf16, 48, ", v_dim=32, causal=true"), .ranks = 3},
    {"plain, packed across tiles", PACKED(f32, 7, ", v_dim=5, softmax=off_by_one"), .ranks = 2},
    {"packed decode with split keys",
     "q: f16[4,4,32]; k: f16[500,2,32]; cu: i32[4] = 0,1,2,3; kv: i32[4] = 0,333,333,490;"
     "o,lse,top = attention(q=q, k=k, v=k, layout=thd, cu_seqlens_q=cu, cu_seqlens_kv=kv, "
     "softmax=off_by_one)"},
    {"a sink and dropout in prefill with split keys", QKV(bf16, 17, 1100, 1, 1, 16, 16) RNG
     "s: f32[1] = 7;" ATTEND(", softmax=learnable, sink=s, dropout=0.5, rng=rng")},
    {"dropout in a window that starts inside a run",
     QKV(f16, 70, 201, 1, 1, 16, 128) RNG ATTEND(", window=[70,0], dropout=0.5, rng=rng")},
    {"plain, dropout in slices and a window",
     QKV(f32, 20, 201, 1, 1, 4, 132) RNG ATTEND(", window=[70,0], dropout=0.5, rng=rng")},
    {"a bias of -1e30", FINITE_MASK(bf16, "-1e30")},
    {"plain, with the least bias", FINITE_MASK(f32, "-3.4e38")},
    {"paged decode", PAGED(bf16, 1, "159,31", ""), .ranks = 3},
    {"paged decode of padding", PAGED(bf16, 1, "-1,100", ", window=[40,0]")},
    {"a missing page between two windows", MISSING_PAGE("3,40")},
    {"a missing page inside a window", MISSING_PAGE("3,33"), .code = WEFT_E_RANGE,
     .message = "no page"},
    {"paged prefill", PAGED(bf16, 9, "-1,-1,0,1,2,3,4,5,6,124,125,126,127,128,129,130,131,132", ""),
     .ranks = 2},
};

static const op_case attention_gradients[] = {
    {"one past a tile of keys, in groups that straddle tiles",
     LEARNED(bf16, "1,S=129", "1,S=129", 3, 64, 64) ATTEND(", causal=true")},
    {"two runs of keys under a window",
     LEARNED(bf16, "1,S=301", "1,S=301", 1, 64, 64) ATTEND(", window=[70,3]"), .ranks = 2,
     .cp_mode = "ring"},
    {"split queries", LEARNED(bf16, "1,350", "1,20", 3, 64, 64) ATTEND("")},
    {"split keys", LEARNED(bf16, "1,17", "1,1100", 1, 64, 64) ATTEND(", causal=true")},
    {"shared keys, split by sequence",
     LEARNED(bf16, "5,70", "9", 3, 64, 64) ATTEND(", shared_kv=true")},
    {"runs of keys that start inside a Philox block",
     EVERY_HOOK(bf16, "1,S=141", "1,S=141", 2, "1,1,S=141,S=141", "1,S=141", ""), .ranks = 3,
     .cp_mode = "ring"},
    {"a share of the heads, or none",
     EVERY_HOOK(bf16, "2,S=37", "2,S=37", 2, "1,2,S=37,S=37", "2,S=37", ", causal=true"),
     .ranks = 3, .cp_mode = "a2a"},
    {"a bias for each key, in splits", EVERY_HOOK(bf16, "2,270", "2,9", 2, "1,1,1,9", "2,9", "")},
    {"a packed bias in a ring",
     "cu: i32[4] = 0,1,134,170; at: i32[4] = 0,3,140,176;" EVERY_HOOK(
         bf16, "S=181", "S=181", 2, "1,2,133,135", "S=181",
         ", layout=thd, cu_seqlens_q=cu, cu_seqlens_q_padded=at"),
     .ranks = 2, .cp_mode = "ring"},
    {"plain, packed, in a ring",
     "cu: i32[3] = 0,70,135; at: i32[3] = 0,75,140;" EVERY_HOOK(
         f32, "S=143", "S=143", 1, "2,1,1,70", "S=143",
         ", layout=thd, cu_seqlens_q=cu, cu_seqlens_q_padded=at"),
     .ranks = 2, .cp_mode = "ring"},
    {"the latent form at its usual widths", "q: bf16[1,17,2,576] grad; k: bf16[1,65,1,576] grad;"
                                            "o = attention(q=q, k=k, v_dim=512, causal=true)"},
    {"widths that teams and slices do not divide",
     LEARNED(f16, "1,33", "1,70", 1, 48, 304) ATTEND("")},
    {"plain, in slices of odd width",
     LEARNED(bf16, "1,65", "1,65", 1, 7, 131) ATTEND(", causal=true")},
};

static const op_case rows[] = {
    {"map that ends in a short run", "a: bf16[3,683]; b: bf16[3,683]; y = add(a=a, b=b)"},
    {"map with runs of two", "a: bf16[3,5,6]; b: bf16[3,1,6]; y = mul(a=a, b=b)"},
    {"interleaved gates with a short run", "x: bf16[3,14]; y = glu(x=x, interleaved=true)"},
    {"halves at an odd offset", "x: f32[3,14]; y = glu(x=x)"},
    {"copies of every unit",
     .graph =
         "a: bf16[40,33]; b: bf16[40,8]; y = concat(a=a, b=b); z = slice(x=b, start=2, end=6);"
         "u = slice(x=b, start=4); m: bool[700,3]; n = concat(a=m, b=m); c = concat(a=b, b=b)"},
    {"norm by a whole block", "x: f32[3,2052]; w: param f32[2052]; y = rms_norm(x=x, weight=w)"},
    {"norm by part of a warp", "x: f32[19,20]; w: param f32[20]; y = layer_norm(x=x, weight=w)"},
    {"rope with a last, short group of heads",
     "x: f32[3,5,24]; p: i32[3] in 0..1000000; y = rope(x=x, positions=p, start=4, "
     "rotary_dim=16)"},
    {"loss over unaligned rows",
     "l: bf16[5,4099]; t: i32[5] in 0..4099; y = cross_entropy(logits=l, targets=t)"},
    {"loss over rows shorter than a run",
     "l: bf16[300,3]; t: i32[300] in 0..3; y = cross_entropy(logits=l, targets=t)"},
};

int main(void) {
    return RUN_TABLE(products, behaves_as_specified) + RUN_TABLE(attention, behaves_as_specified) +
           RUN_TABLE(attention_gradients, behaves_as_specified) +
           RUN_TABLE(rows, behaves_as_specified);
}
