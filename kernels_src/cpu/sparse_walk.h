/* Listing the keys that a query has selected, and its sinks, a batch at a time. */
#ifndef WEFT_KERNELS_CPU_SPARSE_WALK_H
#define WEFT_KERNELS_CPU_SPARSE_WALK_H

#include "kernels_src/cpu/lookahead.h"
#include "kernels_src/cpu/sparse_args.h"
#include "kernels_src/cpu/tokens.h"

extern const cpu_sparse_config CONFIG;

typedef struct unit {
    int64_t entry, kv_head, query;
} unit;

static inline unit unit_at(const cpu_sparse_args *args, int64_t number) {
    int64_t head = number / args->tokens.queries;
    return (unit){head / args->kv_heads, head % args->kv_heads, number % args->tokens.queries};
}

/* Its first row of q, out and lse. */
static inline int64_t first_head_of(const cpu_sparse_args *args, unit u) {
    return (query_row(&args->tokens, u.entry, u.query) * args->kv_heads + u.kv_head) * args->group;
}

/* Their q and dout. */
static inline void look_ahead_to_heads(lookahead *ahead, const cpu_sparse_backward_args *backward,
                                       int64_t first, int64_t count) {
    look_ahead_to_rows(ahead, CONFIG.dtype, backward->dout, first, count, CONFIG.value_width);
    look_ahead_to_rows(ahead, CONFIG.dtype, backward->in.q, first, count, CONFIG.key_width);
}

/* What is still to be listed for a unit. */
typedef struct selection {
    int64_t entry, kv_head, first_head;
    const int32_t *indices;
    int64_t first_key, key_count, visible; /* Of its sequence. */
    span slots, sinks;
} selection;

static inline selection select_for(const cpu_sparse_args *args, unit u) {
    const cpu_tokens *tokens = &args->tokens;
    query_keys keys = locate_keys(tokens, u.entry, u.query);
    return (selection){
        .entry = u.entry,
        .kv_head = u.kv_head,
        .first_head = first_head_of(args, u),
        .indices = args->indices + query_row(tokens, u.entry, u.query) * args->slots,
        .first_key = keys.first,
        .key_count = keys.count,
        .visible = args->causal ? keys.diagonal + 1 : keys.count,
        .slots = {0, keys.is_padding ? 0 : args->slots},
        .sinks = {0, keys.is_padding && tokens->packed ? 0 : args->sinks},
    };
}

/* The key that a slot holds, or -1 if it is unused. */
static inline int64_t selected_key(const cpu_sparse_args *args, const selection *s, int64_t slot) {
    int64_t j = s->indices[slot];
    if (j < -1 || j >= s->key_count) {
        raise_fault(args->fault, CPU_INDEX_FAULT + j);
        return -1;
    }
    return j < s->visible ? j : -1;
}

/* Its row of k and v; or -1, also for another rank's key. */
static inline int64_t selected_row(const cpu_sparse_args *args, const selection *s, int64_t slot) {
    const cpu_tokens *tokens = &args->tokens;
    int64_t j = selected_key(args, s, slot);
    if (j < 0)
        return -1;
    if (tokens->paged)
        return find_run(&tokens->paging, s->entry, j, s->kv_head, args->kv_heads).row;
    int64_t token =
        s->entry * tokens->key_strides.batch + (s->first_key + j) * tokens->key_strides.token;
    return token * args->kv_heads + s->kv_head;
}

/* Past its end a list repeats its first key, for tiles that overshoot and to look ahead. */
enum { LIST_SLACK = 2 * CPU_LANES };

typedef struct key_list {
    int64_t count, slots; /* The entries from `slots` on are sinks. */
    const void *keys[CPU_SPARSE_KEYS + LIST_SLACK], *values[CPU_SPARSE_KEYS + LIST_SLACK];
    int64_t rows[CPU_SPARSE_KEYS];
    lookahead *ahead; /* What is fetched while the keys are scored. */
} key_list;

static inline void list_key(key_list *list, int64_t entry, int64_t row, const void *k,
                            const void *v, bool latent) {
    list->rows[entry] = row;
    list->keys[entry] = element(CONFIG.dtype, k, row * CONFIG.key_width);
    list->values[entry] =
        latent ? list->keys[entry] : element(CONFIG.dtype, v, row * CONFIG.value_width);
}

/* Every batch but the last is full. Returns false once nothing is left. */
static inline bool list_keys(const cpu_sparse_args *args, selection *s, key_list *list) {
    int64_t count = 0;
    while (count < CPU_SPARSE_KEYS && s->slots.begin < s->slots.end) {
        int64_t row = selected_row(args, s, s->slots.begin++);
        if (row >= 0)
            list_key(list, count++, row, args->k, args->v, args->latent);
    }
    list->slots = count;
    while (count < CPU_SPARSE_KEYS && s->sinks.begin < s->sinks.end)
        list_key(list, count++, s->sinks.begin++ * args->kv_heads + s->kv_head, args->sink_k,
                 args->sink_v, args->latent_sinks);
    list->count = count;
    for (int64_t entry = count; count && entry < count + LIST_SLACK; entry++) {
        list->keys[entry] = list->keys[0];
        list->values[entry] = list->values[0];
    }
    return count > 0;
}

#endif
