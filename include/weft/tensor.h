/* Element types, and tensors as DLPack describes them. Any thread may call these functions. */
#ifndef WEFT_TENSOR_H
#define WEFT_TENSOR_H

#include <dlpack/dlpack.h>
#include <weft/status.h>

#define WEFT_MAX_RANK 8

typedef enum weft_dtype {
    WEFT_DTYPE_NONE = 0, /* In options: the default. From look-ups: unknown. */
    WEFT_F32,
    WEFT_F16,
    WEFT_BF16,
    WEFT_I32,
    WEFT_I64,
    WEFT_BOOL,
    WEFT_F8E4M3,
    WEFT_F8E5M2,
    /* Quantised encodings, which only a parameter's storage can have. Along the last axis, a block
     * of codes shares a scale: 32 codes of 4 bits, or so many f8e4m3 codes. */
    WEFT_MXFP4,
    WEFT_FP8_B16,
    WEFT_FP8_B32,
    WEFT_FP8_B64,
    WEFT_FP8_B128,
} weft_dtype;

/* "f32", "f16", "bf16", "i32", "i64", "bool", "f8e4m3", "f8e5m2", "mxfp4" or "fp8b16" to "fp8b128".
 * The size of a quantised encoding is 0. */
WEFT_API const char *weft_dtype_name(weft_dtype dtype);
WEFT_API weft_dtype weft_dtype_from_name(const char *name);
WEFT_API size_t weft_dtype_size(weft_dtype dtype);

/* bool is DLPack's code 6, f8e4m3 its code 10 and f8e5m2 its code 12, all of 8 bits. */
WEFT_API DLDataType weft_dtype_to_dlpack(weft_dtype dtype);
WEFT_API weft_dtype weft_dtype_from_dlpack(DLDataType type);

/* The bytes of a row-major tensor of this shape and dtype. */
WEFT_API size_t weft_tensor_bytes(const DLTensor *tensor);

/* A named tensor. It owns nothing. */
typedef struct weft_tensor {
    const char *name;
    DLTensor tensor;
} weft_tensor;

#endif
