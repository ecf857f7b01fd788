/* How attention's passes find their rows, and list the keys that those may see. */
#ifndef WEFT_KERNELS_CPU_ATTENTION_WALK_H
#define WEFT_KERNELS_CPU_ATTENTION_WALK_H

#include "kernels_src/cpu/attention_hooks.h"

static inline int64_t panel_rows(void) {
    return CONFIG.narrow_rows ? CONFIG.narrow_rows : MACHINE.tile_vectors * LANES;
}

/* The slots that any of these rows sees. */
static inline span keys_seen(const query_rows *rows, int64_t begin, int64_t end) {
    span seen = {NO_KEY, 0};
    for (int64_t row = begin; row < end; row++) {
        /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): find_rows fills whole panels. */
        seen.begin = min(seen.begin, rows->first_key[row]);
        seen.end = max(seen.end, rows->last_key[row] + 1);
    }
    return seen;
}

/* The first unbroken run of `range` that rows see. Windows around distant queries leave gaps. */
static inline span next_seen(const query_rows *rows, span range) {
    int64_t begin = NO_KEY;
    for (int64_t row = 0; row < rows->count; row++)
        if (rows->last_key[row] >= range.begin)
            begin = min(begin, max(rows->first_key[row], range.begin));
    int64_t end = begin;
    for (int64_t row = 0; row < rows->count; row++)
        if (rows->first_key[row] <= end)
            end = max(end, rows->last_key[row] + 1);
    return (span){begin, min(end, range.end)};
}

/* A KV head's rows are numbered by query, then by head within its group. */
static inline span rows_of_block(const cpu_attention_args *args, int64_t block) {
    return (span){block * args->block_rows,
                  min((block + 1) * args->block_rows, args->queries * args->group)};
}

/* Turns the task to the sequence of the first of these rows. Returns those of them that it has. */
static inline span enter_sequence(attention_task *task, span numbers) {
    const cpu_attention_args *args = task->args;
    int64_t query = numbers.begin / args->group;
    task->sequence = find_sequence(args, sequence_number(args, task->entry, query));
    if (!CONFIG.packed_queries)
        return numbers;
    do
        query++;
    while (query * args->group < numbers.end &&
           sequence_number(args, task->entry, query) == task->sequence.number);
    return (span){numbers.begin, min(query * args->group, numbers.end)};
}

static inline int64_t padded_rows(const query_rows *rows) {
    return ceil_div(rows->count, panel_rows()) * panel_rows();
}

static inline void find_rows(const attention_task *task, span numbers) {
    const cpu_attention_args *args = task->args;
    query_rows *rows = task->rows;
    rows->count = numbers.end - numbers.begin;
    for (int64_t row = 0; row < padded_rows(rows); row++) {
        int64_t number = min(numbers.begin + row, numbers.end - 1), query = number / args->group;
        int64_t head = task->kv_head * args->group + number % args->group;
        int64_t token = task->entry * args->query_strides.batch + query * args->query_strides.token;
        rows->index[row] = token * args->heads + head;
        if (!is_padding(task))
            describe_row(task, row, query, head);
        span keys = visible_keys(task, query);
        bool sees = row < rows->count && keys.begin < keys.end;
        rows->first_key[row] = sees ? (int32_t)keys.begin : NO_KEY;
        rows->last_key[row] = sees ? (int32_t)keys.end - 1 : -1;
        rows->top[row] = MINUS_INFINITY;
        rows->total[row] = 0;
    }
}

/* Moves usable keys from the start of `pending` to the list, until that is full. */
static inline void add_keys(const attention_task *task, span *pending, key_list *list) {
    const cpu_attention_args *args = task->args;
    int64_t count = list->count;
    while (count < CPU_ATTENTION_KEYS && pending->begin < pending->end) {
        int64_t slot = pending->begin;
        int64_t step = CONFIG.paged ? 1 : args->key_strides.token * args->kv_heads;
        int64_t first_row = task->sequence.key_token * args->kv_heads + task->kv_head;
        cache_run run = {first_row + slot * step, NO_KEY};
        if (CONFIG.paged)
            run = find_run(&args->paging, task->entry, slot, task->kv_head, args->kv_heads);
        if (run.row >= 0) {
            run.count = min(run.count, min(pending->end - slot, CPU_ATTENTION_KEYS - count));
            for (int64_t i = 0; i < run.count; i++) {
                list->slot[count] = (int32_t)(slot + i);
                if (reads_positions())
                    list->position[count] = (int32_t)key_position(task, slot + i);
                list->row[count] = run.row + i * step;
                count += key_is_usable(task, slot + i);
            }
        }
        pending->begin += run.count;
    }
    list->count = count;
}

static inline void close_list(key_list *list) {
    const int64_t count = list->count;
    for (int64_t i = count; count && i < count + LANES; i++) {
        list->slot[i] = NO_KEY;
        if (reads_positions())
            list->position[i] = list->position[count - 1];
        list->row[i] = list->row[count - 1];
    }
}

/* The next list becomes the current one, and is followed by an empty one. */
static inline void advance_lists(attention_task *task) {
    key_list *spent = task->list;
    task->list = task->next_list;
    task->next_list = spent;
    spent->count = spent->fetched = 0;
}

/* The entries of the current list that a panel of rows may see. */
static inline span entries_seen(const attention_task *task, int64_t row) {
    const key_list *list = task->list;
    span slots = keys_seen(task->rows, row, row + panel_rows()), entries = {0, list->count};
    while (entries.begin < entries.end && list->slot[entries.end - 1] >= slots.end)
        entries.end--;
    while (entries.begin < entries.end && list->slot[entries.begin] < slots.begin)
        entries.begin++;
    return entries;
}

static inline void check_packing(const cpu_attention_args *args) {
    if (CONFIG.packed_queries)
        check_side(&args->packing, &args->packing.queries);
    if (CONFIG.packed_keys)
        check_side(&args->packing, &args->packing.keys);
}

#endif
