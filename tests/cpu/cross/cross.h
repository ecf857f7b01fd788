/* Compiling kernels for any machine in the table, whatever the host. */
#ifndef WEFT_TESTS_CPU_CROSS_CROSS_H
#define WEFT_TESTS_CPU_CROSS_CROSS_H

#include "codegen/llvm/jit.h"

/* The job for a recipe, with the bitcode of the machine's architecture. */
weft_jit_job cross_job(const weft_machine *machine, const weft_recipe *recipe);

#endif
