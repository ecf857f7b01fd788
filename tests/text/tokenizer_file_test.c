/* Pitfall P16: a step that weft lacks, like any fault in the file, is an error that names it. */
#include "tests/text/tokenizers.h"

#include <string.h>

/* A member of gpt2.json, or of its "model", with another value. Quotes are written as '. */
typedef struct fault {
    const char *name;
    const char *key, *value;
    weft_code code;
    const char *message;
} fault;

#define SPLIT(regex) "{'type': 'Split', 'behavior': 'Isolated', 'pattern': {'Regex': '" regex "'}}"
#define FUSED(step) "{'type': 'Sequence', 'decoders': [{'type': 'Fuse'}, " step "]}"

static const fault faults[] = {
    {"another model", "model.type", "'Unigram'", WEFT_E_UNSUPPORTED, "model: the type \"Unigram\""},
    {"early WordPiece", "model", "{'unk_token': '', 'max_input_chars_per_word': 9, 'vocab': {}}",
     WEFT_E_UNSUPPORTED, "the type \"WordPiece\""},
    {"early Unigram", "model", "{'unk_id': 0, 'vocab': [['a', 0]]}", WEFT_E_UNSUPPORTED,
     "the type \"Unigram\""},
    {"early WordLevel", "model", "{'unk_token': '', 'vocab': {}}", WEFT_E_UNSUPPORTED,
     "the type \"WordLevel\""},
    {"model of no kind", "model", "{'vocab': {}}", WEFT_E_INVALID, "\"type\" is missing"},
    {"NFKC", "normalizer", "{'type': 'NFKC'}", WEFT_E_UNSUPPORTED, "the step \"NFKC\""},
    {"character map", "normalizer", "{'type': 'Precompiled'}", WEFT_E_UNSUPPORTED,
     "the step \"Precompiled\""},
    {"dropout", "model.dropout", "0.1", WEFT_E_UNSUPPORTED, "\"dropout\""},
    {"word suffix", "model.end_of_word_suffix", "'</w>'", WEFT_E_UNSUPPORTED, "end_of_word_suffix"},
    {"normalizer", "normalizer", "{'type': 'Sequence', 'normalizers': [{'type': 'Lowercase'}]}",
     WEFT_E_UNSUPPORTED, "normalizer: normalizers[0]: the step \"Lowercase\""},
    {"pre-tokenizer", "pre_tokenizer", "{'type': 'Whitespace'}", WEFT_E_UNSUPPORTED,
     "pre_tokenizer: the step \"Whitespace\""},
    {"replacing by pattern", "normalizer", "{'type': 'Replace', 'pattern': {'Regex': ' +'}}",
     WEFT_E_UNSUPPORTED, "normalizer: Replace: a \"Regex\" pattern"},
    {"replacing nothing", "normalizer", "{'type': 'Replace', 'pattern': {'String': ''}}",
     WEFT_E_UNSUPPORTED, "an empty pattern"},
    {"long mark", "pre_tokenizer", "{'type': 'Metaspace', 'replacement': '__'}", WEFT_E_INVALID,
     "Metaspace: \"replacement\" must be one character"},
    {"scheme", "decoder", "{'type': 'Metaspace', 'replacement': '_', 'prepend_scheme': 'last'}",
     WEFT_E_UNSUPPORTED, "\"prepend_scheme\" \"last\""},
    {"bytes of fused text", "decoder", FUSED("{'type': 'ByteFallback'}"), WEFT_E_UNSUPPORTED,
     "decoders[1]: ByteFallback: this step is not supported after"},
    {"stripping each token", "decoder", "{'type': 'Strip'}", WEFT_E_UNSUPPORTED,
     "Strip: this step is supported once, after Fuse"},
    {"stripping the end", "decoder",
     FUSED("{'type': 'Strip', 'content': ' ', 'start': 0, 'stop': 1}"), WEFT_E_UNSUPPORTED,
     "Strip: a \"stop\""},
    {"post-processor", "post_processor", "{'type': 'BertProcessing'}", WEFT_E_UNSUPPORTED,
     "post_processor: the step \"BertProcessing\""},
    {"decoder", "decoder", "{'type': 'WordPiece'}", WEFT_E_UNSUPPORTED,
     "decoder: the step \"WordPiece\""},
    {"behavior", "pre_tokenizer", "{'type': 'Split', 'behavior': 'Shuffled'}", WEFT_E_UNSUPPORTED,
     "\"Shuffled\""},
    {"class intersection", "pre_tokenizer", SPLIT("[a-z&&b]"), WEFT_E_UNSUPPORTED, "\"&&\""},
    {"hex digit escape", "pre_tokenizer", SPLIT("\\\\h"), WEFT_E_UNSUPPORTED, "\"\\h\""},
    {"broken pattern", "pre_tokenizer", SPLIT("(a"), WEFT_E_INVALID, "Split: cannot compile"},
    {"unfinished property", "pre_tokenizer", SPLIT("\\\\p{"), WEFT_E_INVALID, "cannot compile"},
    {"no model", "model", "null", WEFT_E_INVALID, "\"model\" is missing"},
    {"no vocabulary", "model.vocab", "[]", WEFT_E_INVALID, "\"vocab\" must be an object"},
    {"merge of three", "model.merges", "[['a', 'a', 'a']]", WEFT_E_INVALID, "two tokens"},
    {"negative id", "model.vocab", "{'a': -1}", WEFT_E_INVALID, "vocab: the id of \"a\""},
    {"huge id", "model.vocab", "{'a': 4e9}", WEFT_E_INVALID, "vocab: the id of \"a\""},
    {"merge of one", "model.merges", "['ab']", WEFT_E_INVALID, "merges[0]: expected two tokens"},
    {"merge into nothing", "model.merges", "[['Q', 'Z']]", WEFT_E_INVALID,
     "merges[0]: \"QZ\" is not in the vocabulary"},
    {"added token", "added_tokens", "[{'id': 0}]", WEFT_E_INVALID,
     "added_tokens[0]: \"content\" is missing"},
    {"template token", "post_processor",
     "{'type': 'TemplateProcessing', 'single': [{'SpecialToken': {'id': 'X'}}]}", WEFT_E_INVALID,
     "single[0]: \"X\" is not in \"special_tokens\""},
};

static void is_named(void **state) {
    const fault *row = *state;
    char *value = (char *)text_of("%s", row->value);
    for (char *quote = strchr(value, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    json_t *file = read_fixture("gpt2.json");
    const char *dot = strchr(row->key, '.');
    require(json_object_set_new(dot ? json_object_get(file, "model") : file,
                                dot ? dot + 1 : row->key,
                                json_loads(value, JSON_DECODE_ANY, NULL)) == 0);
    weft_tokenizer *tokenizer = NULL;
    weft_status status = load_json(file, &tokenizer);
    assert_contains(weft_status_message(status), "tokenizer.json: ");
    assert_error(status, row->code, row->message);
    assert_null(tokenizer);
}

#define BYTE_LEVEL "\"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false}"

/* With a byte-order mark, CRLF, escapes, a real for an id, and brackets within tokens. */
static const char awkward[] =
    "\xEF\xBB\xBF{\r\n\t\"model\" : {\"merges\" : [ [ \"\\\"\" , \"}\" ] , \"\\u005d \\\\\" ],\r\n"
    "\"vocab\": {\"\\\"\": 0, \"}\": 1.0, \"\\\"}\": 2e0, \"]\": 3, \"\\\\\": 4, \"]\\\\\": "
    "5}}, " BYTE_LEVEL "}";

static void any_spelling_of_json_is_read(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = NULL;
    int32_t *ids = NULL;
    size_t count = 0;
    assert_ok(weft_tokenizer_load(write_scratch("awkward", awkward), &tokenizer));
    assert_ok(weft_tokenizer_encode(tokenizer, "\"}]\\}", 5, NULL, &ids, &count));
    assert_int_equal(count, 3);
    assert_memory_equal(ids, ((int32_t[]){2, 5, 1}), 3 * sizeof *ids);
    weft_free(ids);
    weft_tokenizer_destroy(tokenizer);
}

/* The vocabulary and the merges have a reader of their own, which must be as strict as Jansson. */
static void broken_json_is_refused_wherever_it_breaks(void **state) {
    (void)state;
    static const char *const edits[] = {"", "\"", "]", "}", ",", ":", "x"};
    for (int at = 3; awkward[at]; at++) {
        for (size_t edit = 0; edit <= WEFT_COUNT(edits); edit++) {
            bool cuts = edit == WEFT_COUNT(edits);
            const char *text = text_of("%.*s%s%s", at, awkward, cuts ? "" : edits[edit],
                                       cuts ? "" : awkward + at + 1);
            json_t *json = json_loads(text + 3, 0, NULL);
            weft_tokenizer *tokenizer = NULL;
            if (!json)
                assert_error(weft_tokenizer_load(write_scratch("broken", text), &tokenizer),
                             WEFT_E_INVALID, "broken: not valid JSON at line");
            json_decref(json);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_spelling_of_json_is_read),
        cmocka_unit_test(broken_json_is_refused_wherever_it_breaks),
    };
    return RUN_TABLE(faults, is_named) + cmocka_run_group_tests(tests, NULL, NULL);
}
