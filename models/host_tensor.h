/* DLPack tensors in host memory. */
#ifndef WEFT_MODELS_HOST_TENSOR_H
#define WEFT_MODELS_HOST_TENSOR_H

#include <weft/tensor.h>

/* The tensor borrows all three pointers. */
static inline weft_tensor weft_host_tensor_of(const char *name, weft_dtype dtype, void *data,
                                              int64_t *shape, int rank) {
    DLDataType type = weft_dtype_to_dlpack(dtype);
    return (weft_tensor){
        name, {.data = data, .device = {kDLCPU, 0}, .ndim = rank, .dtype = type, .shape = shape}};
}

static inline const char *weft_host_data(const DLTensor *tensor) {
    return (const char *)tensor->data + tensor->byte_offset;
}

/* Refuses a caller's tensor unless it is contiguous and in host memory. */
weft_status weft_check_host_tensor(const DLTensor *tensor);

/* `from` is [rows, columns]. */
void weft_transpose(float *to, const float *from, int64_t rows, int64_t columns);

/* A shape for messages: "[2, 64]". */
typedef struct weft_shape_words {
    char text[WEFT_MAX_RANK * 22 + 3];
} weft_shape_words;

weft_shape_words weft_shape_in_words(const int64_t *shape, int rank);

/* What safetensors calls the type, or null. */
const char *weft_stored_type_name(DLDataType type);

#endif
