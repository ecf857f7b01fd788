/* The simulated cards. */
#include "driver/driver.h"

#include <stdio.h>

typedef struct card {
    int arch;
    int processors;
    int threads_per_processor;
    int shared_kib; /* Per block, with the opt-in. A processor has one more. */
    int l2_mib;
} card;

/* After the A100, A10, L4 and H100. */
static const card cards[] = {
    {80, 108, 2048, 163, 40},
    {86, 72, 1536, 99, 6},
    {89, 58, 1536, 99, 48},
    {90, 132, 2048, 227, 50},
};

static const card *chosen_card(void) {
    size_t index = 0;
    while (index + 1 < SIM_COUNT(cards) && cards[index].arch != sim_config.arch)
        index++;
    return &cards[index];
}

uint32_t sim_shared_limit(void) {
    return (uint32_t)chosen_card()->shared_kib << 10;
}

CUresult sim_check_device(CUdevice device) {
    SIM_REQUIRE(device >= 0 && device < sim_config.devices, INVALID_DEVICE, "there is no device %d",
                device);
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuDeviceGetCount(int *count) {
    SIM_ENTER(INIT);
    SIM_REQUIRE_POINTER(count);
    *count = sim_device_count();
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    SIM_ENTER(INIT);
    SIM_REQUIRE_POINTER(device);
    SIM_TRY(sim_check_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
    SIM_ENTER(INIT);
    SIM_REQUIRE(name && len > 0, INVALID_VALUE, "there is no room for the name");
    SIM_TRY(sim_check_device(dev));
    snprintf(name, (size_t)len, "gpusim sm_%d (simulated)", sim_architecture());
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev) {
    SIM_ENTER(INIT);
    SIM_REQUIRE_POINTER(bytes);
    SIM_TRY(sim_check_device(dev));
    *bytes = (size_t)sim_config.memory_mb << 20;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
    SIM_ENTER(INIT);
    SIM_REQUIRE_POINTER(pi);
    SIM_TRY(sim_check_device(dev));
    const card *chosen = chosen_card();
    const struct {
        CUdevice_attribute name;
        int value;
    } attributes[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, chosen->arch / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, chosen->arch % 10},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
         sim_config.processors ? (int)sim_config.processors : chosen->processors},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, chosen->threads_per_processor},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, chosen->shared_kib << 10},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, (chosen->shared_kib + 1) << 10},
        {CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK, 1 << 10},
        {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, chosen->l2_mib << 20},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, INT32_MAX},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
        {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536},
        {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 65536},
        {CU_DEVICE_ATTRIBUTE_MAX_PITCH, INT32_MAX},
        {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
        {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
        {CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, dev},
    };
    size_t index = 0;
    while (index < SIM_COUNT(attributes) && attributes[index].name != attrib)
        index++;
    SIM_REQUIRE(index < SIM_COUNT(attributes), INVALID_VALUE, "attribute %d is not simulated",
                attrib);
    *pi = attributes[index].value;
    return CUDA_SUCCESS;
}
