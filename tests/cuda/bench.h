/* A node that is too large to simulate, of whose launches only the first blocks run. */
#ifndef WEFT_TESTS_CUDA_BENCH_H
#define WEFT_TESTS_CUDA_BENCH_H

#include "runtime/context.h"
#include "tests/cuda/lowered.h"

typedef struct bench {
    lowered node;
    weft_context *context;
    weft_address slots[WEFT_SLOT_COUNT];
    weft_memory memory[WEFT_SLOT_COUNT];
} bench;

/* Leaves the sketch's last node for the caller to enlarge and lower. Skips the test on a real card.
 */
void bench_open(const char *text, bench *out);
void bench_close(bench *b);

/* What is not written holds the simulator's poison, and takes no memory if the tensor is large. */
void bench_reserve(bench *b, int slot, int64_t bytes);

/* Queues a corner of the launch's grid, or of its jobs if its blocks persist. */
void bench_launch(const bench *b, const weft_launch *launch, int width, int height);

#endif
