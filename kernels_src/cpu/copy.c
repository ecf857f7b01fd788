/* Two-dimensional copies of bytes. A task is a run of them, so one long row is shared too. */
#include "kernels_src/cpu/memory.h"

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_copy_args *args = arguments;
    int64_t width = args->row_bytes;
    span bytes = share_of(args->rows * width, task, tasks);
    for (int64_t row = bytes.begin / width; row * width < bytes.end; row++) {
        int64_t begin = max(bytes.begin - row * width, 0);
        int64_t end = min(bytes.end - row * width, width);
        copy_bytes(args->to + row * args->to_pitch + begin,
                   args->from + row * args->from_pitch + begin, end - begin);
    }
}
