/* Forward and backward as separate calls. */
#include "runtime/context.h"
#include "tests/devices/layer.h"
#include "tests/support/sketch.h"

#include <string.h>
#include <weft/autograd.h>

typedef struct split_case {
    const char *name, *sketch;
    int ranks;
    const char *mode, *disabled;
} split_case;

static const split_case cases[] = {
    {"one rank", layer_sketch, 1},
    {"all-gather", layer_sketch, 2, "all-gather"},
    {"ring", layer_sketch, 3, "ring"},
    {"a2a on one queue", layer_sketch, 2, "a2a", "schedule"},
    {"head-tail without an arena", layer_sketch, 2, "head-tail", "plan-memory"},
    {"a loss that is reduced over ranks",
     "z: f32[S=7,9] grad; t: i32[S=7] in 0..9; loss = cross_entropy(logits=z, targets=t)", 2},
    {"a saved output, and a gradient that is a seed",
     "x: f32[1,5,2,16] grad; u: f32[5,8] grad; y = attention(q=x, k=x, v=x, causal=true);"
     "z = reshape(x=u, shape=[40])",
     1},
};

static bool is_gradient(const weft_tensor *tensor) {
    return strncmp(tensor->name, "grad.", 5) == 0;
}

/* Copies of the gradients or seeds in a list, or of the others. */
static tensor_list pick(sketch *s, const tensor_list *all, bool gradients) {
    tensor_list some = {0};
    for (size_t i = 0; i < all->count; i++) {
        weft_tensor copy = all->items[i];
        copy.tensor.data =
            weft_arena_copy(&s->arena, copy.tensor.data, weft_tensor_bytes(&copy.tensor));
        if (is_gradient(&copy) == gradients)
            some.items[some.count++] = copy;
    }
    return some;
}

static void poison(const tensor_list *list) {
    for (size_t i = 0; i < list->count; i++)
        memset(list->items[i].tensor.data, 0xFF, weft_tensor_bytes(&list->items[i].tensor));
}

/* One set of inputs, with what a whole run makes of it. */
typedef struct batch {
    tensor_list inputs, seeds, expected;
    weft_saved *saved;
} batch;

static batch next_batch(sketch *s, const sketch_plan *p) {
    DLTensor *first = &s->inputs.items[0].tensor;
    for (size_t i = 0; i < weft_tensor_bytes(first) / sizeof(float); i++)
        ((float *)first->data)[i] *= -0.75F;
    batch b = {pick(s, &s->inputs, false), pick(s, &s->inputs, true)};
    assert_ok(sketch_execute(s, p, &b.expected));
    return b;
}

static void run_forward(sketch *s, const sketch_plan *p, batch *b) {
    tensor_list outputs = pick(s, &b->expected, false);
    poison(&outputs);
    assert_ok(weft_plan_forward(p->plan, b->inputs.items, b->inputs.count, outputs.items,
                                outputs.count, &b->saved));
    assert_outputs_identical(&outputs, &b->expected);
    poison(&b->inputs);
    poison(&outputs);
}

static void run_backward(sketch *s, const sketch_plan *p, const batch *b, unsigned flags) {
    tensor_list gradients = pick(s, &b->expected, true);
    poison(&gradients);
    assert_ok(weft_plan_backward(p->plan, b->saved, b->seeds.items, b->seeds.count, gradients.items,
                                 gradients.count, flags));
    assert_outputs_identical(&gradients, &b->expected);
}

static void interleaved_calls_give_the_bits_of_whole_runs(void **state) {
    const split_case *row = *state;
    if (!ranks_available(row->ranks))
        skip();
    sketch s;
    sketch_plan p;
    sketch_parse(row->sketch, &s);
    assert_ok(sketch_compile(&s,
                             (weft_context_options){.ranks = row->ranks,
                                                    .cp_mode = row->mode,
                                                    .strict = true,
                                                    .disabled_passes = &row->disabled,
                                                    .disabled_pass_count = row->disabled != NULL},
                             &p));
    batch b[4];
    for (size_t i = 0; i < WEFT_COUNT(b); i++)
        b[i] = next_batch(&s, &p);

    int64_t plan_bytes = p.context->rank[0].used_bytes;
    run_forward(&s, &p, &b[0]);
    assert_int_equal(p.context->rank[0].used_bytes, plan_bytes); /* One at a time costs nothing. */
    run_backward(&s, &p, &b[0], 0);

    run_forward(&s, &p, &b[1]);
    run_forward(&s, &p, &b[2]);
    run_backward(&s, &p, &b[1], WEFT_KEEP_SAVED);
    run_forward(&s, &p, &b[3]);
    run_backward(&s, &p, &b[3], WEFT_KEEP_SAVED);
    next_batch(&s, &p);
    for (size_t i = 1; i < WEFT_COUNT(b); i++)
        run_backward(&s, &p, &b[i], 0);
    assert_int_equal(p.context->rank[0].used_bytes, plan_bytes);
    for (size_t i = 0; i < WEFT_COUNT(b); i++)
        weft_saved_destroy(b[i].saved);
    sketch_plan_release(&p);
    sketch_release(&s);
}

static void mistakes_get_clear_errors(void **state) {
    (void)state;
    sketch s, plain;
    sketch_plan p, other, without;
    sketch_parse("x: f32[5,8] grad; y = mul(a=x, b=x); z = add(a=x, b=x); seed z: none", &s);
    sketch_parse("x: f32[5,8]; y = mul(a=x, b=x)", &plain);
    assert_ok(sketch_compile(&s, (weft_context_options){0}, &p));
    assert_ok(sketch_compile(&s, (weft_context_options){0}, &other));
    assert_ok(sketch_compile(&plain, (weft_context_options){0}, &without));
    batch b = next_batch(&s, &p);
    tensor_list outputs = pick(&s, &b.expected, false), gradients = pick(&s, &b.expected, true);
    const weft_tensor *x = b.inputs.items, *seed = b.seeds.items;
    weft_tensor seeds[] = {*seed, {"grad.z", seed->tensor}};

    assert_error(weft_plan_forward(without.plan, x, 1, NULL, 0, &b.saved), WEFT_E_INVALID,
                 "`gradients`");
    assert_error(weft_plan_forward(p.plan, NULL, 0, NULL, 0, &b.saved), WEFT_E_NOT_FOUND,
                 "\"x\" is missing");
    assert_error(weft_plan_forward(p.plan, x, 1, gradients.items, 1, &b.saved), WEFT_E_INVALID,
                 "comes from the backward call");
    assert_error(weft_plan_backward(p.plan, b.saved, seed, 1, NULL, 0, 0), WEFT_E_INVALID,
                 "call weft_plan_forward first");
    run_forward(&s, &p, &b);
    assert_error(weft_plan_backward(other.plan, b.saved, seed, 1, NULL, 0, 0), WEFT_E_INVALID,
                 "another plan");
    assert_error(weft_plan_backward(p.plan, b.saved, NULL, 0, NULL, 0, 0), WEFT_E_NOT_FOUND,
                 "\"grad.y\" is missing");
    assert_error(weft_plan_backward(p.plan, b.saved, seeds, 2, NULL, 0, 0), WEFT_E_INVALID,
                 "\"grad.z\" was not among");
    assert_error(weft_plan_backward(p.plan, b.saved, seed, 1, outputs.items, 1, 0), WEFT_E_INVALID,
                 "comes from the forward call");
    run_backward(&s, &p, &b, 0);
    assert_error(weft_plan_backward(p.plan, b.saved, seed, 1, NULL, 0, 0), WEFT_E_INVALID,
                 "used these saved values up");
    weft_saved_destroy(b.saved);
    sketch_plan_release(&p);
    sketch_plan_release(&other);
    sketch_plan_release(&without);
    sketch_release(&s);
    sketch_release(&plain);
}

static void a_forward_call_beyond_the_memory_limit_spoils_nothing(void **state) {
    (void)state;
    sketch s;
    sketch_plan p;
    sketch_parse("x: f32[5,8] grad; y = mul(a=x, b=x)", &s);
    assert_ok(sketch_compile(&s, (weft_context_options){0}, &p));
    p.context->options.memory_limit = p.context->rank[0].used_bytes;
    batch first = next_batch(&s, &p), second = next_batch(&s, &p);
    run_forward(&s, &p, &first);
    assert_error(weft_plan_forward(p.plan, second.inputs.items, 1, NULL, 0, &second.saved),
                 WEFT_E_MEMORY, "an earlier forward call");
    run_backward(&s, &p, &first, 0);
    weft_saved_destroy(first.saved);
    run_forward(&s, &p, &second);
    weft_saved_destroy(second.saved); /* Never used, which frees its place too. */
    next_batch(&s, &p);
    sketch_plan_release(&p);
    sketch_release(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mistakes_get_clear_errors),
        cmocka_unit_test(a_forward_call_beyond_the_memory_limit_spoils_nothing),
    };
    return RUN_TABLE(cases, interleaved_calls_give_the_bits_of_whole_runs) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
