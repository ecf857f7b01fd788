/* One token's routing scores, for the forward and the backward kernel. */
#ifndef WEFT_KERNELS_CPU_MOE_SCORES_H
#define WEFT_KERNELS_CPU_MOE_SCORES_H

#include "kernels_src/cpu/functions.h"
#include "kernels_src/cpu/memory.h"
#include "kernels_src/cpu/moe_args.h"

extern const cpu_moe_config CONFIG;

static inline vec *route_array(const cpu_route_args *args, void *workspace, int64_t index) {
    return (vec *)workspace + index * cpu_route_vectors(args->experts);
}

/* Returns the largest of the `count` values, whose last vector is then filled up with zeros. */
static inline float softmax(vec *x, int64_t count) {
    vec tops = MINUS_INFINITY, totals = 0;
    for (int64_t i = 0; i < cpu_vectors(count); i++) {
        x[i] = pick(first_lanes(count - i * LANES), x[i], MINUS_INFINITY);
        tops = larger(tops, x[i]);
    }
    float top = max_lane(tops);
    for (int64_t i = 0; i < cpu_vectors(count); i++)
        totals += x[i] = exponential(x[i] - softmax_shift(top));
    vec factor = ratio(1, sum_lanes(totals));
    for (int64_t i = 0; i < cpu_vectors(count); i++)
        x[i] *= factor;
    return top;
}

/* Scores all experts. After a softmax, returns the largest logit. */
static inline float score_experts(const cpu_route_args *args, int64_t token, vec *scores) {
    load_row(scores, CONFIG.dtype, args->logits, token * args->experts, args->experts);
    for (int64_t i = 0; args->score == CPU_SIGMOID_TOPK && i < cpu_vectors(args->experts); i++)
        scores[i] = sigmoid(scores[i]);
    return args->score == CPU_SOFTMAX_TOPK ? softmax(scores, args->experts) : 0;
}

/* The weights before scaling, and then zeros. */
static inline void weigh_chosen(const cpu_route_args *args, const vec *scores,
                                const int32_t *chosen, vec *weights) {
    weights[args->top_k / LANES] = 0;
    for (int64_t t = 0; t < args->top_k; t++)
        ((float *)weights)[t] = ((const float *)scores)[chosen[t]];
    if (args->score == CPU_TOPK_SOFTMAX)
        softmax(weights, args->top_k);
    if (!args->normalize)
        return;
    vec totals = 0;
    for (int64_t i = 0; i < cpu_vectors(args->top_k); i++)
        totals += weights[i];
    float divisor = sum_lanes(totals) + 1e-20f;
    for (int64_t i = 0; i < cpu_vectors(args->top_k); i++)
        weights[i] /= divisor;
}

#endif
