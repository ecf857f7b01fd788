#include "models/tokenizer/tokenizer.h"

#include "base/signature.h"
#include "models/tokenizer/scan.h"

#include <sys/stat.h>

static weft_status read_added_token(const json_t *json, weft_tokenizer *tokenizer) {
    weft_status status = WEFT_OK;
    char *owned = NULL;
    const char *text = "";
    weft_added_token token = {0};
    WEFT_TRY(weft_json_string(json, "content", WEFT_REQUIRED, &text));
    WEFT_TRY(weft_json_bool(json, "special", WEFT_OPTIONAL, &token.special));
    bool normalized = !token.special;
    WEFT_TRY(weft_json_bool(json, "normalized", WEFT_OPTIONAL, &normalized));
    WEFT_TRY(weft_json_bool(json, "single_word", WEFT_OPTIONAL, &token.single_word));
    WEFT_TRY(weft_json_bool(json, "lstrip", WEFT_OPTIONAL, &token.lstrip));
    WEFT_TRY(weft_json_bool(json, "rstrip", WEFT_OPTIONAL, &token.rstrip));
    weft_slice content = {text, json_string_length(json_object_get(json, "content"))};
    if (content.size == 0)
        goto done;
    WEFT_TRY(weft_vocabulary_add(&tokenizer->bpe.vocabulary, content, token.special, &token.id));
    tokenizer->bpe.vocabulary.texts.items[token.id].normalized = normalized;
    if (normalized)
        WEFT_TRY(weft_normalize(&tokenizer->normalizer, content, true, &owned, &content));
    WEFT_REQUIRE(content.size, WEFT_E_INVALID, "the normalizer leaves nothing of \"%s\"", text);
    WEFT_TRY(weft_added_put(normalized ? &tokenizer->normalized_tokens : &tokenizer->raw_tokens,
                            content, token));
done:
    free(owned);
    return status;
}

/* Parses the file with a null in place of each of two parts, which may be empty. */
static weft_status parse_around(weft_slice source, weft_slice first, weft_slice second,
                                json_t **out) {
    bool in_order = first.data <= second.data;
    const weft_slice parts[] = {in_order ? first : second, in_order ? second : first};
    const char *next = source.data;
    weft_text rest = {0};
    for (size_t i = 0; i < WEFT_COUNT(parts); i++) {
        weft_text_append(&rest, next, (size_t)(parts[i].data - next));
        weft_text_append(&rest, "null", parts[i].size ? 4 : 0);
        next = parts[i].data + parts[i].size;
    }
    weft_text_append(&rest, next, (size_t)(source.data + source.size - next));
    weft_status status =
        rest.failed ? weft_out_of_memory() : weft_json_parse(rest.items, rest.count, out);
    weft_text_release(&rest);
    return status;
}

static weft_status read_source(weft_slice source, weft_tokenizer *tokenizer) {
    weft_status status = WEFT_OK;
    json_t *file = NULL;
    json_t *model = NULL;
    json_t *added = NULL;
    source = weft_subslice(source, weft_byte_order_mark(source.data, source.size), source.size);
    WEFT_TRY(weft_utf8_check(source, 1));
    weft_slice model_source = weft_scan_member(source, "model");
    weft_slice vocabulary = weft_scan_member(model_source, "vocab");
    weft_slice merges = weft_scan_member(model_source, "merges");
    WEFT_TRY(parse_around(source, vocabulary, merges, &file));

    WEFT_TRY(weft_json_object(file, "model", WEFT_REQUIRED, &model));
    WEFT_TRY_IN(weft_bpe_check_kind(model), "model");
    WEFT_TRY(weft_normalizer_read(file, &tokenizer->normalizer));
    WEFT_TRY(weft_pretokenizer_read(file, &tokenizer->pretokenizer));
    WEFT_TRY(weft_post_processor_read(file, tokenizer));
    WEFT_TRY(weft_decoding_read(file, tokenizer->pretokenizer.byte_level, &tokenizer->decoding));
    WEFT_TRY_IN(weft_bpe_read(model, vocabulary, merges, &tokenizer->bpe), "model");
    WEFT_TRY(weft_json_array(file, "added_tokens", WEFT_OPTIONAL, &added));
    for (size_t i = 0; i < json_array_size(added); i++)
        WEFT_TRY_IN(read_added_token(json_array_get(added, i), tokenizer), "added_tokens[%zu]", i);
done:
    json_decref(file);
    return status;
}

/* If the fault is one of syntax, a parse of the whole file says best what and where it is. */
static weft_status explain(weft_status status, weft_slice source) {
    if (weft_status_code(status) != WEFT_E_INVALID)
        return status;
    json_t *file = NULL;
    weft_status syntax = weft_json_parse(source.data, source.size, &file);
    json_decref(file);
    return weft_status_first(syntax, status);
}

weft_status weft_tokenizer_load(const char *path, weft_tokenizer **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(path);
    weft_status status = WEFT_OK;
    weft_arena names = {0};
    weft_bytes file = {0};
    weft_tokenizer *tokenizer = NULL;
    struct stat info;
    if (stat(path, &info) == 0 && S_ISDIR(info.st_mode))
        path = weft_arena_format(&names, "%s/tokenizer.json", path);
    WEFT_REQUIRE(path, WEFT_E_MEMORY, "out of memory");
    WEFT_TRY(weft_json_read_text(path, &file));
    WEFT_ALLOC(tokenizer, 1);
    weft_slice source = {file.data, file.size};
    WEFT_TRY_IN(explain(read_source(source, tokenizer), source), "%s", path);
    *out = tokenizer;
    tokenizer = NULL;
done:
    weft_tokenizer_destroy(tokenizer);
    free(file.data);
    weft_arena_release(&names);
    return status;
}

void weft_tokenizer_destroy(weft_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    weft_added_release(&tokenizer->raw_tokens);
    weft_added_release(&tokenizer->normalized_tokens);
    weft_pretokenizer_release(&tokenizer->pretokenizer);
    weft_normalizer_release(&tokenizer->normalizer);
    weft_decoding_release(&tokenizer->decoding);
    weft_bpe_release(&tokenizer->bpe);
    free(tokenizer->before.items);
    free(tokenizer->after.items);
    free(tokenizer);
}
