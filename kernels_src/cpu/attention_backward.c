/* Flash attention's backward pass. A block of rows lists keys as the forward pass does, and
 * rebuilds their weights from lse. It keeps its dq in the workspace, and adds to dk, dv and dbias
 * in memory. cpu_backward_division says how tasks keep out of each other's way. */
#include "kernels_src/cpu/attention_gradients.h"

/* The first run of slots in `range` that has the task's colour. With a dbias, stripes follow
 * positions, so that all sequences agree on the colour of its columns. */
static span next_stripe(const backward_task *task, span range) {
    const cpu_backward_division *division = &task->args->division;
    const int64_t colours = division->rounds * division->query_copies;
    if (colours == 1)
        return range;
    const bool by_position = CONFIG.bias_dtype && task->args->dbias;
    int64_t first = by_position ? key_position(task->forward, range.begin) : range.begin;
    int64_t stripe = first / division->stripe;
    stripe += (task->colour + colours - stripe % colours) % colours;
    span run = {stripe * division->stripe, (stripe + 1) * division->stripe};
    if (by_position)
        run = (span){slot_from(task->forward, run.begin), slot_from(task->forward, run.end)};
    return (span){max(run.begin, range.begin), min(run.end, range.end)};
}

/* Lists keys of the task's colour from the start of `pending`, and takes them out of it. */
static void list_keys(const backward_task *task, span *pending, key_list *list) {
    while (list->count < CPU_ATTENTION_KEYS && pending->begin < pending->end) {
        span run = next_stripe(task, *pending);
        add_keys(task->forward, &run, list);
        pending->begin = run.begin;
    }
    close_list(list);
}

/* Whether these rows' range of keys may have the task's colour, from its two ends alone. */
static bool may_meet(const backward_task *task, span numbers) {
    const int64_t group = task->args->forward.group;
    span range = {visible_keys(task->forward, numbers.begin / group).begin,
                  visible_keys(task->forward, (numbers.end - 1) / group).end};
    return range.begin < range.end && next_stripe(task, range).begin < range.end;
}

/* Puts lse in the rows' `top` and delta in their `total`. A row whose lse is -inf sees nothing. */
static void read_statistics(const backward_task *task) {
    query_rows *rows = task->forward->rows;
    for (int64_t row = 0; row < padded_rows(rows); row++) {
        float lse = task->args->lse[rows->index[row]];
        if (lse == MINUS_INFINITY) {
            rows->first_key[row] = NO_KEY;
            rows->last_key[row] = -1;
        }
        bool sees = rows->last_key[row] >= 0;
        rows->top[row] = sees ? lse : 0;
        rows->total[row] = sees ? task->args->delta[rows->index[row]] : 0;
    }
}

static void start_rows(const backward_task *task) {
    const attention_task *forward = task->forward;
    stage_rows(forward, CPU_SCALE_Q, forward->args->q, CONFIG.key_width, forward->args->scale,
               task->query_rows, forward->queries);
    stage_rows(forward, CPU_SCALE_DOUT, task->args->dout, CONFIG.value_width, 1, task->dout_rows,
               forward->outs);
    for (int64_t i = 0; i < padded_rows(forward->rows) * cpu_vectors(CONFIG.key_width); i++)
        task->dq[i] = 0;
}

static void differentiate(const backward_task *task, span pending) {
    attention_task *forward = task->forward;
    forward->next_list->count = 0;
    while (forward->next_list->count || pending.begin < pending.end) {
        advance_lists(forward);
        list_keys(task, &pending, forward->next_list);
        if (forward->list->count)
            differentiate_list(task);
    }
}

/* Writes the channels from `at` of a row's dq, or after the first round adds them. */
static void put_dq(const backward_task *task, int64_t row, int64_t at, vec dq) {
    const attention_task *forward = task->forward;
    int64_t index = (forward->result_offset + forward->rows->index[row]) * CONFIG.key_width + at;
    int64_t count = lanes_at(at, CONFIG.key_width);
    if (task->args->round)
        dq += load(CONFIG.out_dtype, forward->args->out, index, count);
    store(CONFIG.out_dtype, forward->args->out, index, count, dq);
}

static void store_dq(const backward_task *task) {
    const int64_t count = task->forward->rows->count;
    for (int64_t row = 0; row < count; row += LANES)
        for (int64_t at = 0; at < CONFIG.key_width; at += LANES) {
            vec dq[CPU_LANES];
            transpose_into(dq, dq_of(task, row) + at * MACHINE.tile_vectors, MACHINE.tile_vectors,
                           task->args->forward.scale);
            for (int64_t i = 0; i < min(LANES, count - row); i++)
                put_dq(task, row + i, at, dq[i]);
        }
}

/* Works on a run of rows of one sequence, with the keys of one colour. */
static void run_rows(const backward_task *task, span numbers) {
    const query_rows *rows = task->forward->rows;
    bool meets = may_meet(task, numbers);
    if (!meets && task->args->round)
        return;
    find_rows(task->forward, numbers);
    if (!meets) {
        for (int64_t row = 0; row < rows->count; row++)
            for (int64_t at = 0; at < CONFIG.key_width; at += LANES)
                put_dq(task, row, at, 0);
        return;
    }
    read_statistics(task);
    start_rows(task);
    span rest = keys_seen(rows, 0, rows->count);
    while (rest.begin < rest.end) {
        span run = next_seen(rows, rest);
        differentiate(task, run);
        rest.begin = run.end;
    }
    store_dq(task);
}

/* A unit's blocks are numbered by entry of the batch, then KV head, then rows. They are dealt back
 * and forth, which evens out causal work. */
static void run_strand(const backward_task *task, int64_t unit, int64_t strand) {
    const cpu_attention_args *args = &task->args->forward;
    const cpu_backward_division *division = &task->args->division;
    const int64_t strands = division->rounds * division->key_copies;
    const int64_t blocks = cpu_blocks_per_kv_head(args), kv_heads = division->unit_kv_heads;
    const int64_t units_per_entry = args->kv_heads / kv_heads;
    attention_task *forward = task->forward;
    for (int64_t deal = 0;; deal++) {
        int64_t number = deal * strands + (deal % 2 ? strands - 1 - strand : strand);
        if (number >= division->unit_entries * kv_heads * blocks)
            return;
        forward->entry = unit / units_per_entry + number / blocks / kv_heads;
        forward->kv_head = unit % units_per_entry + number / blocks % kv_heads;
        span rest = rows_of_block(args, number % blocks);
        while (rest.begin < rest.end) {
            span numbers = enter_sequence(forward, rest);
            run_rows(task, numbers);
            rest.begin = numbers.end;
        }
    }
}

static float *copy_of(float *sums, int64_t copy, int64_t elements) {
    return sums ? sums + copy * elements : sums;
}

/* Pieces of a round are numbered by unit, then copy, then place in the rotation. */
static void run_piece(const cpu_backward_args *args, int64_t number, vec *work) {
    const cpu_backward_division *division = &args->division;
    const int64_t rounds = division->rounds, place = number % rounds;
    const int64_t copies = division->query_copies * division->key_copies;
    const int64_t query_copy = number / rounds % copies / division->key_copies;
    const int64_t key_copy = number / rounds % division->key_copies;

    query_rows rows;
    key_list lists[2];
    attention_task forward = open_task(&args->forward, &rows, lists, work);
    forward.result_offset =
        query_copy * args->forward.batch * args->forward.queries * args->forward.heads;
    cpu_backward_layout at = cpu_lay_out_backward(CONFIG.key_width, CONFIG.value_width);
    backward_task task = {
        .forward = &forward,
        .args = args,
        .colour = query_copy * rounds + (place + args->round) % rounds,
        .dk = copy_of(args->dk, key_copy, args->key_rows * CONFIG.key_width),
        .dv = copy_of(args->dv, key_copy,
                      args->key_rows * (CONFIG.latent ? CONFIG.key_width : CONFIG.value_width)),
        .query_rows = work + at.query_rows,
        .dout_rows = work + at.dout_rows,
        .dq = work + at.dq,
        .dscores = work + at.dscores,
        .factors = work + at.factors,
        .weights = work + at.weights,
        .gradients = work + at.gradients,
    };
    run_strand(&task, number / rounds / copies, key_copy * rounds + place);
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_backward_args *args = arguments;
    if (task == 0 && args->round == 0)
        check_packing(&args->forward);
    span mine = share_of(cpu_backward_pieces(&args->division), task, tasks);
    for (int64_t number = mine.begin; number < mine.end; number++)
        run_piece(args, number, workspace);
}
