/* dlogits = seed weight (softmax - one hot). The exponentials wait in the workspace. */
#include "kernels_src/cpu/loss.h"

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_loss_backward_args *args = arguments;
    const int64_t classes = CONFIG.classes, dtype = CONFIG.dtype;
    vec *terms = workspace;
    span mine = share_of(args->in.tokens, task, tasks);
    for (int64_t token = mine.begin; token < mine.end; token++) {
        int64_t target = live_target(&args->in, token), start = token * classes;
        if (target < 0) {
            for (int64_t i = 0; i < classes; i += LANES)
                store(dtype, args->dlogits, start + i, lanes_at(i, classes), 0);
            continue;
        }
        const void *logits = element(dtype, args->in.logits, start);
        float top = args->tops ? args->tops[token] : top_logit(logits);
        float total = sum_of_exponentials(logits, top, terms);
        total = args->totals ? args->totals[token] : total;
        float factor =
            args->seeds[token * args->seed_stride] * class_weight(&args->in, target) / total;
        int64_t column = own_column(&args->in, target);
        if (column >= 0)
            ((float *)terms)[column] -= total;
        for (int64_t i = 0; i < classes; i += LANES)
            store(dtype, args->dlogits, start + i, lanes_at(i, classes), terms[i / LANES] * factor);
    }
}
