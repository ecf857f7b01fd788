#include "graph/type.h"
#include "tests/gpusim/gpusim.h"
#include "tests/support/sketch.h"

#include <math.h>
#include <string.h>

/* A real driver takes up to a third of a second to make a card's context anew for each row. */
static void keep_card_awake(const char *device) {
    static weft_context *keeper;
    weft_context_options options = {.size = sizeof options, .device = "cuda"};
    if (!keeper && device && strcmp(device, "cuda") == 0 && !gpusim_open())
        weft_status_free(weft_context_create(&options, &keeper));
}

weft_status sketch_compile(const sketch *s, weft_context_options options, sketch_plan *out) {
    *out = (sketch_plan){0};
    options.size = sizeof options;
    options.device = options.device || options.target ? options.device : test_device();
    keep_card_awake(options.device);
    WEFT_RETURN_IF(weft_context_create(&options, &out->context));
    return sketch_compile_in_context(s, out);
}

weft_status sketch_compile_in_context(const sketch *s, sketch_plan *out) {
    WEFT_RETURN_IF(weft_weights_create(out->context, &out->weights));
    for (size_t i = 0; i < s->parameters.count; i++) {
        weft_scaled_matrix part = s->scaled[i];
        part.codes = s->parameters.items[i].tensor;
        WEFT_RETURN_IF(
            weft_weights_add_scaled(out->weights, s->parameters.items[i].name, &part, 1, 0));
    }
    weft_compile_options compile = {.size = sizeof compile,
                                    .inputs = s->inputs.items,
                                    .input_count = s->inputs.count,
                                    .weights = out->weights,
                                    .gradients = s->gradients,
                                    .recompute = s->recompute};
    return weft_compile(out->context, s->graph, &compile, &out->plan);
}

void sketch_plan_release(sketch_plan *p) {
    weft_plan_destroy(p->plan);
    weft_weights_destroy(p->weights);
    weft_context_destroy(p->context);
    *p = (sketch_plan){0};
}

weft_status sketch_execute(sketch *s, const sketch_plan *p, tensor_list *outputs) {
    weft_tensor output;
    for (outputs->count = 0; weft_plan_output(p->plan, outputs->count, &output); outputs->count++) {
        require(outputs->count < SKETCH_TENSORS);
        DLTensor *tensor = &output.tensor;
        output.name = text_of("%s", output.name);
        tensor->shape =
            weft_arena_copy(&s->arena, tensor->shape, (size_t)tensor->ndim * sizeof(int64_t));
        tensor->data = weft_arena_alloc(&s->arena, weft_tensor_bytes(tensor));
        require(tensor->data);
        memset(tensor->data, 0xFF, weft_tensor_bytes(tensor));
        outputs->items[outputs->count] = output;
    }
    return weft_plan_run(p->plan, s->inputs.items, s->inputs.count, outputs->items, outputs->count);
}

weft_status sketch_run(sketch *s, weft_context_options options, tensor_list *outputs) {
    sketch_plan p;
    weft_status status = sketch_compile(s, options, &p);
    if (!status)
        status = sketch_execute(s, &p, outputs);
    sketch_plan_release(&p);
    return status;
}

weft_status sketch_run_plainly(sketch *s, tensor_list *outputs) {
    static const char *const passes[] = {"simplify",      "fuse-sink-sparse", "fuse-moe",
                                         "local-experts", "fuse-linear-loss", "simplify-backward",
                                         "recompute",     "context-parallel", "fuse-elementwise",
                                         "plan-memory"};
    weft_context_options options = {.device = "reference",
                                    .disabled_passes = passes,
                                    .disabled_pass_count = WEFT_COUNT(passes)};
    return sketch_run(s, options, outputs);
}

/* Relative to the expected tensor: the limits on the L2 norm of the error, and on its largest. */
typedef struct limits {
    double norm, peak;
} limits;

static void compare(const weft_tensor *got, const weft_tensor *expected, limits allowed) {
    weft_type type, got_type;
    assert_ok(weft_type_of_tensor(&expected->tensor, &type));
    assert_ok(weft_type_of_tensor(&got->tensor, &got_type));
    assert_string_equal(weft_name_type(&got_type).text, weft_name_type(&type).text);
    double error = 0, size = 0, worst = 0, peak = 0;
    int64_t worst_at = 0, count = weft_elements(&type);
    for (int64_t i = 0; i < count; i++) {
        double a = weft_load(type.dtype, got->tensor.data, i),
               e = weft_load(type.dtype, expected->tensor.data, i);
        if (!weft_is_float(type.dtype) || !isfinite(a) || !isfinite(e)) {
            if (a != e)
                fail_at(__FILE__, __LINE__, "%s[%lld] is %g, expected %g", got->name, (long long)i,
                        a, e);
            continue;
        }
        error += (a - e) * (a - e);
        size += e * e;
        peak = fmax(peak, fabs(e));
        worst_at = fabs(a - e) > worst ? i : worst_at;
        worst = fmax(worst, fabs(a - e));
    }
    if (sqrt(error) > allowed.norm * sqrt(size) || worst > allowed.peak * peak)
        fail_at(__FILE__, __LINE__,
                "%s: relative error %.3g, at worst %.3g; [%lld] is %.7g, expected %.7g", got->name,
                sqrt(error / size), worst / peak, (long long)worst_at,
                weft_load(type.dtype, got->tensor.data, worst_at),
                weft_load(type.dtype, expected->tensor.data, worst_at));
}

void assert_outputs_match(const sketch *s, const tensor_list *got, const tensor_list *expected,
                          bool large_logits) {
    limits allowed = s->coarsest == WEFT_BF16  ? (limits){2e-2, 4e-2}
                     : s->coarsest == WEFT_F16 ? (limits){3e-3, 6e-3}
                     : large_logits            ? (limits){5e-4, 1e-3}
                                               : (limits){2e-5, 1e-4};
    require(expected->count > 0 && got->count == expected->count);
    for (size_t i = 0; i < got->count; i++)
        compare(&got->items[i], &expected->items[i], allowed);
}

void sketch_check(sketch *s, weft_context_options options, sketch_plan *out) {
    tensor_list expected = {0}, got = {0};
    assert_ok(sketch_run_plainly(s, &expected));
    assert_ok(sketch_compile(s, options, out));
    assert_ok(sketch_execute(s, out, &got));
    assert_outputs_match(s, &got, &expected, false);
}

weft_plan_usage sketch_usage(const sketch_plan *p, int rank) {
    weft_plan_usage usage = {.size = sizeof usage};
    assert_ok(weft_plan_measure(p->plan, rank, &usage));
    return usage;
}

weft_plan_usage sketch_measure(const sketch *s, weft_context_options options, int rank) {
    sketch_plan p;
    assert_ok(sketch_compile(s, options, &p));
    weft_plan_usage usage = sketch_usage(&p, rank);
    sketch_plan_release(&p);
    return usage;
}
