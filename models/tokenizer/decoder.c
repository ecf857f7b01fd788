#include "models/tokenizer/tokenizer.h"

/* U+FFFD, once for each byte that can be pending. */
static const char replacements[] = "\xEF\xBF\xBD\xEF\xBF\xBD\xEF\xBF\xBD";

struct weft_decoder {
    const weft_vocabulary *vocabulary;
    const weft_normalizer *normalizer;
    const weft_decoding *steps;
    weft_decoder_options options;
    bool is_first; /* The next token starts a text. */
    int64_t strips_left;
    unsigned char pending[4]; /* The start of a character. */
    size_t pending_count;
    weft_text rewritten[2];
    weft_text out;
};

static void restart(weft_decoder *decoder) {
    decoder->is_first = !decoder->options.continues;
    decoder->strips_left = decoder->is_first ? decoder->steps->strip_count : 0;
    decoder->pending_count = 0;
}

weft_status weft_decoder_create(const weft_tokenizer *tokenizer,
                                const weft_decoder_options *options, weft_decoder **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(tokenizer);
    weft_decoder_options chosen = {0};
    WEFT_RETURN_IF(weft_options_read(&chosen, sizeof chosen, options));
    for (size_t i = 0; i < WEFT_COUNT(chosen.reserved); i++)
        WEFT_EXPECT(!chosen.reserved[i], WEFT_E_UNSUPPORTED,
                    "options: a member is set that weft %s does not know", weft_version());
    *out = malloc(sizeof **out);
    if (!*out)
        return weft_out_of_memory();
    **out = (weft_decoder){.vocabulary = &tokenizer->bpe.vocabulary,
                           .normalizer = &tokenizer->normalizer,
                           .steps = &tokenizer->decoding,
                           .options = chosen};
    restart(*out);
    return WEFT_OK;
}

static void release_buffers(weft_decoder *decoder) {
    weft_text_release(&decoder->rewritten[0]);
    weft_text_release(&decoder->rewritten[1]);
    weft_text_release(&decoder->out);
}

void weft_decoder_destroy(weft_decoder *decoder) {
    if (!decoder)
        return;
    release_buffers(decoder);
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

/* ByteFallback replaces each byte of a broken character, and ByteLevel the whole of it. */
static const char *pending_replacement(const weft_decoder *decoder) {
    size_t count = decoder->pending_count;
    if (count && decoder->steps->bytes != WEFT_BYTES_FALLBACK)
        count = 1;
    return replacements + sizeof replacements - 1 - 3 * count;
}

/* Ends the pending bytes with `character`. */
static void emit(weft_decoder *decoder, weft_slice character) {
    if (decoder->strips_left && weft_starts_with(character, decoder->steps->stripped)) {
        decoder->strips_left--;
    } else {
        decoder->strips_left = 0;
        weft_append_slice(&decoder->out, character);
    }
    decoder->pending_count = 0;
}

static void replace_pending(weft_decoder *decoder) {
    const char *text = pending_replacement(decoder);
    emit(decoder, (weft_slice){text, strlen(text)});
}

static void push_byte(weft_decoder *decoder, unsigned char byte) {
    if (decoder->pending_count && !continues(decoder, byte))
        replace_pending(decoder);
    decoder->pending[decoder->pending_count++] = byte;
    size_t size = character_size(decoder->pending[0]);
    if (size == 0)
        replace_pending(decoder);
    else if (size == decoder->pending_count)
        emit(decoder, (weft_slice){(const char *)decoder->pending, size});
}

/* An empty buffer other than the one that holds `token`. */
static weft_text *spare_buffer(weft_decoder *decoder, weft_slice token) {
    weft_text *buffer = &decoder->rewritten[token.data == decoder->rewritten[0].items];
    buffer->count = 0;
    weft_text_append(buffer, "", 0);
    return buffer;
}

static weft_status contents(const weft_text *buffer, weft_slice *out) {
    *out = (weft_slice){buffer->items, buffer->count};
    return buffer->failed ? weft_out_of_memory() : WEFT_OK;
}

static weft_status push_token(weft_decoder *decoder, weft_slice token, bool added) {
    const weft_decoding *steps = decoder->steps;
    for (size_t i = 0; i < steps->rewrites.count; i++) {
        weft_token_rewrite rewrite = steps->rewrites.items[i];
        if (decoder->is_first && rewrite.drops_in_first)
            rewrite.strings.to.size = 0;
        weft_text *buffer = spare_buffer(decoder, token);
        weft_append_replaced(buffer, token, rewrite.strings);
        WEFT_RETURN_IF(contents(buffer, &token));
    }
    decoder->is_first = false;
    if (steps->bytes == WEFT_BYTES_SPELLED && !added) {
        weft_text *buffer = spare_buffer(decoder, token);
        weft_unspell_bytes(token, buffer);
        WEFT_RETURN_IF(contents(buffer, &token));
    }
    int byte = steps->bytes == WEFT_BYTES_FALLBACK ? weft_fallback_byte(token) : -1;
    if (byte >= 0)
        push_byte(decoder, (unsigned char)byte);
    else
        for (size_t i = 0; i < token.size; i++)
            push_byte(decoder, (unsigned char)token.data[i]);
    return WEFT_OK;
}

static weft_status push_id(weft_decoder *decoder, int32_t id) {
    weft_token_text token = decoder->vocabulary->texts.items[id];
    if (token.size == 0 || (token.special && !decoder->options.keep_special))
        return WEFT_OK;
    weft_status status = WEFT_OK;
    char *owned = NULL;
    weft_slice spelling = weft_token_spelling(decoder->vocabulary, id);
    if (token.normalized) /* Under Prepend, such a token took the space before it. */
        WEFT_TRY(weft_normalize(decoder->normalizer, spelling, true, &owned, &spelling));
    WEFT_TRY(push_token(decoder, spelling, token.added));
done:
    free(owned);
    return status;
}

/* So that an id can be pushed again after a failure. The buffers hold nothing between calls. */
static void go_back(weft_decoder *decoder, weft_decoder before) {
    before.rewritten[0] = before.rewritten[1] = before.out = (weft_text){0};
    release_buffers(decoder);
    *decoder = before;
}

weft_status weft_decoder_push(weft_decoder *decoder, int32_t id, const char **text, size_t *size) {
    WEFT_NEED_OUT(text);
    WEFT_NEED(decoder && size);
    WEFT_EXPECT(id >= 0, WEFT_E_RANGE, "the token id %d is negative", id);
    weft_decoder before = *decoder;
    decoder->out.count = 0;
    weft_text_append(&decoder->out, "", 0);
    weft_status status =
        (size_t)id < decoder->vocabulary->texts.count ? push_id(decoder, id) : WEFT_OK;
    if (status || decoder->out.failed) {
        go_back(decoder, before);
        return status ? status : weft_out_of_memory();
    }
    *text = decoder->out.items;
    *size = decoder->out.count;
    return WEFT_OK;
}

const char *weft_decoder_finish(weft_decoder *decoder) {
    const char *rest = pending_replacement(decoder);
    restart(decoder);
    return rest;
}
