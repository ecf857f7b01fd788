/* A model's gradients, in the checkpoint's names and layouts, against central differences. */
#include "tests/models/fixture.h"

#include <math.h>

typedef struct fixture_case {
    const char *name, *fixture;
    bool vocab_parallel;
} fixture_case;

static const fixture_case cases[] = {
    {"transposed and tied tensors", "gpt2_rescaled"},
    {"joined matrices and biases", "llama_biased"},
    {"a split vocabulary", "gpt2_rescaled", true},
};

enum { MOST_TENSORS = 64 };

/* A fixture's weights, in f32 so that they can move by a small step. */
typedef struct checkpoint {
    const char *fixture;
    weft_tensor tensors[MOST_TENSORS];
    size_t count;
} checkpoint;

static int64_t elements_of(const DLTensor *tensor) {
    return (int64_t)weft_tensor_bytes(tensor) / (tensor->dtype.bits / 8);
}

static void widen(const weft_tensor *stored, checkpoint *c) {
    const DLTensor *from = &stored->tensor;
    float *data = calloc((size_t)elements_of(from), sizeof *data);
    require(data && c->count < MOST_TENSORS);
    weft_convert(WEFT_F32, data, weft_dtype_from_dlpack(from->dtype), from->data, 1,
                 elements_of(from));
    c->tensors[c->count++] =
        weft_host_tensor_of(stored->name, WEFT_F32, data, from->shape, from->ndim);
}

static double loss_with(const checkpoint *c, float *weight, float step) {
    float was = *weight;
    *weight += step;
    assert_ok(weft_safetensors_save(scratch_path("model.safetensors"), c->tensors, c->count));
    *weight = was;
    test_model moved = open_model_on("reference", 1, fixture_path(c->fixture, "model"),
                                     (weft_model_options){.checkpoint = scratch_path(".")});
    weft_outputs *outputs = score_batch(moved.model, c->fixture);
    double loss = weft_load(WEFT_F32, output_of(outputs, "loss")->data, 0);
    weft_outputs_destroy(outputs);
    close_model(moved);
    return loss;
}

/* The largest element is all but sure to lie elsewhere in a wrong layout. */
static void check_largest(const checkpoint *c, const weft_tensor *weights,
                          const DLTensor *gradient) {
    const float step = 0x1p-9F, *dx = gradient->data;
    assert_string_equal(weft_shape_in_words(gradient->shape, gradient->ndim).text,
                        weft_shape_in_words(weights->tensor.shape, weights->tensor.ndim).text);
    int64_t at = 0;
    for (int64_t i = 0; i < elements_of(gradient); i++)
        at = fabsf(dx[i]) > fabsf(dx[at]) ? i : at;
    float *weight = (float *)weights->tensor.data + at;
    double slope = (loss_with(c, weight, step) - loss_with(c, weight, -step)) / (2 * step);
    if (!(fabs(dx[at] - slope) < 3e-4 + 3e-3 * fabs(slope)))
        fail_msg("grad.%s[%lld] is %g, but the slope is %g", weights->name, (long long)at, dx[at],
                 slope);
}

static void matches_differences(void **state) {
    const fixture_case *row = *state;
    checkpoint c = {.fixture = row->fixture};
    weft_safetensors *file = open_tensors(fixture_path(c.fixture, "model/model.safetensors"));
    weft_safetensors *batch = open_tensors(fixture_path(c.fixture, "inputs.safetensors"));
    size_t count = 0;
    const weft_tensor *tensors = weft_safetensors_tensors(file, &count);
    for (size_t i = 0; i < count; i++)
        widen(&tensors[i], &c);

    weft_context_options options = {
        .device = "reference", .ranks = 3, .vocab_parallel = row->vocab_parallel};
    test_model opened =
        open_model_with(options, fixture_path(c.fixture, "model"), (weft_model_options){0});
    weft_outputs *outputs = NULL;
    tensors = weft_safetensors_tensors(batch, &count);
    assert_ok(weft_model_differentiate(opened.model, tensors, count, &outputs));
    close_model(opened);
    weft_outputs_tensors(outputs, &count);
    assert_int_equal(count, 2 + c.count);
    for (size_t i = 0; i < c.count; i++)
        check_largest(&c, &c.tensors[i], output_of(outputs, text_of("grad.%s", c.tensors[i].name)));

    for (size_t i = 0; i < c.count; i++)
        free(c.tensors[i].tensor.data);
    weft_outputs_destroy(outputs);
    weft_safetensors_destroy(batch);
    weft_safetensors_destroy(file);
}

int main(void) {
    return RUN_TABLE(cases, matches_differences);
}
