#include "models/host_tensor.h"

#include "base/status.h"

#include <inttypes.h>
#include <stdio.h>

weft_status weft_check_host_tensor(const DLTensor *tensor) {
    WEFT_EXPECT(tensor->device.device_type == kDLCPU || tensor->device.device_type == kDLCUDAHost,
                WEFT_E_INVALID, "it must be in host memory");
    WEFT_EXPECT(tensor->ndim >= 0 && tensor->ndim <= WEFT_MAX_RANK, WEFT_E_SHAPE,
                "it must have at most %d axes", WEFT_MAX_RANK);
    int64_t elements = 1;
    bool contiguous = true;
    for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
        int64_t size = tensor->shape[axis];
        contiguous &= !tensor->strides || size == 1 || tensor->strides[axis] == elements;
        WEFT_EXPECT(size >= 0 && !__builtin_mul_overflow(elements, size, &elements), WEFT_E_SHAPE,
                    "its shape is negative or too large");
    }
    WEFT_EXPECT(contiguous || !elements, WEFT_E_INVALID, "it must be contiguous");
    WEFT_EXPECT(tensor->data || !elements, WEFT_E_INVALID, "it has no data");
    return WEFT_OK;
}

weft_shape_words weft_shape_in_words(const int64_t *shape, int rank) {
    weft_shape_words words = {"["};
    size_t length = 1;
    for (int axis = 0; axis < rank; axis++)
        length += (size_t)snprintf(words.text + length, sizeof words.text - length, "%s%" PRId64,
                                   axis ? ", " : "", shape[axis]);
    words.text[length] = ']';
    return words;
}

/* In tiles, so that both sides stay in the cache. */
void weft_transpose(float *to, const float *from, int64_t rows, int64_t columns) {
    enum { TILE = 32 };
    for (int64_t top = 0; top < rows; top += TILE)
        for (int64_t column = 0; column < columns; column++)
            for (int64_t row = top; row < rows && row < top + TILE; row++)
                to[column * rows + row] = from[row * columns + column];
}
