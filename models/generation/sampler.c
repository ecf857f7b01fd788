#include "models/generation/sampler.h"

#include "base/array.h"
#include "base/random.h"
#include "models/generation/logits.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

/* Weights are summed in stretches of this many, so that a draw can skip whole ones. */
enum { STRETCH = 256 };

typedef struct candidate {
    float logit, weight;
    int32_t id;
} candidate;

struct weft_sampler {
    int64_t vocabulary, top_k; /* top_k is 0 if it cuts nothing. */
    double top_p;
    float scale;
    candidate *candidates, *scratch; /* Candidates are always in order of id. */
    int64_t count, capacity;
    float *weights;
    double *stretch_sums;
};

weft_status weft_check_sampling(const weft_sampling *sampling) {
    WEFT_EXPECT(sampling->temperature > 0 && isfinite(sampling->temperature), WEFT_E_RANGE,
                "temperature must be finite and above 0, not %g", sampling->temperature);
    WEFT_EXPECT(sampling->top_k >= 0, WEFT_E_RANGE, "top_k must be 0 or more, not %" PRId64,
                sampling->top_k);
    WEFT_EXPECT(sampling->top_p > 0 && sampling->top_p <= 1, WEFT_E_RANGE,
                "top_p must be above 0 and at most 1, not %g", sampling->top_p);
    WEFT_EXPECT(sampling->repetition_penalty >= FLT_MIN && sampling->repetition_penalty <= FLT_MAX,
                WEFT_E_RANGE, "repetition_penalty must be finite and above 0, not %g",
                sampling->repetition_penalty);
    return WEFT_OK;
}

weft_status weft_sampler_create(const weft_sampling *sampling, int64_t vocabulary,
                                weft_sampler **out) {
    weft_status status = WEFT_OK;
    weft_sampler *s = NULL;
    WEFT_ALLOC(s, 1);
    s->vocabulary = vocabulary;
    s->top_k = sampling->top_k < vocabulary ? sampling->top_k : 0;
    s->top_p = sampling->top_p;
    s->scale = (float)fmax(FLT_MIN, fmin(1 / sampling->temperature, FLT_MAX));
    s->capacity = s->top_k ? weft_min(4 * s->top_k, vocabulary) : vocabulary;
    WEFT_ALLOC(s->candidates, (size_t)s->capacity);
    WEFT_ALLOC(s->scratch, (size_t)s->capacity);
    WEFT_ALLOC(s->weights, (size_t)vocabulary);
    WEFT_ALLOC(s->stretch_sums, (size_t)weft_ceil_div(vocabulary, STRETCH));
    *out = s;
    s = NULL;
done:
    weft_sampler_destroy(s);
    return status;
}

void weft_sampler_destroy(weft_sampler *sampler) {
    if (!sampler)
        return;
    free(sampler->candidates);
    free(sampler->scratch);
    free(sampler->weights);
    free(sampler->stretch_sums);
    free(sampler);
}

/* Without branches, which would be mispredicted half the time. */
static int precedes(candidate a, candidate b) {
    return (a.logit > b.logit) | ((a.logit == b.logit) & (a.id < b.id));
}

/* The last candidate, best first, whose predecessors weigh at most `limit`: a quickselect. */
static candidate last_within(weft_sampler *s, double limit) {
    const candidate *from = s->candidates;
    candidate last = from[0];
    uint64_t pivots = 0;
    for (int64_t count = s->count; count > 0 && limit >= 0; from = s->scratch) {
        candidate pivot = from[weft_random_bits(&pivots) % (uint64_t)count];
        double ahead = 0;
        for (int64_t i = 0; i < count; i++)
            ahead += (float)precedes(from[i], pivot) * from[i].weight;
        int is_out = ahead > limit;
        if (!is_out) {
            last = pivot;
            limit -= ahead + pivot.weight;
        }
        int64_t open = 0;
        for (int64_t i = 0; i < count; i++) {
            candidate next = from[i];
            s->scratch[open] = next;
            open += (precedes(next, pivot) == is_out) & (next.id != pivot.id);
        }
        count = open;
    }
    return last;
}

/* Keeps the candidates whose predecessors weigh at most `limit`, and gives the last of them. */
static candidate cut(weft_sampler *s, double limit) {
    candidate last = last_within(s, limit);
    int64_t kept = 0;
    for (int64_t i = 0; i < s->count; i++) {
        candidate next = s->candidates[i];
        s->candidates[kept] = next;
        kept += !precedes(last, next);
    }
    s->count = kept;
    return last;
}

/* With weights of 1, a cut counts. Each raises the bar, so that most logits are passed over. */
static void gather_top_k(weft_sampler *s, const float *logits) {
    float bar = -INFINITY;
    s->count = 0;
    for (int64_t i = 0; (i = weft_next_above(logits, i, s->vocabulary, bar)) < s->vocabulary; i++) {
        s->candidates[s->count++] = (candidate){logits[i], 1, (int32_t)i};
        if (s->count == s->capacity)
            bar = cut(s, (double)s->top_k - 1).logit;
    }
    cut(s, (double)s->top_k - 1);
}

static double weigh_candidates(weft_sampler *s, float best) {
    for (int64_t i = 0; i < s->count; i++)
        s->weights[i] = s->candidates[i].logit;
    double total = weft_weigh(s->weights, s->count, best, s->scale, s->weights);
    for (int64_t i = 0; i < s->count; i++)
        s->candidates[i].weight = s->weights[i];
    return total;
}

static double weigh_vocabulary(weft_sampler *s, const float *logits, float best) {
    double total = 0;
    for (int64_t start = 0; start < s->vocabulary; start += STRETCH) {
        s->stretch_sums[start / STRETCH] =
            weft_weigh(logits + start, weft_min(STRETCH, s->vocabulary - start), best, s->scale,
                       s->weights + start);
        total += s->stretch_sums[start / STRETCH];
    }
    return total;
}

/* A kept token and those after it weigh at least 1 - top_p of the total, and it is the heaviest
 * of them. That rules out most of a vocabulary at once. */
static void gather_likely(weft_sampler *s, const float *logits, double total) {
    float bar = (float)(0.99 * (1 - s->top_p) * total / (double)s->vocabulary);
    s->count = 0;
    for (int64_t i = 0; (i = weft_next_above(s->weights, i, s->vocabulary, bar)) < s->vocabulary;
         i++)
        s->candidates[s->count++] = (candidate){logits[i], s->weights[i], (int32_t)i};
}

/* In both draws, what rounding leaves over goes to the best token. */
static int32_t draw_candidate(const weft_sampler *s, double uniform, int32_t best) {
    double total = 0;
    for (int64_t i = 0; i < s->count; i++)
        total += s->candidates[i].weight;
    double left = uniform * total;
    for (int64_t i = 0; i < s->count; i++)
        if ((left -= s->candidates[i].weight) < 0)
            return s->candidates[i].id;
    return best;
}

static int32_t draw_from_vocabulary(const weft_sampler *s, double left, int32_t best) {
    int64_t i = 0;
    for (; i < s->vocabulary && left >= s->stretch_sums[i / STRETCH]; i += STRETCH)
        left -= s->stretch_sums[i / STRETCH];
    for (; i < s->vocabulary; i++)
        if ((left -= s->weights[i]) < 0)
            return (int32_t)i;
    return best;
}

int32_t weft_sample(weft_sampler *sampler, const float *logits, int32_t best, double uniform) {
    if (isinf(logits[best]))
        return best;
    double total;
    if (sampler->top_k) {
        gather_top_k(sampler, logits);
        total = weigh_candidates(sampler, logits[best]);
    } else {
        total = weigh_vocabulary(sampler, logits, logits[best]);
        if (sampler->top_p == 1)
            return draw_from_vocabulary(sampler, uniform * total, best);
        gather_likely(sampler, logits, total);
    }
    if (sampler->top_p < 1)
        cut(sampler, sampler->top_p * total);
    return draw_candidate(sampler, uniform, best);
}

double weft_uniform_at(uint64_t seed, uint64_t stream, uint64_t history) {
    uint64_t state = weft_random_bits(&seed) ^ stream;
    state = weft_random_bits(&state) ^ history;
    return (double)(weft_random_bits(&state) >> 11) * 0x1p-53;
}
