#include "runtime/cuda/tensor_map.h"

#include "kernels_src/cuda/hopper_args.h"
#include "runtime/cuda/driver.h"

#include <assert.h>

static_assert(sizeof(weft_cuda_tensor_map) == sizeof(CUtensorMap), "it is encoded in place");

static weft_status encode(weft_cuda_tensor_map *in_place) {
    const weft_cuda_tensor_map map = *in_place;
    CUtensorMap *out = (CUtensorMap *)in_place;
    static const cuuint32_t steps[WEFT_CUDA_MAP_AXES] = {1, 1, 1, 1};
    CUtensorMapDataType type =
        map.element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
    unsigned row_bytes = map.box[0] * (unsigned)map.element_bytes;
    CUtensorMapSwizzle swizzle = row_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                 : row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                   : CU_TENSOR_MAP_SWIZZLE_32B;
    return WEFT_CU(cuTensorMapEncodeTiled, out, type, WEFT_CUDA_MAP_AXES, (void *)map.data,
                   (const cuuint64_t *)map.dims, (const cuuint64_t *)map.byte_strides, map.box,
                   steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                   CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

weft_status weft_cuda_encode_maps(void *args, int count) {
    weft_cuda_tensor_map *maps = args;
    for (int i = 0; i < count; i++)
        if (maps[i].data)
            WEFT_RETURN_IF(encode(&maps[i]));
    return WEFT_OK;
}
