/* What recompute repeats, what it keeps, and what that saves. */
#include "base/text.h"
#include "tests/support/sketch.h"
#include "tests/support/trace_reader.h"

#include <stdlib.h>
#include <string.h>
#include <weft/autograd.h>

/* A layer turns x into the next x. Each # stands for its number, and $ for the next one's. */
#define NORM "@layers.#.attention; n# = rms_norm(x=x#, weight=g);"
#define HEADS(name) name "# = linear(x=n#, w=w" name ");"
#define RESIDUAL "p# = linear(x=o#, w=wo); x$ = add(a=x#, b=p#);"

static const char weights[] =
    "g: param f32[8] grad; wq: param f32[8,8] spread 0.3 grad; wk: param f32[8,8] spread 0.3 grad;"
    "wo: param f32[8,8] spread 0.3 grad;";

static const char dense[] = NORM HEADS("q")
    HEADS("k") "a# = attention(q=q#, k=k#, v=k#, causal=true);"
               "@layers.#.feed_forward; u# = concat(a=a#, b=n#); o# = glu(x=u#);" RESIDUAL;

static const char experts[] =
    "up#: param f32[8,32,8] spread 0.3 grad; down#: param f32[8,8,16] spread 0.3 grad;" NORM HEADS(
        "q") "i#,s# = moe_route(logits=q#, top_k=2); r#,c#,t# = moe_permute(x=n#, indices=i#, "
             "experts=8);"
             "h# = grouped_matmul(x=r#, w=up#, counts=c#); f# = glu(x=h#);"
             "d# = grouped_matmul(x=f#, w=down#, counts=c#);"
             "o# = moe_unpermute(x=d#, rows=t#, weights=s#);" RESIDUAL;

static const char sparse[] = "sinks#: param f32[3,1,8] grad;" NORM HEADS("q") HEADS(
    "k") "first# = slice(x=n#, end=1); mix# = reshape(x=first#, shape=[1,S,2]);"
         "one# = slice(x=k#, axis=2, end=1); i#,s# = indexer(q=q#, k=one#, weights=mix#, top_k=3);"
         "a#,al# = sparse_attention(q=q#, k=one#, indices=i#, v_dim=8);"
         "b#,bl# = attention(q=q#, k=sinks#, v_dim=8, shared_kv=true);"
         "o# = attention_merge(out_a=a#, lse_a=al#, out_b=b#, lse_b=bl#);"
         "kl# = indexer_kl_loss(q=q#, k=one#, indices=i#, scores=s#);" RESIDUAL;

static void parse_layers(const char *layer, int layers, int tokens, sketch *out) {
    weft_text text = {0};
    weft_text_printf(&text, "x0: f32[1,S=%d,2,8] grad; %s", tokens, weights);
    for (int number = 0; number < layers; number++)
        for (const char *c = layer; *c; c++)
            weft_text_printf(&text, "%c", *c == '#' ? '0' + number : *c == '$' ? '1' + number : *c);
    require(text.items);
    sketch_parse(text.items, out);
    weft_text_release(&text);
    out->recompute = true;
}

/* The operators that ran again for the layer. */
static const char *repeated(weft_context *context, const char *layer) {
    const char *list = "";
    for (const char *at = trace_list(context, "kernel", 0, "node"); *at; at = strchr(at, ' ') + 1) {
        const char *event = text_of("%.*s", (int)strcspn(at, " "), at);
        if (strstr(event, layer) && strstr(event, ".recomputed"))
            list = text_of("%s%.*s ", list, (int)strcspn(event, ":"), event);
    }
    return list;
}

typedef struct layer_case {
    const char *name, *layer;
    const char *repeated;
    const char *disabled;
} layer_case;

static const layer_case cases[] = {
    {"dense attention is kept", dense, "rms_norm concat glu linear linear "},
    {"routing is kept", experts, "rms_norm expert_matmul expert_matmul linear "},
    {"experts that are not fused", experts,
     "rms_norm moe_spread expert_matmul glu expert_matmul moe_combine linear ", "fuse-moe"},
    {"the indexer's choice is kept", sparse,
     "rms_norm linear linear slice sink_sparse_attention indexer_kl_loss slice "},
};

static weft_context_options options_of(const layer_case *row, int ranks) {
    return (weft_context_options){.ranks = ranks,
                                  .strict = true,
                                  .trace = true,
                                  .disabled_passes = &row->disabled,
                                  .disabled_pass_count = row->disabled != NULL};
}

static void repeats_these_nodes_for_the_same_gradients(void **state) {
    const layer_case *row = *state;
    static const char *const modes[] = {"auto", "all-gather", "a2a", "ring", "head-tail"};
    sketch s;
    tensor_list expected, got;
    parse_layers(row->layer, 2, 11, &s);
    assert_ok(sketch_run_plainly(&s, &expected));
    for (size_t i = 0; i < WEFT_COUNT(modes); i++) {
        sketch_plan p;
        weft_context_options options = options_of(row, i == 0 ? 1 : 2 + (int)i % 2);
        options.cp_mode = modes[i];
        assert_ok(sketch_compile(&s, options, &p));
        assert_ok(sketch_execute(&s, &p, &got));
        assert_outputs_match(&s, &got, &expected, false);
        for (int layer = 0; layer < 2 && i == 0; layer++)
            assert_string_equal(repeated(p.context, text_of("layers.%d.", layer)), row->repeated);
        sketch_plan_release(&p);
    }
    sketch_release(&s);
}

static int64_t planned_bytes(const layer_case *row, int layers, int ranks, bool recompute) {
    sketch s;
    parse_layers(row->layer, layers, 4096, &s);
    s.recompute = recompute;
    weft_context_options options = options_of(row, ranks);
    options.cp_mode = "all-gather";
    weft_plan_usage usage = sketch_measure(&s, options, 0);
    sketch_release(&s);
    return usage.activation_bytes;
}

/* A layer keeps its input, and less than twice as much again. On 8 ranks, one gathered tensor of
 * keys would be four times the input. */
static void a_layer_costs_little_more_than_its_input(void **state) {
    const layer_case *row = *state;
    for (int ranks = 1; ranks <= 8; ranks *= 8) {
        int64_t input = 4096 * 2 * 8 * 4 / ranks, each[2];
        for (int on = 0; on < 2; on++)
            each[on] = (planned_bytes(row, 5, ranks, on) - planned_bytes(row, 2, ranks, on)) / 3;
        assert_in_range(each[true], input, 3 * input);
        assert_in_range(each[true], 0, each[false] / 2);
    }
}

static void the_halves_run_apart(void **state) {
    (void)state;
    sketch s;
    sketch_plan p;
    tensor_list expected, got;
    weft_saved *saved = NULL;
    parse_layers(dense, 2, 11, &s);
    assert_ok(sketch_run_plainly(&s, &expected));
    assert_ok(sketch_compile(&s, (weft_context_options){.ranks = 2, .trace = true}, &p));
    weft_tensor *x = &s.inputs.items[0], *seed = &s.inputs.items[1];
    assert_ok(weft_plan_forward(p.plan, x, 1, NULL, 0, &saved));
    assert_string_equal(repeated(p.context, "layers."), "");
    memset(x->tensor.data, 0, weft_tensor_bytes(&x->tensor));
    assert_ok(sketch_execute(&s, &p, &got)); /* Another run comes between. */
    got.items[0] = expected.items[0];
    assert_ok(weft_plan_backward(p.plan, saved, seed, 1, got.items + 1, got.count - 1, 0));
    assert_outputs_match(&s, &got, &expected, false);
    weft_saved_destroy(saved);
    sketch_plan_release(&p);
    sketch_release(&s);
}

static void keep_warning(void *user, weft_log_level level, const char *message) {
    if (level == WEFT_LOG_WARNING)
        *(const char **)user = text_of("%s%s", *(const char **)user, message);
}

/* Runs the sketch, which must give the right results, and returns the warnings. */
static const char *warnings_of(sketch *s, const char *fault, const char *expected_repeats) {
    static const char *const unfused = "fuse-elementwise";
    const char *warnings = "";
    sketch_plan p;
    tensor_list expected, got;
    s->recompute = false;
    assert_ok(sketch_run_plainly(s, &expected));
    s->recompute = true;
    setenv("WEFT_FAULT", fault, 1);
    weft_context_options options = {.trace = true,
                                    .verify_passes = true,
                                    .disabled_passes = &unfused,
                                    .disabled_pass_count = 1,
                                    .log = keep_warning,
                                    .user = (void *)&warnings};
    weft_status status = sketch_compile(s, options, &p);
    unsetenv("WEFT_FAULT");
    assert_ok(status);
    assert_ok(sketch_execute(s, &p, &got));
    assert_outputs_match(s, &got, &expected, false);
    assert_string_equal(repeated(p.context, ""), expected_repeats);
    sketch_plan_release(&p);
    sketch_release(s);
    return warnings;
}

static void a_rollback_keeps_every_value(void **state) {
    (void)state;
    static const char *const faults[] = {"rewrite", "kernel", "values"};
    for (size_t i = 0; i < WEFT_COUNT(faults); i++) {
        sketch s;
        parse_layers(dense, 2, 5, &s);
        assert_contains(warnings_of(&s, text_of("%s:recompute", faults[i]), ""),
                        "the pass recompute was rolled back");
    }
}

static const char *warnings_with_labels(const char *first, const char *second, const char *made,
                                        const char *expected_repeats) {
    sketch s;
    sketch_parse(text_of("x: f32[3,4] grad; c: state f32[3,4]; @%s; h = %s;"
                         "@%s; y = mul(a=h, b=h)",
                         first, made, second),
                 &s);
    return warnings_of(&s, "", expected_repeats);
}

static void labels_decide_what_a_layer_is(void **state) {
    (void)state;
    const char *square = "mul(a=x, b=x)";
    assert_string_equal(warnings_with_labels("h.1.a.0", "h.1.b.1", square, "mul "), "");
    assert_string_equal(warnings_with_labels("7", "7.b", square, "mul "), "");
    assert_string_equal(warnings_with_labels("h.1", "h.12", square, ""), "");
    assert_string_equal(warnings_with_labels("h.1", "g.1", square, ""), "");
    assert_string_equal(warnings_with_labels("h.1", "h.1", "mul(a=x, b=c)", ""), "");
    assert_contains(warnings_with_labels("fc1.2d", "fc1.2d", square, ""), "nothing is recomputed");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_halves_run_apart),
        cmocka_unit_test(a_rollback_keeps_every_value),
        cmocka_unit_test(labels_decide_what_a_layer_is),
    };
    return RUN_TABLE(cases, repeats_these_nodes_for_the_same_gradients) +
           RUN_TABLE(cases, a_layer_costs_little_more_than_its_input) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
