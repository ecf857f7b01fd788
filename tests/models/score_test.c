/* The inputs that scoring accepts and refuses. */
#include "tests/models/edit.h"

static test_model opened;

static int open_gpt2(void **state) {
    (void)state;
    opened = open_model(fixture_path("gpt2_rescaled", "model"));
    return 0;
}

static int close_gpt2(void **state) {
    (void)state;
    close_model(opened);
    return 0;
}

#define ROW(name, dtype, type, ...)                         \
    weft_host_tensor_of(name, dtype, (type[]){__VA_ARGS__}, \
                        (int64_t[]){1, sizeof((type[]){__VA_ARGS__}) / sizeof(type)}, 2)
#define I64(name, ...) ROW(name, WEFT_I64, int64_t, __VA_ARGS__)
#define RUN(out, ...)                                          \
    weft_model_run(opened.model, (weft_tensor[]){__VA_ARGS__}, \
                   sizeof((weft_tensor[]){__VA_ARGS__}) / sizeof(weft_tensor), out)

static void bad_batches_are_refused(void **state) {
    (void)state;
    weft_outputs *out = NULL;
    weft_tensor ids = I64("input_ids", 4, 5, 6);
    assert_error(RUN(&out, I64("labels", 1)), WEFT_E_NOT_FOUND, "\"input_ids\" is missing");
    assert_error(RUN(&out, I64("input_ids", 4, 67)), WEFT_E_RANGE, "input_ids[0, 1]: id 67 is out");
    assert_error(RUN(&out, I64("input_ids", 1LL << 32)), WEFT_E_RANGE, "id 4294967296");
    assert_error(RUN(&out, ids, I64("labels", 4, 5, -1)), WEFT_E_RANGE, "labels[0, 2]: id -1");
    assert_error(RUN(&out, ids, I64("labels", 4)), WEFT_E_SHAPE,
                 "\"labels\": it has shape [1, 1], but \"input_ids\" has [1, 3]");
    assert_error(RUN(&out, ids, I64("attention_mask", 1, 1, 2)), WEFT_E_RANGE,
                 "attention_mask[0, 2]: 2 is neither 0 nor 1");
    assert_error(RUN(&out, ROW("input_ids", WEFT_F32, float, 1)), WEFT_E_SHAPE, "it holds F32");
    assert_error(RUN(&out, ROW("input_ids", WEFT_I32, int32_t, [64] = 1)), WEFT_E_RANGE,
                 "65 tokens exceed the context of");
    ids.tensor.ndim = 1;
    assert_error(RUN(&out, ids), WEFT_E_SHAPE, "must be [batch, tokens]");
    assert_null(out);
}

static void any_integer_ids_and_any_mask_will_do(void **state) {
    (void)state;
    weft_outputs *first = NULL, *other = NULL;
    assert_ok(RUN(&first, I64("input_ids", 0, 5, 6), I64("attention_mask", 0, 1, 1)));
    size_t count = 0;
    weft_outputs_tensors(first, &count);
    assert_int_equal(count, 1);

    weft_tensor narrow = ROW("input_ids", WEFT_I32, int16_t, -1, 5, 6);
    narrow.tensor.dtype.bits = 16;
    assert_ok(RUN(&other, narrow, ROW("attention_mask", WEFT_BOOL, bool, 0, 1, 1)));
    assert_true(same_logits(first, other));
    assert_ok(RUN(&other, narrow, ROW("attention_mask", WEFT_F32, float, 0, 1, 1), I64("x", 1)));
    assert_true(same_logits(first, other));
    weft_outputs_destroy(first);
}

static void a_batch_with_nothing_to_score_has_no_loss(void **state) {
    (void)state;
    weft_outputs *out = NULL;
    assert_ok(RUN(&out, I64("input_ids", 4), I64("attention_mask", 0), I64("labels", 4)));
    assert_true(weft_load(WEFT_F32, output_of(out, "loss")->data, 0) == 0);
    weft_outputs_destroy(out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_batches_are_refused),
        cmocka_unit_test(any_integer_ids_and_any_mask_will_do),
        cmocka_unit_test(a_batch_with_nothing_to_score_has_no_loss),
    };
    return cmocka_run_group_tests(tests, open_gpt2, close_gpt2);
}
