/* Sparse attention, plain, with sinks and paged, and the indexer's loss. Rows share widths and
 * groups, since each pair of those is a kernel to compile. */
#include "tests/support/op_case.h"

/* Pairs of f32 heads with odd widths. */
#define SMALL(queries, keys) \
    "q: f32[2," queries ",4,19] grad; k: f32[2," keys ",2,19] grad; v: f32[2," keys ",2,7] grad;"
#define SMALL_SINKS "sk: f32[3,2,19] grad; sv: f32[3,2,7] grad;"
#define SPARSE(rest) "o,l = sparse_attention(q=q, k=k, v=v, indices=i" rest ");"
#define MERGE(rest)                                         \
    "a,b = attention(q=q, k=sk, shared_kv=true, " rest ");" \
    "y,z = attention_merge(out_a=o, lse_a=l, out_b=a, lse_b=b);"
#define KL(rest) "loss = indexer_kl_loss(q=q, k=k, indices=i, scores=s" rest ");"

/* Three sequences, of which one is empty, with pad rows between and after them. */
#define PACKED                                                                                \
    "q: f32[T=9,4,19] grad; k: f32[T=9,2,19] grad; v: f32[T=9,2,7] grad;"                     \
    "cu: i32[4] = 0,3,3,5; at: i32[4] = 0,4,5,8; i: i32[T=9,2] = 0,2, 1,-1, 2,2, 99,-7, 5,5," \
    "1,0, -1,1, 99,99, 99,99;"
#define THD ", layout=thd, cu_seqlens_q=cu, cu_seqlens_q_padded=at"

/* The shape of real models, at which tensor cores and wide panels run. */
#define LATENT(queries, heads, slots)                                                             \
    "q: bf16[1," queries "," heads ",576] grad; k: bf16[1,T=150,1,576] grad;"                     \
    "i: i32[1," queries "," slots "] in -1..150; sk: bf16[5,1,576] grad; sv: bf16[5,1,512] grad;" \
    "o,l = sparse_attention(q=q, k=k, indices=i, v_dim=512);"

#define PAGED(table, positions, indices)                                            \
    "q: f32[2,2,4,19]; k: f32[5,2,4,19]; v: f32[5,2,4,7]; t: i32[2,3] = " table ";" \
    "p: i32[2,2] = " positions "; i: i32[2,2,150] " indices                         \
    ";" SPARSE(", page_table=t, positions=p")

static const op_case cases[] = {
    {"the loss of one slot is exactly zero",
     "q: f16[1,40,2,64]; k: f16[1,40,1,64]; i: i32[1,40,1] in -1..40; s: f32[1,40,1] grad;" KL(
         ", scale=0.2")},
    {"repeated and unused slots", SMALL("S=11", "S=11") "i: i32[2,S=11,6] in -1..11;" SPARSE(""),
     .ranks = 3, .cp_mode = "all"},
    {"causal, with rows that see nothing",
     SMALL("S=9", "T=5") "i: i32[2,S=9,3] in -1..5;" SPARSE(", causal=true, scale=0.5"),
     .ranks = 2},
    {"more slots than keys, in several lists",
     SMALL("S=3", "T=40") "i: i32[2,S=3,230] in -1..40;" SPARSE(""), .ranks = 4},
    {"sequence first",
     "q: f32[S=7,2,4,19] grad; k: f32[T=9,2,2,19] grad; v: f32[T=9,2,2,7];"
     "i: i32[S=7,2,4] in -1..9;" SPARSE(", layout=sbhd, causal=true"),
     .ranks = 2},
    {"logits in the hundreds",
     SMALL("S=5", "S=5") SMALL_SINKS "i: i32[2,S=5,4] in -1..5;" SPARSE(", scale=30")
         MERGE("v=sv, scale=30"),
     .large_logits = true},
    {"keys that no slot names may be NaN",
     "q: f32[1,3,2,19] grad; k: f32[1,2,1,19] = 1,2,3,4,5,6,7,8,9,1,2,3,4,5,6,7,8,9,1,nan,nan,nan,"
     "nan,nan,nan,nan,nan,nan,nan,nan,nan,nan,nan,nan,nan,nan,nan,nan grad; i: i32[1,3,3] = 0,-1;"
     "v: f32[1,2,1,7] = 1,2,3,4,5,6,7,nan,nan,nan,nan,nan,nan,nan grad;" SPARSE(
         "") "seed l: f32[1,3,2] = 3,5"},
    {"only the queries want a gradient",
     "q: f32[2,3,4,19] grad; k: f32[2,5,2,19]; v: f32[2,5,2,7]; i: i32[2,3,4] in 0..5;" SPARSE("")},
    {"only the values and the sinks' keys want one",
     "q: f32[2,3,4,19]; k: f32[2,5,2,19]; v: f32[2,5,2,7] grad; i: i32[2,3,4] in 0..5;"
     "sk: f32[3,2,19] grad; sv: f32[3,2,7];" SPARSE("") MERGE("v=sv")},
    {"no slots", SMALL("S=3", "S=3") SMALL_SINKS "i: i32[2,S=3,0];" SPARSE("") MERGE("v=sv")},
    {"no keys", SMALL("S=3", "T=0") "i: i32[2,S=3,2] = -1;" SPARSE(""), .ranks = 2},
    {"no queries", SMALL("S=0", "T=3") SMALL_SINKS "i: i32[2,S=0,2];" SPARSE("") MERGE("v=sv"),
     .ranks = 2},

    {"sinks with a scale of their own",
     SMALL("S=6", "S=6") SMALL_SINKS "i: i32[2,S=6,2] in -1..6;" SPARSE(", causal=true")
         MERGE("v=sv, scale=0.4"),
     .ranks = 8},
    {"more sinks than a list holds, and latent ones",
     SMALL("S=3", "S=3") "sk: f32[101,2,19] grad; i: i32[2,S=3,2] in -1..3;" SPARSE("")
         MERGE("v_dim=7")},
    {"no sinks", SMALL("S=3", "S=3") "sk: f32[0,2,19] grad; sv: f32[0,2,7] grad;"
                                     "i: i32[2,S=3,1] in -1..3;" SPARSE("") MERGE("v=sv")},
    {"the slots' lse is an output too",
     SMALL("S=6", "S=6") SMALL_SINKS
     "i: i32[2,S=6,2] = 0,1, -1,-1, 5,-1; o,l! = sparse_attention(q=q, k=k, v=v, indices=i);" MERGE(
         "v=sv") "seed l: f32[2,6,4] = 1,2,3,4, nan,nan,nan,nan, 4,3,2,1",
     .ranks = 2},
    {"packed, with wild indices in pad rows",
     PACKED SMALL_SINKS SPARSE(", causal=true" THD) MERGE("v=sv" THD), .ranks = 3},
    {"packed queries without keys still see the sinks",
     "q: f32[S=5,4,19] grad; k: f32[T=4,2,19] grad; v: f32[T=4,2,7] grad; cu: i32[3] = 0,2,4;"
     "ck: i32[3] = 0,0,4; i: i32[S=5,2] = -1,-1,-1,-1,3,0,1,2,0,0;" SMALL_SINKS SPARSE(
         ", layout=thd, cu_seqlens_q=cu, cu_seqlens_kv=ck, causal=true")
         MERGE("v=sv, layout=thd, cu_seqlens_q=cu"),
     .ranks = 2},

    {"64 latent heads with sinks", LATENT("S=3", "64", "100") MERGE("v=sv"), .ranks = 2},
    {"one query of 128 latent heads", LATENT("1", "128", "130") MERGE("v=sv")},
    {"20 heads, which leave a panel part empty",
     "q: f16[1,S=5,40,64] grad; k: f16[1,T=50,2,64] grad; v: f16[1,T=50,2,64] grad;"
     "i: i32[1,S=5,110] in -1..50; s: f32[1,S=5,110] grad;" SPARSE("") KL("")},
    {"one query of one head, cut into parts",
     "q: f32[1,1,2,19]; k: f32[1,300,1,19]; i: i32[1,1,520] in -1..300; sk: f32[3,1,19];"
     "o,l = sparse_attention(q=q, k=k, v_dim=7, indices=i);" MERGE("v_dim=7")},

    {"paged, with a padding query and slots past the position",
     PAGED("4,0,2,1,3,3", "11,-1,2,7", "in -1..12"), .ranks = 2},
    {"paged with sinks, which padding sees too",
     PAGED("4,0,2,1,3,3", "11,-1,2,7",
           "in -1..12") "sk: f32[3,2,19]; sv: f32[3,2,7];" MERGE("v=sv")},
    {"a latent cache that was just appended to",
     "c: state f32[4,1,4,19]; x: f32[2,S=3,1,19]; q: f32[2,S=3,2,19]; t: i32[2,2] = 3,0,1,2;"
     "p: i32[2,S=3] = 3,4,5,0,1,2; i: i32[2,S=3,5] in -1..8;"
     "k = cache_append(cache=c, x=x, page_table=t, positions=p);"
     "o = sparse_attention(q=q, k=k, v_dim=7, indices=i, page_table=t, positions=p)",
     .ranks = 2},

    {"a mean loss",
     SMALL("S=7", "T=9") "i: i32[2,S=7,21] in -1..9; s: f32[2,S=7,21] grad;" KL(", coeff=0.3"),
     .ranks = 3, .cp_mode = "all"},
    {"a summed loss with targets that underflow",
     SMALL("S=3", "T=9") "i: i32[2,S=3,5] in 0..9; s: f32[2,S=3,5] spread 50 grad;" KL(
         ", reduction=sum, scale=40"),
     .large_logits = true},
    {"scores in unused slots are not read",
     SMALL("3", "4") "i: i32[2,3,3] = 1,-1,3, -1,-1,-1; s: f32[2,3,3] = 1,nan,2, nan,-inf,nan "
                     "grad;" KL("")},
    {"a packed mean counts real queries", PACKED "s: f32[T=9,2] grad;" KL(THD), .ranks = 8},
    {"the loss of no queries", SMALL("S=0", "T=3") "i: i32[2,S=0,2]; s: f32[2,S=0,2] grad;" KL(""),
     .ranks = 2},

    {"an index past the keys", SMALL("3", "5") "i: i32[2,3,2] = 0,5;" SPARSE(", causal=true"),
     .code = WEFT_E_RANGE, .message = "\"indices\" holds 5"},
    {"an index below -1, with sinks",
     SMALL("3", "5") SMALL_SINKS "i: i32[2,3,2] = 0,-2147483648;" SPARSE("") MERGE("v=sv"),
     .code = WEFT_E_RANGE, .message = "\"indices\" holds -2147483648"},
    {"an index into the next packed sequence",
     "q: f32[5,4,19]; k: f32[5,2,19]; cu: i32[3] = 0,2,5; i: i32[5,1] = 2; s: f32[5,1];" KL(
         ", layout=thd, cu_seqlens_q=cu"),
     .code = WEFT_E_RANGE, .message = "\"indices\" holds 2"},
    {"a sequence that overruns its rows",
     "q: f32[5,4,19]; k: f32[5,2,19]; v: f32[5,2,7]; cu: i32[3] = 0,2,9; i: i32[5,1] = 0;" SPARSE(
         ", layout=thd, cu_seqlens_q=cu"),
     .code = WEFT_E_RANGE, .message = "wrong at sequence 1"},
    {"a page outside the cache", PAGED("4,0,5,1,3,3", "11", "= 9"), .code = WEFT_E_RANGE,
     .message = "gives position 9 no page"},
    {"a position past the table", PAGED("0", "12", "= 0"), .code = WEFT_E_RANGE,
     .message = "gives position 12 no page"},
    {"an index past the table", PAGED("0", "3", "= 12"), .code = WEFT_E_RANGE,
     .message = "\"indices\" holds 12"},
    {"a cache has no gradient",
     "q: f32[1,1,2,8] grad; k: f32[2,1,4,8]; t: i32[1,2] = 0,1; p: i32[1,1] = 3; i: i32[1,1,2] = 0;"
     "o = sparse_attention(q=q, k=k, v_dim=4, indices=i, page_table=t, positions=p)",
     .code = WEFT_E_UNSUPPORTED, .message = "no gradient flows through a paged cache"},
    {"a table without positions",
     SMALL("3", "5") "i: i32[2,3,2] = 0; t: i32[2,1] = 0;" SPARSE(", page_table=t"),
     .code = WEFT_E_INVALID, .message = "go together"},
    {"indices for other queries", SMALL("3", "5") "i: i32[2,5,2] = 0;" SPARSE(""),
     .code = WEFT_E_SHAPE, .message = "\"indices\""},
    {"indices of one axis too few", SMALL("3", "5") "i: i32[2,3] = 0;" SPARSE(""),
     .code = WEFT_E_SHAPE, .message = "\"indices\""},
    {"both v and v_dim", SMALL("3", "5") "i: i32[2,3,2] = 0;" SPARSE(", v_dim=4"),
     .code = WEFT_E_INVALID, .message = "either"},
    {"scores of another shape", SMALL("3", "5") "i: i32[2,3,2] = 0; s: f32[2,3,3];" KL(""),
     .code = WEFT_E_SHAPE, .message = "\"scores\""},
};

/* P10: every query selects key 0, and none key 5. */
#define LOPSIDED \
    SMALL("12", "12") "i: i32[2,12,3] = 0,1,2, 3,0,4, 6,7,0, 0,8,9, 10,0,11;" SPARSE("")

static const op_case lopsided[] = {
    {"an unchosen key", LOPSIDED},
    {"an unchosen key beside a sink",
     LOPSIDED "sk: f32[1,2,19] grad; sv: f32[1,2,7] grad;" MERGE("v=sv")},
};

static void has_no_gradient(void **state) {
    sketch s;
    tensor_list expected, got;
    sketch_parse(((const op_case *)*state)->graph, &s);
    assert_ok(sketch_run_plainly(&s, &expected));
    assert_ok(sketch_run(&s, (weft_context_options){.strict = true}, &got));
    assert_outputs_match(&s, &got, &expected, false);
    const float *dk = tensor_list_get(&got, "grad.k")->data;
    for (int i = 0; i < 2 * 12 * 2 * 19; i++)
        assert_int_equal(dk[i] == 0, i / (2 * 19) % 12 == 5);
    sketch_release(&s);
}

int main(void) {
    return RUN_TABLE(cases, behaves_as_specified) + RUN_TABLE(lopsided, has_no_gradient);
}
