#include "graph/type.h"

#include <stdio.h>
#include <string.h>

/* Far beyond any memory, and small enough that sums of sizes cannot overflow. */
static const int64_t most_elements = (int64_t)1 << 46;

int64_t weft_dims_product(const weft_type *type, int begin, int end) {
    int64_t product = 1;
    for (int axis = begin; axis < end; axis++)
        product *= type->dims[axis];
    return product;
}

bool weft_same_shape(const weft_type *a, const weft_type *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof(int64_t)) == 0;
}

weft_status weft_type_check_size(const weft_type *type) {
    int64_t product = 1;
    for (int axis = 0; axis < type->rank; axis++) {
        /* An empty axis does not excuse the others: strides multiply them too. */
        int64_t dim = type->dims[axis];
        WEFT_EXPECT(dim >= 0, WEFT_E_SHAPE, "%s has a negative size", weft_name_type(type).text);
        WEFT_EXPECT(dim <= most_elements / product, WEFT_E_RANGE, "%s is too large",
                    weft_name_type(type).text);
        product *= weft_max(dim, 1);
    }
    return WEFT_OK;
}

weft_type_name weft_name_type(const weft_type *type) {
    weft_type_name name;
    size_t used =
        (size_t)snprintf(name.text, sizeof name.text, "%s[", weft_dtype_name(type->dtype));
    for (int axis = 0; axis < type->rank; axis++)
        used += (size_t)snprintf(name.text + used, sizeof name.text - used, "%s%lld",
                                 axis ? "," : "", (long long)type->dims[axis]);
    snprintf(name.text + used, sizeof name.text - used, "]");
    return name;
}

weft_status weft_type_of_tensor(const DLTensor *tensor, weft_type *out) {
    *out = (weft_type){.dtype = weft_dtype_from_dlpack(tensor->dtype)};
    WEFT_EXPECT(out->dtype, WEFT_E_SHAPE, "unsupported dtype (DLPack code %d, %d bits)",
                tensor->dtype.code, tensor->dtype.bits);
    WEFT_EXPECT(tensor->ndim >= 0 && tensor->ndim <= WEFT_MAX_RANK, WEFT_E_SHAPE,
                "it has %d axes, and the limit is %d", tensor->ndim, WEFT_MAX_RANK);
    WEFT_EXPECT(tensor->shape || !tensor->ndim, WEFT_E_INVALID, "it has no shape");
    out->rank = tensor->ndim;
    for (int axis = 0; axis < out->rank; axis++)
        out->dims[axis] = tensor->shape[axis];
    return weft_type_check_size(out);
}

DLTensor weft_host_tensor(const weft_type *type, void *data) {
    return (DLTensor){.data = data,
                      .device = {kDLCPU, 0},
                      .ndim = type->rank,
                      .dtype = weft_dtype_to_dlpack(type->dtype),
                      .shape = (int64_t *)type->dims};
}

bool weft_tensor_is_contiguous(const DLTensor *tensor) {
    int64_t stride = 1;
    bool contiguous = true;
    for (int axis = tensor->ndim - 1; tensor->strides && axis >= 0; axis--) {
        contiguous &= tensor->shape[axis] == 1 || tensor->strides[axis] == stride;
        stride *= tensor->shape[axis];
    }
    return contiguous || stride == 0;
}

weft_block weft_block_reversed(weft_block block) {
    return (weft_block){block.from_offset, block.to_offset, block.from_pitch,
                        block.to_pitch,    block.rows,      block.row_bytes};
}

void weft_block_copy(void *to, const void *from, const weft_block *block) {
    for (int64_t row = 0; row < block->rows && block->row_bytes; row++)
        memcpy((char *)to + block->to_offset + row * block->to_pitch,
               (const char *)from + block->from_offset + row * block->from_pitch,
               (size_t)block->row_bytes);
}
