#include "base/dtype.h"

#include "base/array.h"

#include <math.h>
#include <string.h>

/* DLPack 0.6 has no names for these codes. */
enum { DLPACK_BOOL = 6, DLPACK_E4M3 = 10, DLPACK_E5M2 = 12 };

static const struct {
    const char *name;
    DLDataType dlpack;
} dtypes[] = {
    [WEFT_DTYPE_NONE] = {"none", {0, 0, 0}},     [WEFT_F32] = {"f32", {kDLFloat, 32, 1}},
    [WEFT_F16] = {"f16", {kDLFloat, 16, 1}},     [WEFT_BF16] = {"bf16", {kDLBfloat, 16, 1}},
    [WEFT_I32] = {"i32", {kDLInt, 32, 1}},       [WEFT_I64] = {"i64", {kDLInt, 64, 1}},
    [WEFT_BOOL] = {"bool", {DLPACK_BOOL, 8, 1}}, [WEFT_F8E4M3] = {"f8e4m3", {DLPACK_E4M3, 8, 1}},
    [WEFT_MXFP4] = {"mxfp4", {0, 0, 0}},         [WEFT_FP8_B16] = {"fp8b16", {0, 0, 0}},
    [WEFT_FP8_B32] = {"fp8b32", {0, 0, 0}},      [WEFT_FP8_B64] = {"fp8b64", {0, 0, 0}},
    [WEFT_FP8_B128] = {"fp8b128", {0, 0, 0}},    [WEFT_F8E5M2] = {"f8e5m2", {DLPACK_E5M2, 8, 1}},
};

static size_t entry_of(weft_dtype dtype) {
    return (size_t)dtype < WEFT_COUNT(dtypes) ? (size_t)dtype : WEFT_DTYPE_NONE;
}

const char *weft_dtype_name(weft_dtype dtype) {
    return dtypes[entry_of(dtype)].name;
}

weft_dtype weft_dtype_from_name(const char *name) {
    for (size_t i = 1; name && i < WEFT_COUNT(dtypes); i++)
        if (strcmp(dtypes[i].name, name) == 0)
            return (weft_dtype)i;
    return WEFT_DTYPE_NONE;
}

size_t weft_dtype_size(weft_dtype dtype) {
    return dtypes[entry_of(dtype)].dlpack.bits / 8;
}

DLDataType weft_dtype_to_dlpack(weft_dtype dtype) {
    return dtypes[entry_of(dtype)].dlpack;
}

weft_dtype weft_dtype_from_dlpack(DLDataType type) {
    for (size_t i = 1; type.lanes == 1 && type.bits && i < WEFT_COUNT(dtypes); i++)
        if (dtypes[i].dlpack.code == type.code && dtypes[i].dlpack.bits == type.bits)
            return (weft_dtype)i;
    return WEFT_DTYPE_NONE;
}

size_t weft_tensor_bytes(const DLTensor *tensor) {
    size_t bytes = (size_t)tensor->dtype.bits / 8 * tensor->dtype.lanes;
    for (int axis = 0; axis < tensor->ndim; axis++)
        bytes *= (size_t)tensor->shape[axis];
    return bytes;
}

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float widen_f16(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = (uint32_t)(half & 0x7FFF) << 13;
    /* The product moves the exponent's bias, and normalises subnormals on the way. */
    uint32_t finite = bits_of(float_of(rest) * 0x1p112F);
    return float_of(sign | (rest >= 0x0F800000 ? rest | 0x7F800000 : finite));
}

static inline uint16_t narrow_f16(float value) {
    uint32_t sign = bits_of(value) >> 16 & 0x8000, rest = bits_of(value) & 0x7FFFFFFF;
    if (rest >= 0x47800000)
        return (uint16_t)(sign | (rest > 0x7F800000 ? 0x7E00 : 0x7C00));
    if (rest < 0x38800000) /* Beside 0.5, a float's last bit is worth one subnormal step. */
        return (uint16_t)(sign | (bits_of(float_of(rest) + 0.5F) - bits_of(0.5F)));
    return (uint16_t)(sign | (rest - 0x38000000 + 0xFFF + (rest >> 13 & 1)) >> 13);
}

static inline uint16_t narrow_bf16(float value) {
    uint32_t bits = bits_of(value);
    return (uint16_t)(isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static double widen_e4m3(uint8_t byte) {
    int exponent = byte >> 3 & 15, fraction = byte & 7;
    double size = exponent ? ldexp(8 + fraction, exponent - 10) : ldexp(fraction, -9);
    return (byte & 0x7F) == 0x7F ? NAN : byte & 0x80 ? -size : size;
}

static uint8_t narrow_fp8(weft_dtype dtype, double value) {
    if (isnan(value))
        return 0x7F;
    int fraction_bits = dtype == WEFT_F8E4M3 ? 3 : 2, least = dtype == WEFT_F8E4M3 ? -6 : -14;
    double size = fmin(fabs(value), weft_largest_fp8(dtype));
    int exponent = ilogb(fmax(size, ldexp(1, least)));
    /* The leading bit of a normal number, and a carry out of the fraction, add to the exponent. */
    int steps = (int)nearbyint(ldexp(size, fraction_bits - exponent));
    return (uint8_t)((signbit(value) ? 0x80 : 0) + ((exponent - least) << fraction_bits) + steps);
}

static inline float load_float(weft_dtype dtype, const char *data, int64_t index) {
    if (dtype == WEFT_F32) {
        float value;
        memcpy(&value, data + 4 * index, sizeof value);
        return value;
    }
    uint16_t half;
    memcpy(&half, data + 2 * index, sizeof half);
    return dtype == WEFT_BF16 ? float_of((uint32_t)half << 16) : widen_f16(half);
}

static inline void store_float(weft_dtype dtype, char *data, int64_t index, float value) {
    if (dtype == WEFT_F32) {
        memcpy(data + 4 * index, &value, sizeof value);
        return;
    }
    uint16_t half = dtype == WEFT_BF16 ? narrow_bf16(value) : narrow_f16(value);
    memcpy(data + 2 * index, &half, sizeof half);
}

int64_t weft_load_int(weft_dtype dtype, const void *data, int64_t index) {
    if (dtype == WEFT_BOOL)
        return ((const uint8_t *)data)[index] != 0;
    if (dtype == WEFT_I32) {
        int32_t value;
        memcpy(&value, (const char *)data + 4 * index, sizeof value);
        return value;
    }
    int64_t value;
    memcpy(&value, (const char *)data + 8 * index, sizeof value);
    return value;
}

double weft_load(weft_dtype dtype, const void *data, int64_t index) {
    if (weft_is_float(dtype))
        return load_float(dtype, data, index);
    if (dtype == WEFT_F8E4M3)
        return widen_e4m3(((const uint8_t *)data)[index]);
    if (dtype == WEFT_F8E5M2)
        return widen_f16((uint16_t)(((const uint8_t *)data)[index] << 8));
    return (double)weft_load_int(dtype, data, index);
}

/* Rounding to odd first keeps a second, coarser rounding from going the wrong way at a tie. */
static float round_to_odd(double value) {
    float near = (float)value;
    if ((double)near == value || !isfinite(near) || bits_of(near) & 1)
        return near;
    return nextafterf(near, value > near ? INFINITY : -INFINITY);
}

void weft_store(weft_dtype dtype, void *data, int64_t index, double value) {
    if (weft_is_float(dtype))
        store_float(dtype, data, index, dtype == WEFT_F32 ? (float)value : round_to_odd(value));
    else if (weft_is_fp8(dtype))
        ((uint8_t *)data)[index] = narrow_fp8(dtype, value);
    else if (dtype == WEFT_I32)
        memcpy((char *)data + 4 * index, &(int32_t){(int32_t)value}, 4);
    else if (dtype == WEFT_I64)
        memcpy((char *)data + 8 * index, &(int64_t){(int64_t)value}, 8);
    else
        ((uint8_t *)data)[index] = value != 0;
}

double weft_round_to(weft_dtype dtype, double value) {
    int64_t element = 0;
    weft_store(dtype, &element, 0, value);
    return weft_load(dtype, &element, 0);
}

void weft_convert(weft_dtype to_dtype, void *to, weft_dtype from_dtype, const void *from,
                  int64_t from_stride, int64_t count) {
    int64_t size = (int64_t)weft_dtype_size(to_dtype);
    if (to_dtype == from_dtype && from_stride == 1) {
        if (count)
            memcpy(to, from, (size_t)(count * size));
    } else if (weft_is_float(to_dtype)) {
        for (int64_t i = 0; i < count; i++)
            store_float(to_dtype, to, i, load_float(from_dtype, from, i * from_stride));
    } else {
        for (int64_t i = 0; i < count; i++)
            memcpy((char *)to + i * size, (const char *)from + i * from_stride * size,
                   (size_t)size);
    }
}
