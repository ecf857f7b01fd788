/* Attention's arithmetic for many queries. Rows lie in the lanes, so both products are register
 * tiles that broadcast keys and values, and the softmax never works across lanes. */
#ifndef WEFT_KERNELS_CPU_ATTENTION_WIDE_H
#define WEFT_KERNELS_CPU_ATTENTION_WIDE_H

#include "kernels_src/cpu/attention_hooks.h"
#include "kernels_src/cpu/tile.h"

static inline int64_t padded(int64_t width) {
    return cpu_vectors(width) * LANES;
}

static inline vec *wide_queries(const attention_task *task, int64_t row) {
    return task->queries + packed_start(row / LANES, padded(CONFIG.key_width));
}

static inline vec *wide_outs(const attention_task *task, int64_t row) {
    return task->outs + packed_start(row / LANES, padded(CONFIG.value_width));
}

static inline void wide_load_queries(const attention_task *task, int64_t padded_rows) {
    for (int64_t row = 0; row < padded_rows; row += LANES) {
        const void *queries[CPU_LANES];
        for (int64_t i = 0; i < LANES; i++)
            queries[i] = query_of(task, row + i);
        for (int64_t at = 0; at < CONFIG.key_width; at += LANES)
            pack_block(wide_queries(task, row) + at * MACHINE.tile_vectors, CONFIG.dtype, queries,
                       at, CONFIG.key_width, task->args->scale);
    }
}

/* Widens the listed keys and values into consecutive rows, for all panels to use. */
static inline void wide_stage_keys(const attention_task *task) {
    for (int64_t i = 0; i < task->list->count + MACHINE.tile_rows; i++) {
        load_row(task->keys + i * cpu_vectors(CONFIG.key_width), CONFIG.dtype,
                 key_of(task, task->list, i), 0, CONFIG.key_width);
        if (!CONFIG.latent)
            load_row(task->values + i * cpu_vectors(CONFIG.value_width), CONFIG.dtype,
                     value_of(task, i), 0, CONFIG.value_width);
    }
}

static inline void wide_scores(const attention_task *task, int64_t row, span entries) {
    for (int64_t at = entries.begin; at < entries.end; at += MACHINE.tile_rows) {
        const float *keys[CPU_MAX_TILE_ROWS];
        tile_product tile = {
            .a = keys,
            .depth = CONFIG.key_width,
            .a_step = 1,
            .b = wide_queries(task, row),
            .sums = task->scores + at * MACHINE.tile_vectors,
            .sum_stride = MACHINE.tile_vectors,
        };
        UNROLL (r, MACHINE.tile_rows)
            keys[r] = (const float *)(task->keys + (at + r) * cpu_vectors(CONFIG.key_width));
        multiply_tile(&tile, MACHINE.tile_rows);
    }
}

/* The bias of 16 rows, in the lanes, for each of the 16 keys from a position on. */
static inline void wide_load_bias(const attention_task *task, int64_t row, int64_t position,
                                  vec bias[CPU_LANES]) {
    for (int64_t i = 0; i < LANES; i++)
        bias[i] = bias_from(task, row + i, position);
    vec block[CPU_LANES];
    UNROLL (i, LANES)
        block[i] = bias[i];
    transpose(block);
    UNROLL (i, LANES)
        bias[i] = block[i];
}

/* Turns one vector of rows' scores into logits. Returns the largest of them and `top`. */
static inline vec wide_logits(const attention_task *task, int64_t row, span entries, vec *scores,
                              vec top) {
    vec biases[CPU_LANES];
    int64_t first_biased = -LANES;
    for (int64_t i = entries.begin; i < entries.end; i++) {
        int32_t key = task->list->position[i];
        vec *score = scores + i * MACHINE.tile_vectors, bias = 0;
        if (CONFIG.bias_dtype) {
            if (key >= first_biased + LANES) {
                first_biased = key;
                wide_load_bias(task, row, key, biases);
            }
            bias = biases[key - first_biased];
        }
        *score = logits_of(task, capped(task, *score), bias, row, task->list->slot[i], key);
        top = larger(top, *score);
    }
    return top;
}

/* Turns one vector of rows' scores into weights. Returns the factor for their earlier sums. */
static inline vec wide_softmax(const attention_task *task, int64_t row, span entries, vec *scores) {
    vec *top = (vec *)(task->rows->top + row), *total = (vec *)(task->rows->total + row);
    vec new_top = wide_logits(task, row, entries, scores, *top), sum = 0;
    vec shift = softmax_shift(new_top);
    for (int64_t i = entries.begin; i < entries.end; i++) {
        vec *score = scores + i * MACHINE.tile_vectors;
        *score = exponential(*score - shift);
        sum += *score;
    }
    vec carry = exponential(*top - shift);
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

static inline void wide_add_values(const attention_task *task, int64_t row, span entries,
                                   const vec *carry, int64_t channel, int64_t channels) {
    const int64_t stride = padded(CONFIG.latent ? CONFIG.key_width : CONFIG.value_width);
    const float *staged = (const float *)(CONFIG.latent ? task->keys : task->values);
    const float *values[CPU_MAX_TILE_ROWS];
    tile_product tile = {
        .a = values,
        .depth = entries.end - entries.begin,
        .a_step = stride,
        .b = task->scores + entries.begin * MACHINE.tile_vectors,
        .sums = wide_outs(task, row) + channel * MACHINE.tile_vectors,
        .sum_stride = MACHINE.tile_vectors,
        .carry = carry,
    };
    UNROLL (r, channels)
        values[r] = staged + entries.begin * stride + channel + r;
    multiply_tile(&tile, channels);
}

static inline void wide_attend(const attention_task *task, int64_t row, span entries) {
    wide_scores(task, row, entries);
    vec carry[CPU_MAX_TILE_VECTORS];
    for (int64_t v = 0; v < MACHINE.tile_vectors; v++)
        carry[v] = wide_softmax(task, row + v * LANES, entries, task->scores + v);
    for (int64_t v = 0; CONFIG.has_dropout && v < MACHINE.tile_vectors; v++)
        wide_drop(task, row + v * LANES, entries, task->scores + v);
    const int64_t left_over = CONFIG.value_width % MACHINE.tile_rows;
    const int64_t whole = CONFIG.value_width - left_over;
    for (int64_t channel = 0; channel < whole; channel += MACHINE.tile_rows)
        wide_add_values(task, row, entries, carry, channel, MACHINE.tile_rows);
    if (left_over)
        wide_add_values(task, row, entries, carry, whole, left_over);
}

static inline void wide_store_outs(const attention_task *task) {
    for (int64_t row = 0; row < task->rows->count; row += LANES) {
        vec scale = *(const vec *)(task->rows->factor + row);
        for (int64_t at = 0; at < CONFIG.value_width; at += LANES) {
            vec block[CPU_LANES], outs[CPU_LANES];
            UNROLL (i, LANES)
                block[i] = wide_outs(task, row)[(at + i) * MACHINE.tile_vectors] * scale;
            transpose(block);
            /* Indexing the block itself by a variable would keep it out of registers. */
            UNROLL (i, LANES)
                outs[i] = block[i];
            for (int64_t i = 0; i < min(LANES, task->rows->count - row); i++)
                store_out(task, row + i, at, outs[i]);
        }
    }
}

#endif
