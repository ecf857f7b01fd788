/* Added tokens, which are found in the text before it is cut into words. */
#ifndef WEFT_MODELS_TOKENIZER_ADDED_H
#define WEFT_MODELS_TOKENIZER_ADDED_H

#include "base/table.h"
#include "models/tokenizer/unicode.h"

typedef struct weft_added_token {
    int32_t id;
    bool special;
    bool single_word;    /* It does not count next to a letter or digit. */
    bool lstrip, rstrip; /* It swallows the white space on that side. */
} weft_added_token;

/* A zeroed set is empty. */
typedef struct weft_added_set {
    WEFT_ARRAY(weft_added_token) tokens;
    weft_table by_content;
    WEFT_ARRAY(size_t) sizes; /* Of the contents: distinct, and longest first. */
    bool first_bytes[256];
} weft_added_set;

/* `content` is not empty. */
weft_status weft_added_put(weft_added_set *set, weft_slice content, weft_added_token token);
void weft_added_release(weft_added_set *set);

/* A search through one text. Set the first three members. */
typedef struct weft_added_scan {
    const weft_added_set *set;
    weft_slice text;
    bool skips_special;
    size_t searched, consumed;
} weft_added_scan;

/* Gives the plain text before the next token, and returns that token's id. After the last token it
 * gives the rest of the text, and returns -1. The leftmost token wins, then the longest. */
int32_t weft_added_next(weft_added_scan *scan, weft_slice *before);

#endif
