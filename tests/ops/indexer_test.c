/* The indexer and its gradients. Rows share a few widths, since each costs several kernels. */
#include "tests/support/op_case.h"

#define OPERANDS(type, queries, keys, heads, width, use)                                      \
    "q: " #type "[" queries "," #heads "," #width "]" use "; k: " #type "[" keys ",1," #width \
    "]" use ";"                                                                               \
    "w: " #type "[" queries "," #heads "]" use ";"
#define PLAIN(queries, keys, use) OPERANDS(f32, queries, keys, 19, 35, use)
#define PADDED(queries, keys, use) OPERANDS(f16, queries, keys, 70, 24, use)
#define USUAL(queries, keys, use) OPERANDS(bf16, queries, keys, 64, 128, use)
#define CHOOSE(options) "i,s = indexer(q=q, k=k, weights=w, " options ")"
#define CACHE(table, positions) "t: i32" table "; at: i32" positions ";"
#define CHOOSE_CACHED(options) CHOOSE("page_table=t, positions=at, " options)

static const op_case cases[] = {
    {"causal", PLAIN("2,S=19", "2,S=19", " grad") CHOOSE("top_k=5, scale=0.3"), .ranks = 3,
     .cp_mode = "all"},
    {"all keys, sequence first, a negative scale",
     PLAIN("S=5,3", "N=70,3", " grad") CHOOSE("top_k=50, scale=-1, causal=false, layout=sbhd"),
     .ranks = 2},
    {"more slots than keys, and more queries",
     PADDED("1,S=11", "1,N=6", " grad") CHOOSE("top_k=2100"), .ranks = 8},
    {"64 heads of 128", USUAL("1,S=9", "1,N=90", " grad") CHOOSE("top_k=70, scale=0.01"),
     .ranks = 2},
    {"gradients far below the range of f16",
     "q: f16[1,3,70,24] grad; k: f16[1,9,1,24] spread 300 grad; w: f16[1,3,70] spread 300 "
     "grad;" CHOOSE("top_k=4") "; seed s: f32[1,3,4] spread 1e-8"},
    {"only one gradient",
     "q: f32[1,4,19,35]; k: f32[1,9,1,35]; w: f32[1,4,19] grad;" CHOOSE("top_k=3")},
    {"left padding",
     PADDED("2,S=9", "2,S=9",
            " grad") "m: bool[2,S=9] = 0,0,0,0,1,1,1,1,1,0,1,1,1,0,1,1,1,1;" CHOOSE("key_mask=m, "
                                                                                    "top_k=3"),
     .ranks = 2},
    {"a mask, sequence first",
     PLAIN("S=4,3", "N=9,3", "") "m: bool[3,N=9];" CHOOSE("key_mask=m, top_k=4, layout=sbhd"),
     .ranks = 2},
    {"packed, with keys of their own",
     PADDED("S=24", "N=100",
            " grad") "cq: i32[5] = 0,9,9,12,20; aq: i32[5] = 0,10,11,15,23;"
                     "ck: i32[5] = 0,70,75,75,80; ak: i32[5] = 0,71,80,81,90;" CHOOSE(
                         "top_k=6, layout=thd, cu_seqlens_q=cq, cu_seqlens_q_padded=aq, "
                         "cu_seqlens_kv=ck, cu_seqlens_kv_padded=ak"),
     .ranks = 3},
    {"a step over 4500 keys", PLAIN("1,1", "1,4500", "") CHOOSE("top_k=2048")},
    {"few winners among many keys",
     PADDED("1,3", "1,1500", "") "i = indexer(q=q, k=k, weights=w, top_k=3)"},
    {"a cache",
     "q: f16[3,1,70,24]; k: f16[9,1,48,24]; w: f16[3,1,70];" CACHE(
         "[3,7] = 8,2,5,0,7,1,3,4,6,-1,-1,-1,-1,-1", "[3,1] = 330,50,-1") CHOOSE_CACHED("top_k=60"),
     .ranks = 2},
    {"a prompt into a cache",
     "q: f32[1,S=5,19,35]; k: f32[3,1,4,35]; w: f32[1,S=5,19];" CACHE(
         "[1,3] = 2,0,1", "[1,S=5] = -1,6,7,8,9") CHOOSE_CACHED("top_k=8"),
     .ranks = 2},
    {"no queries", PLAIN("2,S=0", "2,N=3", " grad") CHOOSE("top_k=2"), .ranks = 2},
    {"no keys", PLAIN("2,S=3", "2,N=0", " grad") CHOOSE("top_k=2"), .ranks = 2},
    {"no slots", PLAIN("2,3", "2,3", " grad") CHOOSE("top_k=0")},

    {"a sequence past its rows",
     PLAIN("S=8", "S=8", "") "c: i32[3] = 0,3,9;" CHOOSE("top_k=2, layout=thd, cu_seqlens_q=c"),
     .ranks = 2, .code = WEFT_E_RANGE, .message = "wrong at sequence 1"},
    {"a page outside the cache",
     "q: f32[1,1,19,35]; k: f32[3,1,4,35]; w: f32[1,1,19];" CACHE("[1,2] = 0,3", "[1,1] = 4")
         CHOOSE_CACHED("top_k=2"),
     .code = WEFT_E_RANGE, .message = "position 4 no page"},
    {"a position past the table",
     "q: f32[1,1,19,35]; k: f32[3,1,4,35]; w: f32[1,1,19];" CACHE("[1,2] = 0,1", "[1,1] = 8")
         CHOOSE_CACHED("top_k=2"),
     .code = WEFT_E_RANGE, .message = "position 8 no page"},
    {"a gradient through a cache",
     "q: f32[1,1,19,35] grad; k: f32[3,1,4,35]; w: f32[1,1,19];" CACHE("[1,2] = 0,1", "[1,1] = 5")
         CHOOSE_CACHED("top_k=2"),
     .code = WEFT_E_UNSUPPORTED, .message = "no gradient flows through a cache"},
    {"two heads of keys", "q: f32[1,2,4,8]; k: f32[1,2,2,8]; w: f32[1,2,4];" CHOOSE("top_k=2"),
     .code = WEFT_E_SHAPE, .message = "\"k\""},
    {"weights for other heads",
     "q: f32[1,2,4,8]; k: f32[1,2,1,8]; w: f32[1,2,3];" CHOOSE("top_k=2"), .code = WEFT_E_SHAPE,
     .message = "\"weights\""},
    {"a negative top_k", PLAIN("1,2", "1,2", "") CHOOSE("top_k=-1"), .code = WEFT_E_INVALID,
     .message = "\"top_k\""},
};

int main(void) {
    return RUN_TABLE(cases, behaves_as_specified);
}
