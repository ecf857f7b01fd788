/* Finding a sequence among packed rows. */
#ifndef WEFT_KERNELS_CPU_PACKING_H
#define WEFT_KERNELS_CPU_PACKING_H

#include "kernels_src/cpu/memory.h"

static const int64_t NO_SEQUENCE = -1;

/* From a token's index on this rank to its index among all ranks' tokens. */
static inline int64_t global_index(const cpu_share *share, int64_t index) {
    return index + (index < share->count[0] ? share->start[0] : share->start[1] - share->count[0]);
}

static inline int64_t packed_length(const cpu_packed_side *side, int64_t sequence) {
    return (int64_t)side->lengths[sequence + 1] - side->lengths[sequence];
}

static inline bool side_fits(const cpu_packed_side *side, int64_t sequence) {
    int64_t start = side->starts[sequence], limit = side->starts[sequence + 1];
    int64_t length = packed_length(side, sequence);
    return start >= 0 && length >= 0 && length <= side->longest && start + length <= limit &&
           limit <= side->rows;
}

static inline void check_side(const cpu_packing *packing, const cpu_packed_side *side) {
    if (side->lengths[0] != 0 || side->starts[0] != 0)
        raise_fault(packing->fault, 0);
    else
        for (int64_t sequence = packing->sequences - 1; sequence >= 0; sequence--)
            if (!side_fits(side, sequence))
                raise_fault(packing->fault, sequence);
}

/* The sequence that has a row of queries. Padding has none, and nor has one that does not fit. */
static inline int64_t sequence_at(const cpu_packing *packing, bool packed_keys, int64_t row) {
    const cpu_packed_side *side = &packing->queries;
    int64_t found = NO_SEQUENCE, past = packing->sequences;
    while (past - found > 1) {
        int64_t middle = (found + past) / 2;
        if (side->starts[middle] <= row)
            found = middle;
        else
            past = middle;
    }
    bool inside = found != NO_SEQUENCE && row - side->starts[found] < packed_length(side, found) &&
                  side_fits(side, found) && (!packed_keys || side_fits(&packing->keys, found));
    return inside ? found : NO_SEQUENCE;
}

#endif
