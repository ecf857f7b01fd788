/* Encoding a file of any length, a block at a time. */
#ifndef WEFT_MODELS_TOKENIZER_BLOCKS_H
#define WEFT_MODELS_TOKENIZER_BLOCKS_H

#include "models/tokenizer/tokenizer.h"

#include <stdio.h>

/* Set the first six members. */
typedef struct weft_block_encoder {
    const weft_tokenizer *tokenizer;
    FILE *stream;
    size_t block_size; /* In bytes, and at least 4. */
    bool special_as_text;
    size_t part_size; /* If 1,024 or more, threads share a block in parts of about this size. */
    int threads;
    WEFT_ARRAY(char) text;          /* The end of what has been given, and then what has not. */
    size_t given_size, given_count; /* Of that end, in bytes and in ids. */
    size_t lines_before;            /* Line ends that came before `text`. */
    bool started, finished;
    weft_id_list ids;
} weft_block_encoder;

/* Gives the next ids, which last until the next call, and sets `finished` with the last ones.
 * Together they are the ids of the whole text, without a start token or a byte-order mark. A block
 * ends before white space that no token spans, and grows until it has such a place. */
weft_status weft_block_encoder_next(weft_block_encoder *encoder, const int32_t **ids,
                                    size_t *count);
void weft_block_encoder_release(weft_block_encoder *encoder);

#endif
