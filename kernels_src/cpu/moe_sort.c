/* A counting sort, as one task: a slot costs a few cycles here, and thousands in the products. */
#include "kernels_src/cpu/memory.h"
#include "kernels_src/cpu/moe_args.h"

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)task, (void)tasks;
    const cpu_sort_args args = *(const cpu_sort_args *)arguments;
    int32_t *next = workspace, total = 0;
    for (int64_t i = 0; i < cpu_vectors(args.experts); i++)
        ((ivec *)next)[i] = 0;
    for (int64_t slot = 0; slot < args.slot_count; slot++) {
        int32_t expert = args.indices[slot];
        if (expert >= 0 && expert < args.experts)
            next[expert]++;
        else if (expert != -1)
            raise_fault(args.fault, expert);
    }
    for (int64_t expert = 0; expert < args.experts; expert++) {
        int32_t count = next[expert];
        if (args.counts)
            args.counts[expert] = count;
        next[expert] = total;
        total += count;
    }
    for (int64_t slot = 0; slot < args.slot_count; slot++) {
        int32_t expert = args.indices[slot];
        bool kept = expert >= 0 && expert < args.experts;
        int32_t row = kept ? next[expert]++ : total++;
        args.rows[slot] = kept ? row : -1;
        args.slots[row] = kept ? (int32_t)slot : -1;
    }
}
