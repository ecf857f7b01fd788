/* A row's statistics. The variance takes a second pass, which does not cancel. */
#ifndef WEFT_KERNELS_CPU_NORM_H
#define WEFT_KERNELS_CPU_NORM_H

#include "kernels_src/cpu/memory.h"

extern const cpu_norm_config CONFIG;

/* 0 unless the norm centres its rows. */
static inline float mean_of(const void *x) {
    if (!CONFIG.centred)
        return 0;
    vec total = 0;
    for (int64_t i = 0; i < CONFIG.width; i += LANES)
        total += load(CONFIG.dtype, x, i, lanes_at(i, CONFIG.width));
    return sum_lanes(total) / (float)CONFIG.width;
}

/* Lanes past the row's end are 0. */
static inline vec deviations_at(const void *x, int64_t at, float mean) {
    int64_t count = lanes_at(at, CONFIG.width);
    return pick(first_lanes(count), load(CONFIG.dtype, x, at, count) - mean, 0);
}

static inline float scale_of(vec squares, float eps) {
    return 1 / __builtin_sqrtf(sum_lanes(squares) / (float)CONFIG.width + eps);
}

#endif
