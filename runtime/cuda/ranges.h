/* NVTX ranges, which show a profiler what the host is launching. */
#ifndef WEFT_RUNTIME_CUDA_RANGES_H
#define WEFT_RUNTIME_CUDA_RANGES_H

#include "runtime/backend.h"

/* Null unless a tool is attached to the process, and weft was built with NVTX's headers. */
const weft_ranges *weft_cuda_ranges(void);

#endif
