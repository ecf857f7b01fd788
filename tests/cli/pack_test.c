/* Making data sets, through the command. */
#include "tests/cli/samples.h"

#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* As tokenize prints them. */
static const char *ids_in(const char *name) {
    weft_bytes file = {0};
    weft_text text = {0};
    assert_ok(weft_file_read(scratch_path(name), 4096, &file));
    for (size_t i = 0; i < file.size / 2; i++)
        weft_text_printf(&text, i ? ",%d" : "%d", ((const uint16_t *)file.data)[i]);
    const char *ids = text_of("%s", text.items);
    weft_text_release(&text);
    free(file.data);
    return ids;
}

static const char *ids_of(const char *text) {
    return json_at(succeed("tokenize model --prompt '%s' --json", text), "ids");
}

static void documents_end_as_asked(void **state) {
    (void)state;
    write_scratch("a.txt", "one two");
    const char *list = ids_of("one two");
    const char *ids = text_of("%.*s", (int)strlen(list) - 2, list + 1);
    assert_contains(succeed("pack model --input a.txt --output a"),
                    "in 1 sequence, from 1 document\n");
    assert_string_equal(ids_in("a.bin"), text_of("%s,2", ids));
    succeed("pack model --input a.txt --input - --output a --end-id 9 --threads 3 <a.txt");
    assert_string_equal(ids_in("a.bin"), text_of("%s,9,%s,9", ids, ids));
    succeed("pack model --input a.txt --output a --no-end-token");
    assert_string_equal(ids_in("a.bin"), ids);
    const char *out = succeed("pack model --input a.txt --output a --end-token x --json");
    assert_string_equal(text_of("[%s]", json_at(out, "end_id")), ids_of("x"));
    outcome result = invoke("pack model/tokenizer.json --input a.txt --output a");
    assert_contains(result.err, "names no end token");
    assert_string_equal(ids_in("a.bin"), ids);
}

static void pairs_are_packed(void **state) {
    (void)state;
    write_scratch("b.jsonl", "{\"q\": \"12\", \"a\": \"345\"}\n{\"q\": \"6\", \"a\": \"7\"}\n");
    const char *line = "pack model --input b.jsonl --output b --prompt-field q --answer-field a";
    assert_string_equal(succeed("%s --seq-len 3", line),
                        "b: 8 tokens in 2 sequences, from 2 documents; tokens scored: 5; tokens "
                        "dropped at the end: 1\n");
    assert_true(scratch_exists("b.marks"));
    assert_string_equal(json_at(succeed("%s --seq-len 6 --json", line), "dropped_tokens"), "2");
}

typedef struct mistake {
    const char *name, *arguments;
    int status;
    const char *message;
} mistake;

#define GOOD "--input good --output none "

static const mistake mistakes[] = {
    {"no output", "--input good", 2, "needs --input FILE and --output PREFIX"},
    {"half a pair", GOOD "--prompt-field q", 2, "come together"},
    {"fields in text", GOOD "--text-field q --format lines", 2, "has no fields"},
    {"two ends", GOOD "--end-id 1 --no-end-token", 2, "exclude each other"},
    {"long end", GOOD "--end-token 123", 1, "\"123\" is 3 tokens"},
    {"missing input", GOOD "--input gone", 1, "gone: cannot open"},
    {"folder as input", GOOD "--input model", 1, "a folder"},
    {"bad line", GOOD "--input - <bad", 1, "standard input: line 3: not valid JSON"},
    {"no folder", "--input good --output gone/none", 1, "gone/none.bin: cannot write"},
    {"input is output", "--input - --output in <in.bin", 1, "would be overwritten"},
};

static void is_refused(void **state) {
    const mistake *row = *state;
    write_scratch("good", "text");
    write_scratch("in.bin", "text");
    write_scratch("bad", "{\"text\": \"a\"}\n\n{\"text\"\n");
    outcome result = invoke("pack model %s", row->arguments);
    assert_int_equal(result.status, row->status);
    assert_contains(result.err, row->message);
    assert_false(scratch_exists("none.bin") || scratch_exists("none.idx"));
}

/* The pipe stays open, so the command is waiting for more. */
static outcome stop_midway(int signal_number) {
    child running = start("pack model --input pipe --output stopped");
    FILE *pipe = fopen(scratch_path("pipe"), "w");
    require(pipe);
    fputs("some text", pipe);
    fflush(pipe);
    kill(running.id, signal_number);
    outcome result = finish(running);
    fclose(pipe);
    return result;
}

static void a_signal_leaves_nothing(void **state) {
    (void)state;
    require(mkfifo(scratch_path("pipe"), 0600) == 0);
    outcome result = stop_midway(SIGINT);
    assert_int_equal(result.status, 1);
    assert_string_equal(result.err, "weft: interrupted\n");
    glob_t found;
    assert_int_equal(glob(scratch_path("stopped*"), 0, NULL, &found), GLOB_NOMATCH);

    assert_int_equal(stop_midway(SIGKILL).status, -SIGKILL);
    assert_false(scratch_exists("stopped.bin") || scratch_exists("stopped.idx"));
    int nameless = open(scratch_path(""), O_TMPFILE | O_RDWR, 0600);
    if (nameless < 0)
        return; /* This file system needs temporary names. */
    close(nameless);
    assert_int_equal(glob(scratch_path("stopped*"), 0, NULL, &found), GLOB_NOMATCH);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(documents_end_as_asked),
        cmocka_unit_test(pairs_are_packed),
        cmocka_unit_test(a_signal_leaves_nothing),
    };
    write_samples();
    return RUN_TABLE(mistakes, is_refused) + cmocka_run_group_tests(tests, NULL, NULL);
}
