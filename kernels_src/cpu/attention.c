/* Flash attention, over plain or paged keys. A task lists the keys that its rows may see, a batch
 * at a time, and folds each batch into a running softmax, one panel of rows after another. */
#include "kernels_src/cpu/attention_narrow.h"
#include "kernels_src/cpu/attention_wide.h"

static int64_t panel_rows(void) {
    return CONFIG.narrow_rows ? CONFIG.narrow_rows : MACHINE.tile_vectors * LANES;
}

/* The positions that any of these rows sees. */
static span keys_seen(const query_rows *rows, int64_t begin, int64_t end) {
    span seen = {NO_KEY, 0};
    for (int64_t row = begin; row < end; row++) {
        /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): find_rows fills whole panels. */
        seen.begin = min(seen.begin, rows->first_key[row]);
        seen.end = max(seen.end, rows->last_key[row] + 1);
    }
    return seen;
}

/* The first unbroken run of `range` that rows see. Windows around distant queries leave gaps. */
static span next_seen(const query_rows *rows, span range) {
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
static void find_rows(const attention_task *task, int64_t first, int64_t padded_rows) {
    const cpu_attention_args *args = task->args;
    query_rows *rows = task->rows;
    int64_t group = args->heads / args->kv_heads;
    for (int64_t row = 0; row < padded_rows; row++) {
        int64_t number = first + min(row, rows->count - 1), query = number / group;
        rows->index[row] = (task->sequence * args->queries + query) * args->heads +
                           task->kv_head * group + number % group;
        span keys = visible_keys(task, query);
        bool sees = row < rows->count && keys.begin < keys.end;
        rows->first_key[row] = sees ? (int32_t)keys.begin : NO_KEY;
        rows->last_key[row] = sees ? (int32_t)keys.end - 1 : -1;
        rows->top[row] = MINUS_INFINITY;
        rows->total[row] = 0;
    }
}

/* Lists usable keys from the start of `pending`, and takes them out of it. */
static void list_keys(const attention_task *task, span *pending, key_list *list) {
    const cpu_attention_args *args = task->args;
    int64_t count = 0;
    while (count < CPU_ATTENTION_KEYS && pending->begin < pending->end) {
        int64_t position = pending->begin, step = CONFIG.paged ? 1 : args->kv_heads;
        cache_run run = {(task->sequence * args->keys + position) * step + task->kv_head, NO_KEY};
        if (CONFIG.paged)
            run = find_run(&args->paging, task->sequence, position, task->kv_head, args->kv_heads);
        if (run.row >= 0) {
            run.count = min(run.count, min(pending->end - position, CPU_ATTENTION_KEYS - count));
            for (int64_t i = 0; i < run.count; i++) {
                list->position[count] = (int32_t)(position + i);
                list->row[count] = run.row + i * step;
                count += key_is_usable(task, position + i);
            }
        }
        pending->begin += run.count;
    }
    list->count = count;
    for (int64_t i = count; count && i < count + LANES; i++) {
        list->position[i] = NO_KEY;
        list->row[i] = list->row[count - 1];
    }
}

/* The entries of the list whose positions lie in a range. */
static span entries_within(const key_list *list, span positions) {
    span entries = {0, list->count};
    while (entries.begin < entries.end && list->position[entries.end - 1] >= positions.end)
        entries.end--;
    while (entries.begin < entries.end && list->position[entries.begin] < positions.begin)
        entries.begin++;
    return entries;
}

static void attend(attention_task *task, span pending) {
    task->next_list->count = 0;
    while (task->next_list->count || pending.begin < pending.end) {
        key_list *spent = task->list;
        task->list = task->next_list;
        task->next_list = spent;
        list_keys(task, &pending, task->next_list);
        if (!CONFIG.narrow_rows && task->list->count)
            wide_stage_keys(task);
        for (int64_t row = 0; row < task->rows->count; row += panel_rows()) {
            span entries =
                entries_within(task->list, keys_seen(task->rows, row, row + panel_rows()));
            if (entries.begin == entries.end)
                continue;
            if (CONFIG.narrow_rows)
                narrow_attend(task, row, entries);
            else
                wide_attend(task, row, entries);
        }
    }
}

static void store_statistics(const attention_task *task) {
    const cpu_attention_args *args = task->args;
    const query_rows *rows = task->rows;
    for (int64_t row = 0; row < rows->count; row += LANES) {
        vec lse = *(const vec *)(rows->top + row) + logarithm(*(const vec *)(rows->total + row));
        for (int64_t i = 0; i < min(LANES, rows->count - row); i++) {
            int64_t index = task->result_offset + rows->index[row + i];
            if (args->lse)
                args->lse[index] = lse[i];
            if (args->row_max)
                args->row_max[index] = rows->top[row + i];
        }
    }
}

static int64_t rows_per_kv_head(const cpu_attention_args *args) {
    return args->queries * (args->heads / args->kv_heads);
}

/* Blocks are numbered by sequence, then KV head, then rows, then part of the keys. */
static void run_block(const cpu_attention_args *args, int64_t number, void *workspace) {
    int64_t head_rows = rows_per_kv_head(args), blocks = ceil_div(head_rows, CPU_ATTENTION_ROWS);
    int64_t part = number % args->parts, head = number / args->parts / blocks;
    int64_t first_row = number / args->parts % blocks * CPU_ATTENTION_ROWS;

    query_rows rows;
    key_list lists[2];
    cpu_attention_layout at = cpu_lay_out_attention(CONFIG.key_width, CONFIG.value_width);
    vec *work = workspace;
    attention_task task = {
        .args = args,
        .sequence = head / args->kv_heads,
        .kv_head = head % args->kv_heads,
        .result_offset = part * args->batch * args->queries * args->heads,
        .rows = &rows,
        .list = &lists[0],
        .next_list = &lists[1],
        .queries = work + at.queries,
        .outs = work + at.outs,
        .scores = work + at.scores,
        .keys = work + at.keys,
        .values = work + at.values,
    };
    rows.count = min(head_rows - first_row, CPU_ATTENTION_ROWS);
    int64_t padded_rows = ceil_div(rows.count, panel_rows()) * panel_rows();
    find_rows(&task, first_row, padded_rows);
    if (CONFIG.narrow_rows)
        narrow_load_queries(&task, padded_rows);
    else
        wide_load_queries(&task, padded_rows);
    for (int64_t i = 0; i < padded_rows * cpu_vectors(CONFIG.value_width); i++)
        task.outs[i] = 0;

    span seen = keys_seen(&rows, 0, rows.count);
    span mine = share_of(max(seen.end - seen.begin, 0), part, args->parts);
    span rest = {seen.begin + mine.begin, seen.begin + mine.end};
    while (rest.begin < rest.end) {
        span run = next_seen(&rows, rest);
        attend(&task, run);
        rest.begin = run.end;
    }

    if (CONFIG.narrow_rows)
        narrow_store_outs(&task);
    else
        wide_store_outs(&task);
    if (args->lse || args->row_max)
        store_statistics(&task);
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_attention_args *args = arguments;
    int64_t blocks = args->batch * args->kv_heads * args->parts *
                     ceil_div(rows_per_kv_head(args), CPU_ATTENTION_ROWS);
    /* Later queries see more keys, so they go first and the short tasks fill the gaps. */
    span mine = share_of(blocks, tasks - 1 - task, tasks);
    for (int64_t number = mine.begin; number < mine.end; number++)
        run_block(args, number, workspace);
}
