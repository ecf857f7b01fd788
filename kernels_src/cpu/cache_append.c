/* `cache_append`. A task owns whole heads, so if a position repeats, the later token wins. */
#include "kernels_src/cpu/paging.h"

extern const cpu_append_config CONFIG;

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_append_args *args = arguments;
    const cpu_paging *paging = &args->paging;
    const int64_t bytes = CONFIG.row_bytes;
    span mine = share_of(args->kv_heads, task, tasks);
    for (int64_t token = 0; token < args->batch * args->queries; token++) {
        int64_t position = paged_position(paging, token);
        if (position < 0)
            continue;
        int64_t row = find_run(paging, token / args->queries, position, 0, args->kv_heads).row;
        for (int64_t head = mine.begin; head < mine.end && row >= 0; head++)
            copy_bytes(args->cache + (row + head * paging->slot_count) * bytes,
                       args->x + (token * args->kv_heads + head) * bytes, bytes);
    }
}
