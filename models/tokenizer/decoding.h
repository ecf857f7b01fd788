/* The "decoder" section, in the one order that can run token by token: Replace and Metaspace, then
 * ByteFallback or ByteLevel, then Fuse, then Strip. */
#ifndef WEFT_MODELS_TOKENIZER_DECODING_H
#define WEFT_MODELS_TOKENIZER_DECODING_H

#include "models/tokenizer/steps.h"

typedef struct weft_token_rewrite {
    weft_replacement strings;
    bool drops_in_first; /* In a text's first token the matches vanish, as Metaspace has it. */
} weft_token_rewrite;

typedef struct weft_decoding {
    WEFT_ARRAY(weft_token_rewrite) rewrites;
    enum { WEFT_BYTES_NONE, WEFT_BYTES_FALLBACK, WEFT_BYTES_SPELLED } bytes;
    bool fused;          /* The steps so far have made the tokens one text. */
    weft_slice stripped; /* A character of which the text's start loses up to `strip_count`. */
    int64_t strip_count;
    weft_arena strings;
} weft_decoding;

/* `byte_level` says that the pre-tokenizer spells bytes, which makes the section optional. */
weft_status weft_decoding_read(const json_t *file, bool byte_level, weft_decoding *decoding);
void weft_decoding_release(weft_decoding *decoding);

#endif
