/* `attention_backward` on its own: lse comes from a forward node, and dout and delta are random. */
#include "tests/support/op_case.h"

/* q, k and v with these leading axes, and the gradients that come in. */
#define TENSORS(dtype, queries, keys, width, value_width)                                      \
    "q: " dtype "[" queries ",4," #width "]; k: " dtype "[" keys ",2," #width "];"             \
    "v: " dtype "[" keys ",2," #value_width "]; g: " dtype "[" queries ",4," #value_width "];" \
    "d: f32[" queries ",4];"
#define QKV(dtype, queries, keys, width) TENSORS(dtype, queries, keys, width, width)

#define BOTH_WAYS(outputs, operands, backward_only)                              \
    "_,lse = attention(" operands ");" outputs " = attention_backward(" operands \
    ", dout=g, lse=lse, delta=d" backward_only ");"
#define GRADIENTS(more) BOTH_WAYS("dq,dk,dv", "q=q, k=k, v=v, " more, "")
#define WITH_BIAS(more) BOTH_WAYS("dq,dk,dv,db", "q=q, k=k, v=v, bias=b, " more, "")
#define RNG "rng: i64[2] = -81985529216486896,4294967301;"

/* Sequences of 9, 0, 70 and 1 tokens, with padding between and after them. */
#define PACKED "cu: i32[5] = 0,9,9,79,80; at: i32[5] = 0,12,12,85,88;"
#define THD "layout=thd, cu_seqlens_q=cu, cu_seqlens_q_padded=at"

#define BIAS_OF(shape) \
    QKV("f32", "2,S=23", "2,T=35", 16) "b: f32[" shape "];" WITH_BIAS("causal=true")
#define EVERYTHING_PACKED(dtype)                                                       \
    QKV(dtype, "S=90", "S=90", 32)                                                     \
    PACKED RNG "b: f32[4,1,70,71]; s: f32[4,4] spread 0.05; m: bool[S=90];" WITH_BIAS( \
        THD ", causal=true, window=[40,0], softcap=2, alibi_slopes=s, key_mask=m,"     \
            "dropout=0.25, rng=rng")
/* Sequences of 3, 0 and 4 tokens in 10 rows, whose padding is NaN in every operand. */
#define NAN_PADDING(dtype, width)                                                             \
    "cu: i32[4] = 0,3,3,7; at: i32[4] = 0,4,5,9; x: " dtype "[S=10,2," #width "];"            \
    "y: " dtype "[S=10,2," #width "]; hole: " dtype "[S=10,1,1] = 1,1,1,nan,nan,1,1,1,1,nan;" \
    "d: f32[S=10,2] = 1,2,-1,0.5,3,-2,nan,nan,nan,nan,1,-1,2,0,-3,1,0.5,2,nan,nan;"           \
    "q = mul(a=x, b=hole); g = mul(a=y, b=hole);" BOTH_WAYS("dq,dk,dv", "q=q, k=q, v=g, " THD, "")
/* These call no forward pass, which would find the fault first. */
#define BADLY_PACKED(inputs, outputs, more)                                                   \
    QKV("f32", "S=8", "S=8", 16)                                                              \
    inputs outputs " = attention_backward(q=q, k=k, v=v, dout=g, lse=d, delta=d, layout=thd," \
                   "cu_seqlens_q=cu" more ")"

static const op_case cases[] = {
    {"causal", QKV("f32", "2,S=70", "2,S=70", 16) GRADIENTS("causal=true"), .ranks = 2},
    {"causal in bf16", QKV("bf16", "1,S=150", "1,S=150", 64) GRADIENTS("causal=true"), .ranks = 2},
    {"more queries than keys, so that some see none",
     QKV("f32", "1,S=41", "1,T=9", 16) GRADIENTS("causal=true"), .ranks = 3},
    {"a window, so that some keys are seen by none",
     QKV("f32", "1,S=19", "1,T=150", 16) GRADIENTS("window=[20,3]"), .ranks = 2},
    {"tokens before the batch, with a key mask",
     QKV("f32", "S=37,3", "T=41,3",
         16) "m: bool[3,T=41];" GRADIENTS("layout=sbhd, causal=true, key_mask=m"),
     .ranks = 2},
    {"logits in the hundreds", QKV("f32", "1,S=40", "1,S=40", 16) GRADIENTS("scale=20"),
     .large_logits = true},
    {"unequal widths, summed in f32",
     TENSORS("f16", "2,S=21", "2,T=30", 48, 32)
         BOTH_WAYS("dq,dk,dv", "q=q, k=k, v=v", ", f32_out=true, f32_keys=true")},
    {"the latent form",
     "q: f32[2,S=21,4,40]; k: f32[2,S=21,1,40]; g: f32[2,S=21,4,24]; d: f32[2,S=21,4];" BOTH_WAYS(
         "dq,dk", "q=q, k=k, v_dim=24, causal=true", ""),
     .ranks = 2},
    {"shared keys", QKV("f32", "3,S=19", "5", 16) GRADIENTS("shared_kv=true"), .ranks = 3},
    {"shared keys for packed queries",
     QKV("bf16", "S=90", "20", 32) PACKED GRADIENTS(THD ", shared_kv=true, causal=true"),
     .ranks = 2},
    {"only dq", QKV("f32", "2,9", "2,7", 16) BOTH_WAYS("dq", "q=q, k=k, v=v", "")},
    {"no dk", QKV("f32", "2,9", "2,7", 16) BOTH_WAYS("dq,_,dv", "q=q, k=k, v=v", "")},
    {"a bias without its gradient", QKV("f32", "2,9", "2,7", 16) "b: f32[1,4,9,7];" BOTH_WAYS(
                                        "dq,dk", "q=q, k=k, v=v, bias=b", "")},
    {"no queries", QKV("f32", "2,0", "2,7", 16) GRADIENTS("causal=true")},
    {"no keys", QKV("f32", "2,5", "2,0", 16) GRADIENTS("causal=true")},
    {"a bias of 11ss", BIAS_OF("1,1,S=23,T=35"), .ranks = 2},
    {"a bias of 1hss", BIAS_OF("1,4,S=23,T=35"), .ranks = 3},
    {"a bias of b1ss", BIAS_OF("2,1,S=23,T=35"), .ranks = 2},
    {"a bias of bhss", BIAS_OF("2,4,S=23,T=35"), .ranks = 2},
    {"a bias of 111s", BIAS_OF("1,1,1,T=35"), .ranks = 2},
    {"a bias that hides whole rows",
     QKV("f32", "1,S=6", "1,3",
         16) "b: f32[1,1,6,3] = -inf,-inf,-inf,1,-inf,2;" WITH_BIAS("causal=false")},
    {"a softcap far below the logits",
     QKV("f32", "1,S=23", "1,S=23", 16) GRADIENTS("softcap=0.5, scale=2")},
    {"dropout", QKV("f32", "2,S=23", "2,T=35", 16) RNG GRADIENTS("dropout=0.4, rng=rng"),
     .ranks = 3},
    {"NaN in the padding", NAN_PADDING("f32", 16), .ranks = 2},
    {"NaN in the padding, in f16", NAN_PADDING("f16", 32), .ranks = 2},
    {"packed keys of their own",
     QKV("f16", "S=90", "T=120", 32) PACKED
     "kv: i32[5] = 0,0,4,110,117;" GRADIENTS(THD ", cu_seqlens_kv=kv, causal=true"),
     .ranks = 3},
    {"everything, packed", EVERYTHING_PACKED("f32"), .ranks = 3},
    {"everything, packed, in bf16", EVERYTHING_PACKED("bf16"), .ranks = 2},
    {"lengths past the rows", BADLY_PACKED("cu: i32[3] = 0,3,9;", "dq,dk,dv", ""),
     .code = WEFT_E_RANGE, .message = "at sequence 1"},
    {"wild lengths",
     BADLY_PACKED("cu: i32[4] = -2147483648,2147483647,-5,2000000000;", "dq,dk,dv", ""),
     .code = WEFT_E_RANGE, .message = "\"cu_seqlens\"", .sequences_overlap = true},
    {"a bias shorter than a sequence",
     BADLY_PACKED("cu: i32[3] = 0,2,8; b: f32[1,1,6,5];", "dq,dk,dv,db", ", bias=b"),
     .code = WEFT_E_RANGE, .message = "and the bias"},
};

int main(void) {
    return RUN_TABLE(cases, behaves_as_specified);
}
