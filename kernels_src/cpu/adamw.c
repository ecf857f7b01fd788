/* One pass over the weights, their moments and their gradient. */
#include "kernels_src/cpu/adamw_args.h"
#include "kernels_src/cpu/memory.h"

extern const cpu_adamw_config CONFIG;

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_adamw_args a = *(const cpu_adamw_args *)arguments;
    const float rate = a.schedule[0], unbias1 = a.schedule[1], unbias2 = a.schedule[2];
    const float norm = __builtin_sqrtf(*a.squared_norm) * a.schedule[3];
    const float scale = a.schedule[3] * __builtin_fminf(1, a.clip_norm / (norm + a.clip_eps));
    span vectors = share_of(cpu_vectors(a.count), task, tasks);
    for (int64_t at = vectors.begin * LANES; at < vectors.end * LANES; at += LANES) {
        int64_t count = min(LANES, a.count - at);
        vec weight = load(CPU_F32, a.state, at, count);
        if (__builtin_isfinite(norm)) {
            vec g = scale * load(CPU_F32, a.gradient, at, count);
            vec mean = load(CPU_F32, a.state, a.count + at, count);
            vec square = load(CPU_F32, a.state, 2 * a.count + at, count);
            mean += a.mean_step * (g - mean);
            square += a.square_step * (g * g - square);
            vec change = mean * unbias1 / (__builtin_elementwise_sqrt(square * unbias2) + a.eps);
            weight -= rate * (a.weight_decay * weight + change);
            store(CPU_F32, a.state, at, count, weight);
            store(CPU_F32, a.state, a.count + at, count, mean);
            store(CPU_F32, a.state, 2 * a.count + at, count, square);
        }
        if (CONFIG.weights_dtype)
            store(CONFIG.weights_dtype, a.weights, at, count, weight);
    }
}
