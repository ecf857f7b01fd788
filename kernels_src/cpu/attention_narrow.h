/* Attention's arithmetic for few queries, which could not fill the lanes. Channels lie in them
 * instead, and keys and values are read once, in place, for a panel of rows. */
#ifndef WEFT_KERNELS_CPU_ATTENTION_NARROW_H
#define WEFT_KERNELS_CPU_ATTENTION_NARROW_H

#include "kernels_src/cpu/attention_hooks.h"

enum { MAX_NARROW_ROWS = 4 };

static inline vec *narrow_outs(const attention_task *task, int64_t row) {
    return task->outs + row * cpu_vectors(CONFIG.value_width);
}

/* The r-th row of the panel's scores. */
static inline vec *narrow_scores_of(const attention_task *task, int64_t r) {
    return task->scores + r * cpu_vectors(CPU_ATTENTION_KEYS);
}

static inline void narrow_load_queries(const attention_task *task, int64_t padded_rows) {
    vec *to = task->queries;
    for (int64_t row = 0; row < padded_rows; row++)
        for (int64_t i = 0; i < CONFIG.key_width; i += LANES)
            *to++ = load_operand(task, CPU_SCALE_Q, query_of(task, row), i) * task->args->scale;
}

/* Multiplies 16 listed keys by the panel's rows, leaving the lanes to be summed. Values are
 * fetched meanwhile, and the next keys while values are added, so that memory is never idle. */
static inline void narrow_dots(const attention_task *task, int64_t row, int64_t first_entry,
                               vec dots[MAX_NARROW_ROWS][CPU_LANES]) {
    const int64_t stride = cpu_vectors(CONFIG.key_width);
    const vec *queries = task->queries + row * stride;
    for (int64_t i = 0; i < LANES; i++) {
        int64_t entry = first_entry + i;
        if (!CONFIG.latent)
            prefetch_row(value_of(task, task->list, entry), CONFIG.value_width);
        /* The queries would be hoisted out of the loop, and only AVX-512 has room for them. */
        if (MACHINE.tile_vectors == 1)
            __asm__("" : "+r"(queries));
        vec sums[MAX_NARROW_ROWS] = {0};
#pragma clang loop unroll_count(4)
        for (int64_t k = 0; k < stride; k++) {
            vec key = load_operand(task, CPU_SCALE_K, key_of(task, task->list, entry), k * LANES);
            UNROLL (r, CONFIG.narrow_rows)
                sums[r] += key * queries[r * stride + k];
        }
        UNROLL (r, CONFIG.narrow_rows)
            dots[r][i] = sums[r];
    }
}

/* The slots or positions of 16 listed keys. */
static inline ivec narrow_keys(const int32_t *field, int64_t first_entry) {
    ivec keys;
    __builtin_memcpy_inline(&keys, field + first_entry, sizeof keys);
    return keys;
}

/* A row's bias for 16 listed keys. Where a key mask or a share leaves gaps between them, it is
 * gathered in registers: a vector that was stored in pieces would stall its load. */
static inline vec narrow_bias(const attention_task *task, int64_t row, int64_t first_entry) {
    const int32_t *keys = task->list->position + first_entry;
    int64_t count = min(LANES, task->list->count - first_entry);
    if (keys[count - 1] - keys[0] == count - 1)
        return bias_from(task, row, keys[0]);
    const char *bias = element(CONFIG.bias_dtype, task->args->bias, task->rows->bias_start[row]);
    vec wide = 0;
    bits16 halves = 0;
    UNROLL (i, LANES) {
        if (CONFIG.bias_dtype == CPU_F32)
            wide[i] = ((const float *)bias)[keys[i]];
        else
            halves[i] = ((const uint16_t *)bias)[keys[i]];
    }
    return CONFIG.bias_dtype == CPU_F32 ? wide : widen(CONFIG.bias_dtype, halves);
}

static inline void narrow_logits(const attention_task *task, int64_t row, span entries) {
    for (int64_t at = entries.begin, v = 0; at < entries.end; at += LANES, v++) {
        vec dots[MAX_NARROW_ROWS][CPU_LANES];
        narrow_dots(task, row, at, dots);
        ivec slots = narrow_keys(task->list->slot, at);
        ivec positions = narrow_keys(task->list->position, at);
        for (int64_t r = 0; r < CONFIG.narrow_rows; r++) {
            vec bias = CONFIG.bias_dtype ? narrow_bias(task, row + r, at) : 0;
            narrow_scores_of(task, r)[v] =
                logits_of(task, capped(task, sum_each(dots[r])), bias, row + r, slots, positions);
        }
    }
}

/* Turns a row's logits into weights. Returns the factor for its earlier sums. */
static inline float narrow_softmax(const attention_task *task, int64_t row, vec *scores,
                                   int64_t vectors) {
    query_rows *rows = task->rows;
    vec tops = rows->top[row], sums = 0;
    for (int64_t v = 0; v < vectors; v++)
        tops = larger(tops, scores[v]);
    float top = max_lane(tops);
    vec shift = softmax_shift(baseline_of(top));
    for (int64_t v = 0; v < vectors; v++) {
        vec weights = exponential(scores[v] - shift);
        scores[v] = rounded_weights(weights);
        sums += weights;
    }
    float carry = exponential(baseline_of(rows->top[row]) - shift)[0];
    rows->top[row] = top;
    rows->total[row] = rows->total[row] * carry + sum_lanes(sums);
    return carry;
}

static inline void narrow_drop(const attention_task *task, int64_t row, span entries,
                               vec *weights) {
    for (int64_t at = entries.begin; at < entries.end; at += LANES, weights++) {
        ivec keys = narrow_keys(task->list->position, at);
        uvec words[PHILOX_WORDS], word = 0;
        draw_words(task, row, keys / PHILOX_WORDS, words);
        UNROLL (i, PHILOX_WORDS)
            word = pick_bits(keys % PHILOX_WORDS == (int32_t)i, words[i], word);
        *weights = kept(task, *weights, word);
    }
}

/* Adds the weighted values to a constant number of vectors of channels, from the `first`. */
static inline void narrow_add_values(const attention_task *task, int64_t row, span entries,
                                     const float *carry, int64_t first, int64_t vectors) {
    vec sums[MAX_NARROW_ROWS][CPU_MAX_TILE_VECTORS] = {0};
    for (int64_t i = entries.begin; i < entries.end; i++) {
        if (first == 0 && i < task->next_list->count)
            prefetch_row(key_of(task, task->next_list, i), CONFIG.key_width);
        UNROLL (v, vectors) {
            int64_t at = (first + v) * LANES;
            vec value = load_operand(task, CPU_SCALE_V, value_of(task, task->list, i), at);
            UNROLL (r, CONFIG.narrow_rows)
                sums[r][v] += value * ((const float *)narrow_scores_of(task, r))[i - entries.begin];
        }
    }
    UNROLL (i, CONFIG.narrow_rows * vectors) {
        int64_t r = i / vectors, v = i % vectors;
        vec *out = narrow_outs(task, row + r) + first + v;
        *out = *out * carry[r] + sums[r][v];
    }
}

static inline void narrow_attend(const attention_task *task, int64_t row, span entries) {
    narrow_logits(task, row, entries);
    float carry[MAX_NARROW_ROWS];
    for (int64_t r = 0; r < CONFIG.narrow_rows; r++)
        carry[r] = narrow_softmax(task, row + r, narrow_scores_of(task, r),
                                  cpu_vectors(entries.end - entries.begin));
    for (int64_t r = 0; CONFIG.has_dropout && r < CONFIG.narrow_rows; r++)
        narrow_drop(task, row + r, entries, narrow_scores_of(task, r));
    /* The values take the registers of one row of sums. */
    const int64_t fitting =
        (MACHINE.tile_rows + 1) * MACHINE.tile_vectors / (CONFIG.narrow_rows + 1);
    const int64_t step = max(min(fitting, CPU_MAX_TILE_VECTORS), 1);
    const int64_t left_over = cpu_vectors(CONFIG.value_width) % step;
    const int64_t whole = cpu_vectors(CONFIG.value_width) - left_over;
    for (int64_t first = 0; first < whole; first += step)
        narrow_add_values(task, row, entries, carry, first, step);
    if (left_over)
        narrow_add_values(task, row, entries, carry, whole, left_over);
}

static inline void narrow_store_outs(const attention_task *task) {
    for (int64_t row = 0; row < task->rows->count; row++) {
        vec scale = task->rows->factor[row];
        for (int64_t at = 0; at < CONFIG.value_width; at += LANES)
            store_out(task, row, at, narrow_outs(task, row)[at / LANES] * scale);
    }
}

#endif
