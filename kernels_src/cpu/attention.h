/* The state of an attention task.
 *
 * A task owns rows, each a query's head, that share a sequence and a KV head, so it reads that head
 * once. */
#ifndef WEFT_KERNELS_CPU_ATTENTION_H
#define WEFT_KERNELS_CPU_ATTENTION_H

#include "kernels_src/cpu/functions.h"
#include "kernels_src/cpu/paging.h"

extern const cpu_attention_config CONFIG;

/* A key's position counts from the start of its sequence. Its slot counts the keys that the call
 * holds, which may be two runs of positions. Ranges of keys are in slots, and so have no gap. In a
 * paged call the two are the same. */
static const int32_t NO_KEY = INT32_MAX; /* A slot that no row sees. */

/* Rows past `count` fill the last panel: they repeat the last query and see nothing. */
typedef struct query_rows {
    _Alignas(vec) int32_t first_key[CPU_ATTENTION_ROWS], last_key[CPU_ATTENTION_ROWS];
    _Alignas(vec) float top[CPU_ATTENTION_ROWS];    /* The largest logit so far, */
    _Alignas(vec) float total[CPU_ATTENTION_ROWS];  /* and the sum of e^(logit - top). */
    _Alignas(vec) float factor[CPU_ATTENTION_ROWS]; /* At the end: from weighted sums to `out`. */
    int64_t index[CPU_ATTENTION_ROWS];              /* Into the rows of q, out and lse. */
    int64_t count;

    /* Each of these is set only in the variants that read it. */
    _Alignas(vec) int32_t position[CPU_ATTENTION_ROWS], diagonal[CPU_ATTENTION_ROWS];
    _Alignas(vec) int32_t stream[CPU_ATTENTION_ROWS]; /* Dropout's number for sequence and head. */
    _Alignas(vec) float slope[CPU_ATTENTION_ROWS], sink[CPU_ATTENTION_ROWS];
    int64_t bias_start[CPU_ATTENTION_ROWS];
} query_rows;

/* Keys in ascending order. Masked ones are left out, so what they hold is never read. A vector's
 * worth past `count` repeats the last key, in the slot NO_KEY. */
typedef struct key_list {
    int32_t slot[CPU_ATTENTION_KEYS + CPU_LANES];
    int32_t position[CPU_ATTENTION_KEYS + CPU_LANES]; /* Only in the variants that read it. */
    int64_t row[CPU_ATTENTION_KEYS + CPU_LANES];      /* Of k and v. */
    int64_t count, fetched; /* How many it has, and how many of them have been prefetched. */
} key_list;

typedef struct attention_sequence {
    int64_t number;
    int64_t first_query;           /* The global index of the query at position 0, */
    int64_t diagonal;              /* and its diagonal. */
    int64_t first_key, keys;       /* The same for its keys, and how many all ranks have. */
    int64_t key_token, mask_start; /* Where slot 0 is in k and v, and in the key mask. */
} attention_sequence;

typedef struct attention_task {
    const cpu_attention_args *args;
    attention_sequence sequence;
    int64_t entry, kv_head; /* `entry` is of the batch, which packed sequences share. */
    int64_t result_offset;  /* From a row's index to its place in this part's results. */
    query_rows *rows;
    key_list *list, *next_list; /* The next is made early, so that its keys can be prefetched. */
    vec *queries, *outs, *scores, *keys, *values;
} attention_task;

static inline attention_task open_task(const cpu_attention_args *args, query_rows *rows,
                                       key_list lists[2], vec *work) {
    cpu_attention_layout at = cpu_lay_out_attention(CONFIG.key_width, CONFIG.value_width);
    return (attention_task){
        .args = args,
        .rows = rows,
        .list = &lists[0],
        .next_list = &lists[1],
        .queries = work + at.queries,
        .outs = work + at.outs,
        .scores = work + at.scores,
        .keys = work + at.keys,
        .values = work + at.values,
    };
}

static inline const void *query_of(const attention_task *task, int64_t row) {
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): panels are filled. */
    return element(CONFIG.dtype, task->args->q, task->rows->index[row] * CONFIG.key_width);
}

static inline const void *key_of(const attention_task *task, const key_list *list, int64_t entry) {
    return element(CONFIG.dtype, task->args->k, list->row[entry] * CONFIG.key_width);
}

static inline const void *value_of(const attention_task *task, const key_list *list,
                                   int64_t entry) {
    if (CONFIG.latent)
        return key_of(task, list, entry);
    return element(CONFIG.dtype, task->args->v, list->row[entry] * CONFIG.value_width);
}

/* The vector at `at` of a row of the operand that has this entry in the scales. */
static inline vec load_operand(const attention_task *task, int entry, const void *row, int64_t at) {
    int64_t count = lanes_at(at, entry <= CPU_SCALE_K ? CONFIG.key_width : CONFIG.value_width);
    if (CONFIG.fp8 != CPU_FP8_PER_TENSOR)
        return load(CONFIG.dtype, row, at, count);
    return load_any(entry == CPU_SCALE_DOUT ? CPU_F8E5M2 : CPU_F8E4M3, row, at, count) *
           task->args->scales[entry];
}

static inline void prefetch_row(const char *row, int64_t width) {
    UNROLL (line, min(ceil_div(width * size_of(CONFIG.dtype), LINE_BYTES), 8))
        prefetch(row + LINE_BYTES * line);
}

/* Writes the channels from `at` of a row's weighted sum. */
static inline void store_out(const attention_task *task, int64_t row, int64_t at, vec out) {
    int64_t start = (task->result_offset + task->rows->index[row]) * CONFIG.value_width;
    store(CONFIG.out_dtype, task->args->out, start + at, lanes_at(at, CONFIG.value_width), out);
}

#endif
