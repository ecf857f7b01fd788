/* The logits' gradient, by way of g: that of the logarithms of the chosen experts' scores. */
#include "kernels_src/cpu/moe_scores.h"

/* Returns the sum of g. */
static inline float find_g(const cpu_route_args *args, int64_t token, const vec *weights, vec *g) {
    vec means = 0, totals = 0;
    load_row(g, CPU_F32, args->weights, token * args->top_k, args->top_k);
    for (int64_t i = 0; args->normalize && i < cpu_vectors(args->top_k); i++)
        means += g[i] * weights[i];
    float mean = sum_lanes(means);
    for (int64_t i = 0; i < cpu_vectors(args->top_k); i++)
        totals += g[i] = args->scale * (g[i] - mean) * weights[i];
    return sum_lanes(totals);
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_route_args *args = arguments;
    vec *scores = route_array(args, workspace, 0), *weights = route_array(args, workspace, 1);
    vec *g = route_array(args, workspace, 2), *dx = route_array(args, workspace, 3);
    span mine = share_of(args->tokens, task, tasks);
    for (int64_t token = mine.begin; token < mine.end; token++) {
        const int32_t *chosen = args->indices + token * args->top_k;
        score_experts(args, token, scores);
        weigh_chosen(args, scores, chosen, weights);
        float total = find_g(args, token, weights, g);
        for (int64_t i = 0; args->score == CPU_TOPK_SOFTMAX && i < cpu_vectors(args->top_k); i++)
            g[i] -= weights[i] * total;
        for (int64_t i = 0; i < cpu_vectors(args->experts); i++)
            dx[i] = args->score == CPU_SOFTMAX_TOPK ? -total * scores[i] : 0;
        for (int64_t t = 0; t < args->top_k; t++) {
            float slope = args->score == CPU_SIGMOID_TOPK ? 1 - ((float *)scores)[chosen[t]] : 1;
            ((float *)dx)[chosen[t]] += slope * ((float *)g)[t];
        }
        for (int64_t i = 0; i < args->experts; i += LANES)
            store(CONFIG.dtype, args->dlogits, token * args->experts + i,
                  min(LANES, args->experts - i), dx[i / LANES]);
    }
}
