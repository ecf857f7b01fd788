/* The repetition penalty. */
#ifndef WEFT_MODELS_GENERATION_PENALTY_H
#define WEFT_MODELS_GENERATION_PENALTY_H

#include "base/array.h"

/* The distinct ids of a row. A zeroed one is empty. */
typedef struct weft_seen_ids {
    uint8_t *bits;
    WEFT_ARRAY(int32_t) ids;
} weft_seen_ids;

weft_status weft_seen_add(weft_seen_ids *seen, int64_t vocabulary, int32_t id);
void weft_seen_release(weft_seen_ids *seen);

/* Multiplies each seen id's logit by `penalty` if it is negative, and divides it otherwise. */
void weft_penalise(const weft_seen_ids *seen, float penalty, float *logits);

#endif
