/* Drawing a token from one row of logits, in time linear in the vocabulary: nothing is sorted. */
#ifndef WEFT_MODELS_GENERATION_SAMPLER_H
#define WEFT_MODELS_GENERATION_SAMPLER_H

#include <weft/generate.h>

typedef struct weft_sampler weft_sampler;

/* Refuses settings outside their limits. */
weft_status weft_check_sampling(const weft_sampling *sampling);

weft_status weft_sampler_create(const weft_sampling *sampling, int64_t vocabulary,
                                weft_sampler **out);
void weft_sampler_destroy(weft_sampler *sampler);

/* Lays the kept tokens out in order of id, and gives the one at `uniform`, which is in [0, 1).
 * `best` is the logits' argmax. */
int32_t weft_sample(weft_sampler *sampler, const float *logits, int32_t best, double uniform);

/* A number in [0, 1) that depends on nothing but the arguments. */
double weft_uniform_at(uint64_t seed, uint64_t stream, uint64_t history);

#endif
