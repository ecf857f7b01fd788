/* A loaded tokenizer.json. Nothing in it changes after loading. */
#ifndef WEFT_MODELS_TOKENIZER_TOKENIZER_H
#define WEFT_MODELS_TOKENIZER_TOKENIZER_H

#include "models/tokenizer/added.h"
#include "models/tokenizer/bpe.h"
#include "models/tokenizer/decoding.h"
#include "models/tokenizer/normalizer.h"
#include "models/tokenizer/pretokenizer.h"

#include <weft/tokenizer.h>

/* The members are in the order in which text passes through them. */
struct weft_tokenizer {
    weft_added_set raw_tokens;
    weft_normalizer normalizer;
    weft_added_set normalized_tokens;
    weft_pretokenizer pretokenizer;
    weft_bpe bpe;
    weft_id_list before, after; /* What the post-processor puts around a text. */
    weft_decoding decoding;
};

/* Fills in `before` and `after`. */
weft_status weft_post_processor_read(const json_t *file, weft_tokenizer *tokenizer);

#endif
