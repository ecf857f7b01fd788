/* The hooks that say what a variant of attention computes. They take global positions and know
 * nothing of tiles or of the running softmax, so any pass over the same scores can call them. */
#ifndef WEFT_KERNELS_CPU_ATTENTION_HOOKS_H
#define WEFT_KERNELS_CPU_ATTENTION_HOOKS_H

#include "kernels_src/cpu/attention.h"
#include "kernels_src/cpu/fp8_rounding.h"
#include "kernels_src/cpu/packing.h"
#include "kernels_src/cpu/philox.h"

/* How many of this rank's tokens lie before a global index. */
static inline int64_t held_before(const cpu_share *share, int64_t index) {
    return min(max(index - share->start[0], 0), share->count[0]) +
           min(max(index - share->start[1], 0), share->count[1]);
}

/* Hook: the sequence of a query, which is in this entry of the batch. */
static inline int64_t sequence_number(const cpu_attention_args *args, int64_t entry,
                                      int64_t query) {
    if (!CONFIG.packed_queries)
        return entry;
    return sequence_at(&args->packing, CONFIG.packed_keys, global_index(&args->query_share, query));
}

/* Hook: where a sequence lies. Padding is one without keys. */
static inline attention_sequence find_sequence(const cpu_attention_args *args, int64_t number) {
    attention_sequence sequence = {.number = number};
    if (CONFIG.packed_queries && number == NO_SEQUENCE)
        return sequence;
    const cpu_packing *packing = &args->packing;
    sequence.keys =
        CONFIG.packed_keys ? packed_length(&packing->keys, number) : args->key_share.total;
    if (CONFIG.packed_queries) {
        sequence.first_query = packing->queries.starts[number];
        sequence.diagonal = sequence.keys - packed_length(&packing->queries, number);
        sequence.first_key = CONFIG.packed_keys ? packing->keys.starts[number] : 0;
    } else {
        sequence.diagonal = args->diagonal;
        sequence.key_token = number * args->key_strides.batch;
        sequence.mask_start = number * args->keys;
    }
    return sequence;
}

static inline bool is_padding(const attention_task *task) {
    return CONFIG.packed_queries && task->sequence.number == NO_SEQUENCE;
}

/* A query's position in its sequence. */
static inline int64_t position_of(const attention_task *task, int64_t query) {
    return global_index(&task->args->query_share, query) - task->sequence.first_query;
}

static inline int64_t diagonal_of(const attention_task *task, int64_t query) {
    const cpu_attention_args *args = task->args;
    if (CONFIG.paged)
        return paged_position(&args->paging, task->sequence.number * args->queries + query);
    return position_of(task, query) + task->sequence.diagonal;
}

static inline int64_t key_position(const attention_task *task, int64_t slot) {
    return global_index(&task->args->key_share, slot) - task->sequence.first_key;
}

/* The first slot at or after a position. */
static inline int64_t slot_from(const attention_task *task, int64_t position) {
    if (CONFIG.paged)
        return position;
    return held_before(&task->args->key_share, task->sequence.first_key + position);
}

/* Hook: the slots that a query may see. Keys outside them are never visited. */
static inline span visible_keys(const attention_task *task, int64_t query) {
    const cpu_attention_args *args = task->args;
    int64_t diagonal = diagonal_of(task, query);
    int64_t keys = CONFIG.paged ? diagonal + 1 : task->sequence.keys;
    int64_t begin = args->left < 0 ? 0 : max(diagonal - args->left, 0);
    int64_t end = args->right < 0 ? keys : min(diagonal + args->right + 1, keys);
    return (span){slot_from(task, begin), slot_from(task, end)};
}

/* Hook: whether a key in that range is used at all. */
static inline bool key_is_usable(const attention_task *task, int64_t slot) {
    return !CONFIG.has_key_mask || task->args->key_mask[task->sequence.mask_start + slot];
}

/* Whether any hook below needs the keys' positions. */
static inline bool reads_positions(void) {
    return CONFIG.bias_dtype || CONFIG.has_slopes || CONFIG.has_dropout;
}

/* Hook: notes what the hooks below need to know of a row. Padding calls none of them. */
static inline void describe_row(const attention_task *task, int64_t row, int64_t query,
                                int64_t head) {
    const cpu_attention_args *args = task->args;
    query_rows *rows = task->rows;
    int64_t sequence = task->sequence.number, position = position_of(task, query);
    if (CONFIG.bias_dtype)
        rows->bias_start[row] =
            sequence * args->bias_strides.batch + head * args->bias_strides.head +
            (CONFIG.packed_queries ? position : query) * args->bias_strides.query;
    if (CONFIG.has_slopes) {
        rows->diagonal[row] = (int32_t)diagonal_of(task, query);
        rows->slope[row] = args->slopes[sequence * args->slope_stride + head];
    }
    if (CONFIG.has_sink)
        rows->sink[row] = args->sinks ? args->sinks[head] : 0;
    if (CONFIG.has_dropout) {
        rows->position[row] = (int32_t)position;
        rows->stream[row] = (int32_t)(sequence * args->all_heads + args->first_head + head);
    }
}

/* A field of query_rows for each lane: consecutive rows, or with few queries all the same row. */
static inline ivec row_lanes(const int32_t *field, int64_t row) {
    return CONFIG.narrow_rows ? (ivec)field[row] : *(const ivec *)(field + row);
}

static inline vec row_floats(const float *field, int64_t row) {
    return CONFIG.narrow_rows ? (vec)field[row] : *(const vec *)(field + row);
}

/* Hook: one row's bias for the 16 keys from a position on, with zeros past the sequence's end. */
static inline vec bias_from(const attention_task *task, int64_t row, int64_t position) {
    return load(CONFIG.bias_dtype, task->args->bias, task->rows->bias_start[row] + position,
                min(LANES, task->sequence.keys - position));
}

/* Hook: a scaled product after the soft cap. */
static inline vec capped(const attention_task *task, vec scores) {
    if (!CONFIG.has_softcap)
        return scores;
    return task->args->softcap * hyperbolic_tangent(scores * task->args->inverse_softcap);
}

/* Hook: the derivative of `capped`. As 1 - tanh^2 it would cancel where the cap bites. */
static inline vec cap_slope(const attention_task *task, vec scores) {
    if (!CONFIG.has_softcap)
        return 1;
    vec e = exponential(-2 * absolute(scores * task->args->inverse_softcap));
    return 4 * e / ((1 + e) * (1 + e));
}

/* Hook: from capped products to logits, given each lane's key. */
static inline vec logits_of(const attention_task *task, vec scores, vec bias, int64_t row,
                            ivec slots, ivec positions) {
    const query_rows *rows = task->rows;
    if (CONFIG.bias_dtype)
        scores += bias;
    if (CONFIG.has_slopes) {
        ivec distance = row_lanes(rows->diagonal, row) - positions;
        scores -= row_floats(rows->slope, row) * absolute(__builtin_convertvector(distance, vec));
    }
    ivec visible =
        (slots >= row_lanes(rows->first_key, row)) & (slots <= row_lanes(rows->last_key, row));
    return pick(visible, scores, MINUS_INFINITY);
}

/* Hook: what a row's weights are relative to, given its largest logit. With FP8 that is a power of
 * two, so that how a weight rounds does not depend on the keys before it. */
static inline vec baseline_of(vec top) {
    if (!CONFIG.fp8)
        return top;
    const float shifter = 0x1.8p23f, ln2 = 0.693147181f;
    vec aligned = (top * 1.44269504f + 0.5f + shifter - shifter) * ln2;
    return smaller(larger(aligned, top), top + ln2); /* A huge logit has no fraction to align. */
}

/* Hook: weights as they enter a product. */
static inline vec rounded_weights(vec weights) {
    return CONFIG.fp8 ? round_to_fp8(CPU_F8E4M3, weights * CPU_P_SCALE) / CPU_P_SCALE : weights;
}

/* Hook: the same for the scores' gradients, whose scale is a power of two. */
static inline vec rounded_dscores(const attention_task *task, vec dscores) {
    if (CONFIG.fp8 != CPU_FP8_PER_TENSOR)
        return CONFIG.fp8 ? round_to_four_bits(dscores) : dscores;
    float scale = task->args->scales[CPU_SCALE_DS];
    return round_to_fp8(CPU_F8E5M2, dscores * (1 / scale)) * scale;
}

/* Hook: dropout's random words. Key j has word j % PHILOX_WORDS of draw j / PHILOX_WORDS. */
static inline void draw_words(const attention_task *task, int64_t row, ivec draws,
                              uvec words[PHILOX_WORDS]) {
    const uint64_t seed = task->args->rng[0], offset = task->args->rng[1];
    words[0] = (uvec)draws;
    words[1] = (uvec)row_lanes(task->rows->position, row);
    words[2] = (uvec)row_lanes(task->rows->stream, row);
    words[3] = (uint32_t)offset;
    philox(words, seed);
}

/* Hook: the weights that dropout keeps. Their factor, keep_scale, is left to the caller. */
static inline vec kept(const attention_task *task, vec weights, uvec word) {
    return pick(word >= task->args->drop_threshold, weights, 0);
}

#endif
