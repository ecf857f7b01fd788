/* Compiling and running one CPU kernel without a graph. */
#ifndef WEFT_TESTS_CPU_DIRECT_H
#define WEFT_TESTS_CPU_DIRECT_H

#include "codegen/llvm/lower.h"
#include "tests/support/testing.h"

/* The targets that this build can compile for; ends with null. */
extern const char *const all_targets[];

/* Compiles the launch's kernel, config and formula. */
weft_status compile_kernel(const char *target, const weft_cpu_launch *launch, bool broken,
                           weft_bytes *image);

/* Runs it on two threads. The pointers in its arguments are used as they are. */
void run_kernel(const char *target, const weft_cpu_launch *launch);

#endif
