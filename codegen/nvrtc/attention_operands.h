/* Where attention's kernels find q, k, v and dout: in the call's inputs or, where 8-bit ones do not
 * suit the kernel, in widened copies. */
#ifndef WEFT_CODEGEN_NVRTC_ATTENTION_OPERANDS_H
#define WEFT_CODEGEN_NVRTC_ATTENTION_OPERANDS_H

#include "codegen/nvrtc/stream_tiles.h"
#include "codegen/part.h"
#include "graph/ops/attention.h"

/* In the latent form v is k. */
typedef struct weft_nvrtc_operands {
    weft_operand q, k, v, dout;
} weft_nvrtc_operands;

weft_nvrtc_operands weft_nvrtc_given_operands(const weft_call *call,
                                              const weft_attention *attention);

/* Launches copies of 8-bit operands into scratch memory. bf16 holds every code exactly. */
weft_status weft_nvrtc_widen_operands(weft_lowering *lowering, weft_nvrtc_operands *operands);

/* The sm_90a tiles for a forward pass or, if there is a dout, for dq or the keys' gradients. */
weft_stream_job weft_nvrtc_attention_stream(const weft_attention *attention,
                                            const weft_nvrtc_operands *operands, bool keeps_keys);

/* Adds `mapped`, and the tensor maps of the side that streams. */
void weft_nvrtc_map_columns(weft_instance *instance, const weft_attention *attention,
                            const weft_nvrtc_operands *operands, const weft_stream_job *job,
                            int tile_columns);

#endif
