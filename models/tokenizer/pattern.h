/* The regular expressions of tokenizer.json, which are written for Oniguruma, run by PCRE2. */
#ifndef WEFT_MODELS_TOKENIZER_PATTERN_H
#define WEFT_MODELS_TOKENIZER_PATTERN_H

#include "models/tokenizer/unicode.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Refuses what PCRE2 would read differently and cannot be respelled. Free with pcre2_code_free. */
weft_status weft_pattern_compile(const char *regex, pcre2_code **out);

/* A pattern that matches exactly `text`. */
weft_status weft_pattern_literal(const char *text, pcre2_code **out);

/* One thread's state for matching. Releasing a zeroed one is fine. */
typedef struct weft_matcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
} weft_matcher;

/* For subjects of up to `text_size` bytes. */
weft_status weft_matcher_init(weft_matcher *matcher, size_t text_size);
void weft_matcher_release(weft_matcher *matcher);

typedef struct weft_found {
    bool any;
    size_t begin, end;
} weft_found;

/* The first match at or after `from`. `text` must be valid UTF-8. */
weft_status weft_pattern_find(const pcre2_code *pattern, weft_matcher *matcher, weft_slice text,
                              size_t from, weft_found *out);

#endif
