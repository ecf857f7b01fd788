/* Finding the products' inner loops in LLVM's commented assembly, for x86-64 or AArch64. */
#ifndef WEFT_TESTS_CPU_CROSS_LOOPS_H
#define WEFT_TESTS_CPU_CROSS_LOOPS_H

#include <stddef.h>

/* The counts are of instructions on vectors, outside any loops within this one. */
typedef struct assembly_loop {
    long header; /* The number of its first block: 7 for .LBB0_7. */
    int multiply_adds, additions, comparisons;
    int spills; /* And reloads. */
} assembly_loop;

enum { MOST_LOOPS = 1024 };

/* Gives the innermost of the loops that multiply and add vectors, and returns their number. Two
 * kinds are not products: those that compare floats, as the polynomials of exp and the like do,
 * and those that mostly add, which sum the lanes of finished products. */
size_t find_product_loops(const char *assembly, assembly_loop out[MOST_LOOPS]);

#endif
