/* Choosing the next token from one row of logits. */
#ifndef WEFT_MODELS_CHOICE_H
#define WEFT_MODELS_CHOICE_H

#include "base/array.h"

/* The distinct ids of a row, for the repetition penalty. A zeroed one is empty. */
typedef struct weft_seen_ids {
    uint8_t *bits;
    WEFT_ARRAY(int32_t) ids;
} weft_seen_ids;

weft_status weft_seen_add(weft_seen_ids *seen, int64_t vocabulary, int32_t id);
void weft_seen_release(weft_seen_ids *seen);

/* Multiplies each seen id's logit by `penalty` if it is negative, and divides it otherwise. */
void weft_penalise(const weft_seen_ids *seen, float penalty, float *logits);

/* The first of the largest logits, or -1 if any is NaN. */
int64_t weft_argmax(const float *logits, int64_t count);

#endif
