/* Attention's arithmetic for many queries. Rows lie in the lanes, so both products are register
 * tiles that broadcast keys and values, and the softmax never works across lanes. */
#ifndef WEFT_KERNELS_CPU_ATTENTION_WIDE_H
#define WEFT_KERNELS_CPU_ATTENTION_WIDE_H

#include "kernels_src/cpu/attention_hooks.h"
#include "kernels_src/cpu/tile.h"

static inline int64_t padded(int64_t width) {
    return cpu_vectors(width) * LANES;
}

/* Scales and transposes 16 vectors that lie `step` apart. The result may be indexed by a variable,
 * which would keep the block itself out of registers. */
static inline void transpose_into(vec to[CPU_LANES], const vec *from, int64_t step, vec scale) {
    vec block[CPU_LANES];
    UNROLL (i, LANES)
        block[i] = from[i * step] * scale;
    transpose(block);
    UNROLL (i, LANES)
        to[i] = block[i];
}

static inline vec *wide_queries(const attention_task *task, int64_t row) {
    return task->queries + packed_start(row / LANES, padded(CONFIG.key_width));
}

static inline vec *wide_outs(const attention_task *task, int64_t row) {
    return task->outs + packed_start(row / LANES, padded(CONFIG.value_width));
}

/* pack_block for codes of 8 bits. */
static inline void pack_codes(const attention_task *task, vec *to, const void *const *queries,
                              int64_t at) {
    vec block[CPU_LANES];
    for (int64_t i = 0; i < LANES; i++)
        block[i] = load_operand(task, CPU_SCALE_Q, queries[i], at);
    transpose_into(block, block, 1, task->args->scale);
    UNROLL (i, LANES)
        to[i * MACHINE.tile_vectors] = block[i];
}

static inline void wide_load_queries(const attention_task *task, int64_t padded_rows) {
    for (int64_t row = 0; row < padded_rows; row += LANES) {
        const void *queries[CPU_LANES];
        for (int64_t i = 0; i < LANES; i++)
            queries[i] = query_of(task, row + i);
        for (int64_t at = 0; at < CONFIG.key_width; at += LANES) {
            vec *to = wide_queries(task, row) + at * MACHINE.tile_vectors;
            if (CONFIG.fp8 == CPU_FP8_PER_TENSOR)
                pack_codes(task, to, queries, at);
            else
                pack_block(to, CONFIG.dtype, queries, at, CONFIG.key_width, task->args->scale);
        }
    }
}

/* Widens the listed keys and values into consecutive rows, for all panels to use. */
static inline void wide_stage_keys(const attention_task *task) {
    for (int64_t i = 0; i < task->list->count + MACHINE.tile_rows; i++) {
        const void *key = key_of(task, task->list, i), *value = value_of(task, task->list, i);
        vec *to = task->keys + i * cpu_vectors(CONFIG.key_width);
        for (int64_t at = 0; at < CONFIG.key_width; at += LANES)
            *to++ = load_operand(task, CPU_SCALE_K, key, at);
        to = task->values + i * cpu_vectors(CONFIG.value_width);
        for (int64_t at = 0; !CONFIG.latent && at < CONFIG.value_width; at += LANES)
            *to++ = load_operand(task, CPU_SCALE_V, value, at);
    }
}

/* A head's keys lie too far apart for the processor to foresee them. */
static inline void prefetch_next_key(const attention_task *task) {
    key_list *next = task->next_list;
    if (next->fetched >= next->count)
        return;
    prefetch_row(key_of(task, next, next->fetched), CONFIG.key_width);
    if (!CONFIG.latent)
        prefetch_row(value_of(task, next, next->fetched), CONFIG.value_width);
    next->fetched++;
}

/* The staged keys or values: rows of `width` floats, `pitch` apart. */
typedef struct staged_rows {
    const float *first;
    int64_t width, pitch;
} staged_rows;

static inline staged_rows staged_keys(const attention_task *task) {
    return (staged_rows){(const float *)task->keys, CONFIG.key_width, padded(CONFIG.key_width)};
}

static inline staged_rows staged_values(const attention_task *task) {
    return (staged_rows){(const float *)(CONFIG.latent ? task->keys : task->values),
                         CONFIG.value_width,
                         padded(CONFIG.latent ? CONFIG.key_width : CONFIG.value_width)};
}

/* The dot product of each entry's staged row with each row of a transposed panel. */
static inline void wide_dots(const attention_task *task, const staged_rows *staged, span entries,
                             const vec *panel, vec *dots) {
    for (int64_t at = entries.begin; at < entries.end; at += MACHINE.tile_rows) {
        const float *keys[CPU_MAX_TILE_ROWS];
        tile_product tile = {
            .a = keys,
            .depth = staged->width,
            .a_step = 1,
            .b = panel,
            .sums = dots + at * MACHINE.tile_vectors,
            .sum_stride = MACHINE.tile_vectors,
        };
        UNROLL (r, MACHINE.tile_rows)
            keys[r] = staged->first + (at + r) * staged->pitch;
        prefetch_next_key(task);
        multiply_tile(&tile, MACHINE.tile_rows);
    }
}

/* The bias of 16 rows, in the lanes, for each of the 16 keys from a position on. */
static inline void wide_load_bias(const attention_task *task, int64_t row, int64_t position,
                                  vec bias[CPU_LANES]) {
    for (int64_t i = 0; i < LANES; i++)
        bias[i] = bias_from(task, row + i, position);
    transpose_into(bias, bias, 1, 1);
}

/* The bias is read for aligned groups of 16 positions. */
static inline int32_t bias_group(int32_t position) {
    return position & -CPU_LANES;
}

/* The logit of an entry for 16 rows. Entries come in order, and `biases` lasts between them. */
static inline vec wide_logit(const attention_task *task, int64_t row, span entries, int64_t entry,
                             vec score, vec biases[CPU_LANES]) {
    const int32_t *position = task->list->position + entry;
    vec bias = 0;
    if (CONFIG.bias_dtype) {
        if (entry == entries.begin || bias_group(position[-1]) != bias_group(*position))
            wide_load_bias(task, row, bias_group(*position), biases);
        bias = biases[*position - bias_group(*position)];
    }
    return logits_of(task, capped(task, score), bias, row, task->list->slot[entry],
                     reads_positions() ? *position : 0);
}

/* Whether 16 rows' scores for these entries are their logits already. */
static inline bool are_logits(const attention_task *task, int64_t row, span entries) {
    const int32_t *slots = task->list->slot;
    ivec hidden = (row_lanes(task->rows->first_key, row) > slots[entries.begin]) |
                  (row_lanes(task->rows->last_key, row) < slots[entries.end - 1]);
    return !CONFIG.bias_dtype && !CONFIG.has_slopes && !CONFIG.has_softcap &&
           !__builtin_reduce_or(hidden);
}

/* Turns one vector of rows' scores into logits. Returns the largest of them and `top`. */
static inline vec wide_logits(const attention_task *task, int64_t row, span entries, vec *scores,
                              vec top) {
    if (are_logits(task, row, entries)) {
#pragma clang loop unroll_count(4)
        for (int64_t i = entries.begin; i < entries.end; i++)
            top = larger(top, scores[i * MACHINE.tile_vectors]);
        return top;
    }
    vec biases[CPU_LANES];
    for (int64_t i = entries.begin; i < entries.end; i++) {
        vec *score = scores + i * MACHINE.tile_vectors;
        *score = wide_logit(task, row, entries, i, *score, biases);
        top = larger(top, *score);
    }
    return top;
}

/* Turns one vector of rows' scores into weights. Returns the factor for their earlier sums. */
static inline vec wide_softmax(const attention_task *task, int64_t row, span entries, vec *scores) {
    vec *top = (vec *)(task->rows->top + row), *total = (vec *)(task->rows->total + row);
    vec new_top = wide_logits(task, row, entries, scores, *top), sum = 0;
    vec shift = softmax_shift(baseline_of(new_top));
    for (int64_t i = entries.begin; i < entries.end; i++) {
        vec *score = scores + i * MACHINE.tile_vectors;
        vec weight = softmax_exponential(*score - shift);
        *score = rounded_weights(weight);
        sum += weight;
    }
    vec carry = exponential(baseline_of(*top) - shift);
    *top = new_top;
    *total = *total * carry + sum;
    return carry;
}

/* Neighbouring keys share a draw. */
static inline void wide_drop(const attention_task *task, int64_t row, span entries, vec *weights) {
    const int32_t *keys = task->list->position;
    for (int64_t i = entries.begin; i < entries.end;) {
        int32_t draw = keys[i] / PHILOX_WORDS;
        uvec words[PHILOX_WORDS];
        draw_words(task, row, draw, words);
        for (; i < entries.end && keys[i] / PHILOX_WORDS == draw; i++) {
            vec *weight = weights + i * MACHINE.tile_vectors;
            *weight = kept(task, *weight, words[keys[i] % PHILOX_WORDS]);
        }
    }
}

static inline void wide_add_channels(const staged_rows *staged, span entries, const vec *weights,
                                     vec *sums, const vec *carry, int64_t channel,
                                     int64_t channels) {
    const float *columns[CPU_MAX_TILE_ROWS];
    tile_product tile = {
        .a = columns,
        .depth = entries.end - entries.begin,
        .a_step = staged->pitch,
        .b = weights + entries.begin * MACHINE.tile_vectors,
        .sums = sums + channel * MACHINE.tile_vectors,
        .sum_stride = MACHINE.tile_vectors,
        .carry = carry,
    };
    UNROLL (r, channels)
        columns[r] = staged->first + entries.begin * staged->pitch + channel + r;
    multiply_tile(&tile, channels);
}

/* Adds the entries' staged rows, weighted, to a panel's transposed sums times their carry. */
static inline void wide_add_rows(const staged_rows *staged, span entries, const vec *weights,
                                 vec *sums, const vec *carry) {
    const int64_t left_over = staged->width % MACHINE.tile_rows, whole = staged->width - left_over;
    for (int64_t channel = 0; channel < whole; channel += MACHINE.tile_rows)
        wide_add_channels(staged, entries, weights, sums, carry, channel, MACHINE.tile_rows);
    if (left_over)
        wide_add_channels(staged, entries, weights, sums, carry, whole, left_over);
}

static inline void wide_attend(const attention_task *task, int64_t row, span entries) {
    const staged_rows keys = staged_keys(task), values = staged_values(task);
    wide_dots(task, &keys, entries, wide_queries(task, row), task->scores);
    vec carry[CPU_MAX_TILE_VECTORS];
    for (int64_t v = 0; v < MACHINE.tile_vectors; v++)
        carry[v] = wide_softmax(task, row + v * LANES, entries, task->scores + v);
    for (int64_t v = 0; CONFIG.has_dropout && v < MACHINE.tile_vectors; v++)
        wide_drop(task, row + v * LANES, entries, task->scores + v);
    wide_add_rows(&values, entries, task->scores, wide_outs(task, row), carry);
}

static inline void wide_store_outs(const attention_task *task) {
    for (int64_t row = 0; row < task->rows->count; row += LANES) {
        vec scale = *(const vec *)(task->rows->factor + row);
        for (int64_t at = 0; at < CONFIG.value_width; at += LANES) {
            vec outs[CPU_LANES];
            transpose_into(outs, wide_outs(task, row) + at * MACHINE.tile_vectors,
                           MACHINE.tile_vectors, scale);
            for (int64_t i = 0; i < min(LANES, task->rows->count - row); i++)
                store_out(task, row + i, at, outs[i]);
        }
    }
}

#endif
