/* cuTensorMapEncodeTiled. What the driver accepts but no case calibrates is "not supported". */
#include "machine/tensor_map.h"
#include "driver/driver.h"

#include <inttypes.h>

_Static_assert(sizeof(sim_tensor_map) <= sizeof(CUtensorMap), "a map has 128 bytes");

enum { LONGEST_BOX_SIDE = 256, LONGEST_STEP = 8, LARGEST_BOX_BYTES = 228 << 10 };

static const uint8_t element_sizes[] = {
    [CU_TENSOR_MAP_DATA_TYPE_UINT8] = 1,   [CU_TENSOR_MAP_DATA_TYPE_UINT16] = 2,
    [CU_TENSOR_MAP_DATA_TYPE_UINT32] = 4,  [CU_TENSOR_MAP_DATA_TYPE_INT32] = 4,
    [CU_TENSOR_MAP_DATA_TYPE_UINT64] = 8,  [CU_TENSOR_MAP_DATA_TYPE_INT64] = 8,
    [CU_TENSOR_MAP_DATA_TYPE_FLOAT16] = 2, [CU_TENSOR_MAP_DATA_TYPE_FLOAT32] = 4,
    [CU_TENSOR_MAP_DATA_TYPE_FLOAT64] = 8, [CU_TENSOR_MAP_DATA_TYPE_BFLOAT16] = 2,
};

static CUresult check_modes(CUtensorMapDataType type, CUtensorMapInterleave interleave,
                            CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                            CUtensorMapFloatOOBfill fill) {
    SIM_REQUIRE((unsigned)type <= CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ &&
                    (unsigned)interleave <= CU_TENSOR_MAP_INTERLEAVE_32B &&
                    (unsigned)swizzle <= CU_TENSOR_MAP_SWIZZLE_128B &&
                    (unsigned)promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B &&
                    (unsigned)fill <= CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA,
                INVALID_VALUE, "a type or mode does not exist on this card");
    SIM_REQUIRE((size_t)type < SIM_COUNT(element_sizes) &&
                    interleave == CU_TENSOR_MAP_INTERLEAVE_NONE &&
                    fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
                NOT_SUPPORTED, "rounding types, interleaving and NaN fill are not simulated");
    return CUDA_SUCCESS;
}

static CUresult set_axis(sim_tensor_map *map, uint32_t axis, uint64_t size, uint64_t stride,
                         uint32_t side, uint32_t step) {
    SIM_REQUIRE(size >= 1 && size <= UINT64_C(1) << 32, INVALID_VALUE,
                "axis %u cannot have size %" PRIu64, axis, size);
    SIM_REQUIRE(axis == 0 || (stride % 16 == 0 && stride < UINT64_C(1) << 40), INVALID_VALUE,
                "axis %u cannot have a stride of %" PRIu64 " bytes", axis, stride);
    SIM_REQUIRE(side >= 1 && side <= LONGEST_BOX_SIDE, INVALID_VALUE,
                "axis %u cannot have a box side of %u", axis, side);
    SIM_REQUIRE(step >= 1 && step <= LONGEST_STEP, INVALID_VALUE,
                "axis %u cannot have an element stride of %u", axis, step);
    SIM_REQUIRE(step == 1, NOT_SUPPORTED, "element strides above 1 are not simulated");
    map->sizes[axis] = size;
    map->strides[axis] = stride;
    map->box[axis] = (uint16_t)side;
    return CUDA_SUCCESS;
}

static CUresult check_box(const sim_tensor_map *map) {
    uint32_t inner = map->box[0] * map->element_bytes;
    SIM_REQUIRE(inner % 16 == 0, INVALID_VALUE,
                "the box's inner side of %u bytes is not a multiple of 16", inner);
    SIM_REQUIRE(map->swizzle_bytes == 16 || inner <= map->swizzle_bytes, INVALID_VALUE,
                "the box's inner side of %u bytes exceeds the swizzle's %u", inner,
                map->swizzle_bytes);
    uint64_t bytes = inner;
    for (int axis = 1; axis < SIM_MAX_RANK; axis++)
        bytes *= map->box[axis];
    SIM_REQUIRE(bytes <= LARGEST_BOX_BYTES, INVALID_VALUE,
                "a box of %" PRIu64 " bytes does not fit in shared memory", bytes);
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuTensorMapEncodeTiled(
    CUtensorMap *tensorMap, CUtensorMapDataType tensorDataType, cuuint32_t tensorRank,
    void *globalAddress, const cuuint64_t *globalDim, const cuuint64_t *globalStrides,
    const cuuint32_t *boxDim, const cuuint32_t *elementStrides, CUtensorMapInterleave interleave,
    CUtensorMapSwizzle swizzle, CUtensorMapL2promotion l2Promotion,
    CUtensorMapFloatOOBfill oobFill) {
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE(sim_architecture() >= 90, NOT_SUPPORTED, "tensor maps need sm_90");
    SIM_REQUIRE(tensorRank >= 1 && tensorRank <= SIM_MAX_RANK, INVALID_VALUE,
                "the rank cannot be %u", tensorRank);
    SIM_REQUIRE(tensorMap && globalDim && (globalStrides || tensorRank == 1) && boxDim &&
                    elementStrides,
                INVALID_VALUE, "an argument is null");
    /* Through a volatile, or the compiler would take the type's alignment on trust. */
    volatile uintptr_t where = (uintptr_t)tensorMap;
    SIM_REQUIRE(where % SIM_TENSOR_MAP_ALIGNMENT == 0, INVALID_VALUE,
                "the map is not aligned to 64 bytes");
    SIM_REQUIRE(globalAddress && (uintptr_t)globalAddress % 16 == 0, INVALID_VALUE,
                "the tensor is null or not aligned to 16 bytes");
    SIM_TRY(check_modes(tensorDataType, interleave, swizzle, l2Promotion, oobFill));

    sim_tensor_map map = {.mark = SIM_TENSOR_MAP_MARK,
                          .rank = (uint8_t)tensorRank,
                          .element_bytes = element_sizes[tensorDataType],
                          .swizzle_bytes = (uint8_t)(16 << swizzle),
                          .address = (uintptr_t)globalAddress,
                          .sizes = {1, 1, 1, 1, 1},
                          .box = {1, 1, 1, 1, 1}};
    for (uint32_t axis = 0; axis < tensorRank; axis++)
        SIM_TRY(set_axis(&map, axis, globalDim[axis],
                         axis ? globalStrides[axis - 1] : map.element_bytes, boxDim[axis],
                         elementStrides[axis]));
    SIM_TRY(check_box(&map));
    memcpy(memset((void *)where, 0, sizeof *tensorMap), &map, sizeof map);
    return CUDA_SUCCESS;
}
