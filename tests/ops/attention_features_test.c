/* Attention's layouts, biases, sinks and dropout, alone and together. */
#include "tests/support/op_case.h"

/* q, k and v with these leading axes. */
#define QKV(dtype, queries, keys, width)                                           \
    "q: " dtype "[" queries ",4," #width "]; k: " dtype "[" keys ",2," #width "];" \
    "v: " dtype "[" keys ",2," #width "];"
#define ATTEND(more) "o,lse,top = attention(q=q, k=k, v=v, " more ")"
#define SINK "sink: f32[4] = -2,3,0.5,-inf;"
#define RNG "rng: i64[2] = -81985529216486896,4294967301;"

/* Sequences of 9, 0, 70 and 1 tokens, with padding between and after them. */
#define PACKED "cu: i32[5] = 0,9,9,79,80; at: i32[5] = 0,12,12,85,88;"
#define THD "layout=thd, cu_seqlens_q=cu, cu_seqlens_q_padded=at"

#define EVERYTHING_PACKED(dtype)                                                           \
    QKV(dtype, "S=90", "S=90", 32)                                                         \
    PACKED SINK RNG "b: f32[4,1,70,71]; s: f32[4,4] spread 0.05; m: bool[S=90];" ATTEND(   \
        THD ", causal=true, window=[40,0], softcap=2, bias=b, alibi_slopes=s, key_mask=m," \
            "softmax=learnable, sink=sink, dropout=0.25, rng=rng")
#define EVERYTHING_DECODING(dtype)                                                      \
    QKV(dtype, "1,2", "T=700,2", 32)                                                    \
    SINK RNG "b: f32[2,4,1,700]; s: f32[4] spread 0.005;" ATTEND(                       \
        "layout=sbhd, softcap=2, bias=b, alibi_slopes=s, softmax=learnable, sink=sink," \
        "dropout=0.25, rng=rng")
#define REFUSED(status, text) .code = (status), .message = (text)

static const op_case cases[] = {
    {"tokens before the batch",
     QKV("f32", "S=37,3", "T=41,3",
         16) "m: bool[3,T=41];" ATTEND("layout=sbhd, causal=true, key_mask=m"),
     .ranks = 2},
    {"the latent form",
     "q: f32[2,S=21,4,40]; k: f32[2,S=21,1,40]; o,lse = attention(q=q, k=k, v_dim=24, causal=true)",
     .ranks = 2},
    {"the latent form in bf16",
     "q: bf16[1,S=70,4,96]; k: bf16[1,S=70,1,96]; o = attention(q=q, k=k, v_dim=64, causal=true)"},
    {"shared keys", QKV("f32", "3,S=19", "5", 16) ATTEND("shared_kv=true"), .ranks = 3},
    {"shared keys for packed queries",
     QKV("bf16", "S=90", "20", 32) PACKED ATTEND(THD ", shared_kv=true, causal=true"), .ranks = 2},
    {"a bias for each pair",
     QKV("f32", "2,S=23", "2,T=35", 16) "b: f32[2,4,S=23,T=35];" ATTEND("bias=b"), .ranks = 3},
    {"a bias for each key",
     QKV("f16", "2,S=23", "2,T=35", 32) "b: f16[1,1,1,T=35];" ATTEND("bias=b, causal=true"),
     .ranks = 2},
    {"a bias that hides whole rows",
     QKV("f32", "1,S=6", "1,3", 16) "b: f32[1,1,6,3] = -inf,-inf,-inf,1,-inf,2;" ATTEND("bias=b"),
     .ranks = 4},
    {"ALiBi",
     QKV("f32", "2,S=23", "2,T=35",
         16) "s: f32[4] = 0.25,0.0625,0.015625,0.00390625;" ATTEND("alibi_slopes=s"),
     .ranks = 2},
    {"a softcap far above the logits", QKV("f32", "1,S=23", "1,S=23", 16) ATTEND("softcap=500")},
    {"a softcap far below them", QKV("f32", "1,S=23", "1,S=23", 16) ATTEND("softcap=0.5, scale=40"),
     .large_logits = true},
    {"off by one, with rows that see no key",
     QKV("f32", "1,S=23", "1,T=9", 16) ATTEND("softmax=off_by_one, causal=true"), .ranks = 2},
    /* The forward halves of two pitfalls. A sink counts once, however many ranks there are. */
    {"P3: sinks on 4 ranks",
     "q: f32[1,S=16,2,16]; sink: f32[2] = -2,3; o,lse = attention(q=q, k=q, v=q, causal=true, "
     "softmax=learnable, sink=sink)",
     .ranks = 4},
    {"P2: packed documents with NaN between them",
     "cu: i32[5] = 0,9,17,18,30; at: i32[5] = 0,10,20,30,50;"
     "x: f32[S=50,2,16]; hole: f32[S=50,1,1] = 1,1,1,1,1,1,1,1,1,nan, 1,1,1,1,1,1,1,1,nan,nan,"
     "1,nan,nan,nan,nan,nan,nan,nan,nan,nan, 1,1,1,1,1,1,1,1,1,1, "
     "1,1,nan,nan,nan,nan,nan,nan,nan,nan;"
     "q = mul(a=x, b=hole); o,lse,top = attention(q=q, k=q, v=q, causal=true, " THD ")",
     .ranks = 2},
    {"packed keys of their own",
     QKV("f16", "S=90", "T=120", 32) PACKED
     "kv: i32[5] = 0,0,4,110,117;" ATTEND(THD ", cu_seqlens_kv=kv, causal=true"),
     .ranks = 3},
    {"no sequence",
     QKV("f32", "S=5", "S=5", 16) "cu: i32[1] = 0;" ATTEND("layout=thd, cu_seqlens_q=cu")},
    {"dropout", QKV("f32", "2,S=23", "2,T=35", 16) RNG ATTEND("dropout=0.4, rng=rng"), .ranks = 3},
    {"everything, packed", EVERYTHING_PACKED("f32"), .ranks = 3},
    {"everything, packed, in bf16", EVERYTHING_PACKED("bf16"), .ranks = 2},
    {"everything, for one query", EVERYTHING_DECODING("f32")},
    {"everything, for one query, in f16", EVERYTHING_DECODING("f16")},
    {"lengths past the rows",
     QKV("f32", "S=8", "S=8", 16) "cu: i32[3] = 0,3,9;" ATTEND("layout=thd, cu_seqlens_q=cu"),
     .ranks = 2, REFUSED(WEFT_E_RANGE, "at sequence 1")},
    {"lengths that fall",
     QKV("f32", "S=8", "S=8", 16) "cu: i32[3] = 0,5,2;" ATTEND("layout=thd, cu_seqlens_q=cu"),
     REFUSED(WEFT_E_RANGE, "\"cu_seqlens\""), .sequences_overlap = true},
    {"wild lengths",
     QKV("bf16", "S=8", "S=8", 32) "cu: i32[4] = -2147483648,2147483647,-5,2000000000;" ATTEND(
         "layout=thd, cu_seqlens_q=cu"),
     REFUSED(WEFT_E_RANGE, "\"cu_seqlens\""), .sequences_overlap = true},
    {"a bias shorter than a sequence",
     QKV("f32", "S=90", "S=90", 16) PACKED "b: f32[1,1,70,69];" ATTEND(THD ", bias=b"),
     REFUSED(WEFT_E_RANGE, "and the bias")},
    {"a bias of another shape", QKV("f32", "2,5", "2,7", 16) "b: f32[1,2,5,7];" ATTEND("bias=b"),
     REFUSED(WEFT_E_SHAPE, "must be f32[1,4,5,7]")},
    {"a sink without its softmax", QKV("f32", "2,5", "2,7", 16) SINK ATTEND("sink=sink"),
     REFUSED(WEFT_E_INVALID, "\"learnable\"")},
    {"dropout without a seed", QKV("f32", "2,5", "2,7", 16) ATTEND("dropout=0.1"),
     REFUSED(WEFT_E_INVALID, "\"rng\"")},
    {"both v and v_dim", QKV("f32", "2,5", "2,7", 16) ATTEND("v_dim=8"),
     REFUSED(WEFT_E_INVALID, "\"v_dim\"")},
    {"lengths without the layout",
     QKV("f32", "2,5", "2,7", 16) "cu: i32[2];" ATTEND("cu_seqlens_q=cu"),
     REFUSED(WEFT_E_INVALID, "needs the layout")},
};

int main(void) {
    return RUN_TABLE(cases, behaves_as_specified);
}
