/* From text to data sets, through the C API. */
#include "tests/data/letters.h"

#include "base/text.h"
#include "models/data/dataset.h"
#include "models/data/writer.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/xattr.h>
#include <unistd.h>

#define LINE(text) "{\"text\": \"" text "\"}\n"
#define FOUR_TEXTS LINE("abc") LINE("") LINE("de") LINE("fghij")
#define PAIRS \
    "{\"q\": \"ab\", \"a\": \"cd\"}\n{\"a\": \"\", \"q\": \"e\"}\n{\"q\": \"\", \"a\": \"f\"}"

static const weft_pack_options plain = {0}, paired = {.prompt_field = "q", .answer_field = "a"};
static const weft_loader_options as_one = {
    .sequence_length = 100, .in_order = true, .mask_documents = true};

static void assert_same_files(const char *got, const char *due) {
    for (int i = 0; i < 2; i++) {
        weft_bytes a = {0}, b = {0};
        assert_ok(weft_file_read(text_of("%s.%s", got, i ? "idx" : "bin"), 1 << 26, &a));
        assert_ok(weft_file_read(text_of("%s.%s", due, i ? "idx" : "bin"), 1 << 26, &b));
        assert_int_equal(a.size, b.size);
        require(memcmp(a.data, b.data, a.size) == 0);
        free(a.data);
        free(b.data);
    }
}

static void the_files_are_megatrons(void **state) {
    (void)state;
    weft_pack_summary s = {.size = sizeof s};
    assert_ok(pack_letters("in", FOUR_TEXTS, "m", (weft_pack_options){.sequence_length = 4}, &s));
    assert_same_files(scratch_path("m"), fixture_path("letters_packed"));
    require(s.documents == 4 && s.sequences == 2 && s.tokens == 10 && s.dropped_tokens == 3);
    assert_int_equal(count_files(scratch_path("m.*")), 3);
    assert_ok(pack_letters("in", FOUR_TEXTS, "m.bin", plain, &s));
    assert_same_files(scratch_path("m"), fixture_path("letters"));
    require(s.documents == 4 && s.sequences == 3 && s.tokens == 13 && s.dropped_tokens == 0);
    assert_int_equal(count_files(scratch_path("m.*")), 2);

    const char *input = scratch_path("in");
    weft_pack_options options = {.size = sizeof options, .ends_documents = true};
    for (int is_wide = 0; is_wide < 2; is_wide++) {
        weft_tokenizer *tokenizer = letter_tokenizer(65499 + is_wide, false);
        assert_ok(weft_pack(tokenizer, &input, 1, scratch_path("m"), &options, NULL));
        assert_same_files(scratch_path("m"), fixture_path(is_wide ? "letters_wide" : "letters"));
        weft_tokenizer_destroy(tokenizer);
    }
}

/* The real limit is what a length can hold. */
static void a_huge_document_has_several_sequences(void **state) {
    (void)state;
    weft_data_paths paths = {0};
    weft_data_writer writer;
    assert_ok(weft_data_paths_make(scratch_path("huge"), &paths));
    assert_ok(weft_data_writer_begin(&paths, 30, 0, &writer));
    writer.longest = 2;
    for (size_t count = 4; count <= 5; count++) {
        assert_ok(weft_data_writer_add(&writer, (int32_t[]){1, 2, 3, 4, 5}, count, true));
        assert_ok(weft_data_writer_end_document(&writer));
    }
    assert_ok(weft_data_writer_finish(&writer));
    assert_ok(weft_data_writer_publish(&writer));
    weft_data_writer_release(&writer);
    weft_dataset *dataset = NULL;
    assert_ok(weft_dataset_open(paths.prefix, &dataset));
    require(dataset->sequence_count == 5 && dataset->document_count == 2);
    assert_string_equal(spell_epoch(paths.prefix, as_one), "abcd|abcd>bcd-bcde");
    weft_dataset_destroy(dataset);
    weft_arena_release(&paths.arena);
}

typedef struct input_case {
    const char *name, *file, *text;
    const char *expected; /* The ids but the last, or a part of the error. */
    weft_pack_options options;
} input_case;

static const input_case accepted[] = {
    {"windows", "a.jsonl", "\xEF\xBB\xBF{\"text\":\"a\"}\r\n\r\n \r\n{\"text\":\"b\"}", "a.|b>"},
    {"other fields", "a.jsonl", "{\"n\": NaN, \"id\": 99999999999999999999, \"text\": \"a\"}",
     "a>"},
    {"named field", "a.txt", "{\"text\": \"a\", \"x\": \"b\"}", "b>", {.text_field = "x"}},
    {"JSON by content", "data", "\n" LINE("a") LINE("b"), "a.|b>"},
    {"text by content", "data", "a\r\n\r\nb\rc\n", "a\n\nb\nc\n>"},
    {"braces in prose", "data", "{a} b", "a b>"},
    {"told it is text", "a.jsonl", LINE("a"), "text a\n>", {.format = WEFT_INPUT_TEXT}},
    {"lines", "a.txt", "a\r\n\r\nb\nc", "a.|b.|c>", {.format = WEFT_INPUT_LINES}},
    {"paragraphs", "a", "\na\r\nb\n \n\nc\n", "a\nb.|c>", {.format = WEFT_INPUT_PARAGRAPHS}},
};

static void is_packed(void **state) {
    const input_case *row = *state;
    assert_ok(pack_letters(row->file, row->text, "p", row->options, NULL));
    const char *got = spell_epoch(scratch_path("p"), as_one);
    assert_string_equal(text_of("%.*s", (int)strlen(row->expected), got), row->expected);
}

static const input_case refused[] = {
    {"first bad line", "a.jsonl", LINE("a") "\r\n{\"text\": \n{",
     "a.jsonl: line 3: not valid JSON at col"},
    {"no field", "a.jsonl", "{\"x\": 1, \"y\": 2}",
     "line 1: it has no field \"text\", only \"x\", \"y\""},
    {"null", "a.jsonl", "{\"text\": null}", "line 1: \"text\" must be a string"},
    {"no object", "a.jsonl", LINE("a") "[1]", "line 2: expected a JSON object"},
    {"prose as JSON", "a.jsonl", "abc", "line 1: not valid JSON"},
    {"no answer",
     "a",
     "{\"q\": \"a\"}",
     "no field \"a\"",
     {.prompt_field = "q", .answer_field = "a"}},
    {"JSON as text", "a.txt", LINE("a"), "may be JSON or plain text"},
    {"JSON under a title", "a", "title\n" LINE("a"), "may be JSON or plain text"},
    {"a list", "a.json", "[\n" LINE("a") "]", "not JSON Lines"},
    {"a table", "a.csv", "text\na\n", "convert it"},
    {"Latin-1", "a.txt", "a\nb\xE9", "a.txt: the text is not UTF-8: byte 0xE9 on line 2"},
    {"Latin-1 line", "a", "a\n\nb\n\xE9", "on line 4", {.format = WEFT_INPUT_PARAGRAPHS}},
    {"UTF-16", "a.jsonl", "\xFF\xFE{", "UTF-16"},
    {"gzip", "a.jsonl.gz", "\x1F\x8B", "compressed"},
    {"empty", "a.jsonl", "", "no text"},
    {"too short", "a", "abc", "has 4 tokens, and one sequence needs 5", {.sequence_length = 4}},
    {"input is output", "r.marks", "abc", "would be overwritten"},
    {"half a pair", "a", "abc", "both a prompt and an answer", {.prompt_field = "q"}},
    {"end id", "a", "abc", "ids 0 to 29", {.end_id = 30}},
};

static void assert_untouched(const char *prefix) {
    assert_same_files(scratch_path(prefix), fixture_path("u8"));
    assert_int_equal(count_files(scratch_path(text_of("%s.*", prefix))), 2);
}

static void is_refused(void **state) {
    const input_case *row = *state;
    copy_fixture("u8", "r");
    weft_status status = pack_letters(row->file, row->text, "r", row->options, NULL);
    require(status);
    assert_contains(weft_status_message(status), row->expected);
    weft_status_free(status);
    assert_string_equal(read_whole(scratch_path(row->file)), row->text);
    unlink(scratch_path(row->file));
    assert_untouched("r");
}

static void only_answers_are_scored(void **state) {
    (void)state;
    weft_pack_summary s = {.size = sizeof s};
    weft_pack_options options = paired;
    assert_ok(pack_letters("in", PAIRS, "qa", options, &s));
    require(s.tokens == 9 && s.scored_tokens == 6);
    assert_string_equal(spell_epoch(scratch_path("qa"), as_one), "abcd.|e.|f>-cd.-.-.");
    weft_loader_options unmasked = {.sequence_length = 3, .in_order = true};
    assert_string_equal(spell_epoch(scratch_path("qa"), unmasked), "abc>-cd d.e>.-. .f>f.");
    options.sequence_length = 3;
    assert_ok(pack_letters("in", PAIRS, "qa", options, &s));
    require(s.tokens == 8 && s.scored_tokens == 5 && s.dropped_tokens == 1);
    assert_string_equal(spell_epoch(scratch_path("qa"), unmasked), "abc>-cd .e.>-.f");
}

static const char *with_start(const char *text, weft_pack_options options) {
    weft_tokenizer *tokenizer = letter_tokenizer(30, true);
    const char *input = write_scratch("in", text);
    options.size = sizeof options;
    assert_ok(weft_pack(tokenizer, &input, 1, scratch_path("s"), &options, NULL));
    weft_tokenizer_destroy(tokenizer);
    return spell_epoch(scratch_path("s"), as_one);
}

static void a_document_has_one_start_token(void **state) {
    (void)state;
    const char *text = LINE("a") LINE("^b");
    assert_string_equal(with_start(text, plain), "^a|^^>a-^b");
    assert_string_equal(with_start(text, (weft_pack_options){.start_token = WEFT_START_AUTO}),
                        "^a|^>a-b");
    assert_string_equal(with_start(text, (weft_pack_options){.start_token = WEFT_START_NEVER}),
                        "a|^>-b");
    assert_string_equal(with_start(PAIRS, paired), "^abcd|^e|^>--cd---f");
}

static void a_start_token_must_be_in_the_vocabulary(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = letter_tokenizer(29, true);
    const char *input = write_scratch("in", LINE("a"));
    assert_error(weft_pack(tokenizer, &input, 1, scratch_path("s"), NULL, NULL), WEFT_E_RANGE,
                 "template is 29, but the tokenizer has ids 0 to 28");
    weft_tokenizer_destroy(tokenizer);
}

static void expect_at_open(weft_code code, const char *message) {
    weft_dataset *dataset = NULL;
    assert_error(weft_dataset_open(scratch_path("k"), &dataset), code, message);
    assert_ok(pack_letters("in", PAIRS, "k", paired, NULL));
}

static void marks_are_tied_to_their_data(void **state) {
    (void)state;
    assert_ok(pack_letters("in", PAIRS, "k", paired, NULL));
    patch(scratch_path("k.bin"), 0, "\7", 1);
    expect_at_open(WEFT_E_INVALID, "k.marks: it belongs to other data");
    patch(scratch_path("k.marks"), 32, "\1", 1);
    expect_at_open(WEFT_E_INVALID, "checksum");
    patch(scratch_path("k.marks"), 8, "\2", 1);
    expect_at_open(WEFT_E_UNSUPPORTED, "version 2");
    require(truncate(scratch_path("k.marks"), 10) == 0);
    expect_at_open(WEFT_E_INVALID, "damaged");
    if (setxattr(scratch_path("in"), "user.test", "", 0, 0) != 0)
        return; /* This file system cannot tell of a loss. */
    unlink(scratch_path("k.marks"));
    expect_at_open(WEFT_E_NOT_FOUND, "k.marks is missing");
}

static const char *many_lines(int count) {
    weft_text text = {0};
    for (int i = 0; i < count; i++)
        weft_text_printf(&text, "%.*s %c\r\n", 1 + i % 11, "abcdefghijk", 'a' + i % 23);
    const char *result = text_of("%s", text.items);
    weft_text_release(&text);
    return result;
}

/* There are several batches of lines, and as one text it is encoded in parts. */
static void threads_change_nothing(void **state) {
    (void)state;
    const char *text = many_lines(70000);
    weft_pack_summary lines = {.size = sizeof lines}, whole = lines;
    weft_pack_options options = {.format = WEFT_INPUT_LINES, .threads = 1};
    assert_ok(pack_letters("in", text, "one", options, &lines));
    options.threads = 5;
    assert_ok(pack_letters("in", text, "five", options, NULL));
    assert_same_files(scratch_path("one"), scratch_path("five"));
    require(lines.documents == 70000 && lines.tokens == (int64_t)strlen(text) - 70000);

    options.format = WEFT_INPUT_TEXT;
    assert_ok(
        pack_letters("in", text_of("%.*s", (int)strlen(text) - 2, text), "five", options, &whole));
    assert_int_equal(whole.tokens, lines.tokens);
    options.format = WEFT_INPUT_PARAGRAPHS;
    assert_ok(pack_letters("in", text, "one", options, NULL));
    assert_same_files(scratch_path("one"), scratch_path("five"));
}

static bool go_on_below(void *limit, const char *task, int64_t done, int64_t total) {
    require(*task && done <= total);
    return done < *(int64_t *)limit;
}

static void cancelling_or_a_full_disk_changes_nothing(void **state) {
    (void)state;
    const char *text = many_lines(40000);
    size_t handles = count_files("/proc/self/fd/*");
    copy_fixture("u8", "c");
    int64_t limit = 300000;
    weft_pack_options options = {.progress = go_on_below, .user = &limit};
    assert_error(pack_letters("in", text, "c", options, NULL), WEFT_E_CANCELLED, "cancelled");
    assert_untouched("c");

    struct rlimit before;
    require(getrlimit(RLIMIT_FSIZE, &before) == 0);
    signal(SIGXFSZ, SIG_IGN);
    for (int is_late = 0; is_late < 2; is_late++) { /* In the tokens, and then in the index. */
        options = (weft_pack_options){.format = WEFT_INPUT_LINES};
        require(setrlimit(RLIMIT_FSIZE,
                          &(struct rlimit){is_late ? 760000 : 500000, before.rlim_max}) == 0);
        weft_status status = pack_letters("in", text, "c", options, NULL);
        require(setrlimit(RLIMIT_FSIZE, &before) == 0);
        assert_error(status, WEFT_E_IO, is_late ? "c.idx: cannot write" : "c.bin: cannot write");
        assert_untouched("c");
    }
    assert_int_equal(count_files("/proc/self/fd/*"), handles);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_files_are_megatrons),
        cmocka_unit_test(a_huge_document_has_several_sequences),
        cmocka_unit_test(only_answers_are_scored),
        cmocka_unit_test(a_document_has_one_start_token),
        cmocka_unit_test(a_start_token_must_be_in_the_vocabulary),
        cmocka_unit_test(marks_are_tied_to_their_data),
        cmocka_unit_test(threads_change_nothing),
        cmocka_unit_test(cancelling_or_a_full_disk_changes_nothing),
    };
    return RUN_TABLE(accepted, is_packed) + RUN_TABLE(refused, is_refused) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
