#include "kernels_src/cpu/memory.h"

extern const cpu_embedding_config CONFIG;

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_embedding_args *args = arguments;
    const int64_t width = CONFIG.width;
    span mine = share_of(args->tokens, task, tasks);
    for (int64_t token = mine.begin; token < mine.end; token++) {
        int64_t id = load_index(CONFIG.id_dtype, args->ids, token);
        if (id < 0 || id >= args->vocabulary)
            raise_fault(args->fault, id);
        bool held = id >= args->first_row && id < args->first_row + args->rows;
        int64_t start = held ? (id - args->first_row) * width : 0;
        for (int64_t i = 0; i < width; i += LANES) {
            int64_t count = lanes_at(i, width);
            vec row = held ? load(CONFIG.table_dtype, args->table, start + i, count) : 0;
            store(CONFIG.dtype, args->y, token * width + i, count, row);
        }
    }
}
