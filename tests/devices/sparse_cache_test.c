/* The indexer and sparse attention over caches that are dealt out among the ranks. The widths are
 * those of tests/ops, whose kernels are in the cache. */
#include "graph/type.h"
#include "tests/support/sketch.h"
#include "tests/support/trace_reader.h"

#include <math.h>
#include <string.h>

/* Two rows, each with this many tokens in scattered pages. */
typedef struct scene {
    int tokens, page_size, top_k;
    const char *queries, *positions;
    bool halves; /* f16, which runs on the tensor cores. */
} scene;

enum { INDEXER_Q, INDEXER_K, WEIGHTS, K, V };

static const char *counting(int count, int start, int step) {
    const char *list = text_of("%d", start);
    for (int i = 1; i < count; i++)
        list = text_of("%s,%d", list, start + i * step);
    return list;
}

static void parse_scene(const scene *c, const char *rest, sketch *out) {
    const char *dtype = c->halves ? "f16" : "f32", *s = c->queries;
    int index_heads = c->halves ? 70 : 19, index_width = c->halves ? 24 : 35;
    int heads = c->halves ? 40 : 4, width = c->halves ? 64 : 19, values = c->halves ? 64 : 7;
    int pages = 2 * (int)weft_ceil_div(c->tokens, c->page_size);
    const char *text =
        text_of("iq: %s[2,%s,%d,%d]; ix: %s[2,%d,1,%d]; w: %s[2,%s,%d];", dtype, s, index_heads,
                index_width, dtype, c->tokens, index_width, dtype, s, index_heads);
    text = text_of("%s kx: %s[2,%d,2,%d]; vx: %s[2,%d,2,%d]; q: %s[2,%s,%d,%d];", text, dtype,
                   c->tokens, width, dtype, c->tokens, values, dtype, s, heads, width);
    text = text_of("%s t: i32[2,%d] = %s; all: i32[2,%d] = %s; at: i32[2,%s] = %s;", text,
                   pages / 2, counting(pages, pages - 1, -1), c->tokens, counting(c->tokens, 0, 1),
                   s, c->positions);
    const struct {
        const char *name;
        int heads, width;
    } caches[] = {{"i", 1, index_width}, {"k", 2, width}, {"v", 2, values}};
    for (size_t i = 0; i < WEFT_COUNT(caches); i++) {
        const char *name = caches[i].name;
        text = text_of("%s %sc: state %s[%d,%d,%d,%d] split 2;"
                       "%sy = cache_append(cache=%sc, x=%sx, page_table=t, positions=all);",
                       text, name, dtype, pages, caches[i].heads, c->page_size, caches[i].width,
                       name, name, name);
    }
    sketch_parse(
        text_of("%s i!,s = indexer(q=iq, k=iy, weights=w, page_table=t, positions=at, top_k=%d);%s",
                text, c->top_k, rest),
        out);
}

#define ATTEND(results) \
    results " = sparse_attention(q=q, k=ky, v=vy, indices=i, page_table=t, positions=at);"
#define SINKS                                                                            \
    "sk: f32[3,2,19]; sv: f32[3,2,7]; a,b = attention(q=q, k=sk, v=sv, shared_kv=true);" \
    "y,z = attention_merge(out_a=o, lse_a=l, out_b=a, lse_b=b);"

static weft_type type_of(const sketch *s, int input) {
    weft_type type;
    assert_ok(weft_type_of_tensor(&s->inputs.items[input].tensor, &type));
    return type;
}

typedef struct cache_case {
    const char *name;
    scene scene;
    int lengths[2]; /* Later slots hold NaN. */
    const char *rest;
    const char *kernel; /* One that must run. */
} cache_case;

#define STEP {40, 12, 6, "1", "37,1"}, {38, 2}
#define CHUNK {40, 12, 6, "S=5", "30,31,32,33,34, -1,-1,-1,0,1"}, {35, 2}

static const cache_case cases[] = {
    {"P8: a step in which ranks have no key", STEP, ATTEND("o,l"), "merge_choices"},
    {"a chunk of unequal rows", CHUNK, ATTEND("o,l"), "merge_choices"},
    {"fused sinks count once", STEP, ATTEND("o,l") SINKS, "sink_sparse_attention"},
    {"so do unfused ones", CHUNK, ATTEND("o!,l") SINKS, "attention_merge"},
    {"sinks in a chunk, with the slots' own lse", CHUNK, ATTEND("o,l!") SINKS,
     "sink_sparse_attention"},
    {"ranks without slots", {9, 2, 4, "S=2", "7,8,-1,-1"}, {9, 0}, ATTEND("o,l"), "merge_choices"},
    {"long lists",
     {700, 50, 300, "1", "690,320", true},
     {691, 321},
     ATTEND("o,l"),
     "merge_choices"},
};

/* Whole numbers are summed exactly in any order, so there are many ties and no near-ties. */
static void round_and_poison(sketch *s, const cache_case *row) {
    for (int input = INDEXER_Q; input <= V; input++) {
        weft_type type = type_of(s, input);
        void *data = s->inputs.items[input].tensor.data;
        for (int64_t i = 0; i < weft_elements(&type); i++) {
            int64_t token = i / weft_dims_product(&type, 2, type.rank);
            bool is_stale = input != INDEXER_Q && input != WEIGHTS &&
                            token % type.dims[1] >= row->lengths[token / type.dims[1]];
            double value = weft_load(type.dtype, data, i);
            weft_store(type.dtype, data, i, is_stale ? NAN : input < K ? round(value / 3) : value);
        }
    }
}

static void equals_one_rank_of_the_reference(void **state) {
    const cache_case *row = *state;
    if (!ranks_available(2))
        skip();
    sketch s;
    tensor_list expected, got;
    parse_scene(&row->scene, row->rest, &s);
    round_and_poison(&s, row);
    assert_ok(sketch_run_plainly(&s, &expected));
    for (int ranks = 2; ranks <= 3 && ranks_available(ranks); ranks++) {
        sketch_plan p;
        weft_context_options options = {
            .ranks = ranks, .strict = true, .trace = true, .verify_passes = true};
        assert_ok(sketch_compile(&s, options, &p));
        assert_ok(sketch_execute(&s, &p, &got));
        assert_outputs_match(&s, &got, &expected, false);
        assert_non_null(strstr(trace_list(p.context, "kernel", 0, NULL), row->kernel));
        sketch_plan_release(&p);
    }
    sketch_release(&s);
}

/* With q and the weights all ones, keys score in the order of `values`. On 4 ranks each has four
 * positions of every 16. */
typedef struct rule_case {
    const char *name;
    double values[32];
    int32_t winners[4];
} rule_case;

static const rule_case rules[] = {
    {"P9: the best four on one rank", {[3] = 1, [12] = 2, 5, [28] = 3, 4}, {12, 13, 28, 29}},
    {"P9: all scores equal", {0}, {0, 1, 2, 3}},
    {"ties go to the lower position, not the lower rank",
     {[16] = 1, 1, 1, 1, [9] = 1, [14] = 1, [15] = 1, [31] = 2},
     {9, 14, 15, 31}},
    {"NaN beats all", {1, 2, 3, 4, [29] = NAN}, {1, 2, 3, 29}},
};

static void follows_the_rule(void **state) {
    const rule_case *row = *state;
    sketch s;
    parse_scene(&(scene){32, 16, 4, "1", "31"}, ATTEND("o"), &s);
    for (int input = INDEXER_Q; input <= WEIGHTS; input++) {
        weft_type type = type_of(&s, input);
        for (int64_t i = 0; i < weft_elements(&type); i++)
            weft_store(type.dtype, s.inputs.items[input].tensor.data, i,
                       input == INDEXER_K ? row->values[i / weft_width(&type) % 32] : 1);
    }
    for (int ranks = 1; ranks <= 4 && ranks_available(ranks); ranks += 3) {
        tensor_list got;
        assert_ok(sketch_run(&s, (weft_context_options){.ranks = ranks, .strict = true}, &got));
        assert_string_equal(got.items[0].name, "i");
        assert_memory_equal(got.items[0].tensor.data, row->winners, sizeof row->winners);
    }
    sketch_release(&s);
}

typedef struct expense {
    int64_t sent;
    const char *compiled;
} expense;

static expense expense_of(const scene *c, int ranks) {
    sketch s;
    sketch_plan p;
    tensor_list got;
    expense total = {0};
    parse_scene(c, ATTEND("o,l") SINKS, &s);
    weft_context_options options = {.ranks = ranks,
                                    .threads = 2 * ranks,
                                    .strict = true,
                                    .trace = true,
                                    .cache_dir = scratch_path("kernels")};
    assert_ok(sketch_compile(&s, options, &p));
    assert_ok(sketch_execute(&s, &p, &got));
    for (int rank = 0; rank < ranks; rank++)
        total.sent += trace_total(p.context, "comm", rank, "bytes");
    total.compiled = trace_list(p.context, "compile", 0, "cache");
    sketch_plan_release(&p);
    sketch_release(&s);
    return total;
}

static void a_longer_context_sends_and_compiles_no_more(void **state) {
    (void)state;
    if (!ranks_available(2))
        skip();
    expense shorter = expense_of(&(scene){12, 12, 6, "1", "11"}, 2);
    expense longer = expense_of(&(scene){600, 12, 6, "1", "599"}, 2);
    /* For each rank and row: six indices and scores, and four heads of out and lse. */
    assert_int_equal(shorter.sent, 2 * 2 * 4 * (6 + 6 + 4 * (7 + 1)));
    assert_int_equal(longer.sent, shorter.sent);
    assert_true(!*shorter.compiled || strstr(shorter.compiled, ":miss"));
    assert_null(strstr(longer.compiled, ":miss"));
}

static void wrong_input_fails_on_any_rank(void **state) {
    (void)state;
    if (!ranks_available(2))
        skip();
    static const char *const faults[][3] = {{"1,0", "8", "\"indices\" holds 8"},
                                            {"1,2", "7", "position 7 no page"}};
    for (size_t i = 0; i < WEFT_COUNT(faults); i++) {
        sketch s;
        tensor_list got;
        sketch_parse(
            text_of(
                "q: f32[1,1,4,19]; ky: state f32[2,2,4,19] split 2; vy: state f32[2,2,4,7] split 2;"
                "at: i32[1,1] = 7; t: i32[1,2] = %s; i: i32[1,1,1] = %s;" ATTEND("o"),
                faults[i][0], faults[i][1]),
            &s);
        assert_error(sketch_run(&s, (weft_context_options){.ranks = 2, .strict = true}, &got),
                     WEFT_E_RANGE, faults[i][2]);
        sketch_release(&s);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_longer_context_sends_and_compiles_no_more),
        cmocka_unit_test(wrong_input_fails_on_any_rank)};
    return RUN_TABLE(cases, equals_one_rank_of_the_reference) + RUN_TABLE(rules, follows_the_rule) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
