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
        int64_t index = args.indices[slot], expert = index - args.first_expert;
        if (expert >= 0 && expert < args.experts)
            next[expert]++;
        else if (index < -1 || index >= args.all_experts)
            raise_fault(args.fault, index);
    }
    for (int64_t expert = 0; expert < args.experts; expert++) {
        int32_t count = next[expert];
        if (args.counts)
            args.counts[expert] = count;
        next[expert] = total;
        total += count;
    }
    for (int64_t slot = 0; slot < args.slot_count; slot++) {
        int64_t expert = args.indices[slot] - args.first_expert;
        int32_t row = expert >= 0 && expert < args.experts ? next[expert]++ : -1;
        args.rows[slot] = row;
        if (row >= 0)
            args.slots[row] = (int32_t)slot;
    }
    for (int64_t row = total; row < args.row_count; row++)
        args.slots[row] = -1;
}
