/* The sum or mean of the tokens' losses. It is one task, so the order never changes. */
#include "kernels_src/cpu/memory.h"

static double total_of(const float *values, int64_t count) {
    dvec lanes = 0;
    for (int64_t i = 0; i < count; i += LANES)
        lanes += __builtin_convertvector(load(CPU_F32, values, i, min(LANES, count - i)), dvec);
    double total = 0;
    UNROLL (i, CPU_LANES)
        total += lanes[i];
    return total;
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)task, (void)tasks, (void)workspace;
    const cpu_loss_total_args *args = arguments;
    double loss = total_of(args->losses, args->tokens);
    double weight = total_of(args->weights, args->tokens);
    if (args->mean)
        loss = weight == 0 ? 0 : loss / weight;
    *args->loss = (float)loss;
    if (args->weight)
        *args->weight = (float)weight;
}
