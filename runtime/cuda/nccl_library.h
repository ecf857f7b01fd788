/* NCCL, opened at run time by the first context with several ranks. */
#ifndef WEFT_RUNTIME_CUDA_NCCL_LIBRARY_H
#define WEFT_RUNTIME_CUDA_NCCL_LIBRARY_H

#include "runtime/cuda/driver.h"

#include <nccl.h>

#define WEFT_NCCL_FUNCTIONS(X) \
    X(ncclGetVersion)          \
    X(ncclGetErrorString)      \
    X(ncclGetUniqueId)         \
    X(ncclGroupStart)          \
    X(ncclGroupEnd)            \
    X(ncclCommInitRankConfig)  \
    X(ncclCommGetAsyncError)   \
    X(ncclCommAbort)           \
    X(ncclCommFinalize)        \
    X(ncclCommDestroy)         \
    X(ncclSend)                \
    X(ncclRecv)                \
    X(ncclAllGather)

typedef struct weft_nccl_library {
    WEFT_NCCL_FUNCTIONS(WEFT_SYMBOL_MEMBER)
} weft_nccl_library;

/* Valid once weft_nccl_load has succeeded. */
extern weft_nccl_library weft_nccl;

weft_status weft_nccl_load(void);

#endif
