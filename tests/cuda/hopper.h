/* Runs sketches on sm_90: a simulated card of two multiprocessors, or a real one. */
#ifndef WEFT_TESTS_CUDA_HOPPER_H
#define WEFT_TESTS_CUDA_HOPPER_H

#include "tests/cuda/job.h"

typedef struct hopper_row {
    const char *name;
    const char *kernel; /* A part of the names of kernels, */
    const char *graph;
    int launches; /* which must be launched at least this often. */
    int ranks;    /* Above 1, they form a ring. */
    bool is_fp8;  /* The tensor cores must multiply 8-bit operands. */
} hopper_row;

/* Makes the simulated card that one. Null on a real card. */
const gpusim_api *simulate_hopper(void);

/* A cmocka test for a row. */
void runs_on_hopper(void **state);

#endif
