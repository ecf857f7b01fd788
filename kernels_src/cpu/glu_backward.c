/* The gradient of a gate. graph/ops/glu_backward.h describes the formula. */
#include "kernels_src/cpu/formula.h"
#include "kernels_src/cpu/glu_backward_args.h"
#include "kernels_src/cpu/pairs.h"

extern const cpu_glu_backward_config CONFIG;

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_glu_backward_args *args = arguments;
    const int64_t width = args->width;
    span rows = share_of(args->rows, task, tasks);
    for (int64_t row = rows.begin; row < rows.end; row++)
        for (int64_t pair = 0; pair < width; pair += LANES) {
            int64_t count = lanes_at(pair, width);
            pair_place at = place_pairs(CONFIG.interleaved, 2 * row * width, width, pair, count);
            vec gate, up, dgate, dup, dy = load(CONFIG.dtype, args->dy, row * width + pair, count);
            load_pairs(CONFIG.dtype, args->x, at, &gate, &up);
            weft_formula(&dgate, (vec[]){gate, up, dy, (vec)0.0f, (vec)MINUS_INFINITY});
            weft_formula(&dup, (vec[]){gate, up, dy, (vec)MINUS_INFINITY, (vec)0.0f});
            store_pairs(CONFIG.dtype, args->dx, at, dgate, dup);
        }
}
