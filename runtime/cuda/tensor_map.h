/* Turns the descriptions of tensors in a kernel's arguments into the driver's tensor maps. */
#ifndef WEFT_RUNTIME_CUDA_TENSOR_MAP_H
#define WEFT_RUNTIME_CUDA_TENSOR_MAP_H

#include "base/status.h"

/* `args` is aligned to 128 bytes, and starts with `count` of weft_cuda_tensor_map. */
weft_status weft_cuda_encode_maps(void *args, int count);

#endif
