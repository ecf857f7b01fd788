/* Flash attention, over plain, packed or paged keys. A task lists the keys that its rows may see, a
 * batch at a time, and folds each batch into a running softmax, one panel of rows after another. */
#include "kernels_src/cpu/attention_narrow.h"
#include "kernels_src/cpu/attention_walk.h"
#include "kernels_src/cpu/attention_wide.h"

static void start_rows(const attention_task *task) {
    const int64_t rows = padded_rows(task->rows);
    if (CONFIG.narrow_rows)
        narrow_load_queries(task, rows);
    else
        wide_load_queries(task, rows);
    for (int64_t i = 0; i < rows * cpu_vectors(CONFIG.value_width); i++)
        task->outs[i] = 0;
}

static void attend(attention_task *task, span pending) {
    task->next_list->count = 0;
    while (task->next_list->count || pending.begin < pending.end) {
        advance_lists(task);
        add_keys(task, &pending, task->next_list);
        close_list(task->next_list);
        if (!CONFIG.narrow_rows && task->list->count)
            wide_stage_keys(task);
        for (int64_t row = 0; row < task->rows->count; row += panel_rows()) {
            span entries = entries_seen(task, row);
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
    vec top = baseline_of(*(const vec *)(rows->top + row));
    vec total = *(const vec *)(rows->total + row), carry = 1;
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
    find_rows(task, numbers);

    span seen = keys_seen(rows, 0, rows->count);
    span mine = share_of(max(seen.end - seen.begin, 0), part, task->args->parts);
    span rest = {seen.begin + mine.begin, seen.begin + mine.end};
    bool sees = rest.begin < rest.end;
    if (sees)
        start_rows(task);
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

/* Blocks are numbered by entry of the batch, then KV head, then rows, then part of the keys. */
static void run_block(const cpu_attention_args *args, int64_t number, void *workspace) {
    int64_t blocks = cpu_blocks_per_kv_head(args);
    int64_t part = number % args->parts, head = number / args->parts / blocks;

    query_rows rows;
    key_list lists[2];
    attention_task task = open_task(args, &rows, lists, workspace);
    task.entry = head / args->kv_heads;
    task.kv_head = head % args->kv_heads;
    task.result_offset = part * args->batch * args->queries * args->heads;
    span rest = rows_of_block(args, number / args->parts % blocks);
    while (rest.begin < rest.end) {
        span numbers = enter_sequence(&task, rest);
        if ((numbers.end - numbers.begin <= args->narrow_limit) == (CONFIG.narrow_rows != 0))
            run_rows(&task, numbers, part);
        rest.begin = numbers.end;
    }
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_attention_args *args = arguments;
    if (task == 0)
        check_packing(args);
    int64_t blocks = args->batch * args->kv_heads * args->parts * cpu_blocks_per_kv_head(args);
    /* Later queries see more keys, so they go first and the short tasks fill the gaps. */
    span mine = share_of(blocks, tasks - 1 - task, tasks);
    for (int64_t number = mine.begin; number < mine.end; number++)
        run_block(args, number, workspace);
}
