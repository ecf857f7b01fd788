/* The lowering rules of weft_compiler_nvrtc. */
#ifndef WEFT_CODEGEN_NVRTC_RULES_H
#define WEFT_CODEGEN_NVRTC_RULES_H

#include "codegen/compiler.h"

weft_status weft_nvrtc_lower_map(weft_lowering *lowering, const weft_map *map);
weft_status weft_nvrtc_lower_moves(weft_lowering *lowering, const weft_move *moves, size_t count);
weft_status weft_nvrtc_lower_linear(weft_lowering *lowering);
weft_status weft_nvrtc_lower_grouped(weft_lowering *lowering);
weft_status weft_nvrtc_lower_sum(weft_lowering *lowering);
weft_status weft_nvrtc_lower_embedding(weft_lowering *lowering);
weft_status weft_nvrtc_lower_embedding_backward(weft_lowering *lowering);
weft_status weft_nvrtc_lower_norm(weft_lowering *lowering);
weft_status weft_nvrtc_lower_norm_backward(weft_lowering *lowering);
weft_status weft_nvrtc_lower_indexer(weft_lowering *lowering);
weft_status weft_nvrtc_lower_merge_choices(weft_lowering *lowering);
weft_status weft_nvrtc_lower_indexer_backward(weft_lowering *lowering);
weft_status weft_nvrtc_lower_rope(weft_lowering *lowering);
weft_status weft_nvrtc_lower_adamw(weft_lowering *lowering);
weft_status weft_nvrtc_lower_glu_backward(weft_lowering *lowering);
weft_status weft_nvrtc_lower_route(weft_lowering *lowering);
weft_status weft_nvrtc_lower_sort(weft_lowering *lowering);
weft_status weft_nvrtc_lower_spread(weft_lowering *lowering);
weft_status weft_nvrtc_lower_combine(weft_lowering *lowering);
weft_status weft_nvrtc_lower_bias_gradient(weft_lowering *lowering);
weft_status weft_nvrtc_lower_loss(weft_lowering *lowering);
weft_status weft_nvrtc_lower_loss_backward(weft_lowering *lowering);
weft_status weft_nvrtc_lower_class_statistics(weft_lowering *lowering);
weft_status weft_nvrtc_lower_attention(weft_lowering *lowering);
weft_status weft_nvrtc_lower_attention_backward(weft_lowering *lowering);
weft_status weft_nvrtc_lower_sparse(weft_lowering *lowering);
weft_status weft_nvrtc_lower_sparse_backward(weft_lowering *lowering);
weft_status weft_nvrtc_lower_kl_loss(weft_lowering *lowering);
weft_status weft_nvrtc_lower_cache_append(weft_lowering *lowering);
weft_status weft_nvrtc_lower_attention_merge(weft_lowering *lowering);
weft_status weft_nvrtc_lower_merge_parts(weft_lowering *lowering);
weft_status weft_nvrtc_lower_amax(weft_lowering *lowering);
weft_status weft_nvrtc_lower_delay(weft_lowering *lowering);
weft_status weft_nvrtc_lower_scales(weft_lowering *lowering);
weft_status weft_nvrtc_lower_quantise(weft_lowering *lowering);

/* Makes output `port`, of any float dtype, the sum of `parts` f32 versions of it. They lie one
 * after another in scratch memory, from a byte offset that is a multiple of 16. */
weft_status weft_nvrtc_add_parts(weft_lowering *lowering, int64_t parts, int64_t offset, int port);

/* Merges `parts` partial results in scratch memory into the outputs of attention. */
weft_status weft_nvrtc_merge_splits(weft_lowering *lowering, int parts, int64_t outs_offset,
                                    int64_t lses_offset);

#endif
