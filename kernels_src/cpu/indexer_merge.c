/* Chooses among the winners of the parts of each query's keys. */
#include "kernels_src/cpu/top_k.h"

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_indexer_merge_args *args = arguments;
    span rows = share_of(args->rows, task, tasks);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        top_list list = empty_list(&args->choice, workspace);
        int64_t first = row * args->offered;
        offer_winners(&list, &args->choice, args->indices + first, args->scores + first,
                      args->offered);
        write_winners(&list, &args->choice, row);
    }
}
