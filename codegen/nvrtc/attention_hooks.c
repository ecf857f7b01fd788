#include "codegen/nvrtc/attention_hooks.h"

static void use_hook(weft_instance *instance, const char *hook, const char *variant) {
    weft_text_printf(&instance->config, "    using %s = %s;\n", hook, variant);
}

static void add_packing(weft_instance *instance, weft_cuda_packing *args,
                        const weft_attention *attention) {
    const weft_packing *packing = &attention->packing;
    const weft_bias *bias = &attention->bias;
    bool biased = bias->dtype != WEFT_DTYPE_NONE;
    args->sequences = weft_instance_size(instance, packing->sequences, "the number of sequences");
    args->queries.tokens =
        weft_instance_size(instance, attention->share.total, "the number of queries");
    args->keys.tokens = weft_instance_size(instance, attention->keys, "the number of keys");
    args->queries.longest =
        (int)(biased && bias->queries != 1 ? weft_min(bias->queries, INT32_MAX) : INT32_MAX);
    args->keys.longest = (int)(biased ? weft_min(bias->keys, INT32_MAX) : INT32_MAX);
    weft_instance_point(instance, &args->fault, WEFT_SLOT_FAULT, 0);
    weft_instance_input(instance, &args->queries.lengths, packing->query_lengths);
    weft_instance_input(instance, &args->queries.starts, packing->query_starts);
    if (attention->shared_kv)
        return;
    weft_instance_input(instance, &args->keys.lengths, packing->key_lengths);
    weft_instance_input(instance, &args->keys.starts, packing->key_starts);
}

void weft_nvrtc_hook_sequences(weft_instance *instance, weft_cuda_attention_args *args,
                               const weft_attention *attention) {
    const weft_share *share = &attention->share;
    args->first_run = share->count[0];
    args->shifts[0] = share->start[0];
    args->shifts[1] = share->start[1] - share->count[0];
    args->query_stride = attention->query_strides.token * attention->heads;
    use_hook(instance, "Sequences", attention->packed ? "PackedSequences" : "BatchedSequences");
    if (attention->packed) {
        add_packing(instance, &args->packing, attention);
    } else {
        args->query_batch_stride = attention->query_strides.batch * attention->heads;
        args->diagonal = (int)attention->diagonal;
    }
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
    args->scale_over_softcap = capped ? (float)(attention->scale / attention->softcap) : 0;
    args->slope_stride = attention->slope_stride;
    args->bias.batch_stride = bias->batch_stride;
    args->bias.head_stride = bias->head_stride;
    args->bias.query_stride = bias->query_stride;
    weft_instance_input(instance, &args->slopes, WEFT_ATTENTION_SLOPES);
    weft_instance_input(instance, &args->bias.data, WEFT_ATTENTION_BIAS);
}

void weft_nvrtc_hook_weights(weft_instance *instance, weft_cuda_attention_args *args,
                             const weft_attention *attention, bool may_scale_late) {
    static const char *const sinks[] = {
        [WEFT_VANILLA] = "NoSink",
        [WEFT_OFF_BY_ONE] = "ZeroSink",
        [WEFT_LEARNABLE] = "LearnedSink",
    };
    if (adjusts_scores(attention))
        add_adjusted_scores(instance, args, attention);
    else
        use_hook(instance, "Scores",
                 may_scale_late && attention->scale > 1e-30 ? "LateScaledScores" : "ScaledScores");

    use_hook(instance, "Sink", sinks[attention->softmax]);
    if (attention->softmax == WEFT_LEARNABLE)
        weft_instance_input(instance, &args->sinks, WEFT_ATTENTION_SINK);

    use_hook(instance, "Dropout", attention->dropout > 0 ? "PhiloxDropout" : "NoDropout");
    if (attention->dropout > 0) {
        args->dropout.threshold = attention->drop_threshold;
        args->dropout.gain = (float)(1 / (1 - attention->dropout));
        weft_instance_input(instance, &args->dropout.rng, WEFT_ATTENTION_RNG);
    }
}

int weft_nvrtc_hook_row_bytes(const weft_attention *attention) {
    return (adjusts_scores(attention) ? 16 : 0) + (attention->dropout > 0 ? 8 : 0);
}
