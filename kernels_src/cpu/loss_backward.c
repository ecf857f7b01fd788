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
        float total = sum_of_exponentials(logits, top_logit(logits), terms);
        float factor =
            args->seeds[token * args->seed_stride] * class_weight(&args->in, target) / total;
        ((float *)terms)[target] -= total;
        for (int64_t i = 0; i < classes; i += LANES)
            store(dtype, args->dlogits, start + i, lanes_at(i, classes), terms[i / LANES] * factor);
    }
}
