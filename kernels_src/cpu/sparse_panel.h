/* The two products of a panel of heads with listed keys, which are read where they lie.
 *
 * Scores are [entries,panel]. So the lanes of a vector are 16 heads of one key or, if the panel is
 * narrow, all its heads for several keys. A panel's statistics have the same lanes. */
#ifndef WEFT_KERNELS_CPU_SPARSE_PANEL_H
#define WEFT_KERNELS_CPU_SPARSE_PANEL_H

#include "kernels_src/cpu/functions.h"
#include "kernels_src/cpu/lookahead.h"
#include "kernels_src/cpu/sparse_walk.h"
#include "kernels_src/cpu/tile.h"

enum { DOTS_AT_ONCE = 4 };

static inline bool is_wide(void) {
    return CONFIG.panel >= LANES;
}

/* Of one key's scores, or one statistic. */
static inline int64_t panel_vectors(void) {
    return cpu_vectors(CONFIG.panel);
}

/* Of what a list points at, once it has been scored. */
static inline int64_t listed_dtype(void) {
    return is_wide() ? CPU_F32 : CONFIG.dtype;
}

/* Which of the panel's heads each lane of the v-th vector has. */
static inline ivec heads_in(int64_t v) {
    ivec lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (lanes + (int32_t)(v * LANES)) & (int32_t)(CONFIG.panel - 1);
}

#define SWAPPED(lane, run) ((lane) ^ (run))
#define FOLD_RUN(x, run, combine) \
    if (CONFIG.panel <= (run))    \
    (x) = combine((x), __builtin_shufflevector(x, x, ALL_LANES(SWAPPED, run)))
#define FOLD_HEADS(x, combine) \
    FOLD_RUN(x, 8, combine);   \
    FOLD_RUN(x, 4, combine);   \
    FOLD_RUN(x, 2, combine);   \
    FOLD_RUN(x, 1, combine)

/* These two combine the lanes that have the same head. */
static inline vec max_by_head(vec x) {
    FOLD_HEADS(x, larger);
    return x;
}

static inline vec sum_by_head(vec x) {
    FOLD_HEADS(x, plus);
    return x;
}

/* The panels of a unit that one task takes, and their heads. */
typedef struct head_run {
    int64_t panels, first, count; /* `first` counts within the unit. */
} head_run;

static inline head_run heads_of_part(const cpu_sparse_args *args, int64_t part) {
    span panels = share_of(args->panels, part, args->head_parts);
    int64_t first = panels.begin * CONFIG.panel;
    return (head_run){panels.end - panels.begin, first,
                      min(panels.end * CONFIG.panel, args->group) - first};
}

static inline cpu_sparse_layout layout_of(const cpu_sparse_args *args) {
    return cpu_lay_out_sparse(&CONFIG, ceil_div(args->panels, args->head_parts));
}

static inline int64_t panel_size(int64_t width) {
    return CONFIG.panel * cpu_vectors(width);
}

/* Where a wide panel has fewer vectors than the register tile, it takes this many channels of a
 * key at once. Each vector then has as many times fewer heads, and one load feeds them all. */
static inline int64_t channel_run(int64_t width) {
    int64_t run = MACHINE.tile_vectors / panel_vectors();
    return width % run == 0 ? run : 1;
}

static inline vec repeat_run(const float *channels, int64_t run) {
    quad some;
    if (run == 1)
        return *channels;
    if (run == 2) {
        __builtin_memcpy_inline(&some, channels, 2 * sizeof(float));
        return some.s0101010101010101;
    }
    __builtin_memcpy_inline(&some, channels, sizeof some);
    return some.s0123012301230123;
}

/* From `run` vectors with a run for each head to one with a lane for each. */
static inline vec sum_runs(vec *sums, int64_t run) {
    if (run == 4)
        SUM_STEP(sums, sums, 2)
    if (run >= 2)
        SUM_STEP(sums, sums, 1)
    return sums[0];
}

/* Widens the heads' rows, from `first_row` on, to [panel,width] or if wide to [width,panel]. The
 * last head also stands in for those that a panel lacks. */
static inline void pack_heads(vec *to, const void *data, int64_t first_row, head_run heads,
                              int64_t width) {
    for (int64_t head = 0; head < heads.panels * CONFIG.panel; head += is_wide() ? LANES : 1) {
        if (!is_wide()) {
            load_row(to + head * cpu_vectors(width), CONFIG.dtype, data,
                     (first_row + min(head, heads.count - 1)) * width, width);
            continue;
        }
        vec *panel = to + head / CONFIG.panel * panel_size(width) + head % CONFIG.panel / LANES;
        for (int64_t at = 0; at < width; at += LANES) {
            vec rows[CPU_LANES], block[CPU_LANES];
            for (int64_t i = 0; i < LANES; i++)
                rows[i] = load(CONFIG.dtype, data,
                               (first_row + min(head + i, heads.count - 1)) * width + at,
                               lanes_at(at, width));
            UNROLL (i, LANES)
                block[i] = rows[i];
            transpose_runs(block, channel_run(width));
            UNROLL (i, LANES)
                panel[(at + i) * panel_vectors()] = block[i];
        }
    }
}

static inline void prefetch_key(const void *row, int64_t width) {
    prefetch_bytes(row, width * size_of(CONFIG.dtype));
}

/* How many keys one step of `score` takes. */
static inline int64_t scored_keys(void) {
    return is_wide() ? MACHINE.tile_rows : LANES / CONFIG.panel;
}

/* Heads lie in the lanes, and the keys' channels are broadcast. The next keys are fetched at the
 * pace at which these are used, and with them what lies `ahead`. */
static inline void score_wide(vec *scores, const vec *heads, const void *const *keys, int64_t width,
                              lookahead *ahead) {
    const int64_t rows = scored_keys(), vectors = panel_vectors(), run = channel_run(width);
    const int64_t line = LINE_BYTES / size_of(CONFIG.dtype);
    vec sums[CPU_MAX_TILE_ROWS * CPU_MAX_TILE_VECTORS] = {0};
    for (int64_t at = 0; at < width; at += line) {
        for (int64_t r = 0; r < rows; r++)
            prefetch(element(CONFIG.dtype, keys[rows + r], at));
        fetch_ahead(ahead, 1);
#ifndef __aarch64__ /* There, two steps' operands do not fit beside the sums. */
#pragma clang loop unroll_count(2)
#endif
        for (int64_t c = at; c < at + (width % line ? min(line, width - at) : line); c += run)
            UNROLL (i, rows * vectors * run) {
                int64_t r = i / run / vectors, v = i / run % vectors;
                sums[i] += repeat_run((const float *)keys[r] + c, run) *
                           heads[(c + i % run) * vectors + v];
            }
    }
    UNROLL (i, rows * vectors)
        scores[i] = sum_runs(sums + i * run, run);
}

/* Channels lie in the lanes, which are summed for 16 pairs at once. */
static inline void score_narrow(vec *scores, const vec *heads, const void *const *keys,
                                int64_t width) {
    const int64_t rows = min(CONFIG.panel, DOTS_AT_ONCE), stride = cpu_vectors(width);
    vec dots[CPU_LANES];
    for (int64_t first = 0; first < LANES; first += DOTS_AT_ONCE) {
        const void *const *key = keys + first / CONFIG.panel;
        const vec *head = heads + first % CONFIG.panel * stride;
        for (int64_t i = 0; first % CONFIG.panel == 0 && i < DOTS_AT_ONCE / rows; i++)
            prefetch_key(key[i + LANES / 2], width);
        vec sums[DOTS_AT_ONCE] = {0};
        for (int64_t v = 0; v < width / LANES; v++)
            UNROLL (i, DOTS_AT_ONCE)
                sums[i] += load(CONFIG.dtype, key[i / rows], v * LANES, LANES) *
                           head[i % rows * stride + v];
        UNROLL (i, DOTS_AT_ONCE) {
            if (width % LANES)
                sums[i] += load(CONFIG.dtype, key[i / rows], width - width % LANES, width % LANES) *
                           head[i % rows * stride + stride - 1];
            dots[first + i] = sums[i];
        }
    }
    *scores = sum_each(dots);
}

/* The dot products of a packed panel with the entries of one step, from `entry` on. */
static inline void score_step(vec *scores, const vec *heads, const void *const *rows, int64_t entry,
                              int64_t width, lookahead *ahead) {
    vec *to = scores + entry * CONFIG.panel / LANES;
    if (is_wide())
        score_wide(to, heads, rows + entry, width, ahead);
    else
        score_narrow(to, heads, rows + entry, width);
}

/* Points an entry at f32 copies in the workspace. Latent values share their key's. */
static inline void stage_entry(key_list *list, int64_t entry, vec *workspace) {
    const cpu_sparse_layout at = cpu_lay_out_sparse(&CONFIG, 0);
    vec *key = workspace + at.staged_keys + entry * cpu_staged_pitch(CONFIG.key_width);
    vec *value = workspace + at.staged_values + entry * cpu_staged_pitch(CONFIG.value_width);
    load_row(key, CONFIG.dtype, list->keys[entry], 0, CONFIG.key_width);
    if (list->values[entry] == list->keys[entry] && CONFIG.value_width <= CONFIG.key_width)
        value = key;
    else
        load_row(value, CONFIG.dtype, list->values[entry], 0, CONFIG.value_width);
    list->keys[entry] = key;
    list->values[entry] = value;
}

/* q . k for all entries. The first panel to meet a list also brings its keys and values near. */
static inline void score_keys(vec *scores, const vec *queries, key_list *list, bool is_first,
                              vec *workspace) {
    for (int64_t entry = 0; entry < list->count; entry += scored_keys()) {
        for (int64_t i = entry; is_first && i < entry + scored_keys(); i++) {
            int64_t ahead = is_wide() ? i + scored_keys() : i;
            if (list->values[ahead] != list->keys[ahead])
                prefetch_key(list->values[ahead], CONFIG.value_width);
            if (cpu_sparse_stages(&CONFIG))
                stage_entry(list, i, workspace);
        }
        score_step(scores, queries, list->keys, entry, CONFIG.key_width, list->ahead);
    }
}

/* How many vectors of scores these entries have. */
static inline int64_t score_vectors(int64_t entries) {
    return cpu_vectors(entries * CONFIG.panel);
}

/* The lanes of the i-th vector of scores that belong to the first `entries`. */
static inline ivec lanes_before(int64_t entries, int64_t i) {
    return first_lanes(entries * CONFIG.panel - i * LANES);
}

static inline vec scales_of(const cpu_sparse_args *args, const key_list *list, int64_t i) {
    return pick(lanes_before(list->slots, i), args->scale, args->sink_scale);
}

/* The i-th vector of scores, scaled. Lanes past the list are -inf. */
static inline vec logits_at(const cpu_sparse_args *args, const key_list *list, const vec *scores,
                            int64_t i) {
    vec logits = scores[i] * scales_of(args, list, i);
    return is_wide() ? logits : pick(lanes_before(list->count, i), logits, MINUS_INFINITY);
}

/* sums[head] = sums[head] * carry[head] + the sum over entries of weights[entry][head] * its row.
 */
typedef struct weighted_sum {
    vec *sums; /* [panel,width] */
    const float *weights, *carry;
    const void *const *rows;
    int64_t count;
    bool is_first; /* The sums hold nothing yet. */
} weighted_sum;

/* For a constant number of heads and of channels, whose last vector may be short. */
static inline void add_tile(const weighted_sum *job, int64_t head, int64_t heads, int64_t at,
                            int64_t channels, int64_t width) {
    const int64_t vectors = cpu_vectors(channels);
    vec sums[CPU_MAX_TILE_ROWS][CPU_MAX_TILE_VECTORS] = {0};
    for (int64_t entry = 0; entry < job->count; entry++) {
        const float *weights = job->weights + entry * CONFIG.panel + head;
        UNROLL (v, vectors) {
            vec row = load(listed_dtype(), job->rows[entry], at + v * LANES,
                           min(LANES, channels - v * LANES));
            UNROLL (r, heads)
                sums[r][v] += weights[r] * row;
        }
    }
    vec *to = job->sums + head * cpu_vectors(width) + at / LANES;
    if (!job->is_first) {
        UNROLL (i, heads * vectors) {
            int64_t r = i / vectors, v = i % vectors;
            sums[r][v] += to[r * cpu_vectors(width) + v] * (job->carry ? job->carry[head + r] : 1);
        }
    }
    UNROLL (i, heads * vectors)
        to[i / vectors * cpu_vectors(width) + i % vectors] = sums[i / vectors][i % vectors];
}

static inline int64_t tile_heads(void) {
    return ceil_div(CONFIG.panel, ceil_div(CONFIG.panel, MACHINE.tile_rows));
}

static inline void add_columns(const weighted_sum *job, int64_t at, int64_t channels,
                               int64_t width) {
    const int64_t left_over = CONFIG.panel % tile_heads(), whole = CONFIG.panel - left_over;
    for (int64_t head = 0; head < whole; head += tile_heads())
        add_tile(job, head, tile_heads(), at, channels, width);
    if (left_over)
        add_tile(job, whole, left_over, at, channels, width);
}

/* Heads are the tile's rows, and channels lie in the lanes. */
static inline void add_weighted(const weighted_sum *job, int64_t width) {
    const int64_t fitting = MACHINE.tile_rows * MACHINE.tile_vectors / tile_heads();
    const int64_t step = min(fitting, CPU_MAX_TILE_VECTORS) * LANES, whole = width - width % step;
    for (int64_t at = 0; at < whole; at += step)
        add_columns(job, at, step, width);
    if (width % step)
        add_columns(job, whole, width % step, width);
}

/* Writes a head's row of sums times a factor, or zeros if there are no sums. */
static inline void store_head(void *data, int64_t row, const vec *sums, float factor,
                              int64_t width) {
    for (int64_t at = 0; at < width; at += LANES)
        store(CONFIG.out_dtype, data, row * width + at, lanes_at(at, width),
              sums ? sums[at / LANES] * factor : 0);
}

#endif
