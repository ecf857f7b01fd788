/* The arguments of `grouped` and `grouped_combine`, whose config is a cpu_linear_config. */
#ifndef WEFT_KERNELS_CPU_GROUPED_ARGS_H
#define WEFT_KERNELS_CPU_GROUPED_ARGS_H

#include "kernels_src/cpu/args.h"

/* A task combines at most this many tokens at a time. */
enum { CPU_COMBINED_TOKENS = 4096 };

/* The most of one group's gathered rows that a thread copies to its workspace. */
enum { CPU_STAGED_FLOATS = 1 << 18 };

typedef struct cpu_grouped_args {
    cpu_linear_args first; /* The first group's product, but for its rows. */
    const int32_t *counts;
    cpu_fault *fault;
    int64_t rows, w_group_rows;
    int64_t counted_groups, first_group, clears_spare_rows;

    int64_t tokens;                     /* The rest is for `grouped_combine`. */
    int64_t sums_offset, sums_capacity; /* In the workspace: from this byte on, so many floats. */
    int64_t wide_tasks, narrow_columns; /* The tasks after the wide ones share the last columns. */
} cpu_grouped_args;

#endif
