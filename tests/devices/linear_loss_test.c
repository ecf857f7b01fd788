/* What fuse-linear-loss takes, what it leaves alone, and what it saves. */
#include "tests/support/sketch.h"
#include "tests/support/trace_reader.h"

#include <stdlib.h>
#include <string.h>

#define TENSORS(grad) "x: f32[S=70,32]" grad "; w: f32[40,32] spread 0.3; t: i32[S=70] in 0..40;"
#define HEAD TENSORS("") "p = linear(x=x, w=w); c = constant(value=0.7);"
#define LOSS(logits) "loss = cross_entropy(logits=" logits ", targets=t);"

typedef struct match_case {
    const char *name, *graph;
    bool fuses;
} match_case;

static const match_case cases[] = {
    {"a product and its loss", TENSORS("") "p = linear(x=x, w=w);" LOSS("p"), true},
    {"two factors", HEAD "q = mul(a=c, b=p); z = cast(x=q, scale=c, dtype=f32);" LOSS("z"), true},
    {"the weight is wanted",
     HEAD "z = mul(a=p, b=c); loss,weight = cross_entropy(logits=z, targets=t)", true},
    {"the logits are an output", HEAD "z! = mul(a=p, b=c);" LOSS("z")},
    {"the product has another reader", HEAD "z = mul(a=p, b=c); y = add(a=p, b=p);" LOSS("z")},
    {"a factor that is no constant", HEAD "s: f32[]; z = mul(a=p, b=s);" LOSS("z")},
    {"a cast that rounds", HEAD "z = cast(x=p, dtype=f16);" LOSS("z")},
    {"a seed for each token",
     TENSORS(" grad") "p = linear(x=x, w=w);"
                      "y = cross_entropy(logits=p, targets=t, reduction=none)"},
};

static bool runs_fused(const char *graph, weft_context_options options) {
    sketch s;
    sketch_plan p;
    sketch_parse(graph, &s);
    options.trace = true;
    sketch_check(&s, options, &p);
    bool fused = strstr(trace_list(p.context, "kernel", 0, NULL), "linear_cross_entropy");
    sketch_plan_release(&p);
    sketch_release(&s);
    return fused;
}

/* Matching does not depend on the device. */
static void fuses_only_private_logits(void **state) {
    const match_case *row = *state;
    weft_context_options options = {.device = "reference", .strict = true, .verify_passes = true};
    assert_int_equal(runs_fused(row->graph, options), row->fuses);
}

static void a_rollback_stores_the_logits(void **state) {
    (void)state;
    static const char *const faults[] = {"rewrite", "kernel", "values"};
    for (size_t i = 0; i < WEFT_COUNT(faults); i++) {
        setenv("WEFT_FAULT", text_of("%s:fuse-linear-loss", faults[i]), 1);
        bool fused = runs_fused(TENSORS(" grad") "p = linear(x=x, w=w);" LOSS("p"),
                                (weft_context_options){.verify_passes = true});
        unsetenv("WEFT_FAULT");
        assert_false(fused);
    }
}

static weft_plan_usage usage_of(int tokens, const char *weights, int ranks, bool fused) {
    static const char *const pass = "fuse-linear-loss";
    sketch s;
    sketch_parse(text_of("x: f32[S=%1$d,32] grad; w: param f32[1000,32] %2$s; t: i32[S=%1$d];"
                         "p = linear(x=x, w=w);" LOSS("p"),
                         tokens, weights),
                 &s);
    weft_context_options options = {
        .ranks = ranks, .strict = true, .disabled_passes = &pass, .disabled_pass_count = !fused};
    weft_plan_usage usage = sketch_measure(&s, options, ranks - 1);
    sketch_release(&s);
    return usage;
}

static void the_plan_has_no_room_for_the_logits(void **state) {
    (void)state;
    enum { TOKENS = 8192, LOGIT_BYTES = TOKENS * 1000 * 4 };
    weft_plan_usage fused = usage_of(TOKENS, "grad", 1, true);
    weft_plan_usage plain = usage_of(TOKENS, "grad", 1, false);
    assert_in_range(fused.activation_bytes, 1, LOGIT_BYTES / 4);
    assert_in_range(plain.activation_bytes, 2 * LOGIT_BYTES, 3 * LOGIT_BYTES);
    assert_in_range(fused.flops, plain.flops, plain.flops + plain.flops / 100);
}

static void a_rank_without_tokens_widens_no_weights(void **state) {
    (void)state;
    if (!ranks_available(2))
        skip();
    assert_int_equal(usage_of(1, "as bf16", 2, true).weight_bytes,
                     usage_of(2, "as bf16", 2, true).weight_bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rollback_stores_the_logits),
        cmocka_unit_test(the_plan_has_no_room_for_the_logits),
        cmocka_unit_test(a_rank_without_tokens_widens_no_weights),
    };
    return RUN_TABLE(cases, fuses_only_private_logits) + cmocka_run_group_tests(tests, NULL, NULL);
}
