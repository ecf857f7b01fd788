#include "tests/data/letters.h"

#include "base/json.h"
#include "base/text.h"

#include <glob.h>
#include <string.h>

weft_tokenizer *letter_tokenizer(int vocabulary, bool has_start) {
    json_t *tokens = json_object();
    for (int id = 0; id < vocabulary; id++) {
        char token[16];
        if (id < (int)strlen(LETTERS))
            snprintf(token, sizeof token, "%c", LETTERS[id]);
        else
            snprintf(token, sizeof token, "<%d>", id);
        json_object_set_new(tokens, token, json_integer(id));
    }
    json_t *file = json_pack("{s{sssos[]}s{ss}}", "model", "type", "BPE", "vocab", tokens, "merges",
                             "decoder", "type", "Fuse");
    if (has_start)
        json_object_set_new(file, "post_processor",
                            json_pack("{ss s[{s{ss}}{s{ss}}] s{s{s[i]}}}", "type",
                                      "TemplateProcessing", "single", "SpecialToken", "id", "^",
                                      "Sequence", "id", "A", "special_tokens", "^", "ids", 29));
    require(json_dump_file(file, scratch_path("tokenizer.json"), 0) == 0);
    json_decref(file);
    weft_tokenizer *tokenizer = NULL;
    assert_ok(weft_tokenizer_load(scratch_path("tokenizer.json"), &tokenizer));
    return tokenizer;
}

weft_status pack_letters(const char *input, const char *text, const char *prefix,
                         weft_pack_options options, weft_pack_summary *summary) {
    weft_tokenizer *tokenizer = letter_tokenizer(30, false);
    const char *path = write_scratch(input, text);
    options.size = sizeof options;
    options.ends_documents = true;
    weft_status status = weft_pack(tokenizer, &path, 1, scratch_path(prefix), &options, summary);
    weft_tokenizer_destroy(tokenizer);
    return status;
}

const char *fixture_path(const char *name) {
    return source_path(text_of("tests/fixtures/datasets/%s", name));
}

void copy_fixture(const char *name, const char *prefix) {
    static const char *const extensions[] = {"bin", "idx"};
    for (size_t i = 0; i < WEFT_COUNT(extensions); i++) {
        weft_bytes file = {0};
        assert_ok(weft_file_read(fixture_path(text_of("%s.%s", name, extensions[i])), 4096, &file));
        assert_ok(weft_file_write(write_scratch(text_of("%s.%s", prefix, extensions[i]), ""),
                                  file.data, file.size));
        free(file.data);
    }
}

void patch(const char *file, long offset, const void *bytes, size_t size) {
    FILE *stream = fopen(file, "r+b");
    require(stream);
    bool is_done = fseek(stream, offset, SEEK_SET) == 0 && fwrite(bytes, 1, size, stream) == size;
    require(fclose(stream) == 0 && is_done);
}

static void spell_id(weft_text *text, int32_t id) {
    if (id >= (int)strlen(LETTERS))
        weft_text_printf(text, "<%d>", id);
    else
        weft_text_append(text, id == WEFT_UNSCORED ? "-" : &LETTERS[id], 1);
}

const char *spell(weft_loader *loader, int64_t first, size_t count) {
    const weft_example *examples = NULL;
    assert_ok(weft_loader_read(loader, first, count, &examples));
    weft_text text = {0};
    for (const weft_example *e = examples; e < examples + count; e++) {
        weft_text_printf(&text, "%s", e > examples ? " " : "");
        size_t starts = 0;
        for (size_t i = 0; i < e->count; i++) {
            bool is_start =
                starts < e->document_start_count && e->document_starts[starts] == (int32_t)i;
            starts += is_start;
            weft_text_append(&text, "|", is_start);
            spell_id(&text, e->ids[i]);
        }
        assert_int_equal(starts, e->document_start_count);
        weft_text_append(&text, ">", 1);
        for (size_t i = 0; i < e->count; i++)
            spell_id(&text, e->targets[i]);
    }
    const char *result = text_of("%s", text.items);
    weft_text_release(&text);
    return result;
}

const char *spell_epoch(const char *path, weft_loader_options options) {
    weft_dataset *dataset = NULL;
    weft_loader *loader = NULL;
    options.size = sizeof options;
    assert_ok(weft_dataset_open(path, &dataset));
    assert_ok(weft_loader_create(NULL, dataset, &options, &loader));
    const char *result = spell(loader, 0, (size_t)weft_loader_epoch_size(loader));
    weft_loader_destroy(loader);
    weft_dataset_destroy(dataset);
    return result;
}

size_t count_files(const char *pattern) {
    glob_t found = {0};
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}
