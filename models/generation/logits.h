/* Vector passes over one row of logits, which may be 200,000 long. */
#ifndef WEFT_MODELS_GENERATION_LOGITS_H
#define WEFT_MODELS_GENERATION_LOGITS_H

#include <stdint.h>

/* The first index from `start` whose value is above `bar` or NaN, or else `count`. */
int64_t weft_next_above(const float *values, int64_t start, int64_t count, float bar);

/* The first of the largest logits, or -1 if any is NaN. */
int64_t weft_argmax(const float *logits, int64_t count);

/* Sets each weight to exp((logit - best) * scale), and returns their sum. None may exceed `best`.
 */
double weft_weigh(const float *logits, int64_t count, float best, float scale, float *weights);

#endif
