/* The state of an attention task, and the hooks that say what a variant computes.
 *
 * A task owns rows, each a query's head, that share one KV head, so it reads that head once. */
#ifndef WEFT_KERNELS_CPU_ATTENTION_H
#define WEFT_KERNELS_CPU_ATTENTION_H

#include "kernels_src/cpu/functions.h"
#include "kernels_src/cpu/paging.h"

extern const cpu_attention_config CONFIG;

static const int32_t NO_KEY = INT32_MAX; /* A position that no row sees. */

/* Rows past `count` fill the last panel: they repeat the last query and see nothing. */
typedef struct query_rows {
    _Alignas(vec) int32_t first_key[CPU_ATTENTION_ROWS], last_key[CPU_ATTENTION_ROWS];
    _Alignas(vec) float top[CPU_ATTENTION_ROWS];   /* The largest logit so far, */
    _Alignas(vec) float total[CPU_ATTENTION_ROWS]; /* and the sum of e^(logit - top). */
    int64_t index[CPU_ATTENTION_ROWS];             /* Into [B,Sq,H]. */
    int64_t count;
} query_rows;

/* Keys in ascending order. Masked ones are left out, so what they hold is never read. A vector's
 * worth past `count` repeats the last key at NO_KEY. */
typedef struct key_list {
    int32_t position[CPU_ATTENTION_KEYS + CPU_LANES];
    int64_t row[CPU_ATTENTION_KEYS + CPU_LANES]; /* Of k and v. */
    int64_t count;
} key_list;

typedef struct attention_task {
    const cpu_attention_args *args;
    int64_t sequence, kv_head;
    int64_t result_offset; /* From a row's index to its place in this part's results. */
    query_rows *rows;
    key_list *list, *next_list; /* The next is made early, so that its keys can be prefetched. */
    vec *queries, *outs, *scores, *keys, *values;
} attention_task;

/* Hook: the global positions that a query may see. Keys outside them are never visited. */
static inline span visible_keys(const attention_task *task, int64_t query) {
    const cpu_attention_args *args = task->args;
    int64_t diagonal, keys = args->keys;
    if (CONFIG.paged) {
        diagonal = paged_position(&args->paging, task->sequence * args->queries + query);
        keys = diagonal + 1;
    } else if (query < args->first_count) {
        diagonal = args->diagonals[0] + query;
    } else {
        diagonal = args->diagonals[1] + query - args->first_count;
    }
    return (span){args->left < 0 ? 0 : max(diagonal - args->left, 0),
                  args->right < 0 ? keys : min(diagonal + args->right + 1, keys)};
}

/* Hook: whether a key in that range is used at all. */
static inline bool key_is_usable(const attention_task *task, int64_t position) {
    const cpu_attention_args *args = task->args;
    return !CONFIG.has_key_mask || args->key_mask[task->sequence * args->keys + position];
}

/* A field of query_rows for each lane: consecutive rows, or with few queries all the same row. */
static inline ivec row_lanes(const int32_t *field, int64_t row) {
    return CONFIG.narrow_rows ? (ivec)field[row] : *(const ivec *)(field + row);
}

/* Hook: from scaled products to logits. `keys` are each lane's global key position. */
static inline vec logits_of(const attention_task *task, vec scores, int64_t row, ivec keys) {
    ivec visible = (keys >= row_lanes(task->rows->first_key, row)) &
                   (keys <= row_lanes(task->rows->last_key, row));
    return pick(visible, scores, MINUS_INFINITY);
}

static inline const void *query_of(const attention_task *task, int64_t row) {
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): panels are filled. */
    return element(CONFIG.dtype, task->args->q, task->rows->index[row] * CONFIG.key_width);
}

static inline const void *key_of(const attention_task *task, const key_list *list, int64_t entry) {
    return element(CONFIG.dtype, task->args->k, list->row[entry] * CONFIG.key_width);
}

static inline const void *value_of(const attention_task *task, int64_t entry) {
    return element(CONFIG.dtype, task->args->v, task->list->row[entry] * CONFIG.value_width);
}

/* Writes the channels from `at` of a row's weighted sum. */
static inline void store_out(const attention_task *task, int64_t row, int64_t at, vec out) {
    int64_t start = (task->result_offset + task->rows->index[row]) * CONFIG.value_width;
    store(CONFIG.out_dtype, task->args->out, start + at, lanes_at(at, CONFIG.value_width), out);
}

#endif
