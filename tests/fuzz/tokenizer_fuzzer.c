/* An accepted tokenizer encodes or refuses any text, and decodes any ids to whole UTF-8. */
#include "tests/fuzz/mutate.h"

#include <string.h>
#include <utf8proc.h>
#include <weft/tokenizer.h>

enum { EXCERPT_BYTES = 300, SWEPT_IDS = 600 };

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    return mutate_json(data, size, capacity, seed);
}

static void demand_utf8(const char *text, size_t size) {
    for (size_t at = 0; at < size;) {
        int32_t character;
        ssize_t length =
            utf8proc_iterate((const uint8_t *)text + at, (ssize_t)(size - at), &character);
        demand(length > 0);
        at += (size_t)length;
    }
}

static void decode(const weft_tokenizer *tokenizer, const int32_t *ids, size_t count, size_t way) {
    weft_decoder_options options = {sizeof options, .keep_special = way & 1, .continues = way & 2};
    weft_decoder *decoder = NULL;
    demand_ok(weft_decoder_create(tokenizer, &options, &decoder));
    for (size_t i = 0; i < count; i++) {
        const char *text = NULL;
        size_t size = 0;
        if (accepted(weft_decoder_push(decoder, ids[i], &text, &size)))
            demand_utf8(text, size);
    }
    const char *rest = weft_decoder_finish(decoder);
    demand_utf8(rest, strlen(rest));
    weft_decoder_destroy(decoder);
}

/* Each `way` is another choice of options. */
static void encode(const weft_tokenizer *tokenizer, const char *text, size_t size, size_t way) {
    weft_encode_options options = {sizeof options, .start_token = (weft_start_token)(way % 3),
                                   .special_as_text = way & 4, .continues = way & 8};
    int32_t *ids = NULL;
    size_t count = 0;
    if (!accepted(weft_tokenizer_encode(tokenizer, text, size, &options, &ids, &count)))
        return;
    for (size_t i = 0; i < count; i++)
        demand(ids[i] >= 0);
    decode(tokenizer, ids, count, way);
    weft_free(ids);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const texts[] = {
        "", " ", "<s> The theme isn't  12345.6 </s><|endoftext|>\r\n\n\taaaaaaaa  ",
        "e\u0301\u0323 \u00e9\u2581\u1100\u1161 \u4e16\u754c\U0001f600\u00a0<|begin_of_text|>"};
    weft_tokenizer *tokenizer = NULL;
    if (!accepted(weft_tokenizer_load(write_input("tokenizer.json", data, size), &tokenizer)))
        return 0;
    for (size_t i = 0; i < WEFT_COUNT(texts); i++)
        encode(tokenizer, texts[i], strlen(texts[i]), size + i);
    /* The file spells its own added tokens, near its start. */
    encode(tokenizer, (const char *)data, size < EXCERPT_BYTES ? size : EXCERPT_BYTES, size);
    int32_t ids[SWEPT_IDS] = {INT32_MAX, INT32_MIN};
    for (int32_t i = 2; i < SWEPT_IDS; i++)
        ids[i] = i - 3;
    decode(tokenizer, ids, SWEPT_IDS, size);
    weft_tokenizer_destroy(tokenizer);
    return 0;
}
