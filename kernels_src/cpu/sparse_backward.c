/* The queries' half of sparse attention's backward pass. It rebuilds the weights from lse, gives
 * dq, and leaves the weights and the logits' slopes in a record for `sparse_scatter`. */
#include "kernels_src/cpu/sparse_panel.h"

enum { LSE, DELTA, SLOTS_LSE, DSLOTS_LSE };

static void load_statistics(const cpu_sparse_backward_args *backward, vec *statistics,
                            int64_t first_row, head_run heads) {
    const float *sources[] = {backward->lse, backward->delta, backward->slots_lse,
                              backward->dslots_lse};
    const int64_t lanes = panel_vectors() * LANES;
    for (int64_t panel = 0; panel < heads.panels; panel++)
        for (int64_t which = 0; which < CPU_SPARSE_STATISTICS; which++) {
            float *to = (float *)statistics + (panel * CPU_SPARSE_STATISTICS + which) * lanes;
            for (int64_t lane = 0; sources[which] && lane < lanes; lane++) {
                int64_t head = panel * CONFIG.panel + lane % CONFIG.panel;
                to[lane] = sources[which][first_row + min(head, heads.count - 1)];
            }
        }
}

/* Turns q . k into the weights p, and dout . v into scale * dz. */
static void differentiate(const cpu_sparse_backward_args *backward, const key_list *list,
                          const vec *statistics, vec *scores, vec *products) {
    for (int64_t i = 0; i < score_vectors(list->count); i++) {
        const vec *own = statistics + i % panel_vectors();
        vec logits = logits_at(&backward->in, list, scores, i), lse = own[LSE * panel_vectors()];
        vec weights = exponential(logits - lse);
        vec slopes = weights * (products[i] - own[DELTA * panel_vectors()]);
        if (backward->slots_lse) {
            vec slots_lse = own[SLOTS_LSE * panel_vectors()];
            slopes += pick(lanes_before(list->slots, i) & (slots_lse != MINUS_INFINITY),
                           own[DSLOTS_LSE * panel_vectors()] * exponential(logits - slots_lse), 0);
        }
        scores[i] = pick(lse == MINUS_INFINITY, 0, weights);
        products[i] = pick(lse == MINUS_INFINITY, 0, slopes * scales_of(&backward->in, list, i));
    }
}

/* Copies a panel's [entries,panel] into its columns of a record's [entries,heads]. */
static void record_panel(vec *to, int64_t heads, const vec *from, int64_t entries) {
    const int64_t pitch = cpu_vectors(heads);
    for (int64_t i = 0; i < score_vectors(entries); i++)
        to[i / panel_vectors() * pitch + i % panel_vectors()] = from[i];
}

static void record_entries(cpu_sparse_entries *entries, int64_t listed, const key_list *list) {
    for (int64_t i = 0; i < list->count; i++)
        entries->rows[listed + i] = list->rows[i];
    entries->count += list->count;
    entries->slots += list->slots;
}

/* `listed` entries have come before the list. */
static void run_list(const cpu_sparse_backward_args *backward, key_list *list, int64_t listed,
                     head_run heads, vec *record, vec *workspace) {
    const cpu_sparse_layout at = layout_of(&backward->in);
    const cpu_sparse_record *shape = &backward->record;
    vec *scores = workspace + at.scores, *products = workspace + at.products;
    for (int64_t panel = 0; panel < heads.panels; panel++) {
        score_keys(scores, workspace + at.queries + panel * panel_size(CONFIG.key_width), list,
                   panel == 0, workspace);
        for (int64_t entry = 0; entry < list->count; entry += scored_keys())
            score_step(products, workspace + at.douts + panel * panel_size(CONFIG.value_width),
                       list->values, entry, CONFIG.value_width, list->ahead);
        differentiate(backward, list,
                      workspace + at.statistics + panel * CPU_SPARSE_STATISTICS * panel_vectors(),
                      scores, products);
        if (record) {
            vec *to = record + (listed * shape->heads + heads.first + panel * CONFIG.panel) / LANES;
            record_panel(to + shape->weights, shape->heads, scores, list->count);
            record_panel(to + shape->slopes, shape->heads, products, list->count);
        }
        weighted_sum job = {.sums = workspace + at.sums + panel * panel_size(CONFIG.key_width),
                            .weights = (const float *)products,
                            .rows = list->keys,
                            .count = list->count,
                            .is_first = listed == 0};
        add_weighted(&job, CONFIG.key_width);
    }
}

static void run_piece(const cpu_sparse_backward_args *backward, int64_t number, head_run heads,
                      lookahead *ahead, vec *workspace) {
    const cpu_sparse_args *args = &backward->in;
    const cpu_sparse_layout at = layout_of(args);
    selection s = select_for(args, unit_at(args, backward->first_unit + number));
    vec *record = backward->records ? (vec *)backward->records + number * backward->record.end : 0;
    cpu_sparse_entries *entries = heads.first == 0 ? (cpu_sparse_entries *)record : 0;
    if (entries)
        entries->count = entries->slots = 0;
    int64_t row = s.first_head + heads.first, listed = 0;
    look_ahead_to_rows(ahead, CONFIG.out_dtype, backward->dq, row, heads.count, CONFIG.key_width);
    key_list list;
    list.ahead = ahead;
    for (; list_keys(args, &s, &list); listed += list.count) {
        if (listed == 0) {
            pack_heads(workspace + at.queries, args->q, row, heads, CONFIG.key_width);
            pack_heads(workspace + at.douts, backward->dout, row, heads, CONFIG.value_width);
            load_statistics(backward, workspace + at.statistics, row, heads);
        }
        if (entries)
            record_entries(entries, listed, &list);
        run_list(backward, &list, listed, heads, record, workspace);
    }
    for (int64_t head = 0; head < heads.count; head++)
        store_head(backward->dq, row + head,
                   listed ? workspace + at.sums + head * cpu_vectors(CONFIG.key_width) : 0, 1,
                   CONFIG.key_width);
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_sparse_backward_args *backward = arguments;
    const cpu_sparse_args *args = &backward->in;
    if (task == 0 && backward->first_unit == 0)
        check_tokens(&args->tokens);
    span mine = share_of(backward->units * args->head_parts, tasks - 1 - task, tasks);
    for (int64_t piece = mine.begin; piece < mine.end; piece++) {
        lookahead ahead = {0};
        if (piece + 1 < mine.end) {
            head_run heads = heads_of_part(args, (piece + 1) % args->head_parts);
            unit next = unit_at(args, backward->first_unit + (piece + 1) / args->head_parts);
            look_ahead_to_heads(&ahead, backward, first_head_of(args, next) + heads.first,
                                heads.count);
        }
        run_piece(backward, piece / args->head_parts, heads_of_part(args, piece % args->head_parts),
                  &ahead, workspace);
    }
}
