/* `cross_entropy`: each token's loss and weight. */
#include "kernels_src/cpu/functions.h"
#include "kernels_src/cpu/memory.h"

extern const cpu_loss_config CONFIG;

/* Summing in blocks keeps a large vocabulary's small terms from being rounded away. */
static const int64_t SUM_BLOCK = 1024;

static vec logits_at(const void *logits, int64_t at) {
    int64_t count = lanes_at(at, CONFIG.classes);
    return pick(first_lanes(count), load(CONFIG.dtype, logits, at, count), MINUS_INFINITY);
}

static float token_loss(const void *logits, int64_t target) {
    vec tops = MINUS_INFINITY, totals = 0;
    for (int64_t i = 0; i < CONFIG.classes; i += LANES)
        tops = larger(tops, logits_at(logits, i));
    float top = max_lane(tops);
    for (int64_t start = 0; start < CONFIG.classes; start += SUM_BLOCK) {
        vec block = 0;
        for (int64_t i = start; i < min(start + SUM_BLOCK, CONFIG.classes); i += LANES)
            block += exponential(logits_at(logits, i) - top);
        totals += block;
    }
    return top - load_one(CONFIG.dtype, logits, target) + logarithm(sum_lanes(totals))[0];
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_loss_args *args = arguments;
    span mine = share_of(args->tokens, task, tasks);
    for (int64_t token = mine.begin; token < mine.end; token++) {
        int64_t target = load_index(CONFIG.target_dtype, args->targets, token);
        bool live = target != args->ignore_index && (!args->mask || args->mask[token]);
        float weight = 0, loss = 0;
        if (live && (target < 0 || target >= CONFIG.classes)) {
            raise_fault(args->fault, target);
        } else if (live) {
            const void *logits = element(CONFIG.dtype, args->logits, token * CONFIG.classes);
            weight = args->class_weights ? args->class_weights[target] : 1;
            loss = weight * token_loss(logits, target);
        }
        args->losses[token] = loss;
        if (args->weights)
            args->weights[token] = weight;
    }
}
