/* Rounding to 8 bits by a search of the formats' values, which shares nothing with the library. */
#ifndef WEFT_TESTS_FP8_CODES_H
#define WEFT_TESTS_FP8_CODES_H

#include <weft/tensor.h>

/* The finite value of f8e4m3 or f8e5m2 that is nearest to x. A tie goes to the even code. */
double nearest_code(weft_dtype format, double x);

#endif
