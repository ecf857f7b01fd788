#include "models/tokenizer/tokenizer.h"

typedef struct encoding {
    const weft_tokenizer *tokenizer;
    weft_word_stream words;
    weft_bpe_scratch scratch;
    weft_id_list ids;
} encoding;

static weft_status encode_word(void *user, weft_slice word) {
    encoding *state = user;
    return weft_bpe_encode(&state->tokenizer->bpe, word, &state->scratch, &state->ids);
}

/* Appends the ids of the set's tokens, and hands the text between them to `encode_plain`. */
static weft_status encode_around(encoding *state, const weft_added_set *set, weft_slice text,
                                 weft_status (*encode_plain)(encoding *, weft_slice)) {
    weft_added_scan scan = {.set = set, .text = text};
    for (;;) {
        weft_slice plain;
        int32_t id = weft_added_next(&scan, &plain);
        WEFT_RETURN_IF(encode_plain(state, plain));
        if (id < 0)
            return WEFT_OK;
        WEFT_RETURN_IF(WEFT_PUSH(&state->ids, id));
    }
}

static weft_status encode_words(encoding *state, weft_slice text) {
    return weft_word_stream_feed(&state->words, text);
}

static weft_status encode_normalized(encoding *state, weft_slice text) {
    char *owned = NULL;
    weft_status status = weft_normalize(text, state->tokenizer->normal_form, &owned, &text);
    if (!status)
        status = encode_around(state, &state->tokenizer->normalized_tokens, text, encode_words);
    free(owned);
    return status;
}

static weft_status append_ids(weft_id_list *to, const weft_id_list *from) {
    for (size_t i = 0; i < from->count; i++)
        WEFT_RETURN_IF(WEFT_PUSH(to, from->items[i]));
    return WEFT_OK;
}

weft_status weft_tokenizer_encode(const weft_tokenizer *tokenizer, const char *text, size_t size,
                                  const weft_encode_options *options, int32_t **ids,
                                  size_t *count) {
    weft_status status = WEFT_OK;
    weft_encode_options chosen = {0};
    weft_slice whole = {size ? text : "", size};
    encoding state = {
        .tokenizer = tokenizer,
        .words = {.pretokenizer = &tokenizer->pretokenizer, .on_word = encode_word, .user = &state},
    };
    WEFT_TRY(weft_options_read(&chosen, sizeof chosen, options));
    WEFT_TRY(weft_utf8_check(whole));
    WEFT_TRY(weft_matcher_init(&state.words.matcher, size));
    WEFT_TRY(WEFT_RESERVE(&state.ids, size / 4 + 1));
    if (!chosen.bare)
        WEFT_TRY(append_ids(&state.ids, &tokenizer->before));
    WEFT_TRY(encode_around(&state, &tokenizer->raw_tokens, whole, encode_normalized));
    if (!chosen.bare)
        WEFT_TRY(append_ids(&state.ids, &tokenizer->after));
    *ids = state.ids.items;
    *count = state.ids.count;
    state.ids.items = NULL;
done:
    free(state.ids.items);
    weft_bpe_scratch_release(&state.scratch);
    weft_word_stream_release(&state.words);
    return status;
}
