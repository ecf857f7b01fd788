/* Rewriting text before it is cut into words. */
#ifndef WEFT_MODELS_TOKENIZER_NORMALIZER_H
#define WEFT_MODELS_TOKENIZER_NORMALIZER_H

#include "models/tokenizer/steps.h"

typedef struct weft_normalizer_step {
    enum { WEFT_NORMALIZE_NFC, WEFT_NORMALIZE_PREPEND, WEFT_NORMALIZE_REPLACE } kind;
    weft_replacement strings; /* Prepend has only `to`. */
} weft_normalizer_step;

/* A zeroed one changes nothing. */
typedef struct weft_normalizer {
    WEFT_ARRAY(weft_normalizer_step) steps;
    weft_arena strings;
} weft_normalizer;

weft_status weft_normalizer_read(const json_t *file, weft_normalizer *normalizer);
void weft_normalizer_release(weft_normalizer *normalizer);

/* The result is `text` itself or lies in `*owned`, which starts null and which the caller frees.
 * Unless it `prepends`, Prepend steps are left out. */
weft_status weft_normalize(const weft_normalizer *normalizer, weft_slice text, bool prepends,
                           char **owned, weft_slice *out);

#endif
