/* The CUDA compiler's table: its targets and its rules. */
#include "codegen/nvrtc/image.h"
#include "codegen/nvrtc/rules.h"

#include <string.h>

static weft_status name_target(const char *name, weft_target *out) {
    static const weft_target cards[] = {
        {"sm_80", 108, 163 << 10}, {"sm_86", 84, 99 << 10},    {"sm_89", 128, 99 << 10},
        {"sm_90", 132, 227 << 10}, {"sm_90a", 132, 227 << 10}, {"sm_100", 148, 227 << 10},
        {"sm_120", 170, 99 << 10},
    };
    for (size_t i = 0; i < WEFT_COUNT(cards); i++) {
        if (strcmp(name, cards[i].arch) == 0) {
            *out = cards[i];
            return WEFT_OK;
        }
    }
    return WEFT_FAIL(WEFT_E_INVALID,
                     "unknown target '%s': the CUDA targets are sm_80, sm_86, sm_89, sm_90, "
                     "sm_90a, sm_100 and sm_120",
                     name);
}

static weft_status compile(const weft_target *target, const weft_recipe *recipe,
                           weft_bytes *image) {
    char *log = NULL;
    weft_status status = weft_nvrtc_compile(target, recipe, image, &log);
    free(log);
    return status;
}

static const weft_lowering_rule rules[] = {
    {&weft_op_linear, weft_nvrtc_lower_linear},
    {&weft_op_fused_linear, weft_nvrtc_lower_linear},
    {&weft_op_linear_weight_gradient, weft_nvrtc_lower_linear},
    {&weft_op_grouped_matmul, weft_nvrtc_lower_grouped},
    {&weft_op_expert_matmul, weft_nvrtc_lower_grouped},
    {&weft_op_head_linear, weft_nvrtc_lower_grouped},
    {&weft_op_grouped_weight_gradient, weft_nvrtc_lower_grouped},
    {&weft_op_sum, weft_nvrtc_lower_sum},
    {&weft_op_reduce_sum, weft_nvrtc_lower_sum},
    {&weft_op_adamw, weft_nvrtc_lower_adamw},
    {&weft_op_embedding, weft_nvrtc_lower_embedding},
    {&weft_op_embedding_backward, weft_nvrtc_lower_embedding_backward},
    {&weft_op_rms_norm, weft_nvrtc_lower_norm},
    {&weft_op_layer_norm, weft_nvrtc_lower_norm},
    {&weft_op_norm_backward, weft_nvrtc_lower_norm_backward},
    {&weft_op_rope, weft_nvrtc_lower_rope},
    {&weft_op_glu_backward, weft_nvrtc_lower_glu_backward},
    {&weft_op_moe_route, weft_nvrtc_lower_route},
    {&weft_op_moe_route_backward, weft_nvrtc_lower_route},
    {&weft_op_moe_permute, weft_nvrtc_lower_sort},
    {&weft_op_moe_sort, weft_nvrtc_lower_sort},
    {&weft_op_moe_spread, weft_nvrtc_lower_spread},
    {&weft_op_moe_unpermute, weft_nvrtc_lower_combine},
    {&weft_op_moe_combine, weft_nvrtc_lower_combine},
    {&weft_op_grouped_bias_gradient, weft_nvrtc_lower_bias_gradient},
    {&weft_op_cross_entropy, weft_nvrtc_lower_loss},
    {&weft_op_cross_entropy_backward, weft_nvrtc_lower_loss_backward},
    {&weft_op_linear_cross_entropy, weft_lower_linear_loss},
    {&weft_op_class_statistics, weft_nvrtc_lower_class_statistics},
    {&weft_op_linear_class_statistics, weft_lower_linear_statistics},
    {&weft_op_linear_class_gradient, weft_lower_linear_class_gradient},
    {&weft_op_attention, weft_nvrtc_lower_attention},
    {&weft_op_attention_backward, weft_nvrtc_lower_attention_backward},
    {&weft_op_paged_attention, weft_nvrtc_lower_attention},
    {&weft_op_indexer, weft_nvrtc_lower_indexer},
    {&weft_op_merge_choices, weft_nvrtc_lower_merge_choices},
    {&weft_op_indexer_backward, weft_nvrtc_lower_indexer_backward},
    {&weft_op_sparse_attention, weft_nvrtc_lower_sparse},
    {&weft_op_sink_sparse_attention, weft_nvrtc_lower_sparse},
    {&weft_op_sparse_attention_backward, weft_nvrtc_lower_sparse_backward},
    {&weft_op_indexer_kl_loss, weft_nvrtc_lower_kl_loss},
    {&weft_op_cache_append, weft_nvrtc_lower_cache_append},
    {&weft_op_attention_merge, weft_nvrtc_lower_attention_merge},
    {&weft_op_merge_parts, weft_nvrtc_lower_merge_parts},
    {&weft_op_amax, weft_nvrtc_lower_amax},
    {&weft_op_delay_amax, weft_nvrtc_lower_delay},
    {&weft_op_fp8_scales, weft_nvrtc_lower_scales},
    {&weft_op_quantise, weft_nvrtc_lower_quantise},
    {&weft_op_quantise_blocks, weft_nvrtc_lower_quantise},
    {NULL, NULL},
};

const weft_compiler weft_compiler_nvrtc = {
    .name_target = name_target,
    .lower_map = weft_nvrtc_lower_map,
    .lower_moves = weft_nvrtc_lower_moves,
    .rules = rules,
    .fingerprint = weft_nvrtc_fingerprint,
    .compile = compile,
};
