#include "models/choice.h"

#include <math.h>
#include <string.h>

weft_status weft_seen_add(weft_seen_ids *seen, int64_t vocabulary, int32_t id) {
    if (!seen->bits && !(seen->bits = weft_zeroed((size_t)weft_ceil_div(vocabulary, 8), 1)))
        return weft_out_of_memory();
    uint8_t bit = (uint8_t)(1U << id % 8);
    if (seen->bits[id / 8] & bit)
        return WEFT_OK;
    seen->bits[id / 8] |= bit;
    return WEFT_PUSH(&seen->ids, id);
}

void weft_seen_release(weft_seen_ids *seen) {
    free(seen->bits);
    free(seen->ids.items);
    *seen = (weft_seen_ids){0};
}

void weft_penalise(const weft_seen_ids *seen, float penalty, float *logits) {
    for (size_t i = 0; i < seen->ids.count; i++) {
        float *logit = &logits[seen->ids.items[i]];
        *logit = *logit < 0 ? *logit * penalty : *logit / penalty;
    }
}

typedef float floats __attribute__((vector_size(16)));
typedef int32_t flags __attribute__((vector_size(16)));
enum { LANES = 4, BLOCK = 64 };

/* Whether a block holds a NaN or a value above `best`. Few do, so most need no second look. */
static bool needs_a_look(const float *block, float best) {
    flags all_below = {-1, -1, -1, -1};
#pragma GCC unroll 16
    for (int i = 0; i < BLOCK; i += LANES) {
        floats values;
        memcpy(&values, block + i, sizeof values);
        all_below &= values <= best;
    }
    return !(all_below[0] & all_below[1] & all_below[2] & all_below[3]);
}

int64_t weft_argmax(const float *logits, int64_t count) {
    int64_t winner = 0;
    float best = -INFINITY;
    for (int64_t start = 0; start < count; start += BLOCK) {
        int64_t end = weft_min(start + BLOCK, count);
        if (end - start == BLOCK && !needs_a_look(logits + start, best))
            continue;
        for (int64_t i = start; i < end; i++) {
            if (isnan(logits[i]))
                return -1;
            if (logits[i] > best) {
                best = logits[i];
                winner = i;
            }
        }
    }
    return winner;
}
