#include "models/tokenizer/tokenizer.h"

typedef struct encoding {
    const weft_tokenizer *tokenizer;
    weft_encode_options options;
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
    weft_added_scan scan = {
        .set = set, .text = text, .skips_special = state->options.special_as_text};
    for (;;) {
        weft_slice plain;
        int32_t id = weft_added_next(&scan, &plain);
        WEFT_RETURN_IF(encode_plain(state, plain));
        if (id < 0)
            return WEFT_OK;
        state->words.past_start = true;
        WEFT_RETURN_IF(WEFT_PUSH(&state->ids, id));
    }
}

static weft_status encode_words(encoding *state, weft_slice text) {
    return weft_word_stream_feed(&state->words, text);
}

static weft_status encode_normalized(encoding *state, weft_slice text) {
    char *owned = NULL;
    bool prepends = state->words.past_start || !state->words.continues;
    weft_status status =
        weft_normalize(&state->tokenizer->normalizer, text, prepends, &owned, &text);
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

/* Removes the first `count` ids if the same ones follow them. */
static void drop_repeated_start(weft_id_list *ids, size_t count) {
    int32_t *items = ids->items;
    if (ids->count < 2 * count || memcmp(items, items + count, count * sizeof *items) != 0)
        return;
    ids->count -= count;
    memmove(items, items + count, ids->count * sizeof *items);
}

weft_status weft_tokenizer_encode(const weft_tokenizer *tokenizer, const char *text, size_t size,
                                  const weft_encode_options *options, int32_t **ids,
                                  size_t *count) {
    WEFT_NEED_OUT(ids);
    WEFT_NEED(tokenizer && (text || !size) && count);
    weft_status status = WEFT_OK;
    weft_slice whole = {size ? text : "", size};
    encoding state = {
        .tokenizer = tokenizer,
        .words = {.pretokenizer = &tokenizer->pretokenizer, .on_word = encode_word, .user = &state},
    };
    WEFT_TRY(weft_options_read(&state.options, sizeof state.options, options));
    weft_start_token start = state.options.start_token;
    WEFT_REQUIRE((unsigned)start <= WEFT_START_NEVER, WEFT_E_INVALID,
                 "start_token is %d, which is no weft_start_token", (int)start);
    state.words.continues = state.options.continues;
    size_t start_count =
        start == WEFT_START_NEVER || state.options.continues ? 0 : tokenizer->before.count;
    WEFT_TRY(weft_utf8_check(whole, 1));
    WEFT_TRY(weft_matcher_init(&state.words.matcher, size));
    WEFT_TRY(WEFT_RESERVE(&state.ids, size / 4 + 1));
    if (start_count)
        WEFT_TRY(append_ids(&state.ids, &tokenizer->before));
    WEFT_TRY(encode_around(&state, &tokenizer->raw_tokens, whole, encode_normalized));
    if (start == WEFT_START_AUTO)
        drop_repeated_start(&state.ids, start_count);
    if (start != WEFT_START_NEVER)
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
