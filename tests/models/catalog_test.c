/* From stored tensors to parameters, and from their gradients back. */
#include "models/gradients.h"
#include "tests/models/fixture.h"

#include <math.h>

#define EXPERTS "model.layers.1.mlp.experts."

static const weft_quantisation none = {WEFT_UNQUANTISED}, mxfp4 = {WEFT_QUANTISED_MXFP4},
                               fp8 = {WEFT_QUANTISED_FP8, {24, 32}},
                               fp8_wide = {WEFT_QUANTISED_FP8, {24, 64}},
                               fp8_odd = {WEFT_QUANTISED_FP8, {24, 40}};

static const weft_stored_request
    joined = {WEFT_ROLE_MATRIX,
              {EXPERTS "{expert}.gate_proj.weight", EXPERTS "{expert}.up_proj.weight"},
              {32, 64},
              .experts = 4},
    stacked = {WEFT_ROLE_MATRIX, {EXPERTS "down_proj"}, {64, 32}, .transposed = true, .experts = 4};

typedef struct opened {
    weft_checkpoint *checkpoint;
    weft_catalog catalog;
    const weft_catalog_entry *entry;
} opened;

/* Without a fixture, the weights are random. */
static weft_status open_entry(const char *fixture, const weft_quantisation *quantisation,
                              const weft_stored_request *request, opened *out) {
    *out = (opened){.catalog = {.storage = WEFT_BF16, .quantisation = *quantisation}};
    if (fixture)
        assert_ok(weft_checkpoint_open(fixture_path(fixture, "model"), &out->checkpoint));
    out->catalog.checkpoint = out->checkpoint;
    WEFT_RETURN_IF(weft_catalog_stored(&out->catalog, request, &out->entry));
    return fixture ? WEFT_OK : weft_catalog_draw(&out->catalog, 1);
}

static void close_entry(opened *o) {
    weft_catalog_release(&o->catalog);
    weft_checkpoint_close(o->checkpoint);
}

/* The entry as operators see it, named as its gradient would be. */
static weft_outputs *read_parameter(const opened *o) {
    const weft_catalog_entry *entry = o->entry;
    weft_context *context = NULL;
    weft_weights *weights = NULL;
    weft_graph *graph = NULL;
    weft_plan *plan = NULL;
    assert_ok(weft_context_create(
        &(weft_context_options){sizeof(weft_context_options), .device = "reference"}, &context));
    assert_ok(weft_weights_create(context, &weights));
    assert_ok(weft_catalog_bind(&o->catalog, weights));
    assert_ok(weft_graph_create(&graph));
    weft_graph_output(graph, "values",
                      weft_graph_parameter(graph, entry->name, WEFT_F32, entry->storage,
                                           entry->shape, entry->rank));
    weft_compile_options options = {.size = sizeof options, .weights = weights};
    assert_ok(weft_compile(context, graph, &options, &plan));
    weft_tensor output;
    weft_outputs *outputs = calloc(1, sizeof *outputs);
    require(outputs && weft_plan_output(plan, 0, &output));
    assert_ok(weft_outputs_add(outputs, output));
    assert_ok(weft_plan_run(plan, NULL, 0, outputs->tensors.items, 1));
    outputs->tensors.items[0].name = text_of("grad.%s", entry->name);
    weft_plan_destroy(plan);
    weft_graph_destroy(graph);
    weft_weights_destroy(weights);
    weft_context_destroy(context);
    return outputs;
}

/* A parameter that is treated as its own gradient must come back as the stored tensors. */
static void check_round_trip(const char *fixture, const weft_stored_request *request,
                             size_t count) {
    opened o;
    assert_ok(open_entry(fixture, &none, request, &o));
    require(o.entry->has_gradient == !request->frozen);
    weft_outputs *outputs = read_parameter(&o);
    assert_ok(weft_gradients_to_stored(&o.catalog, outputs));
    assert_int_equal(outputs->tensors.count, count);
    for (size_t i = 0; i < count; i++) {
        const weft_tensor *got = &outputs->tensors.items[i];
        const DLTensor *stored =
            weft_checkpoint_find(o.checkpoint, got->name + strlen("grad."), NULL);
        require(stored);
        assert_string_equal(weft_shape_in_words(got->tensor.shape, got->tensor.ndim).text,
                            weft_shape_in_words(stored->shape, stored->ndim).text);
        for (size_t k = 0; k < weft_tensor_bytes(stored) / 2; k++)
            require(((float *)got->tensor.data)[k] ==
                    weft_load(WEFT_BF16, stored->data, (int64_t)k));
    }
    weft_outputs_destroy(outputs);
    close_entry(&o);
}

static void gradients_return_to_the_stored_tensors(void **state) {
    (void)state;
    check_round_trip("qwen3_moe", &joined, 8);
    check_round_trip("gpt_oss", &stacked, 1);
    weft_stored_request biases = {WEFT_ROLE_BIAS,
                                  {EXPERTS "gate_up_proj_bias", EXPERTS "down_proj_bias"},
                                  {64},
                                  .experts = 4};
    check_round_trip("gpt_oss", &biases, 2);
    biases.names[1] = NULL;
    biases.frozen = true;
    check_round_trip("gpt_oss", &biases, 1);
}

static void quantised_entries_have_their_storage_and_no_gradient(void **state) {
    (void)state;
    const struct {
        const char *fixture;
        const weft_quantisation *quantisation;
        const weft_stored_request *request;
        weft_dtype storage;
        double deviation;
    } rows[] = {
        {"gpt_oss_mxfp4", &mxfp4, &stacked, WEFT_MXFP4, 0.1 / sqrt(32)},
        {"deepseek_v32_fp8", &fp8, &joined, WEFT_FP8_B32, 0.125},
        {"deepseek_v32_fp8", &fp8_odd, &joined, WEFT_F32, 0.125},
        {NULL, &mxfp4, &stacked, WEFT_MXFP4, 1 / sqrt(32)},
        {NULL, &fp8_wide, &joined, WEFT_FP8_B64, 0.125},
    };
    for (size_t i = 0; i < WEFT_COUNT(rows); i++) {
        opened o;
        assert_ok(open_entry(rows[i].fixture, rows[i].quantisation, rows[i].request, &o));
        assert_int_equal(o.entry->storage, rows[i].storage);
        require(!o.entry->has_gradient);
        weft_outputs *outputs = read_parameter(&o);
        const DLTensor *values = &outputs->tensors.items[0].tensor;
        size_t count = weft_tensor_bytes(values) / sizeof(float);
        double squares = 0;
        for (size_t k = 0; k < count; k++)
            squares += pow(((float *)values->data)[k], 2);
        require(fabs(sqrt(squares / (double)count) / rows[i].deviation - 1) < 0.15);
        weft_outputs_destroy(outputs);
        close_entry(&o);
    }
}

static void mismatches_name_the_tensor(void **state) {
    (void)state;
    weft_stored_request more = joined, fewer = stacked, ragged = stacked, turned = joined;
    more.experts = 5;
    fewer.experts = 3;
    ragged.shape[1] = 40;
    turned.transposed = true;
    const struct {
        const char *fixture;
        const weft_quantisation *quantisation;
        const weft_stored_request *request;
        weft_code code;
        const char *message;
    } rows[] = {
        {"qwen3_moe", &none, &more, WEFT_E_NOT_FOUND, "experts.4.gate_proj.weight\" is missing"},
        {"gpt_oss", &mxfp4, &fewer, WEFT_E_SHAPE,
         "down_proj\" has shape [4, 32, 64] instead of [3, 32, 64]"},
        {"gpt_oss_mxfp4", &mxfp4, &fewer, WEFT_E_SHAPE,
         "down_proj_blocks\" has shape [4, 64, 1, 16]"},
        {"gpt_oss_mxfp4", &mxfp4, &ragged, WEFT_E_SHAPE, "not whole blocks of 32"},
        {"gpt_oss_mxfp4", &fp8, &stacked, WEFT_E_UNSUPPORTED,
         "down_proj\" is stored in mxfp4, but"},
        {"deepseek_v32_fp8", &none, &joined, WEFT_E_UNSUPPORTED, "weight\" is stored in fp8, but"},
        {"deepseek_v32_fp8", &fp8, &turned, WEFT_E_UNSUPPORTED, "is input-major"},
        {"deepseek_v32_fp8", &fp8_wide, &joined, WEFT_E_SHAPE,
         "weight_scale_inv\" has shape [2, 2] instead of [2, 1]"},
    };
    for (size_t i = 0; i < WEFT_COUNT(rows); i++) {
        opened o;
        assert_error(open_entry(rows[i].fixture, rows[i].quantisation, rows[i].request, &o),
                     rows[i].code, rows[i].message);
        close_entry(&o);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_return_to_the_stored_tensors),
        cmocka_unit_test(quantised_entries_have_their_storage_and_no_gradient),
        cmocka_unit_test(mismatches_name_the_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
