/* Ids against those of the `tokenizers` library, which tests/fixtures/tokenizers records. */
#include "tests/text/tokenizers.h"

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

/* Pitfall P16: the file alone decides how text is split. */
static void gives_the_reference_ids(void **state) {
    const json_t *row = ((const recorded_case *)*state)->json;
    json_t *file = read_fixture(json_string_value(json_object_get(row, "file")));
    if (json_object_get(row, "pre_tokenizer"))
        json_object_set(file, "pre_tokenizer", json_object_get(row, "pre_tokenizer"));
    weft_tokenizer *tokenizer = NULL;
    assert_ok(load_json(file, &tokenizer));
    const json_t *texts = json_object_get(recorded, "texts");
    require(json_array_size(texts) > 0);
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const json_t *text = json_array_get(texts, i);
        assert_string_equal(
            encode(tokenizer, json_string_value(text), json_string_length(text), NULL),
            spell(json_array_get(json_object_get(row, "ids"), i)));
    }
    weft_tokenizer_destroy(tokenizer);
}

static void bare_text_gets_no_start_token(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = load_fixture("llama3.json");
    weft_encode_options bare = {.size = sizeof bare, .bare = true};
    assert_string_equal(encode(tokenizer, "</s>", 4, NULL), "0,1");
    assert_string_equal(encode(tokenizer, "</s>", 4, &bare), "1");
    assert_string_equal(encode(tokenizer, NULL, 0, &bare), "");
    weft_tokenizer_destroy(tokenizer);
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
    (void)state;
    const size_t size = 400000;
    weft_tokenizer *tokenizer = load_fixture("qwen.json");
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
        cmocka_unit_test(bare_text_gets_no_start_token),
        cmocka_unit_test(malformed_text_is_refused),
        cmocka_unit_test(long_runs_come_back_whole),
    };
    int failed = run_table("reference ids", rows, sizeof rows[0], count, gives_the_reference_ids);
    json_decref(recorded);
    return failed + cmocka_run_group_tests(tests, NULL, NULL);
}
