#include "models/generation/logits.h"

#include "base/array.h"

#include <math.h>
#include <string.h>

typedef float floats __attribute__((vector_size(16)));
typedef int32_t flags __attribute__((vector_size(16)));
enum { LANES = 4, BLOCK = 32 };

static floats load(const float *from) {
    floats values;
    memcpy(&values, from, sizeof values);
    return values;
}

static bool all_at_most(const float *block, float bar) {
    flags below = {-1, -1, -1, -1};
#pragma GCC unroll 8
    for (int i = 0; i < BLOCK; i += LANES)
        below &= load(block + i) <= bar;
    return below[0] & below[1] & below[2] & below[3];
}

int64_t weft_next_above(const float *values, int64_t start, int64_t count, float bar) {
    if (start < count && !(values[start] <= bar)) /* Where many pass, blocks would only cost. */
        return start;
    while (start + BLOCK <= count && all_at_most(values + start, bar))
        start += BLOCK;
    while (start < count && values[start] <= bar)
        start++;
    return start;
}

int64_t weft_argmax(const float *logits, int64_t count) {
    int64_t winner = 0;
    for (int64_t i = 0; i < count; i = weft_next_above(logits, i + 1, count, logits[winner])) {
        if (isnan(logits[i]))
            return -1;
        winner = i;
    }
    return winner;
}

/* For x <= 0, as 2^n exp(r) with |r| <= ln 2 / 2. What would be subnormal is 0. */
static floats exponential(floats x) {
    const float rounder = 0x1.8p23F; /* Adding it leaves the nearest integer in the low bits. */
    flags is_normal = x >= -87.0F;
    x = (floats)((flags)x & is_normal);
    floats shifted = x * (float)M_LOG2E + rounder, n = shifted - rounder;
    floats r = x - n * 0.693359375F + n * 2.12194440e-4F; /* ln 2 in two parts, the first exact. */
    floats series = r * (1.0F / 720) + 1.0F / 120;
    series = ((((series * r + 1.0F / 24) * r + 1.0F / 6) * r + 0.5F) * r + 1) * r + 1;
    floats power = (floats)((((flags)shifted + 127) & 0xFF) << 23);
    return (floats)((flags)(series * power) & is_normal);
}

static double weigh_block(const float *logits, float best, float scale, float *weights) {
    floats sums = {0};
#pragma GCC unroll 8
    for (int i = 0; i < BLOCK; i += LANES) {
        floats values = exponential((load(logits + i) - best) * scale);
        memcpy(weights + i, &values, sizeof values);
        sums += values;
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

double weft_weigh(const float *logits, int64_t count, float best, float scale, float *weights) {
    double total = 0;
    int64_t start = 0;
    for (; start + BLOCK <= count; start += BLOCK)
        total += weigh_block(logits + start, best, scale, weights + start);
    if (start == count)
        return total;
    float rest[BLOCK];
    for (int i = 0; i < BLOCK; i++)
        rest[i] = start + i < count ? logits[start + i] : -INFINITY;
    total += weigh_block(rest, best, scale, rest);
    memcpy(weights + start, rest, (size_t)(count - start) * sizeof *rest);
    return total;
}
