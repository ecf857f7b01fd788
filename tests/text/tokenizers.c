#include "tests/text/tokenizers.h"

#include "base/text.h"

#include <string.h>

static const char *fixture_path(const char *name) {
    return source_path(text_of("tests/fixtures/tokenizers/%s", name));
}

json_t *read_fixture(const char *name) {
    json_t *file = NULL;
    const char *text = read_whole(fixture_path(name)); /* Its strings may hold zero bytes. */
    assert_ok(weft_json_parse(text, strlen(text), &file));
    return file;
}

weft_tokenizer *load_fixture(const char *name) {
    weft_tokenizer *tokenizer = NULL;
    assert_ok(weft_tokenizer_load(fixture_path(name), &tokenizer));
    return tokenizer;
}

weft_status load_json(json_t *file, weft_tokenizer **out) {
    require(json_dump_file(file, scratch_path("tokenizer.json"), 0) == 0);
    json_decref(file);
    return weft_tokenizer_load(scratch_path(""), out);
}

const char *decode(const weft_tokenizer *tokenizer, const int32_t *ids, size_t count,
                   const weft_decoder_options *options) {
    weft_decoder *decoder = NULL;
    weft_text all = {0};
    assert_ok(weft_decoder_create(tokenizer, options, &decoder));
    for (size_t i = 0; i < count; i++) {
        const char *text = "";
        size_t size = 0;
        require(weft_decoder_push(decoder, ids[i], &text, &size) == WEFT_OK);
        weft_text_append(&all, text, size);
    }
    const char *result = text_of("%s%s", count ? all.items : "", weft_decoder_finish(decoder));
    weft_text_release(&all);
    weft_decoder_destroy(decoder);
    return result;
}
