/* Elements on the host. Pointers need no alignment, as tensors in mapped files have none. */
#ifndef WEFT_BASE_DTYPE_H
#define WEFT_BASE_DTYPE_H

#include <weft/tensor.h>

static inline bool weft_is_float(weft_dtype dtype) {
    return dtype == WEFT_F32 || dtype == WEFT_F16 || dtype == WEFT_BF16;
}

static inline bool weft_is_fp8(weft_dtype dtype) {
    return dtype == WEFT_F8E4M3 || dtype == WEFT_F8E5M2;
}

/* Of f8e4m3 or f8e5m2. */
static inline double weft_largest_fp8(weft_dtype dtype) {
    return dtype == WEFT_F8E4M3 ? 448 : 57344;
}

static inline bool weft_can_convert(weft_dtype to, weft_dtype from) {
    return to == from || (weft_is_float(to) && weft_is_float(from));
}

/* Element `index` of any dtype. */
double weft_load(weft_dtype dtype, const void *data, int64_t index);

/* Row `index` of a matrix that is `width` wide. */
static inline void weft_load_row(double *to, weft_dtype dtype, const void *from, int64_t index,
                                 int64_t width) {
    for (int64_t i = 0; i < width; i++)
        to[i] = weft_load(dtype, from, index * width + i);
}

/* Element `index` of i32, i64 or bool, exactly. */
int64_t weft_load_int(weft_dtype dtype, const void *data, int64_t index);

/* Rounds once, to nearest even. The 8-bit floats saturate. */
void weft_store(weft_dtype dtype, void *data, int64_t index, double value);

/* The value that a float dtype, or an 8-bit one, would hold. */
double weft_round_to(weft_dtype dtype, double value);

/* Copies `count` elements, `from_stride` apart, to consecutive ones. The dtypes are both floats,
 * or equal. */
void weft_convert(weft_dtype to_dtype, void *to, weft_dtype from_dtype, const void *from,
                  int64_t from_stride, int64_t count);

#endif
