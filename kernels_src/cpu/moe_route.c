/* Chooses each token's experts. Candidates are compared as integer keys, so that a NaN has a place
 * in the order and an excluded expert lies below -inf. */
#include "kernels_src/cpu/moe_scores.h"

static const int32_t EXCLUDED = INT32_MIN;
/* Below this a score is 0 even in float64, so such experts tie. */
static const float F64_EXP_UNDERFLOW = -745;

static inline ivec pick_key(ivec condition, ivec yes, ivec no) {
    return (condition & yes) | (~condition & no);
}

static inline ivec key_of(vec x) {
    ivec magnitude = (ivec)x & INT32_MAX;
    return pick_key(magnitude > 0x7f800000, INT32_MAX, pick_key(x < 0, -magnitude, magnitude));
}

static inline float value_of(int32_t key) {
    return key < 0 ? -((vec)(ivec)-key)[0] : ((vec)(ivec)key)[0];
}

/* The first of the largest among `count` keys. */
static inline int32_t find_best(const int32_t *keys, int64_t count) {
    ivec best = EXCLUDED, where = 0, at = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    for (int64_t i = 0; i < count; i += LANES, at += CPU_LANES) {
        ivec next;
        __builtin_memcpy_inline(&next, keys + i, sizeof next);
        ivec better = (next > best) & (at < (int32_t)count);
        best = pick_key(better, next, best);
        where = pick_key(better, at, where);
    }
    return __builtin_reduce_min(pick_key(best == __builtin_reduce_max(best), where, INT32_MAX));
}

/* Lists the `top` best in ascending order, and excludes them. */
static inline void take_best(int32_t *keys, int64_t count, int64_t top, int32_t *taken) {
    for (int64_t round = 0; round < top; round++) {
        int32_t best = find_best(keys, count);
        keys[best] = EXCLUDED;
        int64_t at = round;
        for (; at > 0 && taken[at - 1] > best; at--)
            taken[at] = taken[at - 1];
        taken[at] = best;
    }
}

static inline void exclude_groups(const cpu_route_args *args, int32_t *keys, int32_t *copy,
                                  int32_t *merits, int32_t *taken) {
    int64_t size = args->experts / args->groups;
    for (int64_t i = 0; i < cpu_vectors(args->experts); i++)
        ((ivec *)copy)[i] = ((ivec *)keys)[i];
    for (int64_t group = 0; group < args->groups; group++) {
        float merit = 0;
        for (int64_t round = 0; round < args->group_top; round++) {
            int32_t *best = copy + group * size + find_best(copy + group * size, size);
            merit += value_of(*best);
            *best = EXCLUDED;
        }
        merits[group] = key_of(merit)[0];
    }
    take_best(merits, args->groups, args->top_groups, taken);
    for (int64_t group = 0; group < args->groups; group++)
        for (int64_t i = 0; merits[group] != EXCLUDED && i < size; i += LANES)
            store(CPU_F32, keys, group * size + i, min(LANES, size - i), (vec)(ivec)EXCLUDED);
}

static inline void make_keys(const cpu_route_args *args, int64_t token, const vec *scores,
                             float top, ivec *keys) {
    /* A softmax keeps the logits' order, which its f32 values lose once they underflow. */
    bool by_logit = args->score == CPU_SOFTMAX_TOPK && !args->bias && args->groups == 1;
    for (int64_t i = 0; i < args->experts; i += LANES) {
        int64_t count = min(LANES, args->experts - i);
        vec c = scores[i / LANES];
        if (args->bias)
            c += load(CPU_F32, args->bias, i, count);
        if (by_logit) {
            vec logits = load(CONFIG.dtype, args->logits, token * args->experts + i, count);
            c = pick(logits - top < F64_EXP_UNDERFLOW, MINUS_INFINITY, logits) + 0 * c;
        }
        keys[i / LANES] = key_of(c);
    }
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_route_args *args = arguments;
    vec *scores = route_array(args, workspace, 0), *weights = route_array(args, workspace, 1);
    int32_t *keys = (int32_t *)route_array(args, workspace, 2);
    span mine = share_of(args->tokens, task, tasks);
    for (int64_t token = mine.begin; token < mine.end; token++) {
        int32_t *chosen = args->indices + token * args->top_k;
        make_keys(args, token, scores, score_experts(args, token, scores), (ivec *)keys);
        if (args->groups > 1)
            exclude_groups(args, keys, (int32_t *)weights,
                           (int32_t *)route_array(args, workspace, 3),
                           (int32_t *)route_array(args, workspace, 4));
        take_best(keys, args->experts, args->top_k, chosen);
        if (!args->weights)
            continue;
        weigh_chosen(args, scores, chosen, weights);
        for (int64_t t = 0; t < args->top_k; t += LANES)
            store(CPU_F32, args->weights, token * args->top_k + t, min(LANES, args->top_k - t),
                  weights[t / LANES] * args->scale);
    }
}
