/* Chooses among the winners of the parts of each query's keys. */
#include "kernels_src/cpu/top_k.h"

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_indexer_merge_args *args = arguments;
    span rows = share_of(args->rows, task, tasks);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        top_list list = empty_list(&args->choice, workspace);
        for (int64_t at = 0; at < args->offered; at += LANES) {
            int64_t slot = row * args->offered + at, count = min(LANES, args->offered - at);
            ivec indices = (ivec)load(CPU_F32, args->indices, slot, count);
            vec scores = load(CPU_F32, args->scores, slot, count);
            offer(&list, &args->choice, rank_of(scores, (indices >= 0) & first_lanes(count)),
                  indices);
        }
        write_winners(&list, &args->choice, row);
    }
}
