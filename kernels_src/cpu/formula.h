/* Generated formulas. The compiler writes weft_formula as one call per term to the steps below. */
#ifndef WEFT_KERNELS_CPU_FORMULA_H
#define WEFT_KERNELS_CPU_FORMULA_H

#include "kernels_src/cpu/functions.h"
#include "kernels_src/cpu/memory.h"

void weft_formula(vec *result, const vec *operands);

/* Steps take pointers, because each architecture passes wide vectors in its own way. */
#define FORMULA_STEP(name, value)                                          \
    void weft_step_##name(vec *out, const vec *first, const vec *second) { \
        __attribute__((unused)) vec a = *first, b = *second;               \
        *out = (value);                                                    \
    }

FORMULA_STEP(copy, a)
FORMULA_STEP(add, a + b)
FORMULA_STEP(sub, a - b)
FORMULA_STEP(mul, (a * b))
FORMULA_STEP(ratio, ratio(a, b))
FORMULA_STEP(less, pick(a < b, 1, 0))
FORMULA_STEP(mask, pick(b == MINUS_INFINITY, 0, a))
FORMULA_STEP(min, smaller(a, b))
FORMULA_STEP(max, larger(a, b))
FORMULA_STEP(sigmoid, sigmoid(a))
FORMULA_STEP(exp, exponential(a))
FORMULA_STEP(log, logarithm(a))
FORMULA_STEP(erf, error_function(a))
FORMULA_STEP(round_f16, widen(CPU_F16, narrow(CPU_F16, a)))
FORMULA_STEP(round_bf16, widen(CPU_BF16, narrow(CPU_BF16, a)))

#endif
