#include "codegen/nvrtc/attention_hooks.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <string.h>

static_assert(sizeof(weft_cuda_fp8_scales) == WEFT_SCALE_COUNT * sizeof(float) &&
                  offsetof(weft_cuda_fp8_scales, ds) == WEFT_SCALE_DS * sizeof(float),
              "kernels read the input `scales`");

static void use_hook(weft_instance *instance, const char *hook, const char *variant) {
    weft_text_printf(&instance->config, "    using %s = %s;\n", hook, variant);
}

bool weft_nvrtc_flash_takes(const weft_target *target, weft_dtype dtype, int64_t key_width,
                            int64_t value_width) {
    return target->candidate != WEFT_PLAIN && dtype != WEFT_F32 &&
           (key_width | value_width) % 16 == 0 && weft_min(key_width, value_width) >= 16 &&
           weft_max(key_width, value_width) <= 576;
}

bool weft_nvrtc_flash_takes_fp8(const weft_attention *attention, const weft_target *target) {
    /* Other cards that have the instruction widen its operands themselves. */
    bool has_fp8 = strcmp(target->arch, "sm_89") == 0 || strncmp(target->arch, "sm_12", 5) == 0;
    return has_fp8 && weft_nvrtc_suits_tensor_cores(attention, target) &&
           (attention->key_width | attention->value_width) % 32 == 0 &&
           attention->value_width <= 256;
}

static weft_cuda_share join_runs(const weft_share *share) {
    int first = (int)share->count[0], second = (int)share->count[1];
    int start = (int)share->start[first ? 0 : 1];
    if (first && second && share->start[1] != start + first)
        return (weft_cuda_share){{start, (int)share->start[1]}, {first, second}};
    return (weft_cuda_share){{start, start + first + second}, {first + second, 0}};
}

static weft_cuda_side side_of(const weft_attention *attention, const weft_share *share,
                              weft_token_strides strides, int64_t heads) {
    return (weft_cuda_side){.held = join_runs(share),
                            .batch_stride = attention->packed ? 0 : strides.batch * heads,
                            .stride = strides.token * heads,
                            .tokens = (int)share->total,
                            .longest = INT32_MAX};
}

static void add_packing(weft_instance *instance, weft_cuda_attention_args *args,
                        const weft_attention *attention) {
    const weft_packing *packing = &attention->packing;
    const weft_bias *bias = &attention->bias;
    if (bias->dtype != WEFT_DTYPE_NONE && bias->queries != 1)
        args->queries.longest = (int)weft_min(bias->queries, INT32_MAX);
    if (bias->dtype != WEFT_DTYPE_NONE)
        args->keys.longest = (int)weft_min(bias->keys, INT32_MAX);
    weft_instance_point(instance, &args->fault, WEFT_SLOT_FAULT, 0);
    weft_instance_input(instance, &args->queries.lengths, packing->query_lengths);
    weft_instance_input(instance, &args->queries.starts, packing->query_starts);
    if (attention->shared_kv)
        return;
    weft_instance_input(instance, &args->keys.lengths, packing->key_lengths);
    weft_instance_input(instance, &args->keys.starts, packing->key_starts);
}

void weft_nvrtc_attention_operands(weft_instance *instance, weft_cuda_attention_args *args,
                                   const weft_attention *attention,
                                   const weft_nvrtc_operands *operands) {
    static const char *const roundings[] = {[WEFT_UNQUANTISED] = "NoRounding",
                                            [WEFT_FP8_PER_TENSOR] = "TensorRounding<T>",
                                            [WEFT_FP8_BLOCKS] = "BlockRounding"};
    int64_t widest = weft_max(weft_max(attention->key_width, attention->value_width), 1);
    int64_t sequences = attention->packed ? attention->packing.sequences : attention->batch;
    *args = (weft_cuda_attention_args){
        .queries =
            side_of(attention, &attention->share, attention->query_strides, attention->heads),
        .keys =
            side_of(attention, &attention->key_share, attention->key_strides, attention->kv_heads),
        .mask_batch_stride = attention->packed ? 0 : attention->keys,
        .sequences = weft_instance_size(instance, sequences, "the number of sequences"),
        .kv_heads = (int)attention->kv_heads,
        .group = (int)weft_attention_group(attention),
        .key_width = (int)attention->key_width,
        .value_width = (int)attention->value_width,
        .value_pitch = (int)(attention->latent ? attention->key_width : attention->value_width),
        .left = (int)attention->left,
        .right = (int)attention->right,
        .kv_streams = weft_instance_size(instance, attention->batch * attention->kv_heads,
                                         "the batch times the KV heads"),
        .scale = (float)attention->scale,
    };
    (void)weft_instance_size(instance, 2 * attention->heads * widest,
                             "twice the width of all heads");
    (void)weft_instance_size(instance, 2 * args->keys.stride * widest,
                             "twice the distance between two keys");
    weft_instance_type(instance, "T", operands->q.type.dtype);
    weft_instance_type(instance, "Out", attention->wide_dtype);
    use_hook(instance, "Rounding", roundings[attention->fp8]);
    weft_instance_point(instance, &args->q, operands->q.slot, operands->q.offset);
    weft_instance_point(instance, &args->k, operands->k.slot, operands->k.offset);
    weft_instance_point(instance, &args->v, operands->v.slot, operands->v.offset);
    if (attention->fp8 == WEFT_FP8_PER_TENSOR)
        weft_instance_input(instance, &args->scales, WEFT_ATTENTION_SCALES);
    if (attention->has_key_mask)
        weft_instance_input(instance, &args->key_mask, WEFT_ATTENTION_KEY_MASK);
    if (attention->packed)
        add_packing(instance, args, attention);
}

int64_t weft_nvrtc_count_tiles(const weft_attention *attention, bool of_keys, int tile_rows) {
    weft_cuda_share held = join_runs(of_keys ? &attention->key_share : &attention->share);
    int64_t per_token = of_keys ? 1 : weft_attention_group(attention);
    int64_t first = held.count[0] * per_token, second = held.count[1] * per_token;
    if (attention->packed && !(of_keys && attention->shared_kv))
        return (first + second) / tile_rows + attention->packing.sequences + 1 + (second > 0);
    return weft_ceil_div(first, tile_rows) + weft_ceil_div(second, tile_rows);
}

static int plain_width(int64_t channels) {
    return channels <= 64 ? 64 : 128;
}

int weft_nvrtc_plain_slices(int64_t channels) {
    return (int)weft_max(weft_ceil_div(channels, plain_width(channels)), 1);
}

void weft_nvrtc_plain_tiles(weft_instance *instance, int rows, int columns, int64_t channels,
                            int64_t widths) {
    int width = plain_width(channels), panels = (rows + columns) * 36;
    instance->shared_bytes = 4 * (panels + rows * (columns + 16) + columns * width);
    weft_instance_int(instance, "tile_width", width);
    weft_instance_int(instance, "aligned", widths % 4 == 0);
}

static bool adjusts_scores(const weft_attention *attention) {
    return attention->softcap != 0 || attention->has_slopes ||
           attention->bias.dtype != WEFT_DTYPE_NONE;
}

static void add_adjusted_scores(weft_instance *instance, weft_cuda_attention_args *args,
                                const weft_attention *attention) {
    const weft_bias *bias = &attention->bias;
    bool capped = attention->softcap != 0, biased = bias->dtype != WEFT_DTYPE_NONE;
    weft_text_printf(&instance->config, "    using Scores = AdjustedScores<%d, %d, %s>;\n", capped,
                     attention->has_slopes, biased ? weft_dtype_name(bias->dtype) : "void");
    args->softcap = (float)attention->softcap;
    /* An infinite factor would turn a product of 0 into NaN. */
    double factor = capped ? attention->scale / attention->softcap : 0;
    args->scale_over_softcap = (float)fmax(fmin(factor, FLT_MAX), -FLT_MAX);
    args->slope_stride = attention->slope_stride;
    args->bias.batch_stride = bias->batch_stride;
    args->bias.head_stride = bias->head_stride;
    args->bias.query_stride = bias->query_stride;
    weft_instance_input(instance, &args->slopes, WEFT_ATTENTION_SLOPES);
    weft_instance_input(instance, &args->bias.data, WEFT_ATTENTION_BIAS);
}

void weft_nvrtc_hook_weights(weft_instance *instance, weft_cuda_attention_args *args,
                             const weft_attention *attention, bool may_scale_late) {
    if (adjusts_scores(attention))
        add_adjusted_scores(instance, args, attention);
    else
        use_hook(instance, "Scores",
                 may_scale_late && attention->scale > 1e-30 ? "LateScaledScores" : "ScaledScores");

    use_hook(instance, "Dropout", attention->dropout > 0 ? "PhiloxDropout" : "NoDropout");
    if (attention->dropout > 0) {
        args->dropout.threshold = attention->drop_threshold;
        args->dropout.gain = (float)(1 / (1 - attention->dropout));
        args->dropout.first_head = (unsigned)attention->first_head;
        args->dropout.all_heads = (unsigned)attention->all_heads;
        weft_instance_input(instance, &args->dropout.rng, WEFT_ATTENTION_RNG);
    }
}

int weft_nvrtc_hook_row_bytes(const weft_attention *attention) {
    return (adjusts_scores(attention) ? 16 : 0) + (attention->dropout > 0 ? 8 : 0);
}
