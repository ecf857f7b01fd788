/* Each query's divergence of the indexer's softmax from the mean of the heads' attention, and its
 * gradient. */
#include "kernels_src/cpu/sparse_panel.h"

/* Below this a target counts as 0, since `logarithm` takes no subnormal. */
static const float SMALLEST_TARGET = 0x1p-126f;
static const float UNUSED_SLOT = -1;

/* Keeps the logits of all of a unit's panels, `pitch` apart. Returns how many entries they have. */
static int64_t find_logits(const cpu_sparse_args *args, selection s, vec *logits, int64_t pitch,
                           vec *workspace) {
    const cpu_sparse_layout at = layout_of(args);
    int64_t listed = 0;
    key_list list;
    list.ahead = &(lookahead){0};
    for (; list_keys(args, &s, &list); listed += list.count) {
        if (listed == 0)
            pack_heads(workspace + at.queries, args->q, s.first_head, heads_of_part(args, 0),
                       CONFIG.key_width);
        for (int64_t panel = 0; panel < args->panels; panel++) {
            score_keys(workspace + at.scores,
                       workspace + at.queries + panel * panel_size(CONFIG.key_width), &list,
                       panel == 0, workspace);
            for (int64_t i = 0; i < score_vectors(list.count); i++)
                logits[panel * pitch + score_vectors(listed) + i] =
                    logits_at(args, &list, workspace + at.scores, i);
        }
    }
    return listed;
}

/* Adds the softmax of each of a panel's first `heads` to the targets. */
static void add_softmaxes(vec *targets, vec *logits, int64_t entries, int64_t heads) {
    int64_t count = score_vectors(entries);
    for (int64_t v = 0; v < panel_vectors(); v++) {
        vec top = MINUS_INFINITY, total = 0;
        for (int64_t i = v; i < count; i += panel_vectors())
            top = larger(top, logits[i]);
        vec shift = softmax_shift(max_by_head(top));
        for (int64_t i = v; i < count; i += panel_vectors()) {
            logits[i] = exponential(logits[i] - shift);
            total += logits[i];
        }
        vec factor = pick(heads_in(v) < (int32_t)heads, ratio(1, sum_by_head(total)), 0);
        for (int64_t i = v; i < count; i += panel_vectors())
            targets[i] += logits[i] * factor;
    }
}

static float sum_of_heads(const vec *targets, int64_t entry) {
    vec sum = 0;
    for (int64_t v = 0; v < panel_vectors(); v++)
        sum += load(CPU_F32, targets, entry * CONFIG.panel + v * LANES, min(LANES, CONFIG.panel));
    return sum_lanes(sum);
}

/* Gives each slot its p, or UNUSED_SLOT, up to a whole vector. */
static void find_targets(const cpu_sparse_args *args, int64_t entry, int64_t query, float *by_slot,
                         vec *logits, vec *workspace) {
    int64_t pitch = cpu_loss_panel_vectors(&CONFIG, args->slots);
    vec *targets = logits + args->panels * pitch;
    for (int64_t i = 0; i < pitch; i++)
        targets[i] = 0;
    for (int64_t kv_head = 0; args->group && kv_head < args->kv_heads; kv_head++) {
        int64_t entries = find_logits(args, select_for(args, (unit){entry, kv_head, query}), logits,
                                      pitch, workspace);
        for (int64_t panel = 0; panel < args->panels; panel++)
            add_softmaxes(targets, logits + panel * pitch, entries,
                          args->group - panel * CONFIG.panel);
    }
    selection s = select_for(args, (unit){entry, 0, query});
    float heads = (float)max(args->group * args->kv_heads, 1);
    for (int64_t slot = 0, used = 0; slot < cpu_vectors(args->slots) * LANES; slot++)
        by_slot[slot] = slot < s.slots.end && selected_key(args, &s, slot) >= 0
                            ? sum_of_heads(targets, used++) / heads
                            : UNUSED_SLOT;
}

static vec used_scores(const float *scores, const vec *targets, int64_t v, int64_t slots) {
    return pick(targets[v] == UNUSED_SLOT, MINUS_INFINITY,
                load(CPU_F32, scores, v * LANES, min(LANES, slots - v * LANES)));
}

static float diverge(const float *scores, const vec *targets, int64_t slots, float factor,
                     float *dscores) {
    vec top = MINUS_INFINITY, total = 0, loss = 0;
    for (int64_t v = 0; v < cpu_vectors(slots); v++)
        top = larger(top, used_scores(scores, targets, v, slots));
    vec shift = softmax_shift(max_lane(top));
    for (int64_t v = 0; v < cpu_vectors(slots); v++)
        total += exponential(used_scores(scores, targets, v, slots) - shift);
    vec log_total = logarithm(sum_lanes(total));
    for (int64_t v = 0; v < cpu_vectors(slots); v++) {
        vec log_guess = used_scores(scores, targets, v, slots) - shift - log_total, p = targets[v];
        loss += pick(p < SMALLEST_TARGET, 0, p * (logarithm(p) - log_guess));
        if (dscores)
            store(CPU_F32, dscores, v * LANES, min(LANES, slots - v * LANES),
                  pick(p == UNUSED_SLOT, 0, (exponential(log_guess) - p) * factor));
    }
    return sum_lanes(loss) * factor;
}

static int64_t real_queries(const cpu_tokens *tokens) {
    return tokens->packed ? tokens->packing.queries.lengths[tokens->packing.sequences]
                          : tokens->batch * tokens->share.total;
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_sparse_loss_args *loss = arguments;
    const cpu_sparse_args *args = &loss->in;
    const cpu_tokens *tokens = &args->tokens;
    if (task == 0)
        check_tokens(tokens);
    vec *logits = (vec *)workspace + layout_of(args).end;
    vec *by_slot = logits + (args->panels + 1) * cpu_loss_panel_vectors(&CONFIG, args->slots);
    float factor = (float)(loss->coeff / (double)(loss->mean ? max(real_queries(tokens), 1) : 1));
    span mine = share_of(tokens->batch * tokens->queries, tasks - 1 - task, tasks);
    for (int64_t number = mine.begin; number < mine.end; number++) {
        int64_t entry = number / tokens->queries, query = number % tokens->queries;
        int64_t at = query_row(tokens, entry, query) * args->slots;
        find_targets(args, entry, query, (float *)by_slot, logits, workspace);
        loss->losses[number] = diverge(loss->scores + at, by_slot, args->slots, factor,
                                       loss->dscores ? loss->dscores + at : 0);
    }
}
