/* What one core can do at best. limits.py builds this for the host and runs it on each thread. */
#include <stdint.h>

#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 12 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#else
enum { LANES = 4, CHAINS = 12 };
#endif

typedef float vec __attribute__((vector_size(LANES * sizeof(float))));

double multiply(int64_t steps, float *result);
double stream(const vec *data, int64_t bytes, int streams, float *result);

/* Returns its flops. */
double multiply(int64_t steps, float *result) {
    vec sums[CHAINS], factor = (vec){0} + *result;
    for (int chain = 0; chain < CHAINS; chain++)
        sums[chain] = factor + (float)chain;
    for (int64_t step = 0; step < steps; step++)
#pragma GCC unroll 12
        for (int chain = 0; chain < CHAINS; chain++)
            sums[chain] = sums[chain] * factor + factor;
    for (int chain = 0; chain < CHAINS; chain++)
        *result += sums[chain][0];
    return 2.0 * LANES * CHAINS * (double)steps;
}

/* Reads runs of the data side by side, and returns their bytes. */
double stream(const vec *data, int64_t bytes, int streams, float *result) {
    enum { LINE = 64 / sizeof(vec), AHEAD = 512 / sizeof(vec) };
    int64_t run = bytes / (int64_t)sizeof(vec) / streams / LINE * LINE - AHEAD;
    vec sum = {0};
    for (int64_t at = 0; at < run; at += LINE)
        for (const vec *line = data + at; line < data + streams * run; line += run) {
            __builtin_prefetch(line + AHEAD, 0, 2);
            sum += *line; /* The rest of the line comes with it. */
        }
    *result = sum[0];
    return (double)(run * streams) * sizeof(vec);
}
