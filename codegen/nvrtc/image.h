/* What the NVRTC compiler makes and the CUDA back end loads. */
#ifndef WEFT_CODEGEN_NVRTC_IMAGE_H
#define WEFT_CODEGEN_NVRTC_IMAGE_H

#include "codegen/compiler.h"

/* An image is this header, the CUBIN, and the PTX with its terminating zero. */
typedef struct weft_cuda_image {
    char entry[48];
    uint64_t cubin_bytes, ptx_bytes;
} weft_cuda_image;

weft_status weft_nvrtc_fingerprint(const weft_target *target, weft_text *out);

/* weft_compiler_nvrtc.compile, which also gives ptxas's report on registers and spills. Free
 * `*log`, after a failure too. */
weft_status weft_nvrtc_compile(const weft_target *target, const weft_recipe *recipe,
                               weft_bytes *image, char **log);

#endif
