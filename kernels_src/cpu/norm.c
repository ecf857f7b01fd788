/* `rms_norm` and `layer_norm`. The variance takes a second pass, which does not cancel. */
#include "kernels_src/cpu/memory.h"

extern const cpu_norm_config CONFIG;

static float mean_of(const void *x) {
    vec total = 0;
    for (int64_t i = 0; i < CONFIG.width; i += LANES)
        total += load(CONFIG.dtype, x, i, lanes_at(i, CONFIG.width));
    return sum_lanes(total) / (float)CONFIG.width;
}

static float variance_of(const void *x, float mean) {
    vec total = 0;
    for (int64_t i = 0; i < CONFIG.width; i += LANES) {
        int64_t count = lanes_at(i, CONFIG.width);
        vec deviation = pick(first_lanes(count), load(CONFIG.dtype, x, i, count) - mean, 0);
        total += deviation * deviation;
    }
    return sum_lanes(total) / (float)CONFIG.width;
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_norm_args *args = arguments;
    const int64_t width = CONFIG.width, dtype = CONFIG.dtype;
    span mine = share_of(args->rows, task, tasks);
    for (int64_t row = mine.begin; row < mine.end; row++) {
        const void *x = element(dtype, args->x, row * width);
        float mean = CONFIG.centred ? mean_of(x) : 0;
        float scale = 1 / __builtin_sqrtf(variance_of(x, mean) + args->eps);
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
