#include "models/generation/penalty.h"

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
