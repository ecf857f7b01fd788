/* Reading the data sets that tests/fixtures/datasets/make_datasets.py wrote, whole and damaged. */
#include "tests/data/letters.h"

#include <math.h>
#include <unistd.h>

typedef struct typed {
    const char *name, *last;
} typed;

static const typed types[] = {
    {"u8", "<255>"},         {"i8", "<127>"},         {"i16", "<32767>"},
    {"i32", "<2147483647>"}, {"i64", "<2147483647>"}, {"f64", "<2147483647>"},
    {"f32", "<16777216>"},   {"u16", "<65535>"},      {"multimodal", "j"},
};

static void is_read(void **state) {
    const typed *row = *state;
    weft_loader_options options = {.sequence_length = 5, .in_order = true, .mask_documents = true};
    assert_string_equal(spell_epoch(fixture_path(row->name), options),
                        text_of("abc|de>bc-ef fg|hi>g-i%s", row->last));
}

typedef struct damage {
    const char *name, *file;
    long offset;
    int byte; /* Or CUT. */
    const char *message;
    weft_code code;
} damage;

/* In an index of 6 sequences in 5 documents. */
enum { CUT = -1, LENGTHS = 34, OFFSETS = 58, BOUNDS = 106, END = 154 };

static const damage damages[] = {
    {"empty index", "d.idx", 0, CUT, "d.idx: it is empty"},
    {"half a header", "d.idx", 20, CUT, "truncated within its header"},
    {"short index", "d.idx", END - 1, CUT, "cannot hold 6 sequences in 5 documents"},
    {"long index", "d.idx", END, 0, "155 bytes, but its header calls for 154"},
    {"other file", "d.idx", 0, 'X', "not a Megatron index"},
    {"version", "d.idx", 9, 2, "version 2", WEFT_E_UNSUPPORTED},
    {"token type", "d.idx", 17, 9, "token type is 9", WEFT_E_UNSUPPORTED},
    {"count that overflows", "d.idx", 25, 0x40, "truncated"},
    {"no documents", "d.idx", 26, 0, "no list of documents"},
    {"negative length", "d.idx", LENGTHS + 3, 0x80, "sequence 0 has a length of -"},
    {"offset in tokens", "d.idx", OFFSETS + 8, 2, "sequence 1 starts at byte 2"},
    {"late first document", "d.idx", BOUNDS, 1, "first document starts at sequence 1"},
    {"documents out of order", "d.idx", BOUNDS + 8, 9, "document 1 ends before it starts"},
    {"sequence left over", "d.idx", END - 8, 5, "have 5 sequences, but it lists 6"},
    {"short tokens", "d.bin", 19, CUT, "calls for 20: it is truncated"},
    {"no tokens", "d.bin", 0, CUT, "d.bin: it has 0 bytes"},
    {"long tokens", "d.bin", 20, 0, "belongs to another index"},
};

static void is_refused(void **state) {
    const damage *row = *state;
    copy_fixture("u16", "d");
    if (row->byte == CUT)
        require(truncate(scratch_path(row->file), row->offset) == 0);
    else
        patch(scratch_path(row->file), row->offset, &(uint8_t){(uint8_t)row->byte}, 1);
    weft_dataset *dataset = NULL;
    assert_error(weft_dataset_open(scratch_path("d"), &dataset),
                 row->code ? row->code : WEFT_E_INVALID, row->message);
}

static void expect_bad_token(const char *type, const void *token, size_t size) {
    copy_fixture(type, "t");
    patch(scratch_path("t.bin"), 3 * (long)size, token, size);
    weft_dataset *dataset = NULL;
    weft_loader *loader = NULL;
    weft_loader_options options = {.size = sizeof options, .sequence_length = 20};
    assert_ok(weft_dataset_open(scratch_path("t"), &dataset));
    assert_ok(weft_loader_create(NULL, dataset, &options, &loader));
    assert_error(weft_loader_read(loader, 0, 1, &(const weft_example *){NULL}), WEFT_E_RANGE,
                 "t.bin: token 3 is not a whole number");
    weft_loader_destroy(loader);
    weft_dataset_destroy(dataset);
}

static void a_token_must_be_an_id(void **state) {
    (void)state;
    expect_bad_token("i16", &(int16_t){-100}, 2);
    expect_bad_token("i64", &(int64_t){INT32_MAX + 1LL}, 8);
    expect_bad_token("f32", &(float){1.5F}, 4);
    expect_bad_token("f64", &(double){NAN}, 8);
}

static void a_prefix_may_have_an_extension(void **state) {
    (void)state;
    static const char *const names[] = {"letters_packed.bin", "letters_packed.idx", "letters"};
    weft_dataset *dataset = NULL;
    for (size_t i = 0; i < WEFT_COUNT(names); i++) {
        assert_ok(weft_dataset_open(fixture_path(names[i]), &dataset));
        assert_int_equal(weft_dataset_packed_length(dataset), i < 2 ? 4 : 0);
        weft_dataset_destroy(dataset);
    }
    assert_error(weft_dataset_open(write_scratch("a.jsonl", "{}"), &dataset), WEFT_E_NOT_FOUND,
                 "a.jsonl is no data set, such as weft pack makes");
    assert_error(weft_dataset_open("folder/", &dataset), WEFT_E_INVALID, "no prefix");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_token_must_be_an_id),
                                       cmocka_unit_test(a_prefix_may_have_an_extension)};
    return RUN_TABLE(types, is_read) + RUN_TABLE(damages, is_refused) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
