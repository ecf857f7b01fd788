/* `rms_norm` and `layer_norm`. */
#include "kernels_src/cpu/norm.h"

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_norm_args *args = arguments;
    const int64_t width = CONFIG.width, dtype = CONFIG.dtype;
    span mine = share_of(args->rows, task, tasks);
    for (int64_t row = mine.begin; row < mine.end; row++) {
        const void *x = element(dtype, args->x, row * width);
        float mean = mean_of(x);
        vec squares = 0;
        for (int64_t i = 0; i < width; i += LANES) {
            vec deviations = deviations_at(x, i, mean);
            squares += deviations * deviations;
        }
        float scale = scale_of(squares, args->eps);
        for (int64_t i = 0; i < width; i += LANES) {
            int64_t count = lanes_at(i, width);
            vec weight = load(dtype, args->weight, i, count) + args->weight_offset;
            vec y = (load(dtype, x, i, count) - mean) * scale * weight;
            if (CONFIG.has_bias)
                y += load(dtype, args->bias, i, count);
            store(dtype, args->y, row * width + i, count, y);
        }
    }
}
