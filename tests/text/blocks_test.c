/* A file that is encoded in blocks gives the ids of its whole text. */
#include "tests/text/tokenizers.h"

#include "models/tokenizer/blocks.h"

enum { BLOCK_SIZE = 1500, PIECES = 12000 };

typedef struct family {
    const char *name;
} family;

static const family families[] = {
    {"gpt2.json"}, {"llama3.json"}, {"qwen.json"}, {"added.json"}, {"llama2.json"}};

/* The vocabularies have tokens that span the spaces between these. */
static weft_text make_text(void) {
    static const char *const pieces[] = {
        " ",   " ",      "\n",  "\r\n",      "  two",           "word", "aaaaaaa", "1234567",
        "<s>", "<mask>", "...", "e\xCC\x81", "\xF0\x9F\x99\x82"};
    weft_text text = {0};
    uint32_t random = 1;
    for (int i = 0; i < PIECES; i++) {
        random = random * 1664525 + 1013904223;
        weft_text_printf(&text, "%s", pieces[(random >> 16) % WEFT_COUNT(pieces)]);
        for (int run = 0; i == PIECES / 2 && run < BLOCK_SIZE; run++) /* A block with no seam. */
            weft_text_printf(&text, "\xC3\xA9");
    }
    return text;
}

static weft_block_encoder open_encoder(const weft_tokenizer *tokenizer, const char *text) {
    FILE *stream = fopen(write_scratch("text", text), "rb");
    require(stream);
    return (weft_block_encoder){tokenizer, stream, BLOCK_SIZE};
}

static void close_encoder(weft_block_encoder *encoder) {
    fclose(encoder->stream);
    weft_block_encoder_release(encoder);
}

static void check_sizes(const weft_tokenizer *tokenizer, weft_text text, size_t part_size) {
    weft_encode_options bare = {.size = sizeof bare, .start_token = WEFT_START_NEVER};
    int32_t *whole = NULL;
    size_t total = 0;
    assert_ok(weft_tokenizer_encode(tokenizer, text.items, text.count, &bare, &whole, &total));
    weft_block_encoder encoder = open_encoder(tokenizer, text_of("\xEF\xBB\xBF%s", text.items));
    encoder.block_size += 4 * part_size;
    encoder.part_size = part_size;
    encoder.threads = 3;
    size_t seen = 0;
    while (!encoder.finished) {
        const int32_t *ids = NULL;
        size_t count = 0;
        assert_ok(weft_block_encoder_next(&encoder, &ids, &count));
        require(count <= total - seen);
        assert_memory_equal(ids, whole + seen, count * sizeof *ids);
        seen += count;
    }
    assert_int_equal(seen, total);
    assert_true(encoder.text.capacity < text.count / 2);
    close_encoder(&encoder);
    weft_free(whole);
}

/* Releases the tokenizer and the text. */
static void check_blocks(weft_tokenizer *tokenizer, weft_text text) {
    check_sizes(tokenizer, text, 0);
    check_sizes(tokenizer, text, 1024);
    weft_text_release(&text);
    weft_tokenizer_destroy(tokenizer);
}

static void blocks_join_up(void **state) {
    check_blocks(load_fixture(((const family *)*state)->name), make_text());
}

/* Only a run of odd length leaves a letter to merge with the space, and its start is far back. */
static void a_seam_may_depend_on_distant_text(void **state) {
    (void)state;
    json_t *file = read_fixture("llama2.json");
    json_object_del(file, "normalizer");
    json_object_set_new(file, "model",
                        json_pack("{s{sisisisi}s[[ss][ss]]}", "vocab", "a", 0, " ", 1, "aa", 2,
                                  "a ", 3, "merges", "a", "a", "a", " "));
    weft_tokenizer *tokenizer = NULL;
    assert_ok(load_json(file, &tokenizer));
    weft_text text = {0};
    for (int run = 0; run < 200; run++) {
        for (int i = 0; i < 600 + (run % 5 == 0); i++)
            weft_text_append(&text, "a", 1);
        weft_text_append(&text, " ", 1);
    }
    check_blocks(tokenizer, text);
}

static void a_late_fault_has_its_line(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = load_fixture("gpt2.json");
    weft_text text = {0};
    for (int line = 1; line < 2000; line++)
        weft_text_printf(&text, line == 1234 ? "caf\xE9\n" : "caf\xC3\xA9\n");
    weft_block_encoder encoder = open_encoder(tokenizer, text.items);
    weft_status status = WEFT_OK;
    while (!status && !encoder.finished)
        status = weft_block_encoder_next(&encoder, &(const int32_t *){NULL}, &(size_t){0});
    assert_error(status, WEFT_E_INVALID, "byte 0xE9 on line 1234");
    close_encoder(&encoder);
    weft_text_release(&text);
    weft_tokenizer_destroy(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_seam_may_depend_on_distant_text),
                                       cmocka_unit_test(a_late_fault_has_its_line)};
    return RUN_TABLE(families, blocks_join_up) + cmocka_run_group_tests(tests, NULL, NULL);
}
