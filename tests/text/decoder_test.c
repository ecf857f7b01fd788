#include "tests/text/tokenizers.h"

#include "models/tokenizer/tokenizer.h"

#define BAD "\xEF\xBF\xBD"

static weft_tokenizer *tokenizer, *sentence_piece;

static int32_t id_of_byte(char byte) {
    weft_text token = {0};
    weft_spell_bytes((weft_slice){&byte, 1}, &token);
    int32_t id = weft_token_id(&tokenizer->bpe.vocabulary, (weft_slice){token.items, token.count});
    weft_text_release(&token);
    return id;
}

/* One token per byte. In `pieces`, a bar follows the text that each token gives. */
typedef struct stream {
    const char *name, *bytes, *pieces;
} stream;

static const stream streams[] = {
    {"a character waits for its last byte", "x\xF0\x9F\x99\x82y", "x||||\xF0\x9F\x99\x82|y|"},
    {"an unfinished character at the end", "x\xE6\x9D", "x|||" BAD},
    {"an interrupted character", "\xE6\x9Dx", "||" BAD "x|"},
    {"a stray continuation", "\x80x\xFF", BAD "|x|" BAD "|"},
    {"an overlong form", "\xC0\xAF\xE0\x80", BAD "|" BAD "||" BAD BAD "|"},
    {"a surrogate", "\xED\xA0\x80", "|" BAD BAD "|" BAD "|"},
    {"past the last character", "\xF4\x90", "|" BAD BAD "|"},
};

static const stream fallback_streams[] = {
    {"bytes make a character", "x\xE6\x9D\xB1", "x|||\xE6\x9D\xB1|"},
    {"each unfinished byte is replaced", "\xF0\x9F\x99", "|||" BAD BAD BAD},
    {"each interrupted byte is replaced", "\xE6\x9Dx", "||" BAD BAD "x|"},
    {"only the first space goes", "  x ", "| |x| |"},
};

static int32_t id_of_fallback(char byte) {
    return sentence_piece->bpe.byte_ids[(unsigned char)byte];
}

static void check_stream(const stream *row, const weft_tokenizer *reader, int32_t (*id_of)(char)) {
    weft_decoder *decoder = NULL;
    assert_ok(weft_decoder_create(reader, NULL, &decoder));
    const char *pieces = "";
    for (const char *byte = row->bytes; *byte; byte++) {
        const char *text = "";
        size_t size = 0;
        assert_ok(weft_decoder_push(decoder, id_of(*byte), &text, &size));
        assert_int_equal(strlen(text), size);
        pieces = text_of("%s%s|", pieces, text);
    }
    assert_string_equal(text_of("%s%s", pieces, weft_decoder_finish(decoder)), row->pieces);
    assert_string_equal(weft_decoder_finish(decoder), "");
    weft_decoder_destroy(decoder);
}

static void yields_whole_characters(void **state) {
    check_stream(*state, tokenizer, id_of_byte);
}

static void joins_fallback_bytes(void **state) {
    check_stream(*state, sentence_piece, id_of_fallback);
}

static void a_continuation_keeps_its_leading_space(void **state) {
    (void)state;
    json_t *file = read_fixture("llama2.json");
    json_object_set_new(file, "decoder",
                        json_pack("{ssss}", "type", "Metaspace", "replacement", "\xE2\x96\x81"));
    weft_tokenizer *readers[] = {sentence_piece, NULL};
    assert_ok(load_json(file, &readers[1]));
    int32_t *ids = NULL;
    size_t count = 0;
    assert_ok(weft_tokenizer_encode(sentence_piece, "word", 4, NULL, &ids, &count));
    weft_decoder_options options = {.size = sizeof options, .continues = true};
    for (size_t i = 0; i < WEFT_COUNT(readers); i++) {
        assert_string_equal(decode(readers[i], ids, count, NULL), "word");
        assert_string_equal(decode(readers[i], ids, count, &options), " word");
    }
    weft_free(ids);
    weft_tokenizer_destroy(readers[1]);
}

static void special_tokens_show_only_on_request(void **state) {
    (void)state;
    const int32_t ids[] = {0, id_of_byte('x'), 1};
    weft_decoder_options keep = {.size = sizeof keep, .keep_special = true};
    assert_string_equal(decode(tokenizer, ids, 3, NULL), "x");
    assert_string_equal(decode(tokenizer, ids, 3, &keep), "<s>x</s>");
}

static void an_id_without_a_token_has_no_text(void **state) {
    (void)state;
    assert_string_equal(decode(tokenizer, (int32_t[]){100000, id_of_byte('x')}, 2, NULL), "x");
}

static void added_tokens_decode_to_their_content(void **state) {
    (void)state;
    int32_t *ids = NULL;
    size_t count = 0;
    assert_ok(weft_tokenizer_encode(tokenizer, "<ab><a", 6, NULL, &ids, &count));
    assert_string_equal(decode(tokenizer, ids, count, NULL), "<ab><a");
    weft_free(ids);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_continuation_keeps_its_leading_space),
        cmocka_unit_test(special_tokens_show_only_on_request),
        cmocka_unit_test(an_id_without_a_token_has_no_text),
        cmocka_unit_test(added_tokens_decode_to_their_content),
    };
    tokenizer = load_fixture("added.json");
    sentence_piece = load_fixture("llama2.json");
    int failed = RUN_TABLE(streams, yields_whole_characters);
    failed += RUN_TABLE(fallback_streams, joins_fallback_bytes);
    failed += cmocka_run_group_tests(tests, NULL, NULL);
    weft_tokenizer_destroy(tokenizer);
    weft_tokenizer_destroy(sentence_piece);
    return failed;
}
