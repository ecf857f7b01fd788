/* Attention over a query's selected keys and its sinks, in one running softmax. */
#include "kernels_src/cpu/sparse_panel.h"

/* A panel's statistics. The lanes of a head share its top, and each have a part of its total. */
enum { TOP, TOTAL };

static vec *statistic(vec *statistics, int64_t panel, int64_t which) {
    return statistics + (panel * CPU_SPARSE_STATISTICS + which) * panel_vectors();
}

/* Turns scores into weights, and gives the factors for the panel's earlier sums. */
static void advance_softmax(const cpu_sparse_args *args, const key_list *list, vec *scores,
                            vec *tops, vec *totals, vec *carry) {
    int64_t count = score_vectors(list->count);
    for (int64_t v = 0; v < panel_vectors(); v++) {
        vec top = tops[v], total = 0;
        for (int64_t i = v; i < count; i += panel_vectors()) {
            scores[i] = logits_at(args, list, scores, i);
            top = larger(top, scores[i]);
        }
        top = max_by_head(top);
        vec shift = softmax_shift(top);
        for (int64_t i = v; i < count; i += panel_vectors()) {
            scores[i] = exponential(scores[i] - shift);
            total += scores[i];
        }
        carry[v] = exponential(tops[v] - shift);
        tops[v] = top;
        totals[v] = totals[v] * carry[v] + total;
    }
}

/* The statistics of 16 heads, or of a narrow panel, from `head` on. */
static vec statistic_from(vec *statistics, int64_t head, int64_t which) {
    return statistic(statistics, head / CONFIG.panel, which)[head % CONFIG.panel / LANES];
}

static void store_lse(float *lse, vec *statistics, int64_t heads) {
    for (int64_t head = 0; lse && head < heads; head += LANES)
        store(CPU_F32, lse, head, min(LANES, heads - head),
              statistic_from(statistics, head, TOP) +
                  logarithm(sum_by_head(statistic_from(statistics, head, TOTAL))));
}

static void attend(const cpu_sparse_args *args, key_list *list, int64_t panels, bool is_first,
                   vec *workspace) {
    const cpu_sparse_layout at = layout_of(args);
    vec *scores = workspace + at.scores, *statistics = workspace + at.statistics;
    for (int64_t panel = 0; panel < panels; panel++) {
        vec carry[CPU_MAX_TILE_VECTORS];
        score_keys(scores, workspace + at.queries + panel * panel_size(CONFIG.key_width), list,
                   panel == 0, workspace);
        advance_softmax(args, list, scores, statistic(statistics, panel, TOP),
                        statistic(statistics, panel, TOTAL), carry);
        weighted_sum job = {.sums = workspace + at.sums + panel * panel_size(CONFIG.value_width),
                            .weights = (const float *)scores,
                            .carry = (const float *)carry,
                            .rows = list->values,
                            .count = list->count,
                            .is_first = is_first};
        add_weighted(&job, CONFIG.value_width);
    }
}

static void store_outs(void *out, int64_t first_row, int64_t heads, const vec *sums,
                       vec *statistics) {
    vec factors = 0;
    for (int64_t head = 0; head < heads; head++) {
        if (head % LANES == 0)
            factors = ratio(1, sum_by_head(statistic_from(statistics, head, TOTAL)));
        store_head(out, first_row + head, sums ? sums + head * cpu_vectors(CONFIG.value_width) : 0,
                   factors[head % LANES], CONFIG.value_width);
    }
}

static void run_piece(const cpu_sparse_forward_args *forward, selection s, head_run heads,
                      int64_t part, lookahead *ahead, vec *workspace) {
    const cpu_sparse_args *args = &forward->in;
    const cpu_sparse_layout at = layout_of(args);
    vec *statistics = workspace + at.statistics;
    for (int64_t panel = 0; panel < heads.panels; panel++)
        for (int64_t v = 0; v < panel_vectors(); v++) {
            statistic(statistics, panel, TOP)[v] = MINUS_INFINITY;
            statistic(statistics, panel, TOTAL)[v] = 0;
        }
    int64_t row = s.first_head + heads.first;
    int64_t sinks = part == forward->slot_parts - 1 ? s.sinks.end : 0;
    s.slots = share_of(s.slots.end, part, forward->slot_parts);
    int64_t out_row =
        row + part * args->tokens.batch * args->tokens.queries * args->kv_heads * args->group;
    look_ahead_to_rows(ahead, CONFIG.out_dtype, forward->out, out_row, heads.count,
                       CONFIG.value_width);
    key_list list;
    list.ahead = ahead;

    /* Where the slots' own lse is wanted, the sinks wait for a second round. */
    bool is_first = true;
    for (int64_t round = !forward->slots_lse; round < 2; round++) {
        for (s.sinks.end = round ? sinks : 0; list_keys(args, &s, &list); is_first = false) {
            if (is_first)
                pack_heads(workspace + at.queries, args->q, row, heads, CONFIG.key_width);
            attend(args, &list, heads.panels, is_first, workspace);
        }
        float *lse = round ? forward->lse : forward->slots_lse;
        store_lse(lse ? lse + out_row : 0, statistics, heads.count);
    }
    store_outs(forward->out, out_row, heads.count, is_first ? 0 : workspace + at.sums, statistics);
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_sparse_forward_args *forward = arguments;
    const cpu_sparse_args *args = &forward->in;
    if (task == 0)
        check_tokens(&args->tokens);
    int64_t units = args->tokens.batch * args->tokens.queries * args->kv_heads;
    int64_t parts = args->head_parts * forward->slot_parts;
    /* Early queries have fewer keys, so they go last and fill the gaps. */
    span mine = share_of(units * parts, tasks - 1 - task, tasks);
    for (int64_t piece = mine.begin; piece < mine.end; piece++) {
        lookahead ahead = {0};
        if (piece + 1 < mine.end) {
            head_run heads = heads_of_part(args, (piece + 1) % args->head_parts);
            int64_t row = first_head_of(args, unit_at(args, (piece + 1) / parts)) + heads.first;
            look_ahead_to_rows(&ahead, CONFIG.dtype, args->q, row, heads.count, CONFIG.key_width);
        }
        run_piece(forward, select_for(args, unit_at(args, piece / parts)),
                  heads_of_part(args, piece % args->head_parts), piece % parts / args->head_parts,
                  &ahead, workspace);
    }
}
