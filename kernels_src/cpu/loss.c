/* `cross_entropy`: each token's loss and weight. */
#include "kernels_src/cpu/loss.h"

static float token_loss(const void *logits, int64_t target) {
    float top = top_logit(logits), total = sum_of_exponentials(logits, top, 0);
    return top - load_one(CONFIG.dtype, logits, target) + logarithm(total)[0];
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_loss_args *args = arguments;
    span mine = share_of(args->in.tokens, task, tasks);
    for (int64_t token = mine.begin; token < mine.end; token++) {
        int64_t target = live_target(&args->in, token);
        float weight = 0, loss = 0;
        if (target >= 0) {
            const void *logits = element(CONFIG.dtype, args->in.logits, token * CONFIG.classes);
            weight = class_weight(&args->in, target);
            loss = weight * token_loss(logits, target);
        }
        args->losses[token] = loss;
        if (args->weights)
            args->weights[token] = weight;
    }
}
