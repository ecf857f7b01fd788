#include "tests/support/fp8_codes.h"

#include <math.h>
#include <stdbool.h>

static double value_of(weft_dtype format, int code) {
    int steps = format == WEFT_F8E4M3 ? 8 : 4, bias = format == WEFT_F8E4M3 ? 7 : 15;
    double fraction = (double)(code % steps) / steps;
    return code < steps ? ldexp(fraction, 1 - bias) : ldexp(1 + fraction, code / steps - bias);
}

double nearest_code(weft_dtype format, double x) {
    int low = 0, high = format == WEFT_F8E4M3 ? 0x7E : 0x7B;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        *(value_of(format, middle) <= fabs(x) ? &low : &high) = middle;
    }
    double border = (value_of(format, low) + value_of(format, high)) / 2;
    bool down = fabs(x) < border || (fabs(x) == border && low % 2 == 0);
    return copysign(value_of(format, down ? low : high), x);
}
