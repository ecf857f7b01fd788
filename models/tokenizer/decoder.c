#include "models/tokenizer/tokenizer.h"

static const char replacement[] = "\xEF\xBF\xBD";

struct weft_decoder {
    const weft_vocabulary *vocabulary;
    bool keep_special;
    unsigned char pending[4]; /* The start of a character. */
    size_t pending_count;
    weft_text out;
};

weft_status weft_decoder_create(const weft_tokenizer *tokenizer,
                                const weft_decoder_options *options, weft_decoder **out) {
    weft_decoder_options chosen = {0};
    WEFT_RETURN_IF(weft_options_read(&chosen, sizeof chosen, options));
    *out = malloc(sizeof **out);
    if (!*out)
        return weft_out_of_memory();
    **out = (weft_decoder){.vocabulary = &tokenizer->bpe.vocabulary,
                           .keep_special = chosen.keep_special};
    return WEFT_OK;
}

void weft_decoder_destroy(weft_decoder *decoder) {
    if (decoder)
        weft_text_release(&decoder->out);
    free(decoder);
}

/* The bytes in a character that starts with `lead`, or 0 if none does. */
static size_t character_size(unsigned char lead) {
    if (lead < 0x80)
        return 1;
    if (lead < 0xC2 || lead > 0xF4)
        return 0;
    return 2 + (size_t)(lead >= 0xE0) + (size_t)(lead >= 0xF0);
}

static bool continues(const weft_decoder *decoder, unsigned char byte) {
    if ((byte & 0xC0) != 0x80)
        return false;
    /* The second byte rules out overlong forms, surrogates and values past U+10FFFF. */
    switch (decoder->pending_count == 1 ? decoder->pending[0] : 0) {
    case 0xE0:
        return byte >= 0xA0;
    case 0xED:
        return byte < 0xA0;
    case 0xF0:
        return byte >= 0x90;
    case 0xF4:
        return byte < 0x90;
    default:
        return true;
    }
}

static void replace_pending(weft_decoder *decoder) {
    weft_text_append(&decoder->out, replacement, sizeof replacement - 1);
    decoder->pending_count = 0;
}

static void push_byte(weft_decoder *decoder, unsigned char byte) {
    if (decoder->pending_count && !continues(decoder, byte))
        replace_pending(decoder);
    decoder->pending[decoder->pending_count++] = byte;
    size_t size = character_size(decoder->pending[0]);
    if (size == 0) {
        replace_pending(decoder);
    } else if (size == decoder->pending_count) {
        weft_text_append(&decoder->out, (const char *)decoder->pending, size);
        decoder->pending_count = 0;
    }
}

weft_status weft_decoder_push(weft_decoder *decoder, int32_t id, const char **text, size_t *size) {
    const weft_vocabulary *vocabulary = decoder->vocabulary;
    WEFT_EXPECT(id >= 0, WEFT_E_RANGE, "the token id %d is negative", id);
    weft_token_text token = {0};
    if ((size_t)id < vocabulary->texts.count)
        token = vocabulary->texts.items[id];
    decoder->out.count = 0;
    weft_text_append(&decoder->out, "", 0);
    if (decoder->keep_special || !token.special)
        for (uint32_t i = 0; i < token.size; i++)
            push_byte(decoder, (unsigned char)vocabulary->text_bytes.items[token.offset + i]);
    if (decoder->out.failed)
        return weft_out_of_memory();
    *text = decoder->out.items;
    *size = decoder->out.count;
    return WEFT_OK;
}

const char *weft_decoder_finish(weft_decoder *decoder) {
    bool unfinished = decoder->pending_count > 0;
    decoder->pending_count = 0;
    return unfinished ? replacement : "";
}
