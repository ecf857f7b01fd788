/* Chooses among the ranks' winners. Their positions interleave, so each rank's list is merged into
 * the best so far by position, which is the order that settles ties. */
#include "kernels_src/cpu/top_k.h"

static inline void interleave(top_list *to, const top_list *a, const top_list *b) {
    a->indices[a->count] = b->indices[b->count] = INT32_MAX;
    to->count = a->count + b->count;
    to->floor = a->floor;
    for (int64_t from_a = 0, at = 0; at < to->count; at++) {
        int64_t from_b = at - from_a;
        bool takes_a = a->indices[from_a] < b->indices[from_b];
        to->indices[at] = takes_a ? a->indices[from_a] : b->indices[from_b];
        to->ranks[at] = takes_a ? a->ranks[from_a] : b->ranks[from_b];
        from_a += takes_a;
    }
}

static inline void merge_row(const cpu_merge_choices_args *args, int64_t row, vec *workspace) {
    const cpu_choice *choice = &args->choice;
    int64_t pitch = cpu_indexer_list(choice);
    top_list best = empty_list(choice, workspace);
    for (int64_t part = 0; part < args->parts; part++) {
        int64_t first = (part * args->rows + row) * choice->top_k;
        top_list offered = empty_list(choice, workspace + 2 * pitch);
        /* A tie with the floor may still win, by a lower position. */
        offered.floor = best.floor - (best.floor != NO_RANK);
        offer_winners(&offered, choice, args->indices + first, args->scores + first, choice->top_k);
        top_list both = empty_list(choice, workspace + (part + 1) % 2 * pitch);
        interleave(&both, &best, &offered);
        keep_best(&both, choice->top_k);
        best = both;
    }
    write_winners(&best, choice, row);
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_merge_choices_args *args = arguments;
    span rows = share_of(args->rows, task, tasks);
    for (int64_t row = rows.begin; row < rows.end; row++)
        merge_row(args, row, workspace);
}
