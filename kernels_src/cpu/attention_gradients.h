/* The arithmetic of attention's backward pass: five products for a block of rows and a list of
 * keys.
 *
 * The scores, dout . v and dq have rows in the lanes, as in attention_wide.h. dk and dv sum over
 * rows, so they have channels there instead, and a block keeps q and dout both ways. */
#ifndef WEFT_KERNELS_CPU_ATTENTION_GRADIENTS_H
#define WEFT_KERNELS_CPU_ATTENTION_GRADIENTS_H

#include "kernels_src/cpu/attention_walk.h"
#include "kernels_src/cpu/attention_wide.h"

typedef struct backward_task {
    attention_task *forward; /* Its `queries` are scaled, and its `outs` hold dout. */
    const cpu_backward_args *args;
    int64_t colour;
    float *dk, *dv;              /* This task's copies. */
    vec *query_rows, *dout_rows; /* Not transposed. */
    vec *dq;                     /* Transposed, and not yet scaled. */
    vec *dscores, *factors;      /* For one panel, like the scores. The factors are dropout's. */
    vec *weights, *gradients;    /* For each entry and row: what dv and dk take of it. */
} backward_task;

/* Where a row's vector of channels is, in the form that is not transposed. */
static inline int64_t row_place(int64_t row, int64_t vector) {
    return packed_start(vector, CPU_ATTENTION_ROWS) + row * MACHINE.tile_vectors;
}

static inline vec *dq_of(const backward_task *task, int64_t row) {
    return task->dq + packed_start(row / LANES, padded(CONFIG.key_width));
}

/* Widens the block's rows of q or dout, both ways. Rows that see nothing may hold NaN, which no
 * weight of 0 would cancel, so they become zeros. */
static inline void stage_rows(const attention_task *task, int entry, const void *data,
                              int64_t width, float scale, vec *plain, vec *transposed) {
    const query_rows *rows = task->rows;
    for (int64_t row = 0; row < padded_rows(rows); row++)
        for (int64_t at = 0; at < width; at += LANES)
            plain[row_place(row, at / LANES)] =
                rows->last_key[row] < 0
                    ? 0
                    : load_operand(task, entry,
                                   element(CONFIG.dtype, data, rows->index[row] * width), at) *
                          scale;
    for (int64_t row = 0; row < padded_rows(rows); row += LANES)
        for (int64_t at = 0; at < width; at += LANES) {
            vec channels[CPU_LANES], *to = transposed + packed_start(row / LANES, padded(width));
            transpose_into(channels, plain + row_place(row, at / LANES), MACHINE.tile_vectors, 1);
            UNROLL (i, LANES)
                to[(at + i) * MACHINE.tile_vectors] = channels[i];
        }
}

/* Adds the gradients of 16 rows' logits, for the group of keys at a position, to dbias. Rows that
 * share their bias are summed first, which keeps long sums accurate. */
static inline void add_to_dbias(const backward_task *task, int64_t row, int64_t position,
                                vec dlogits[CPU_LANES]) {
    const query_rows *rows = task->forward->rows;
    const int64_t count = min(LANES, task->forward->sequence.keys - position);
    const int64_t real_rows = min(LANES, rows->count - row), *starts = rows->bias_start + row;
    transpose_into(dlogits, dlogits, 1, 1);
    vec sum = 0;
    for (int64_t i = 0; i < real_rows; i++) {
        sum += dlogits[i];
        if (i + 1 < real_rows && starts[i + 1] == starts[i])
            continue;
        float *to = task->args->dbias + starts[i] + position;
        store(CPU_F32, to, 0, count, load(CPU_F32, to, 0, count) + sum);
        sum = 0;
    }
    for (int64_t i = 0; i < LANES; i++)
        dlogits[i] = 0;
}

/* From the two dot products of a panel's v-th vector of rows, to what the other three take. */
static inline void differentiate_softmax(const backward_task *task, int64_t panel, int64_t v,
                                         span entries) {
    const attention_task *forward = task->forward;
    const int64_t row = panel + v * LANES;
    const vec lse = *(const vec *)(forward->rows->top + row);
    const vec delta = *(const vec *)(forward->rows->total + row);
    if (CONFIG.has_dropout) {
        for (int64_t i = entries.begin; i < entries.end; i++)
            task->factors[i * MACHINE.tile_vectors] = forward->args->keep_scale;
        wide_drop(forward, row, entries, task->factors);
    }
    vec biases[CPU_LANES], dlogits[CPU_LANES];
    for (int64_t i = 0; CONFIG.bias_dtype && i < LANES; i++)
        dlogits[i] = 0;
    for (int64_t i = entries.begin; i < entries.end; i++) {
        vec score = forward->scores[i * MACHINE.tile_vectors + v];
        vec *dscore = task->dscores + i * MACHINE.tile_vectors + v;
        vec factor = CONFIG.has_dropout ? task->factors[i * MACHINE.tile_vectors] : 1;
        vec weight = softmax_exponential(wide_logit(forward, row, entries, i, score, biases) - lse);
        vec dlogit = weight * (factor * *dscore - delta);
        *dscore = rounded_dscores(forward, dlogit * cap_slope(forward, score));
        task->gradients[i * CPU_BACKWARD_PITCH + row / LANES] = *dscore;
        task->weights[i * CPU_BACKWARD_PITCH + row / LANES] = rounded_weights(weight) * factor;
        if (CONFIG.bias_dtype && task->args->dbias) {
            const int32_t *position = forward->list->position + i, group = bias_group(*position);
            dlogits[*position - group] = dlogit;
            if (i + 1 == entries.end || bias_group(position[1]) != group)
                add_to_dbias(task, row, group, dlogits);
        }
    }
}

/* Marks entries as taking nothing from a panel's rows. */
static inline void clear_entries(const backward_task *task, int64_t row, span entries) {
    for (int64_t i = entries.begin; i < entries.end; i++)
        UNROLL (v, MACHINE.tile_vectors) {
            task->gradients[i * CPU_BACKWARD_PITCH + row / LANES + v] = 0;
            task->weights[i * CPU_BACKWARD_PITCH + row / LANES + v] = 0;
        }
}

static inline void differentiate_panel(const backward_task *task, int64_t row, span entries) {
    const attention_task *forward = task->forward;
    const staged_rows keys = staged_keys(forward), values = staged_values(forward);
    wide_dots(forward, &keys, entries, wide_queries(forward, row), forward->scores);
    wide_dots(forward, &values, entries, wide_outs(forward, row), task->dscores);
    for (int64_t v = 0; v < MACHINE.tile_vectors; v++)
        differentiate_softmax(task, row, v, entries);
    vec ones[CPU_MAX_TILE_VECTORS];
    UNROLL (v, MACHINE.tile_vectors)
        ones[v] = 1;
    wide_add_rows(&keys, entries, task->dscores, dq_of(task, row), ones);
}

/* dk or dv, and the two sides of the product that is added to it. */
typedef struct key_gradient {
    float *sums;
    int64_t width, pitch;
    const vec *weights, *rows;
} key_gradient;

/* Adds a constant number of vectors of channels, from the `first`, for every listed key. Each tile
 * of keys takes only the rows that may see it. */
static inline void add_key_channels(const key_list *list, const key_gradient *gradient,
                                    const span *tile_rows, int64_t first, int64_t vectors) {
    for (int64_t at = 0; at < list->count; at += MACHINE.tile_rows) {
        const span rows = *tile_rows++;
        if (rows.begin >= rows.end)
            continue;
        const float *weights[CPU_MAX_TILE_ROWS];
        vec sums[CPU_MAX_TILE_ROWS * CPU_MAX_TILE_VECTORS];
        tile_product tile = {
            .a = weights,
            .depth = rows.end - rows.begin,
            .a_step = 1,
            .b = gradient->rows + row_place(rows.begin, first),
            .sums = sums,
            .sum_stride = vectors,
        };
        UNROLL (r, MACHINE.tile_rows) {
            weights[r] =
                (const float *)(gradient->weights + (at + r) * CPU_BACKWARD_PITCH) + rows.begin;
            /* The product lasts long enough for the sums to arrive from memory. */
            UNROLL (v, vectors)
                prefetch(gradient->sums + list->row[at + r] * gradient->pitch +
                         (first + v) * LANES);
        }
        multiply_part(&tile, MACHINE.tile_rows, vectors);
        for (int64_t r = 0; r < min(MACHINE.tile_rows, list->count - at); r++)
            UNROLL (v, vectors) {
                float *to = gradient->sums + list->row[at + r] * gradient->pitch;
                int64_t channel = (first + v) * LANES, count = lanes_at(channel, gradient->width);
                store(CPU_F32, to, channel, count,
                      load(CPU_F32, to, channel, count) + sums[r * vectors + v]);
            }
    }
}

static inline void add_key_gradient(const key_list *list, const key_gradient *gradient,
                                    const span *tile_rows) {
    const int64_t left_over = cpu_vectors(gradient->width) % MACHINE.tile_vectors;
    const int64_t whole = cpu_vectors(gradient->width) - left_over;
    for (int64_t first = 0; first < whole; first += MACHINE.tile_vectors)
        add_key_channels(list, gradient, tile_rows, first, MACHINE.tile_vectors);
    if (left_over)
        add_key_channels(list, gradient, tile_rows, whole, left_over);
}

/* Adds all that the block's rows and the current list give each other. */
static inline void differentiate_list(const backward_task *task) {
    const attention_task *forward = task->forward;
    const int64_t count = forward->rows->count;
    const int64_t tiles = ceil_div(forward->list->count, MACHINE.tile_rows);
    span tile_rows[CPU_ATTENTION_KEYS];
    for (int64_t tile = 0; tile < tiles; tile++)
        tile_rows[tile] = (span){count, 0};
    wide_stage_keys(forward);
    for (int64_t row = 0; row < count; row += panel_rows()) {
        span entries = entries_seen(forward, row);
        clear_entries(task, row, (span){0, entries.begin});
        clear_entries(task, row, (span){entries.end, tiles * MACHINE.tile_rows});
        if (entries.begin == entries.end)
            continue;
        differentiate_panel(task, row, entries);
        for (int64_t tile = entries.begin / MACHINE.tile_rows;
             tile * MACHINE.tile_rows < entries.end; tile++)
            tile_rows[tile] =
                (span){min(tile_rows[tile].begin, row), min(row + panel_rows(), count)};
    }
    const key_gradient dk = {task->dk, CONFIG.key_width, CONFIG.key_width, task->gradients,
                             task->query_rows};
    const key_gradient dv = {task->dv, CONFIG.value_width,
                             CONFIG.latent ? CONFIG.key_width : CONFIG.value_width, task->weights,
                             task->dout_rows};
    if (task->dv)
        add_key_gradient(forward->list, &dv, tile_rows);
    if (task->dk)
        add_key_gradient(forward->list, &dk, tile_rows);
}

#endif
