/* Text to token ids and back, as a tokenizer.json prescribes. docs/tokenizer.md lists the steps
 * that weft implements. See also weft.h. */
#ifndef WEFT_TOKENIZER_H
#define WEFT_TOKENIZER_H

#include <weft/status.h>

/* Any number of threads may use one at a time. */
typedef struct weft_tokenizer weft_tokenizer;
/* Turns one sequence's ids into text as they come. It belongs to one thread at a time. */
typedef struct weft_decoder weft_decoder;

/* `path` is a tokenizer.json, or a folder that holds one. A missing file is WEFT_E_NOT_FOUND, and a
 * step that weft does not implement is WEFT_E_UNSUPPORTED. */
WEFT_API weft_status weft_tokenizer_load(const char *path, weft_tokenizer **out);
WEFT_API void weft_tokenizer_destroy(weft_tokenizer *tokenizer);

/* When a text gets the start token, if the tokenizer has one. */
typedef enum weft_start_token {
    WEFT_START_ALWAYS, /* As the `tokenizers` library does. */
    WEFT_START_AUTO,   /* Unless the text begins with it, as a prompt in chat form may. */
    WEFT_START_NEVER,  /* Nor anything else that the tokenizer puts around a text. */
} weft_start_token;

typedef struct weft_encode_options {
    size_t size;
    bool special_as_text; /* A special token's spelling in the text is ordinary characters. */
    /* The text follows other text, as after a prefix cache: it gets neither a start token nor the
     * space that SentencePiece-style tokenizers put in front. */
    bool continues;
    weft_start_token start_token;
} weft_encode_options;

/* `text` is `size` bytes of UTF-8. Free the ids with weft_free. */
WEFT_API weft_status weft_tokenizer_encode(const weft_tokenizer *tokenizer, const char *text,
                                           size_t size, const weft_encode_options *options,
                                           int32_t **ids, size_t *count);

typedef struct weft_decoder_options {
    size_t size;
    bool keep_special;   /* Spell out special tokens instead of dropping them. */
    bool continues;      /* The ids follow other text, such as a prompt: keep a leading space. */
    uint8_t reserved[6]; /* Zero. Without it, a member added later would not change `size`. */
} weft_decoder_options;

/* The tokenizer must outlive the decoder. */
WEFT_API weft_status weft_decoder_create(const weft_tokenizer *tokenizer,
                                         const weft_decoder_options *options, weft_decoder **out);
WEFT_API void weft_decoder_destroy(weft_decoder *decoder);

/* Gives the text that `id` completes, which may be empty and is valid until the next call. It is
 * whole UTF-8: an unfinished character waits, and bytes that can form none become U+FFFD. An id
 * without a token, as in the padding of a model's vocabulary, has no text. */
WEFT_API weft_status weft_decoder_push(weft_decoder *decoder, int32_t id, const char **text,
                                       size_t *size);

/* Ends the sequence, after which the decoder can take another. Gives one U+FFFD or more if a
 * character was left unfinished, else "". */
WEFT_API const char *weft_decoder_finish(weft_decoder *decoder);

#endif
