/* What one rank's classes add to each token's cross entropy. */
#include "kernels_src/cpu/loss.h"

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_class_statistics_args *args = arguments;
    span mine = share_of(args->in.tokens, task, tasks);
    for (int64_t token = mine.begin; token < mine.end; token++) {
        int64_t target = live_target(&args->in, token);
        float top = 0, total = 1, picked = 0, weight = 0;
        if (target >= 0) {
            const void *logits = element(CONFIG.dtype, args->in.logits, token * CONFIG.classes);
            int64_t column = own_column(&args->in, target);
            top = top_logit(logits);
            total = sum_of_exponentials(logits, softmax_shift(top)[0], 0);
            picked = column >= 0 ? load_one(CONFIG.dtype, logits, column) : 0;
            weight = class_weight(&args->in, target);
        }
        args->tops[token] = top;
        args->totals[token] = total;
        if (args->picked)
            args->picked[token] = picked;
        if (args->weights)
            args->weights[token] = weight;
    }
}
