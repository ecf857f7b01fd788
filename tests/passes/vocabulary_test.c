/* What vocabulary parallelism sends and holds, against the formulas of docs/vocabulary.md. */
#include "tests/support/parts.h"
#include "tests/support/sketch.h"
#include "tests/support/trace_reader.h"

/* The sizes in the graphs below. */
enum { RANKS = 4, TOKENS = 16, WIDTH = 32 };

/* What a rank sends to gather or scatter so many bytes for each token. An all-reduce does both. */
#define SPREAD(bytes) ((bytes) * TOKENS * (RANKS - 1) / RANKS)
enum {
    IDS = SPREAD(4),
    STATISTICS = 2 * SPREAD(3 * 4),
    ROWS = SPREAD(2 * WIDTH),
    SUMS = SPREAD(4 * WIDTH)
};

#define TARGETS "t: i32[S=16] in 0..1000; m: bool[S=16]; k: f32[1000] = 1,2;"
#define LOSS(rest) "loss = cross_entropy(logits=z, targets=t, mask=m, class_weights=k" rest ");"
#define WEIGHT(rest) "w: param bf16[1000,32] spread 0.3 " rest ";"
#define LOOK_UP "i: i32[S=16] in 0..1000; x = embedding(ids=i, table=w);"
#define HEAD "x: bf16[S=16,32] grad;" WEIGHT("grad") TARGETS

typedef struct traffic_case {
    const char *name, *graph;
    int64_t bytes;
    bool only_marks; /* Without the context's option. */
} traffic_case;

static const traffic_case cases[] = {
    {"a loss", "z: f32[S=16,1000];" TARGETS LOSS(""), STATISTICS},
    {"a mean's gradient sends nothing", "z: f32[S=16,1000] grad;" TARGETS LOSS(""), STATISTICS},
    {"nor does that of each token's loss",
     "z: f32[S=16,1000] grad;" TARGETS LOSS(", reduction=none"), STATISTICS},
    {"a look-up", WEIGHT("") LOOK_UP, IDS + SUMS},
    {"a table's gradient is not reduced", WEIGHT("grad") LOOK_UP, IDS + SUMS + ROWS},
    {"a fused loss", HEAD "z = linear(x=x, w=w);" LOSS(""), ROWS + STATISTICS + SUMS},
    {"stored logits, with a bias",
     HEAD "b: param bf16[1000] grad; z! = linear(x=x, w=w, bias=b);" LOSS(""),
     ROWS + STATISTICS + SUMS},
    {"a soft cap and casts",
     HEAD "p = linear(x=x, w=w); c = constant(value=0.1); q = cast(x=p, scale=c, dtype=f32);"
          "r = activation(x=q, function=sigmoid); z = cast(x=r, dtype=bf16);" LOSS(""),
     ROWS + STATISTICS + SUMS},
    {"a factor for each token",
     HEAD "p = linear(x=x, w=w); f: bf16[S=16,1]; z = mul(a=f, b=p);" LOSS(""),
     ROWS + SPREAD(2) + STATISTICS + SUMS},
    {"a slice of the tokens",
     "x: bf16[S=16,32] grad;" WEIGHT(
         "grad") "p = linear(x=x, w=w); z = slice(x=p, axis=0, end=8);"
                 "t: i32[8] in 0..1000; loss = cross_entropy(logits=z, targets=t)",
     ROWS + STATISTICS / 2 + SUMS},
    {"a tied table that is marked",
     WEIGHT("grad share vocabulary") LOOK_UP TARGETS "z = linear(x=x, w=w);" LOSS(""),
     IDS + STATISTICS + 2 * (ROWS + SUMS), true},
    {"a table beside the marked one stays whole",
     WEIGHT("share vocabulary") LOOK_UP "v: param bf16[1000,32]; y = embedding(ids=i, table=v)",
     IDS + SUMS},
};

static void sends_what_the_manual_says(void **state) {
    const traffic_case *row = *state;
    sketch s;
    sketch_plan p;
    sketch_parse(row->graph, &s);
    weft_context_options options = {
        .ranks = RANKS, .vocab_parallel = !row->only_marks, .strict = true, .trace = true};
    sketch_check(&s, options, &p);
    for (int rank = 0; rank < RANKS; rank++)
        assert_int_equal(trace_total(p.context, "comm", rank, "bytes"), row->bytes);
    sketch_plan_release(&p);
    sketch_release(&s);
}

static weft_plan_usage usage_of(int tokens, int ranks, bool split) {
    need_cpu_back_end();
    sketch s;
    sketch_parse(text_of("w: param f32[8000,8] grad; i: i32[S=%1$d] = 0; t: i32[S=%1$d] = 0;"
                         "x = embedding(ids=i, table=w); z = linear(x=x, w=w);"
                         "loss = cross_entropy(logits=z, targets=t)",
                         tokens),
                 &s);
    weft_context_options options = {
        .target = "host", .ranks = ranks, .vocab_parallel = split, .strict = true};
    weft_plan_usage usage = sketch_measure(&s, options, ranks - 1);
    sketch_release(&s);
    return usage;
}

static void a_rank_holds_its_rows_and_one_chunk_of_logits(void **state) {
    (void)state;
    enum { LONG = 16384, CHUNK_BYTES = 512 * 8000 * 4 };
    weft_plan_usage whole = usage_of(LONG, RANKS, false), split = usage_of(LONG, RANKS, true);
    assert_int_equal(split.weight_bytes * RANKS, whole.weight_bytes);
    assert_in_range(split.activation_bytes, CHUNK_BYTES / RANKS, CHUNK_BYTES / 2);
}

static void more_ranks_add_no_nodes(void **state) {
    (void)state;
    assert_int_equal(usage_of(256, 64, true).nodes, usage_of(256, RANKS, true).nodes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rank_holds_its_rows_and_one_chunk_of_logits),
        cmocka_unit_test(more_ranks_add_no_nodes),
    };
    return RUN_TABLE(cases, sends_what_the_manual_says) + cmocka_run_group_tests(tests, NULL, NULL);
}
