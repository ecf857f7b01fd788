/* The largest magnitude in each task's tokens. */
#include "kernels_src/cpu/quantise.h"

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_quantise_args *args = arguments;
    span mine = share_of(args->batch * args->tokens, task, tasks);
    vec largest = 0;
    for (int64_t row = mine.begin; row < mine.end; row++) {
        int64_t entry = row / args->tokens, token = row % args->tokens;
        if (is_hidden(args, entry, token))
            continue;
        int64_t start = row_start(args, entry, token);
        for (int64_t at = 0; at < args->row_elements; at += LANES)
            largest = larger(
                largest, absolute(load_shown(args, false, start + at, args->row_elements - at)));
    }
    ((float *)args->y)[task] = max_lane(largest);
}
