/* Files as people save them give the plain file's result, and files of the wrong kind are named. */
#include "base/file.h"
#include "base/text.h"
#include "tests/cli/samples.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>
#include <weft/safetensors.h>

#define FOLDER "mod\xC3\xA8le d'\xC3\xA9t\xC3\xA9"
#define HERE "\"" FOLDER "\""
#define GENERATE "generate " HERE " --max-new-tokens 4 --seed 1 --device reference "
#define PACK "pack " HERE " --output out --end-id 0 --json --input " HERE

typedef struct reader {
    const char *name; /* Of the file, in FOLDER. */
    const char *command;
    enum { OBJECT, IDS, PROSE, PROMPT, BINARY } content;
} reader;

static const reader readers[] = {
    {"graph.json", "check " HERE "/graph.json --device reference --json", OBJECT},
    {"description.json", "describe " HERE "/description.json", OBJECT},
    {"config.json", "describe " HERE, OBJECT},
    {"generation_config.json", GENERATE "--ids 1,2", OBJECT},
    {"model.safetensors.index.json", GENERATE "--ids 1,2", OBJECT},
    {"tokenizer.json", "tokenize " HERE " --prompt 'the 12 cats<|im_end|>'", OBJECT},
    {"set.jsonl", PACK "/set.jsonl", OBJECT},
    {"trace.json", "report " HERE "/trace.json --json", OBJECT},
    {"ids.txt", GENERATE "--ids-file " HERE "/ids.txt", IDS},
    {"story.txt", PACK "/story.txt", PROSE},
    {"prompt.txt", "tokenize " HERE " --prompt-file " HERE "/prompt.txt", PROMPT},
    {"shard.safetensors", "describe " HERE, BINARY},
};

static const char *path_of(const char *name) {
    return scratch_path(text_of(FOLDER "/%s", name));
}

static void put(const char *name, const char *text) {
    write_scratch(text_of(FOLDER "/%s", name), text);
}

static void write_index(void) {
    weft_safetensors *file = NULL;
    assert_ok(weft_safetensors_open(path_of("shard.safetensors"), &file));
    size_t count = 0;
    const weft_tensor *tensors = weft_safetensors_tensors(file, &count);
    const char *map = "";
    for (size_t i = 0; i < count; i++)
        map = text_of("%s%s\n\"%s\": \"shard.safetensors\"", map, i ? "," : "", tensors[i].name);
    put("model.safetensors.index.json",
        text_of("{\"metadata\": {\"total_size\": 100},\n\"weight_map\": {%s}}\n", map));
    weft_safetensors_destroy(file);
}

static void write_folder(void) {
    write_samples();
    require(rename(scratch_path("model"), scratch_path(FOLDER)) == 0);
    require(rename(path_of("model.safetensors"), path_of("shard.safetensors")) == 0);
    require(rename(scratch_path("graph.json"), path_of("graph.json")) == 0);
    write_index();
    put("generation_config.json",
        "{\"do_sample\": true,\n\"top_k\": 5,\n\"temperature\": 0.5, \"eos_token_id\": [7]}\n");
    put("description.json", succeed("describe " HERE));
    put("set.jsonl", "{\"text\": \"NaN, or Infinity\", \"n\": 1}\n{\"text\": \"two\"}\n");
    put("ids.txt", "[1, 2,\n 30]\n");
    put("story.txt", "Once upon\na time.\n");
    put("prompt.txt", "Once upon a time");
    succeed(GENERATE "--ids 1 --trace " HERE "/trace.json");
}

/* As Python on Windows may save it: a byte-order mark, CRLF, and 4096.0 for 4096. */
static const char *as_saved(const char *text, bool has_numbers) {
    weft_text saved = {0};
    weft_text_append(&saved, "\xEF\xBB\xBF", 3);
    bool in_string = false, is_whole = true;
    for (const char *c = text; *c; c++) {
        size_t size = *c == '\\' ? 2 : 1;
        weft_text_append(&saved, "\r", *c == '\n');
        weft_text_append(&saved, c, size);
        in_string ^= *c == '"';
        is_whole = strchr(" ,:[", *c) || (is_whole && !strchr(".eE", *c));
        if (has_numbers && !in_string && is_whole && isdigit(*c) && strchr(" ,]}\n", c[1]))
            weft_text_append(&saved, ".0", 2);
        c += size - 1;
    }
    const char *result = text_of("%s", saved.items);
    weft_text_release(&saved);
    return result;
}

/* Moves the file to where the hub's cache would keep it. */
static const char *make_blob(const char *name) {
    const char *blob = write_scratch("blobs/0123abcd", "");
    require(rename(path_of(name), blob) == 0);
    return blob;
}

static void gives_the_same_result(void **state) {
    const reader *r = *state;
    const char *expected = succeed("%s", r->command), *blob = make_blob(r->name);
    require(symlink("../blobs/0123abcd", path_of(r->name)) == 0);
    const char *plain = read_whole(blob);
    if (r->content != BINARY)
        put(r->name, as_saved(plain, r->content <= IDS));
    assert_string_equal(succeed("%s", r->command), expected);
    require(rename(blob, path_of(r->name)) == 0);
    if (r->content != BINARY)
        put(r->name, plain);
}

typedef struct mistake {
    const char *bytes;
    size_t size;
    const char *what, *advice;
    bool is_text; /* A prompt may be this on purpose. */
} mistake;
#define BYTES(literal) literal, sizeof(literal) - 1

static const mistake mistakes[] = {
    {BYTES("version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 9\n"),
     "Git LFS pointer", "git lfs pull"},
    {BYTES("\n<!DOCTYPE html>\n<html><body>502 Bad Gateway</body></html>"), "web page",
     "download the raw file", true},
    {BYTES("Access to model meta-llama/Llama-3.1-8B is restricted. Please log in."), "gated",
     "accept the terms", true},
    {BYTES("Invalid username or password."), "error from the hub", "with a token", true},
    {BYTES("Entry not found"), "error from the hub", "check the address", true},
    {BYTES("\x80\x02\x8a\nl\xfc\x9c\x46\xf9 j\xa8P\x19."), "pickle", "convert it to safetensors"},
    {BYTES("PK\3\4\0\0\x08\x08\0\0\0\0archive/data.pkl"), "pickle", "convert it to safetensors"},
    {BYTES("GGUF\3\0\0\0\x23\1\0\0\0\0\0\0"), "GGUF", "the model that it was made from"},
    {BYTES("\xFF\xFE{\0\"\0a\0\"\0:\0"), "UTF-16", "save it as UTF-8"},
    {BYTES("{\0\"\0a\0\"\0:\0"), "UTF-16", "save it as UTF-8"},
    {BYTES("\x1F\x8B\x08\0\0\0\0\0\0\3"), "compressed", "unpack it"},
};

static void assert_refused(const reader *r, outcome result, const char *what) {
    assert_int_equal(result.status, 1);
    assert_contains(result.err, r->name);
    assert_contains(result.err, what);
}

static void names_the_wrong_kind(void **state) {
    const reader *r = *state;
    const char *blob = make_blob(r->name);
    for (const mistake *m = mistakes; m < mistakes + WEFT_COUNT(mistakes); m++) {
        assert_ok(weft_file_write(path_of(r->name), m->bytes, m->size));
        outcome result = invoke("%s", r->command);
        assert_int_equal(result.status, !(m->is_text && r->content == PROMPT));
        assert_contains(result.err, r->name);
        assert_contains(result.err, m->what);
        assert_contains(result.err, m->advice);
    }
    require(rename(blob, path_of(r->name)) == 0);
}

/* A data set or a prompt may be short, and a trace of a killed run is read as far as it goes. */
static void notices_a_cut(void **state) {
    const reader *r = *state;
    if (r->content == PROSE || r->content == PROMPT || strcmp(r->name, "trace.json") == 0)
        return;
    const char *blob = make_blob(r->name);
    weft_bytes whole = {0};
    assert_ok(weft_file_read(blob, SIZE_MAX, &whole));
    assert_ok(weft_file_write(path_of(r->name), whole.data, whole.size / 2));
    free(whole.data);
    assert_refused(r, invoke("%s", r->command), r->content == IDS ? "expected" : "truncated");
    put(r->name, "");
    if (strcmp(r->name, "set.jsonl") != 0)
        assert_refused(r, invoke("%s", r->command), r->content == BINARY ? "0 bytes" : "empty");
    require(rename(blob, path_of(r->name)) == 0);
}

static void reads_as_saved(void **state) {
    gives_the_same_result(state);
    names_the_wrong_kind(state);
    notices_a_cut(state);
}

static void takes_infinity_and_nan_where_unused(void **state) {
    (void)state;
    static const char *const names[] = {"config.json", "generation_config.json", "tokenizer.json",
                                        "model.safetensors.index.json", "set.jsonl"};
    const char *generated = succeed(GENERATE "--prompt cat"), *packed = succeed(PACK "/set.jsonl");
    for (size_t i = 0; i < WEFT_COUNT(names); i++)
        put(names[i], text_of("{\"a\": [0.0, Infinity], \"b\": -Infinity, \"c\": NaN, %s",
                              read_whole(path_of(names[i])) + 1));
    assert_string_equal(succeed(GENERATE "--prompt cat"), generated);
    assert_string_equal(succeed(PACK "/set.jsonl"), packed);
}

static void refuses_nan_where_used(void **state) {
    (void)state;
    write_scratch("nan.jsonl", "{\"text\": NaN}\n");
    assert_contains(invoke("pack " HERE " --input nan.jsonl --output out").err,
                    "line 1: \"text\" must be a string");
    write_scratch("nan.json", "{\"format\": \"weft-graph/1\", \"inputs\": [], \"nodes\": [{\"op\": "
                              "\"constant\", \"attrs\": {\"value\": NaN}, \"outputs\": {}}]}");
    assert_contains(invoke("compile nan.json").err, "\"value\": must be a number that is finite");
}

static void names_other_checkpoints(void **state) {
    (void)state;
    write_config("pickled", "{}");
    write_scratch("pickled/pytorch_model-00001-of-00002.bin", "");
    assert_contains(invoke("generate pickled --ids 1 --device reference").err, ".bin is a pickle");
    write_scratch("quantised/model-Q4_K_M.gguf", "GGUF\3");
    assert_contains(invoke("describe quantised").err, ".gguf is a GGUF checkpoint");
}

static void misses_a_lost_blob(void **state) {
    (void)state;
    require(symlink("../blobs/lost", scratch_path("bare/generation_config.json")) == 0);
    assert_contains(invoke("describe bare").err, "generation_config.json: cannot open");
}

int main(void) {
    write_folder();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(takes_infinity_and_nan_where_unused),
        cmocka_unit_test(refuses_nan_where_used),
        cmocka_unit_test(names_other_checkpoints),
        cmocka_unit_test(misses_a_lost_blob),
    };
    int failed = RUN_TABLE(readers, reads_as_saved);
    return failed + cmocka_run_group_tests(tests, NULL, NULL);
}
