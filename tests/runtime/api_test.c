/* Contexts, weights and runs, as an embedding program meets them. */
#include "tests/support/sketch.h"
#include "tests/support/trace_reader.h"

static DLTensor floats(float *data, int rank, int64_t *shape, int64_t *strides) {
    return (DLTensor){data, {kDLCPU, 0}, rank, weft_dtype_to_dlpack(WEFT_F32), shape, strides, 0};
}

static weft_status try_options(weft_context_options options) {
    weft_context *context = NULL;
    options.size = sizeof options;
    options.device = options.device ? options.device : "reference";
    weft_status status = weft_context_create(&options, &context);
    weft_context_destroy(context);
    return status;
}

static void bad_options_are_named(void **state) {
    (void)state;
    static const char *const passes[] = {"fuse", "context-parallel"};
    assert_error(try_options((weft_context_options){.device = "tpu"}), WEFT_E_INVALID, "\"tpu\"");
    assert_error(try_options((weft_context_options){.ranks = -1}), WEFT_E_INVALID, "ranks");
    assert_error(try_options((weft_context_options){.cp_mode = "star"}), WEFT_E_INVALID,
                 "\"star\"");
    assert_error(
        try_options((weft_context_options){.disabled_passes = passes, .disabled_pass_count = 1}),
        WEFT_E_INVALID, "unknown pass \"fuse\": the passes are simplify, ");
    assert_error(try_options((weft_context_options){
                     .ranks = 2, .disabled_passes = passes + 1, .disabled_pass_count = 1}),
                 WEFT_E_INVALID, "cannot be disabled");
    setenv("WEFT_FAULT", "simplify", 1);
    weft_status status = try_options((weft_context_options){0});
    unsetenv("WEFT_FAULT");
    assert_error(status, WEFT_E_INVALID, "WEFT_FAULT");
}

static void options_may_be_older_or_newer(void **state) {
    (void)state;
    weft_context *context = NULL;
    struct {
        weft_context_options known;
        int64_t later;
    } options = {{.size = offsetof(weft_context_options, ranks), .device = "reference", .ranks = 5},
                 0};
    assert_ok(weft_context_create(&options.known, &context));
    assert_int_equal(weft_context_ranks(context), 1);
    weft_context_destroy(context);
    options.known.size = sizeof options;
    assert_ok(weft_context_create(&options.known, &context));
    weft_context_destroy(context);
    options.later = 1;
    assert_error(weft_context_create(&options.known, &context), WEFT_E_UNSUPPORTED,
                 "does not know");
}

static void bad_tensors_are_named(void **state) {
    (void)state;
    sketch s;
    sketch_plan p;
    float data[12] = {0};
    sketch_parse("x: f32[S=2,3]; y = add(a=x, b=x)", &s);
    assert_ok(sketch_compile(&s, (weft_context_options){0}, &p));
    weft_tensor x = {"x", floats(data, 2, (int64_t[]){2, 3}, (int64_t[]){1, 2})};
    assert_error(weft_plan_run(p.plan, NULL, 0, NULL, 0), WEFT_E_NOT_FOUND,
                 "input \"x\" is missing");
    assert_error(weft_plan_run(p.plan, &x, 1, NULL, 0), WEFT_E_UNSUPPORTED, "must be contiguous");
    x.tensor = floats(data, 2, (int64_t[]){4, 3}, NULL);
    assert_error(weft_plan_run(p.plan, &x, 1, NULL, 0), WEFT_E_SHAPE,
                 "it is f32[4,3], but must be f32[2,3]");
    assert_error(weft_plan_run(p.plan, s.inputs.items, 1, &x, 1), WEFT_E_NOT_FOUND,
                 "no output \"x\"");
    weft_plan *other = NULL;
    assert_error(weft_compile(p.context, s.graph, NULL, &other), WEFT_E_NOT_FOUND,
                 "the dim \"S\" has no size");
    sketch_plan_release(&p);
    sketch_release(&s);
}

static void storage_must_not_round(void **state) {
    (void)state;
    sketch s;
    tensor_list outputs;
    sketch_parse("w!: param f32[2] as bf16", &s);
    s.parameters.items[0].tensor.dtype = weft_dtype_to_dlpack(WEFT_F16);
    assert_error(sketch_run(&s, (weft_context_options){0}, &outputs), WEFT_E_SHAPE,
                 "given in f16, but its storage is bf16");
    sketch_release(&s);
}

static void cancelling_reaches_every_kind_of_run(void **state) {
    (void)state;
    sketch s;
    sketch_plan p;
    tensor_list outputs;
    weft_plan *other = NULL;
    sketch_parse("x!: f32[2]", &s); /* Its plan has no step. */
    assert_ok(sketch_compile(&s, (weft_context_options){.verify_passes = true}, &p));
    weft_context_cancel(p.context);
    assert_error(sketch_execute(&s, &p, &outputs), WEFT_E_CANCELLED, "cancelled");
    weft_context_cancel(p.context);
    assert_error(weft_compile(p.context, s.graph, NULL, &other), WEFT_E_CANCELLED, "cancelled");
    assert_ok(sketch_execute(&s, &p, &outputs));
    sketch_plan_release(&p);
    sketch_release(&s);
}

static void dims_must_agree(void **state) {
    (void)state;
    sketch s;
    tensor_list outputs;
    sketch_parse("a: f32[S=2]; b: f32[S=3]; y = concat(a=a, b=b)", &s);
    assert_error(sketch_run(&s, (weft_context_options){0}, &outputs), WEFT_E_SHAPE,
                 "input \"b\": it is f32[3], but axis 0 is the dim \"S\", which is 2 elsewhere");
    sketch_release(&s);
}

static void weights_are_joined_and_transposed(void **state) {
    (void)state;
    sketch s;
    sketch_plan p;
    tensor_list outputs = {0};
    sketch_parse("w!: param f32[3,2]", &s);
    s.parameters.count = 0;
    assert_error(sketch_compile(&s, (weft_context_options){0}, &p), WEFT_E_NOT_FOUND,
                 "parameter \"w\": it is not among the weights");
    DLTensor parts[] = {floats((float[]){1, 3, 2, 4}, 2, (int64_t[]){2, 2}, (int64_t[]){1, 2}),
                        floats((float[]){5, 6}, 2, (int64_t[]){1, 2}, NULL)};
    assert_ok(weft_weights_add(p.weights, "w", parts, 2, 0));
    assert_error(weft_weights_add(p.weights, "w", parts, 1, 0), WEFT_E_INVALID, "defined twice");
    weft_compile_options options = {.size = sizeof options, .weights = p.weights};
    assert_ok(weft_compile(p.context, s.graph, &options, &p.plan));
    assert_ok(sketch_execute(&s, &p, &outputs));
    assert_memory_equal(outputs.items[0].tensor.data, ((float[]){1, 2, 3, 4, 5, 6}),
                        6 * sizeof(float));
    sketch_plan_release(&p);
    sketch_release(&s);
}

static void adjacent_parts_are_used_in_place(void **state) {
    (void)state;
    sketch s;
    sketch_plan p;
    tensor_list outputs = {0};
    float stored[] = {1, 2, 3, 4, 5, 6};
    sketch_parse("w!: param f32[3,2]", &s);
    s.parameters.count = 0;
    weft_status_free(sketch_compile(&s, (weft_context_options){.trace = true}, &p));
    DLTensor parts[] = {floats(stored, 2, (int64_t[]){2, 2}, NULL),
                        floats(stored + 4, 2, (int64_t[]){1, 2}, NULL)};
    assert_ok(weft_weights_add(p.weights, "w", parts, 2, 0));
    weft_compile_options options = {.size = sizeof options, .weights = p.weights};
    assert_ok(weft_compile(p.context, s.graph, &options, &p.plan));
    assert_int_equal(trace_total(p.context, "io", 0, "bytes"), 0);
    assert_ok(sketch_execute(&s, &p, &outputs));
    assert_memory_equal(outputs.items[0].tensor.data, stored, sizeof stored);
    sketch_plan_release(&p);
    sketch_release(&s);
}

static void plans_and_ranks_share_one_copy_of_the_weights(void **state) {
    (void)state;
    sketch s;
    sketch_plan p;
    weft_plan *second = NULL;
    sketch_parse("x: f32[S=4,64]; w: param f32[64,64] as bf16; y = linear(x=x, w=w)", &s);
    assert_ok(sketch_compile(&s, (weft_context_options){.ranks = 3, .trace = true}, &p));
    weft_compile_options options = {.size = sizeof options,
                                    .dims = &(weft_dim_size){"S", 9},
                                    .dim_count = 1,
                                    .weights = p.weights};
    assert_ok(weft_compile(p.context, s.graph, &options, &second));
    assert_int_equal(trace_total(p.context, "io", 0, "bytes"), 64 * 64 * 4);
    weft_plan_destroy(second);
    sketch_plan_release(&p);
    sketch_release(&s);
}

static void the_memory_limit_holds(void **state) {
    (void)state;
    sketch s;
    tensor_list outputs;
    sketch_parse("x: f32[1024]; y = add(a=x, b=x)", &s);
    assert_ok(sketch_run(&s, (weft_context_options){.memory_limit = 8192}, &outputs));
    assert_error(sketch_run(&s, (weft_context_options){.memory_limit = 8191}, &outputs),
                 WEFT_E_MEMORY, "its limit is 8191");
    sketch_release(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_options_are_named),
        cmocka_unit_test(options_may_be_older_or_newer),
        cmocka_unit_test(bad_tensors_are_named),
        cmocka_unit_test(storage_must_not_round),
        cmocka_unit_test(cancelling_reaches_every_kind_of_run),
        cmocka_unit_test(dims_must_agree),
        cmocka_unit_test(weights_are_joined_and_transposed),
        cmocka_unit_test(adjacent_parts_are_used_in_place),
        cmocka_unit_test(plans_and_ranks_share_one_copy_of_the_weights),
        cmocka_unit_test(the_memory_limit_holds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
