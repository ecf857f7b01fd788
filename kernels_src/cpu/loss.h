/* What `cross_entropy`, its gradient and `class_statistics` share. */
#ifndef WEFT_KERNELS_CPU_LOSS_H
#define WEFT_KERNELS_CPU_LOSS_H

#include "kernels_src/cpu/functions.h"
#include "kernels_src/cpu/memory.h"

extern const cpu_loss_config CONFIG;

/* Summing in blocks keeps a large vocabulary's small terms from being rounded away. */
static const int64_t SUM_BLOCK = 1024;

/* The token's class, or -1 unless it is live. */
static inline int64_t live_target(const cpu_loss_inputs *in, int64_t token) {
    int64_t target = load_index(CONFIG.target_dtype, in->targets, token);
    if (target == in->ignore_index || (in->mask && !in->mask[token]))
        return -1;
    if (target >= 0 && target < in->vocabulary)
        return target;
    raise_fault(in->fault, target);
    return -1;
}

static inline float class_weight(const cpu_loss_inputs *in, int64_t target) {
    return in->class_weights ? in->class_weights[target] : 1;
}

/* Where a live target lies in its row, or -1 if another rank has it. */
static inline int64_t own_column(const cpu_loss_inputs *in, int64_t target) {
    int64_t column = target - in->first_class;
    return column >= 0 && column < CONFIG.classes ? column : -1;
}

static inline vec logits_at(const void *logits, int64_t at) {
    int64_t count = lanes_at(at, CONFIG.classes);
    return pick(first_lanes(count), load(CONFIG.dtype, logits, at, count), MINUS_INFINITY);
}

static inline float top_logit(const void *logits) {
    vec tops = MINUS_INFINITY;
    for (int64_t i = 0; i < CONFIG.classes; i += LANES)
        tops = larger(tops, logits_at(logits, i));
    return max_lane(tops);
}

/* The sum of exp(logit - top). Unless `terms` is null, it receives them. */
static inline float sum_of_exponentials(const void *logits, float top, vec *terms) {
    vec totals = 0;
    for (int64_t start = 0; start < CONFIG.classes; start += SUM_BLOCK) {
        vec block = 0;
        for (int64_t i = start; i < min(start + SUM_BLOCK, CONFIG.classes); i += LANES) {
            vec term = exponential(logits_at(logits, i) - top);
            block += term;
            if (terms)
                terms[i / LANES] = term;
        }
        totals += block;
    }
    return sum_lanes(totals);
}

#endif
