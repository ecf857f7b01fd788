#include "models/tokenizer/tokenizer.h"

#include "models/tokenizer/steps.h"

#include <sys/stat.h>
#include <utf8proc.h>

static weft_status read_nfc(void *user, const json_t *step) {
    (void)step;
    ((weft_tokenizer *)user)->normal_form = UTF8PROC_STABLE | UTF8PROC_COMPOSE;
    return WEFT_OK;
}

static const weft_step_kind normalizer_kinds[] = {{"NFC", read_nfc}, {0}};
static const weft_step_section normalizer = {"normalizer", "normalizers", normalizer_kinds};
static const weft_step_kind decoder_kinds[] = {{"ByteLevel", NULL}, {0}};
static const weft_step_section decoder = {"decoder", "decoders", decoder_kinds};

/* Makes the bytes appended to `text_bytes` since `offset` the text of `id`. */
static weft_status set_text(weft_tokenizer *tokenizer, int32_t id, size_t offset) {
    if (tokenizer->text_bytes.failed)
        return weft_out_of_memory();
    while (tokenizer->texts.count <= (size_t)id)
        WEFT_RETURN_IF(WEFT_PUSH(&tokenizer->texts, (weft_token_text){0}));
    tokenizer->texts.items[id] = (weft_token_text){
        .offset = (uint32_t)offset, .size = (uint32_t)(tokenizer->text_bytes.count - offset)};
    return WEFT_OK;
}

/* The ids have been checked. */
static weft_status read_texts(json_t *vocabulary, weft_tokenizer *tokenizer) {
    const char *token;
    const json_t *id;
    json_object_foreach(vocabulary, token, id) {
        size_t offset = tokenizer->text_bytes.count;
        weft_unspell_bytes((weft_slice){token, strlen(token)}, &tokenizer->text_bytes);
        WEFT_RETURN_IF(set_text(tokenizer, (int32_t)json_number_value(id), offset));
    }
    return WEFT_OK;
}

/* As in the `tokenizers` library, the file's "id" has no say: a token keeps the id that it has in
 * the vocabulary, or else takes the next free one. */
static weft_status assign_id(weft_tokenizer *tokenizer, weft_slice content, weft_table *new_ids,
                             int32_t *out) {
    int64_t id = weft_table_get(&tokenizer->bpe.vocabulary, content.data, content.size);
    if (id < 0)
        id = weft_table_get(new_ids, content.data, content.size);
    if (id < 0) {
        id = (int64_t)(tokenizer->bpe.vocabulary.count + new_ids->count);
        size_t offset = tokenizer->text_bytes.count;
        weft_text_append(&tokenizer->text_bytes, content.data, content.size);
        WEFT_RETURN_IF(set_text(tokenizer, (int32_t)id, offset));
        WEFT_RETURN_IF(weft_table_put(new_ids, content.data, content.size, id));
    }
    *out = (int32_t)id;
    return WEFT_OK;
}

static weft_status read_added_token(const json_t *json, weft_table *new_ids,
                                    weft_tokenizer *tokenizer) {
    weft_status status = WEFT_OK;
    char *owned = NULL;
    const char *text = "";
    weft_added_token token = {0};
    bool special = false;
    WEFT_TRY(weft_json_string(json, "content", WEFT_REQUIRED, &text));
    WEFT_TRY(weft_json_bool(json, "special", WEFT_OPTIONAL, &special));
    bool normalized = !special;
    WEFT_TRY(weft_json_bool(json, "normalized", WEFT_OPTIONAL, &normalized));
    WEFT_TRY(weft_json_bool(json, "single_word", WEFT_OPTIONAL, &token.single_word));
    WEFT_TRY(weft_json_bool(json, "lstrip", WEFT_OPTIONAL, &token.lstrip));
    WEFT_TRY(weft_json_bool(json, "rstrip", WEFT_OPTIONAL, &token.rstrip));
    weft_slice content = {text, json_string_length(json_object_get(json, "content"))};
    if (content.size == 0)
        goto done;
    WEFT_TRY(assign_id(tokenizer, content, new_ids, &token.id));
    tokenizer->texts.items[token.id].special = special;
    WEFT_TRY(weft_normalize(content, normalized ? tokenizer->normal_form : 0, &owned, &content));
    WEFT_TRY(weft_added_put(normalized ? &tokenizer->normalized_tokens : &tokenizer->raw_tokens,
                            content, token));
done:
    free(owned);
    return status;
}

static weft_status read_file(const json_t *file, weft_tokenizer *tokenizer) {
    weft_status status = WEFT_OK;
    weft_table new_ids = {0};
    json_t *model = NULL;
    json_t *added = NULL;
    WEFT_TRY(weft_json_object(file, "model", WEFT_REQUIRED, &model));
    WEFT_TRY_IN(weft_bpe_check_kind(model), "model");
    WEFT_TRY(weft_read_steps(file, &normalizer, tokenizer));
    WEFT_TRY(weft_pretokenizer_read(file, &tokenizer->pretokenizer));
    WEFT_TRY(weft_post_processor_read(file, tokenizer));
    WEFT_TRY(weft_read_steps(file, &decoder, tokenizer));
    WEFT_TRY_IN(weft_bpe_read(model, &tokenizer->bpe), "model");
    WEFT_TRY(read_texts(json_object_get(model, "vocab"), tokenizer));
    WEFT_TRY(weft_json_array(file, "added_tokens", WEFT_OPTIONAL, &added));
    for (size_t i = 0; i < json_array_size(added); i++)
        WEFT_TRY_IN(read_added_token(json_array_get(added, i), &new_ids, tokenizer),
                    "added_tokens[%zu]", i);
done:
    weft_table_release(&new_ids);
    return status;
}

weft_status weft_tokenizer_load(const char *path, weft_tokenizer **out) {
    weft_status status = WEFT_OK;
    weft_arena names = {0};
    json_t *file = NULL;
    weft_tokenizer *tokenizer = NULL;
    struct stat info;
    if (stat(path, &info) == 0 && S_ISDIR(info.st_mode))
        path = weft_arena_format(&names, "%s/tokenizer.json", path);
    WEFT_REQUIRE(path, WEFT_E_MEMORY, "out of memory");
    WEFT_TRY(weft_json_read(path, &file));
    WEFT_ALLOC(tokenizer, 1);
    WEFT_TRY_IN(read_file(file, tokenizer), "%s", path);
    *out = tokenizer;
    tokenizer = NULL;
done:
    weft_tokenizer_destroy(tokenizer);
    json_decref(file);
    weft_arena_release(&names);
    return status;
}

void weft_tokenizer_destroy(weft_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    weft_added_release(&tokenizer->raw_tokens);
    weft_added_release(&tokenizer->normalized_tokens);
    weft_pretokenizer_release(&tokenizer->pretokenizer);
    weft_bpe_release(&tokenizer->bpe);
    free(tokenizer->before.items);
    free(tokenizer->after.items);
    free(tokenizer->texts.items);
    weft_text_release(&tokenizer->text_bytes);
    free(tokenizer);
}
