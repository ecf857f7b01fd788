/* From a weft_tokens to the arguments of kernels_src/cuda/tokens.cuh. */
#ifndef WEFT_CODEGEN_NVRTC_LOWER_TOKENS_H
#define WEFT_CODEGEN_NVRTC_LOWER_TOKENS_H

#include "codegen/nvrtc/instance.h"
#include "graph/ops/tokens.h"
#include "kernels_src/cuda/token_args.h"

/* These fill in `to`, a member of the arguments. */
void weft_instance_pages(weft_instance *instance, weft_cuda_pages *to, const weft_paging *paging,
                         int table_port, int positions_port);
void weft_instance_tokens(weft_instance *instance, weft_cuda_tokens *to, const weft_tokens *tokens);

#endif
