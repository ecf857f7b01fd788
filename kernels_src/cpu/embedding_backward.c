/* A task owns the rows of the table whose low bits are its number, so frequent ids, which tend to
 * be neighbours, are spread out. It adds its tokens in their order. */
#include "kernels_src/cpu/memory.h"

extern const cpu_embedding_config CONFIG;

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_embedding_backward_args *args = arguments;
    const int64_t width = CONFIG.width;
    for (int64_t row = task; row < args->rows; row += tasks)
        for (int64_t i = 0; i < width; i += LANES)
            store(CPU_F32, args->dtable, row * width + i, lanes_at(i, width), 0);
    for (int64_t token = 0; token < args->tokens; token++) {
        int64_t id = load_index(CONFIG.id_dtype, args->ids, token);
        if (id < 0 || id >= args->vocabulary) {
            if (task == 0)
                raise_fault(args->fault, id);
            continue;
        }
        int64_t row = id - args->first_row;
        if (row < 0 || row >= args->rows || (row & (tasks - 1)) != task)
            continue;
        for (int64_t i = 0; i < width; i += LANES) {
            int64_t count = lanes_at(i, width);
            vec total = load(CPU_F32, args->dtable, row * width + i, count) +
                        load(CONFIG.dtype, args->dy, token * width + i, count);
            store(CPU_F32, args->dtable, row * width + i, count, total);
        }
    }
}
