/* Ids against those of the `tokenizers` library, which tests/fixtures/tokenizers records. */
#include "tests/text/tokenizers.h"

#include "base/text.h"

#include <string.h>

static json_t *recorded;

static const char *spell(const json_t *ids) {
    const char *text = "";
    for (size_t i = 0; i < json_array_size(ids); i++)
        text = text_of(i ? "%s,%.0f" : "%s%.0f", text, json_number_value(json_array_get(ids, i)));
    return text;
}

static const char *encode(const weft_tokenizer *tokenizer, const char *text, size_t size,
                          const weft_encode_options *options) {
    int32_t *ids = NULL;
    size_t count = 0;
    assert_ok(weft_tokenizer_encode(tokenizer, text, size, options, &ids, &count));
    const char *spelled = "";
    for (size_t i = 0; i < count; i++)
        spelled = text_of(i ? "%s,%d" : "%s%d", spelled, ids[i]);
    weft_free(ids);
    return spelled;
}

typedef struct recorded_case {
    const char *name;
    const json_t *json;
} recorded_case;

static void check_ids(const weft_tokenizer *tokenizer, const json_t *expected,
                      const weft_encode_options *options) {
    const json_t *texts = json_object_get(recorded, "texts");
    for (size_t i = 0; i < json_array_size(expected); i++) {
        const json_t *text = json_array_get(texts, i);
        assert_string_equal(
            encode(tokenizer, json_string_value(text), json_string_length(text), options),
            spell(json_array_get(expected, i)));
    }
}

static void check_text(const weft_tokenizer *tokenizer, const json_t *ids, const json_t *expected) {
    int32_t row[128];
    require(json_array_size(ids) <= WEFT_COUNT(row));
    for (size_t i = 0; i < json_array_size(ids); i++)
        row[i] = (int32_t)json_number_value(json_array_get(ids, i));
    weft_decoder_options keep = {.size = sizeof keep, .keep_special = true};
    assert_string_equal(decode(tokenizer, row, json_array_size(ids), &keep),
                        json_string_value(expected));
}

/* Pitfall P16: the file alone decides how text is split. */
static void gives_the_reference_ids(void **state) {
    const json_t *row = ((const recorded_case *)*state)->json;
    json_t *file = read_fixture(json_string_value(json_object_get(row, "file")));
    require(json_object_update(file, json_object_get(row, "changes")) == 0);
    weft_tokenizer *tokenizer = NULL;
    assert_ok(load_json(file, &tokenizer));
    const json_t *ids = json_object_get(row, "ids");
    require(json_array_size(ids) > 0);
    check_ids(tokenizer, ids, NULL);
    weft_encode_options plain = {.size = sizeof plain, .special_as_text = true};
    check_ids(tokenizer, json_object_get(row, "special_as_text"), &plain);
    const json_t *decoded = json_object_get(row, "decoded");
    for (size_t i = 0; i < json_array_size(decoded); i++)
        check_text(tokenizer, json_array_get(ids, i), json_array_get(decoded, i));
    weft_tokenizer_destroy(tokenizer);
}

static void the_start_token_comes_as_asked(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = load_fixture("llama3.json");
    weft_encode_options options = {.size = sizeof options, .start_token = WEFT_START_NEVER};
    assert_string_equal(encode(tokenizer, "<s></s>", 7, NULL), "0,0,1");
    assert_string_equal(encode(tokenizer, "</s>", 4, &options), "1");
    assert_string_equal(encode(tokenizer, NULL, 0, &options), "");
    options.start_token = WEFT_START_AUTO;
    assert_string_equal(encode(tokenizer, "<s></s>", 7, &options), "0,1");
    assert_string_equal(encode(tokenizer, "</s><s>", 7, &options), "0,1,0");
    assert_string_equal(encode(tokenizer, NULL, 0, &options), "0");
    weft_tokenizer_destroy(tokenizer);
}

static void a_continuation_gets_nothing_in_front(void **state) {
    (void)state;
    for (int form = 0; form < 2; form++) {
        json_t *file = read_fixture("llama2.json");
        if (form == 1) {
            json_object_del(file, "normalizer");
            json_object_set_new(
                file, "pre_tokenizer",
                json_pack("{ssss}", "type", "Metaspace", "replacement", "\xE2\x96\x81"));
        }
        weft_tokenizer *tokenizer = NULL;
        assert_ok(load_json(file, &tokenizer));
        weft_encode_options continues = {.size = sizeof continues, .continues = true};
        /* No token spans a line end here. */
        assert_string_equal(text_of("%s,%s", encode(tokenizer, "a\n", 2, NULL),
                                    encode(tokenizer, "word</s>x", 9, &continues)),
                            encode(tokenizer, "a\nword</s>x", 11, NULL));
        weft_tokenizer_destroy(tokenizer);
    }
}

static void malformed_text_is_refused(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = load_fixture("gpt2.json");
    int32_t *ids = NULL;
    size_t count = 0;
    assert_error(weft_tokenizer_encode(tokenizer, "a\ncaf\xE9 b", 8, NULL, &ids, &count),
                 WEFT_E_INVALID, "not UTF-8: byte 0xE9 on line 2");
    assert_error(weft_tokenizer_encode(tokenizer, "\xF0\x9F\x99\x82", 3, NULL, &ids, &count),
                 WEFT_E_INVALID, "not UTF-8");
    weft_tokenizer_destroy(tokenizer);
}

/* Each run is a single word. Quadratic merging or matching would take hours here. */
static void long_runs_come_back_whole(void **state) {
    const size_t size = 400000;
    weft_tokenizer *tokenizer = load_fixture(*state);
    char *text = calloc(size + 1, 1);
    require(text);
    for (const char *c = "a ."; *c; c++) {
        memset(text, *c, size);
        int32_t *ids = NULL;
        size_t count = 0;
        assert_ok(weft_tokenizer_encode(tokenizer, text, size, NULL, &ids, &count));
        if (*c == 'a') /* The vocabulary has merges for it. */
            assert_true(count <= size / 2);
        assert_true(strcmp(decode(tokenizer, ids, count, NULL), text) == 0);
        weft_free(ids);
    }
    free(text);
    weft_tokenizer_destroy(tokenizer);
}

/* Ordering these marks by swapping neighbours would take longer than the suite may run. */
static void a_long_run_of_marks_is_ordered(void **state) {
    (void)state;
    const char *acute = "\xCC\x81";
    const char *dot_below = "\xCC\xA3";
    const size_t pairs = 400000;
    weft_text mixed = {0};
    weft_text ordered = {0};
    for (size_t i = 0; i < 2 * pairs; i++) {
        weft_text_append(&mixed, i % 2 ? dot_below : acute, 2);
        weft_text_append(&ordered, i < pairs ? dot_below : acute, 2);
    }
    weft_tokenizer *tokenizer = load_fixture("qwen.json");
    int32_t *ids = NULL;
    size_t count = 0;
    assert_ok(weft_tokenizer_encode(tokenizer, mixed.items, mixed.count, NULL, &ids, &count));
    assert_true(strcmp(decode(tokenizer, ids, count, NULL), ordered.items) == 0);
    weft_free(ids);
    weft_text_release(&mixed);
    weft_text_release(&ordered);
    weft_tokenizer_destroy(tokenizer);
}

int main(void) {
    recorded = read_fixture("cases.json");
    const json_t *cases = json_object_get(recorded, "cases");
    recorded_case rows[64];
    size_t count = json_array_size(cases);
    require(count > 0 && count <= WEFT_COUNT(rows));
    for (size_t i = 0; i < count; i++) {
        const json_t *row = json_array_get(cases, i);
        rows[i] = (recorded_case){json_string_value(json_object_get(row, "name")), row};
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_start_token_comes_as_asked),
        cmocka_unit_test(a_continuation_gets_nothing_in_front),
        cmocka_unit_test(malformed_text_is_refused),
        cmocka_unit_test(a_long_run_of_marks_is_ordered),
        cmocka_unit_test_prestate(long_runs_come_back_whole, "qwen.json"),
        cmocka_unit_test_prestate(long_runs_come_back_whole, "llama2.json"),
    };
    int failed = run_table("reference ids", rows, sizeof rows[0], count, gives_the_reference_ids);
    json_decref(recorded);
    return failed + cmocka_run_group_tests(tests, NULL, NULL);
}
