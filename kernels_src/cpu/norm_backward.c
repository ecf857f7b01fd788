/* With n the normalised row and g = dy gain: dx = scale (g - n mean(g n) - mean(g) if centred). */
#include "kernels_src/cpu/norm.h"

/* Lanes past the row's end are 0. */
static vec gained_at(const cpu_norm_backward_args *args, const void *dy, int64_t at) {
    int64_t count = lanes_at(at, CONFIG.width);
    vec gain = load(CONFIG.dtype, args->weight, at, count) + args->weight_offset;
    return load(CONFIG.dtype, dy, at, count) * gain;
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_norm_backward_args *args = arguments;
    const int64_t width = CONFIG.width, dtype = CONFIG.dtype;
    span mine = share_of(args->rows, task, tasks);
    for (int64_t row = mine.begin; row < mine.end; row++) {
        const void *x = element(dtype, args->x, row * width);
        const void *dy = element(dtype, args->dy, row * width);
        float mean = mean_of(x);
        vec squares = 0, products = 0, totals = 0;
        for (int64_t i = 0; i < width; i += LANES) {
            vec deviations = deviations_at(x, i, mean), gained = gained_at(args, dy, i);
            squares += deviations * deviations;
            products += gained * deviations;
            totals += gained;
        }
        float scale = scale_of(squares, args->eps);
        float slope = sum_lanes(products) / (float)width * scale * scale;
        float shift = CONFIG.centred ? sum_lanes(totals) / (float)width : 0;
        for (int64_t i = 0; i < width; i += LANES) {
            vec dx = gained_at(args, dy, i) - deviations_at(x, i, mean) * slope - shift;
            store(dtype, args->dx, row * width + i, lanes_at(i, width), dx * scale);
        }
        if (args->scales)
            args->scales[row] = scale;
        if (args->means)
            args->means[row] = mean;
    }
}
