#include "models/tokenizer/vocabulary.h"

#include "models/tokenizer/scan.h"

static weft_status set_text(weft_vocabulary *vocabulary, int64_t id, weft_slice token) {
    size_t offset = vocabulary->text_bytes.count;
    weft_append_slice(&vocabulary->text_bytes, token);
    if (vocabulary->text_bytes.failed)
        return weft_out_of_memory();
    while (vocabulary->texts.count <= (size_t)id)
        WEFT_RETURN_IF(WEFT_PUSH(&vocabulary->texts, (weft_token_text){0}));
    vocabulary->texts.items[id] =
        (weft_token_text){.offset = (uint32_t)offset, .size = (uint32_t)token.size};
    return WEFT_OK;
}

static weft_status read_entry(weft_slice key, weft_slice value, weft_text *buffer,
                              weft_vocabulary *vocabulary) {
    int64_t id = -1;
    buffer->count = 0;
    bool is_string = weft_scan_string(key, buffer);
    if (buffer->failed)
        return weft_out_of_memory();
    WEFT_EXPECT(is_string && weft_scan_integer(value, &id) && id >= 0 && id < WEFT_ID_LIMIT,
                WEFT_E_INVALID, "vocab: the id of %.*s must be an integer from 0 to %d",
                (int)key.size, key.data, WEFT_ID_LIMIT - 1);
    weft_slice token = {buffer->items, buffer->count};
    WEFT_RETURN_IF(weft_table_put(&vocabulary->ids, token.data, token.size, id));

    int32_t character = weft_single_character(token);
    if (character >= 0 && character < WEFT_ALPHABET_END)
        vocabulary->alphabet[character] = (int32_t)id;
    return set_text(vocabulary, id, token);
}

weft_status weft_vocabulary_read(weft_slice source, weft_vocabulary *vocabulary) {
    weft_status status = WEFT_OK;
    weft_text buffer = {0};
    for (size_t i = 0; i < WEFT_ALPHABET_END; i++)
        vocabulary->alphabet[i] = -1;
    weft_scan scan = weft_scan_open(source, '{');
    weft_slice key = {0};
    weft_slice value = {0};
    while (weft_scan_next(&scan, &key, &value))
        WEFT_TRY(read_entry(key, value, &buffer, vocabulary));
    WEFT_REQUIRE(!scan.broken, WEFT_E_INVALID, "\"vocab\" must be an object");
done:
    weft_text_release(&buffer);
    return status;
}

weft_status weft_vocabulary_add(weft_vocabulary *vocabulary, weft_slice content, bool special,
                                int32_t *id) {
    *id = weft_token_id(vocabulary, content);
    if (*id < 0)
        *id = (int32_t)weft_table_get(&vocabulary->added_ids, content.data, content.size);
    if (*id < 0) {
        *id = (int32_t)(vocabulary->ids.count + vocabulary->added_ids.count);
        WEFT_RETURN_IF(set_text(vocabulary, *id, content));
        vocabulary->texts.items[*id].added = true;
        WEFT_RETURN_IF(weft_table_put(&vocabulary->added_ids, content.data, content.size, *id));
    }
    vocabulary->texts.items[*id].special = special;
    return WEFT_OK;
}

void weft_vocabulary_release(weft_vocabulary *vocabulary) {
    weft_table_release(&vocabulary->ids);
    weft_table_release(&vocabulary->added_ids);
    free(vocabulary->texts.items);
    weft_text_release(&vocabulary->text_bytes);
}
