/* Attention, its cache and its merge. */
#include "tests/support/op_case.h"

#define SELF(dtype, tokens, heads, kv_heads, width)           \
    "q: " dtype "[2,S=" #tokens "," #heads "," #width "];"    \
    "k: " dtype "[2,S=" #tokens "," #kv_heads "," #width "];" \
    "v: " dtype "[2,S=" #tokens "," #kv_heads "," #width "];"
#define CAUSAL "o,lse,top = attention(q=q, k=k, v=v, causal=true)"

/* Two sequences with three scattered pages of 12 slots each. */
#define CACHES(dtype)                                                                       \
    "keys: state " dtype "[6,2,12,16] split 2; values: state " dtype "[6,2,12,16] split 2;" \
    "table: i32[2,3] = 4,0,2,1,5,3;"
#define APPEND                                                             \
    "k2! = cache_append(cache=keys, x=k, page_table=table, positions=at);" \
    "v2! = cache_append(cache=values, x=v, page_table=table, positions=at);"

static const op_case cases[] = {
    /* Uneven lengths: the caller pads nothing, and every row is right. */
    {"P1: 7 tokens on 2 ranks", SELF("f32", 7, 4, 2, 16) CAUSAL, .ranks = 2},
    {"P1: 3 tokens on 4 ranks", SELF("f32", 3, 4, 2, 16) CAUSAL, .ranks = 4},
    {"P1: 698 tokens on 4 ranks",
     "q: f32[1,S=698,1,16]; k: f32[1,S=698,1,16]; v: f32[1,S=698,1,16];" CAUSAL, .ranks = 4},
    {"bf16 over several tiles", SELF("bf16", 150, 2, 1, 32) CAUSAL, .ranks = 3},
    {"f16 without a mask", SELF("f16", 70, 3, 3, 64) "o = attention(q=q, k=k, v=v, scale=0.2)",
     .ranks = 2},
    {"odd and unequal widths",
     "q: f32[1,S=21,6,13]; k: f32[1,S=21,2,13]; v: f32[1,S=21,2,7];" CAUSAL, .ranks = 2},
    {"more keys than queries",
     "q: f32[2,S=5,4,16]; k: f32[2,T=90,2,16]; v: f32[2,T=90,2,16];" CAUSAL, .ranks = 3},
    {"more queries than keys",
     "q: f32[2,S=40,4,16]; k: f32[2,T=9,2,16]; v: f32[2,T=9,2,16];" CAUSAL, .ranks = 2},
    {"no keys", "q: f32[2,S=3,4,16]; k: f32[2,0,2,16]; v: f32[2,0,2,16];" CAUSAL, .ranks = 2},
    {"no queries", SELF("f32", 0, 4, 2, 16) CAUSAL, .ranks = 2},
    {"one query", "q: bf16[2,1,8,32]; k: bf16[2,700,2,32]; v: bf16[2,700,2,32];" CAUSAL},
    {"a causal window",
     SELF("f32", 90, 2, 1, 16) "o,lse = attention(q=q, k=k, v=v, causal=true, window=[5,9])",
     .ranks = 4},
    {"a two-sided window",
     SELF("bf16", 90, 2, 1, 32) "o,lse = attention(q=q, k=k, v=v, window=[0,17])", .ranks = 2},
    {"a key mask",
     SELF("f32", 37, 4, 2,
          16) "m: bool[2,S=37]; o,lse,top = attention(q=q, k=k, v=v, key_mask=m, causal=true)",
     .ranks = 3},
    {"masked keys hold NaN",
     "q: f32[1,S=20,1,2]; k: f32[1,S=20,1,2] = nan,nan,1,2,-1,0.5; v: f32[1,S=20,1,2] = "
     "nan,nan,3,1,2,-4;"
     "m: bool[1,S=20] = 0,1,1; o,lse,top = attention(q=q, k=k, v=v, key_mask=m, causal=true)",
     .ranks = 2},
    {"logits in the hundreds",
     SELF("f32", 40, 2, 2, 16) "o,lse,top = attention(q=q, k=k, v=v, scale=30)", .ranks = 2,
     .large_logits = true},
    {"a negative scale",
     SELF("bf16", 40, 2, 1, 32) "o,lse,top = attention(q=q, k=k, v=v, causal=true, scale=-0.3)"},
    {"only the largest logit",
     SELF("f32", 9, 4, 2, 16) "_,_,top = attention(q=q, k=k, v=v, causal=true)", .ranks = 2},
    {"a decode step",
     CACHES("f32")
         SELF("f32", 1, 4, 2,
              16) "at: i32[2,1] = 30,1;" APPEND
                  "o,lse = paged_attention(q=q, k=k2, v=v2, page_table=table, positions=at)",
     .ranks = 3},
    {"a padded chunk with a window",
     CACHES("bf16") SELF(
         "bf16", 4, 4, 2,
         16) "at: i32[2,S=4] = 22,23,24,25,-1,-1,0,1;" APPEND
             "o = paged_attention(q=q, k=k2, v=v2, page_table=table, positions=at, window=[13,-1])",
     .ranks = 2},
    {"a sink counts once in a dealt-out cache",
     CACHES("f32") SELF(
         "f32", 1, 4, 2,
         16) "at: i32[2,1] = 30,-1; s: f32[4];" APPEND
             "o,lse = paged_attention(q=q, k=k2, v=v2, page_table=table, positions=at, sink=s)",
     .ranks = 3},
    {"a latent cache",
     "c: state bf16[6,1,12,48] split 2; table: i32[2,3] = 4,0,2,1,5,3; at: i32[2,1] = 30,1;"
     "q: bf16[2,1,4,48]; o,lse = paged_attention(q=q, k=c, page_table=table, positions=at, "
     "v_dim=32)",
     .ranks = 2},
    {"ranks without slots",
     "c: state f32[4,1,2,16] split 2; table: i32[1,4] = 3,2,1,0; q: f32[1,1,2,16]; at: i32[1,1] = "
     "6;"
     "o = paged_attention(q=q, k=c, v=c, page_table=table, positions=at)",
     .ranks = 3},
    {.name = "windows with a freed page between them",
     .graph = "q: f32[1,3,2,16]; k: f32[2,1,8,16]; t: i32[1,3] = 1,-1,0; at: i32[1,3] = 22,-1,5;"
              "o,lse = paged_attention(q=q, k=k, v=k, page_table=t, positions=at, window=[4,0])"},
    {"a position past the table",
     CACHES("f32") SELF("f32", 1, 4, 2, 16) "at: i32[2,1] = 36,1;" APPEND, .ranks = 2,
     .code = WEFT_E_RANGE, .message = "gives position 36 no page"},
    {"a page outside the cache",
     "c: state f32[4,1,8,16]; table: i32[1,2] = 0,4; q: f32[1,1,2,16]; at: i32[1,1] = 9;"
     "o = paged_attention(q=q, k=c, v=c, page_table=table, positions=at)",
     .code = WEFT_E_RANGE, .message = "\"page_table\""},
    {"a merge with empty parts",
     "a: f32[S=6,2] = nan,nan,1,2,3,4; la: f32[S=6] = -inf,0.5,200; b: f32[S=6,2]; lb: f32[S=6] = "
     "-inf,1;"
     "o,lse = attention_merge(out_a=a, lse_a=la, out_b=b, lse_b=lb)",
     .ranks = 2},
    {"a merge in f16", "a: f16[5,3,20]; la: f32[5,3]; b: f16[5,3,20]; lb: f32[5,3]; o = "
                       "attention_merge(out_a=a, lse_a=la, out_b=b, lse_b=lb)"},
    {"heads that do not divide", SELF("f32", 3, 4, 3, 16) CAUSAL, .code = WEFT_E_SHAPE,
     .message = "not a multiple"},
    {"a malformed window", SELF("f32", 3, 4, 2, 16) "o = attention(q=q, k=k, v=v, window=[3])",
     .code = WEFT_E_INVALID, .message = "\"window\""},
    {"codes are for passes", "q: f8e4m3[1,3,2,16]; o = attention(q=q, k=q, v=q, fp8=current)",
     .code = WEFT_E_SHAPE, .message = "must be f32, f16 or bf16"},
};

int main(void) {
    return RUN_TABLE(cases, behaves_as_specified);
}
