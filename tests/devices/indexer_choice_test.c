/* The indexer's choice: its tie rules, that no split of the work changes it, and a property test.
 */
#include "graph/type.h"
#include "tests/devices/draw.h"

#include <math.h>
#include <string.h>

/* The widths of tests/ops/indexer_test.c, whose kernels are in the cache. */
static const struct {
    const char *dtype;
    int heads, width;
} shapes[] = {{"f32", 19, 35}, {"f16", 70, 24}};

enum { Q, K, WEIGHTS };

static const char *operands(size_t shape, const char *queries, const char *keys, const char *use) {
    const char *dtype = shapes[shape].dtype;
    int heads = shapes[shape].heads, width = shapes[shape].width;
    return text_of("q: %s[%s,%d,%d]%s; k: %s[%s,1,%d]%s; w: %s[%s,%d]%s;", dtype, queries, heads,
                   width, use, dtype, keys, width, use, dtype, queries, heads, use);
}

static weft_type type_of(const weft_tensor *tensor) {
    weft_type type;
    assert_ok(weft_type_of_tensor(&tensor->tensor, &type));
    return type;
}

/* With q all ones, keys score in the order of `values`, which repeat, times the sign of `weight`.
 */
typedef struct rule_case {
    const char *name;
    double weight, values[32];
    int32_t winners[4];
} rule_case;

static const rule_case rules[] = {
    {"P9: the best four on one rank", 1, {[3] = 1, [12] = 2, 5, 3, 4, [30] = 1}, {12, 13, 14, 15}},
    {"P9: all scores equal", 0, {1, 2, 3, 4, 5, [31] = 9}, {0, 1, 2, 3}},
    {"ties at the cut",
     1,
     {[5] = 1, [9] = 1, [17] = 1, [20] = 2, [28] = 1, [31] = 2},
     {5, 9, 20, 31}},
    {"negative scores lose to zeros", -1, {1, 0, 2, -1, 0, 3}, {1, 3, 4, 6}},
    {"NaN beats all", 1, {1, 2, 3, 4, [29] = NAN}, {1, 2, 3, 29}},
};

static void fill(const weft_tensor *tensor, const double *values, int64_t repeat, int64_t count) {
    weft_type type = type_of(tensor);
    for (int64_t i = 0; i < weft_elements(&type); i++)
        weft_store(type.dtype, tensor->tensor.data, i, values[i / repeat % count]);
}

static void follows_the_rule(void **state) {
    const rule_case *row = *state;
    for (size_t shape = 0; shape < WEFT_COUNT(shapes); shape++) {
        sketch s;
        sketch_parse(text_of("%s i = indexer(q=q, k=k, weights=w, top_k=4, causal=false)",
                             operands(shape, "1,S=5", "1,N=32", "")),
                     &s);
        fill(&s.inputs.items[Q], &(double){1}, 1, 1);
        fill(&s.inputs.items[K], row->values, shapes[shape].width, 32);
        fill(&s.inputs.items[WEIGHTS], &row->weight, 1, 1);
        for (int ranks = 1; ranks <= 4 && ranks_available(ranks); ranks += 3) {
            tensor_list got;
            assert_ok(sketch_run(&s, (weft_context_options){.ranks = ranks, .strict = true}, &got));
            for (size_t query = 0; query < 5; query++)
                assert_memory_equal((int32_t *)got.items[0].tensor.data + 4 * query, row->winners,
                                    sizeof row->winners);
        }
        sketch_release(&s);
    }
}

/* The keys differ so little that rounding decides between many of them. */
static void near_ties_fall_alike_on_any_ranks(void **state) {
    (void)state;
    for (size_t shape = 0; shape < WEFT_COUNT(shapes); shape++) {
        sketch s;
        tensor_list alone, shared;
        sketch_parse(text_of("%s i,s = indexer(q=q, k=k, weights=w, top_k=40)",
                             operands(shape, "1,S=5", "1,N=300", "")),
                     &s);
        weft_type keys = type_of(&s.inputs.items[K]);
        void *data = s.inputs.items[K].tensor.data;
        for (int64_t i = 0; i < weft_elements(&keys); i++)
            weft_store(keys.dtype, data, i, i % 4 ? 1 : 2e-7 * weft_load(keys.dtype, data, i));
        assert_ok(sketch_run(&s, (weft_context_options){.threads = 1}, &alone));
        for (int ranks = 1; ranks <= 3 && ranks_available(ranks); ranks += 2) {
            assert_ok(
                sketch_run(&s, (weft_context_options){.ranks = ranks, .threads = 2}, &shared));
            assert_outputs_identical(&shared, &alone);
        }
        sketch_release(&s);
    }
}

/* The queries or the keys. Unless they are packed, only `rows` counts. Keys may be far longer than
 * a `side`, since only then does a row have many more than it keeps. */
typedef struct extent {
    int rows, lengths[MOST_SEQUENCES], starts[MOST_SEQUENCES];
    const char *dims, *offsets;
} extent;

static extent draw_extent(draw *d, const char *dim, const char *port, int longest) {
    extent s = {.rows = d->layout == WEFT_THD ? 0 : below(d, longest), .offsets = ""};
    const char *totals = "0", *ends = "0";
    for (int b = 0, total = 0; d->layout == WEFT_THD && b < d->batch; b++) {
        s.starts[b] = s.rows;
        total += s.lengths[b] = below(d, longest);
        s.rows += s.lengths[b] + below(d, 3);
        totals = text_of("%s,%d", totals, total);
        ends = text_of("%s,%d", ends, s.rows);
    }
    if (d->layout == WEFT_THD) {
        s.rows += below(d, 3);
        s.offsets = text_of("c%s: i32[%d] = %s; a%s: i32[%d] = %s;", port, d->batch + 1, totals,
                            port, d->batch + 1, ends);
    }
    s.dims = d->layout == WEFT_THD    ? text_of("%s=%d", dim, s.rows)
             : d->layout == WEFT_BSHD ? text_of("%d,%s=%d", d->batch, dim, s.rows)
                                      : text_of("%s=%d,%d", dim, s.rows, d->batch);
    return s;
}

/* Whole numbers are summed exactly in any order, so there are many ties and no near-ties. */
static void round_and_poison(const draw *d, const weft_tensor *tensor, const extent *s) {
    weft_type type = type_of(tensor);
    for (int64_t i = 0; i < weft_elements(&type); i++) {
        int64_t row = i / weft_dims_product(&type, 1, type.rank);
        bool is_real = d->layout != WEFT_THD;
        for (int b = 0; b < d->batch; b++)
            is_real |= row >= s->starts[b] && row < s->starts[b] + s->lengths[b];
        double value = round(weft_load(type.dtype, tensor->tensor.data, i) / 2);
        weft_store(type.dtype, tensor->tensor.data, i, is_real ? value : NAN);
    }
}

static void equals_the_reference(void **state) {
    draw *d = *state;
    finish_features(d);
    d->layout = (weft_token_layout)below(d, 3);
    d->batch = 1 + below(d, MOST_SEQUENCES);
    bool packed = d->layout == WEFT_THD, cross = below(d, 3), masked = !below(d, 3);
    extent queries = draw_extent(d, "S", "q", 12);
    extent keys = cross ? draw_extent(d, "N", "kv", below(d, 3) ? 20 : 400) : queries;
    const char *inputs =
        operands((size_t)below(d, WEFT_COUNT(shapes)), queries.dims, keys.dims, " grad");
    const char *mask = d->layout == WEFT_SBHD ? text_of("%d,%d", d->batch, keys.rows) : keys.dims;
    int top_k = 1 + below(d, below(d, 4) ? 8 : 100);
    const char *graph = text_of(
        "%s%s%s%s i,s = indexer(q=q, k=k, weights=w, layout=%s, top_k=%d, scale=-0.25%s%s%s%s)",
        inputs, queries.offsets, cross ? keys.offsets : "",
        masked ? text_of("m: bool[%s];", mask) : "", weft_token_layouts[d->layout], top_k,
        below(d, 3) ? "" : ", causal=false", masked ? ", key_mask=m" : "",
        packed ? ", cu_seqlens_q=cq, cu_seqlens_q_padded=aq" : "",
        packed && cross ? ", cu_seqlens_kv=ckv, cu_seqlens_kv_padded=akv" : "");
    print_message("%s\n", graph);

    sketch s;
    sketch_parse(graph, &s);
    for (int port = Q; port <= WEIGHTS; port++)
        round_and_poison(d, &s.inputs.items[port], port == K ? &keys : &queries);
    check_draw(d, &s);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(near_ties_fall_alike_on_any_ranks)};
    return RUN_TABLE(rules, follows_the_rule) + cmocka_run_group_tests(tests, NULL, NULL) +
           run_draws(equals_the_reference, 12, 12);
}
