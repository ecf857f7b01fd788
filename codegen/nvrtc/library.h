/* NVIDIA's libraries are opened at run time, so that weft starts on machines without them. */
#ifndef WEFT_CODEGEN_NVRTC_LIBRARY_H
#define WEFT_CODEGEN_NVRTC_LIBRARY_H

#include "base/library.h"

#include <nvrtc.h>

/* Opens `file`, and fills `table` with the functions in the null-terminated `names`. A `toolkit`
 * library is also sought in the usual CUDA folders. Failures are WEFT_E_UNAVAILABLE. */
weft_status weft_library_open(const char *file, bool toolkit, const char *const *names,
                              void *table);

#define WEFT_NVRTC_FUNCTIONS(X) \
    X(nvrtcVersion)             \
    X(nvrtcGetErrorString)      \
    X(nvrtcCreateProgram)       \
    X(nvrtcDestroyProgram)      \
    X(nvrtcCompileProgram)      \
    X(nvrtcGetProgramLogSize)   \
    X(nvrtcGetProgramLog)       \
    X(nvrtcGetCUBINSize)        \
    X(nvrtcGetCUBIN)            \
    X(nvrtcGetPTXSize)          \
    X(nvrtcGetPTX)

typedef struct weft_nvrtc {
    WEFT_NVRTC_FUNCTIONS(WEFT_SYMBOL_MEMBER)
} weft_nvrtc;

/* Loads NVRTC on the first call. It needs no driver. */
weft_status weft_nvrtc_load(const weft_nvrtc **out);

#endif
