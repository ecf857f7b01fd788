/* Flash attention, over plain, packed or paged keys. A task lists the keys that its rows may see, a
 * batch at a time, and folds each batch into a running softmax, one panel of rows after another. */
#include "kernels_src/cpu/attention_narrow.h"
#include "kernels_src/cpu/attention_wide.h"

static int64_t panel_rows(void) {
    return CONFIG.narrow_rows ? CONFIG.narrow_rows : MACHINE.tile_vectors * LANES;
}

/* The slots that any of these rows sees. */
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
    for (int64_t row = 0; row < padded_rows; row++) {
        int64_t number = first + min(row, rows->count - 1), query = number / args->group;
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

/* Lists usable keys from the start of `pending`, and takes them out of it. */
static void list_keys(const attention_task *task, span *pending, key_list *list) {
    const cpu_attention_args *args = task->args;
    int64_t count = 0;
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
    for (int64_t i = count; count && i < count + LANES; i++) {
        list->slot[i] = NO_KEY;
        if (reads_positions())
            list->position[i] = list->position[count - 1];
        list->row[i] = list->row[count - 1];
    }
}

/* The entries of the list whose slots lie in a range. */
static span entries_within(const key_list *list, span slots) {
    span entries = {0, list->count};
    while (entries.begin < entries.end && list->slot[entries.end - 1] >= slots.end)
        entries.end--;
    while (entries.begin < entries.end && list->slot[entries.begin] < slots.begin)
        entries.begin++;
    return entries;
}

static void start_rows(const attention_task *task, int64_t padded_rows) {
    if (CONFIG.narrow_rows)
        narrow_load_queries(task, padded_rows);
    else
        wide_load_queries(task, padded_rows);
    for (int64_t i = 0; i < padded_rows * cpu_vectors(CONFIG.value_width); i++)
        task->outs[i] = 0;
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

/* Closes the softmax of 16 rows: sets their factors, and writes their statistics. A sink joins
 * here, after the largest logit is known, and only in the first part of the keys. */
static void finish_rows(const attention_task *task, int64_t row, int64_t part) {
    const cpu_attention_args *args = task->args;
    query_rows *rows = task->rows;
    vec top = *(const vec *)(rows->top + row), total = *(const vec *)(rows->total + row), carry = 1;
    if (CONFIG.has_sink && part == 0 && !is_padding(task)) {
        vec sink = *(const vec *)(rows->sink + row), shift = softmax_shift(larger(top, sink));
        carry = exponential(top - shift);
        total = total * carry + exponential(sink - shift);
        top = shift;
    }
    *(vec *)(rows->factor + row) =
        ratio(CONFIG.has_dropout ? carry * args->keep_scale : carry, total);
    if (!args->lse && !args->row_max)
        return;
    vec lse = top + logarithm(total);
    for (int64_t i = 0; i < min(LANES, rows->count - row); i++) {
        int64_t index = task->result_offset + rows->index[row + i];
        if (args->lse)
            args->lse[index] = lse[i];
        if (args->row_max)
            args->row_max[index] = rows->top[row + i];
    }
}

/* Rows that see no key. */
static void store_zeros(const attention_task *task) {
    for (int64_t row = 0; row < task->rows->count; row++)
        for (int64_t at = 0; at < CONFIG.value_width; at += LANES)
            store_out(task, row, at, 0);
}

/* Attends with a run of rows of one sequence, to one part of the keys that they see. */
static void run_rows(attention_task *task, span numbers, int64_t part) {
    query_rows *rows = task->rows;
    rows->count = numbers.end - numbers.begin;
    int64_t padded_rows = ceil_div(rows->count, panel_rows()) * panel_rows();
    find_rows(task, numbers.begin, padded_rows);

    span seen = keys_seen(rows, 0, rows->count);
    span mine = share_of(max(seen.end - seen.begin, 0), part, task->args->parts);
    span rest = {seen.begin + mine.begin, seen.begin + mine.end};
    bool sees = rest.begin < rest.end;
    if (sees)
        start_rows(task, padded_rows);
    while (rest.begin < rest.end) {
        span run = next_seen(rows, rest);
        attend(task, run);
        rest.begin = run.end;
    }

    for (int64_t row = 0; row < rows->count; row += LANES)
        finish_rows(task, row, part);
    if (!sees)
        store_zeros(task);
    else if (CONFIG.narrow_rows)
        narrow_store_outs(task);
    else
        wide_store_outs(task);
}

/* Where the rows of the task's sequence end, within a block's remaining rows. */
static int64_t end_of_sequence(const attention_task *task, span numbers) {
    const cpu_attention_args *args = task->args;
    if (!CONFIG.packed_queries)
        return numbers.end;
    int64_t query = numbers.begin / args->group + 1;
    while (query * args->group < numbers.end &&
           sequence_number(args, task->entry, query) == task->sequence.number)
        query++;
    return min(query * args->group, numbers.end);
}

static int64_t blocks_per_kv_head(const cpu_attention_args *args) {
    return ceil_div(args->queries * args->group, CPU_ATTENTION_ROWS);
}

/* Blocks are numbered by entry of the batch, then KV head, then rows, then part of the keys. */
static void run_block(const cpu_attention_args *args, int64_t number, void *workspace) {
    int64_t blocks = blocks_per_kv_head(args);
    int64_t part = number % args->parts, head = number / args->parts / blocks;
    int64_t first_row = number / args->parts % blocks * CPU_ATTENTION_ROWS;

    query_rows rows;
    key_list lists[2];
    cpu_attention_layout at = cpu_lay_out_attention(CONFIG.key_width, CONFIG.value_width);
    vec *work = workspace;
    attention_task task = {
        .args = args,
        .entry = head / args->kv_heads,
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
    span rest = {first_row, min(first_row + CPU_ATTENTION_ROWS, args->queries * args->group)};
    while (rest.begin < rest.end) {
        task.sequence =
            find_sequence(args, sequence_number(args, task.entry, rest.begin / args->group));
        span numbers = {rest.begin, end_of_sequence(&task, rest)};
        run_rows(&task, numbers, part);
        rest.begin = numbers.end;
    }
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_attention_args *args = arguments;
    if (CONFIG.packed_queries && task == 0)
        check_side(&args->packing, &args->packing.queries);
    if (CONFIG.packed_keys && task == 0)
        check_side(&args->packing, &args->packing.keys);
    int64_t blocks = args->batch * args->kv_heads * args->parts * blocks_per_kv_head(args);
    /* Later queries see more keys, so they go first and the short tasks fill the gaps. */
    span mine = share_of(blocks, tasks - 1 - task, tasks);
    for (int64_t number = mine.begin; number < mine.end; number++)
        run_block(args, number, workspace);
}
