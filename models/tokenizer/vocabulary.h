/* Tokens and their ids, in both directions. */
#ifndef WEFT_MODELS_TOKENIZER_VOCABULARY_H
#define WEFT_MODELS_TOKENIZER_VOCABULARY_H

#include "base/table.h"
#include "models/tokenizer/byte_spelling.h"

/* Far above any real vocabulary, and small enough to index an array by. */
#define WEFT_ID_LIMIT (1 << 24)

typedef WEFT_ARRAY(int32_t) weft_id_list;

/* Where in `text_bytes` lies an id's token. */
typedef struct weft_token_text {
    uint32_t offset, size;
    bool special;
    bool normalized; /* An added token that is found, and decoded, in its normalized form. */
    bool added;      /* The model lacks it, so it is not spelled in the byte alphabet. */
} weft_token_text;

/* A zeroed one is empty. */
typedef struct weft_vocabulary {
    weft_table ids;                      /* Of the model's tokens. */
    weft_table added_ids;                /* Of the added tokens that the model lacks. */
    int32_t alphabet[WEFT_ALPHABET_END]; /* Ids of single characters, or -1. */
    WEFT_ARRAY(weft_token_text) texts;   /* By id. */
    weft_text text_bytes;
} weft_vocabulary;

/* `source` is the JSON of the model's "vocab". */
weft_status weft_vocabulary_read(weft_slice source, weft_vocabulary *vocabulary);

/* As in the `tokenizers` library, an added token's "id" in the file has no say: it keeps the id
 * that it has in the model, or else takes the next free one. */
weft_status weft_vocabulary_add(weft_vocabulary *vocabulary, weft_slice content, bool special,
                                int32_t *id);

void weft_vocabulary_release(weft_vocabulary *vocabulary);

/* The id of one of the model's tokens, or -1. */
static inline int32_t weft_token_id(const weft_vocabulary *vocabulary, weft_slice token) {
    return (int32_t)weft_table_get(&vocabulary->ids, token.data, token.size);
}

/* The token of an id below `texts.count`. */
static inline weft_slice weft_token_spelling(const weft_vocabulary *vocabulary, int32_t id) {
    const weft_token_text *text = &vocabulary->texts.items[id];
    return (weft_slice){vocabulary->text_bytes.items + text->offset, text->size};
}

#endif
