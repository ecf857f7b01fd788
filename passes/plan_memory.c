/* plan-memory: gives inputs and results offsets in one arena, reusing what is no longer needed.
 * All ranks share the plan, so each value gets room for its largest share. A transfer keeps its
 * input and its result until the last node that runs beside it. */
#include "passes/gaps.h"
#include "passes/lifetimes.h"
#include "passes/pass.h"
#include "passes/phases.h"
#include "passes/repack.h"

typedef struct planner {
    weft_graph *graph;
    int ranks;
    weft_value *owners;
    size_t *last_use; /* Per owner: the last node during which it is in use, or SIZE_MAX. */
    weft_value *first_ending,
        *next_ending; /* Per node, a list of the owners whose last use it is. */
    weft_gaps gaps;
    int64_t in_use, most_in_use; /* No plan can be smaller than the latter. */
} planner;

static int64_t room_for(const planner *p, weft_value value) {
    return weft_round_up(weft_capacity_bytes(weft_type_of(p->graph, value), p->ranks),
                         WEFT_TENSOR_ALIGNMENT);
}

/* Where a value is, which is nowhere if it has no room in the arena. */
static weft_gap place_of(const planner *p, weft_value value) {
    int64_t offset = weft_info(p->graph, value)->offset;
    return value && offset >= 0 ? (weft_gap){offset, offset + room_for(p, value)} : (weft_gap){0};
}

/* Takes the smallest gap that fits, or else grows the arena. */
static weft_status take(planner *p, int64_t bytes, int64_t *offset) {
    p->in_use += bytes;
    p->most_in_use = weft_max(p->most_in_use, p->in_use);
    weft_gap best = weft_gaps_smallest(&p->gaps, bytes);
    if (weft_gap_bytes(best)) {
        *offset = best.begin;
        return weft_gaps_take(&p->gaps, (weft_gap){best.begin, best.begin + bytes});
    }
    int64_t end = p->graph->arena_bytes;
    weft_gap last = weft_gaps_last(&p->gaps);
    *offset = last.end == end ? last.begin : end;
    p->graph->arena_bytes = *offset + bytes;
    return weft_gaps_take(&p->gaps, (weft_gap){*offset, end});
}

static weft_status begin_life(planner *p, weft_value value) {
    weft_value_info *info = weft_info(p->graph, value);
    if (!value || p->owners[value] != value || !weft_is_transient(info) ||
        !weft_graph_edit(p->graph))
        return WEFT_OK;
    info->offset = 0;
    return room_for(p, value) ? take(p, room_for(p, value), &info->offset) : WEFT_OK;
}

static weft_status end_life(planner *p, weft_value owner) {
    weft_gap freed = place_of(p, owner);
    p->in_use -= weft_gap_bytes(freed);
    return weft_gap_bytes(freed) ? weft_gaps_add(&p->gaps, freed) : WEFT_OK;
}

static void find_last_uses(planner *p) {
    const weft_graph *graph = p->graph;
    weft_find_last_uses(graph, p->owners, p->last_use);
    for (weft_value value = 1; (size_t)value < graph->values.count; value++)
        if (p->last_use[value] < graph->nodes.count) {
            p->next_ending[value] = p->first_ending[p->last_use[value]];
            p->first_ending[p->last_use[value]] = value;
        }
}

/* Placing values in the order of time lets a small one that lives long spoil a large hole. */
static weft_status close_holes(const planner *p) {
    weft_graph *graph = p->graph;
    int64_t goal = p->most_in_use + (p->most_in_use / 32);
    if (graph->error || graph->arena_bytes <= goal)
        return WEFT_OK;
    weft_life *lives = weft_zeroed(graph->values.count, sizeof *lives);
    if (!lives)
        return weft_out_of_memory();
    size_t count = 0;
    for (weft_value value = 1; (size_t)value < graph->values.count; value++) {
        const weft_value_info *info = weft_info(graph, value);
        if (info->offset >= 0 && room_for(p, value))
            lives[count++] = (weft_life){value, (size_t)weft_max(info->producer, 0),
                                         p->last_use[value], room_for(p, value)};
    }
    weft_status status = weft_repack(graph, lives, count, goal);
    free(lives);
    return status;
}

/* Plays the finished plan through, to tell each node where its kernels may put scratch memory. */
static weft_status find_spare_room(planner *p) {
    weft_graph *graph = p->graph;
    weft_gaps_release(&p->gaps);
    WEFT_RETURN_IF(weft_gaps_add(&p->gaps, (weft_gap){0, graph->arena_bytes}));
    for (size_t i = 0; i < graph->sources.count; i++)
        WEFT_RETURN_IF(weft_gaps_take(&p->gaps, place_of(p, graph->sources.items[i])));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        weft_node *node = &graph->nodes.items[i];
        for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
            WEFT_RETURN_IF(weft_gaps_take(&p->gaps, place_of(p, node->out[port])));
        weft_gap spare = weft_gaps_largest(&p->gaps);
        node->spare_offset = spare.begin;
        node->spare_bytes = weft_gap_bytes(spare);
        for (weft_value owner = p->first_ending[i]; owner; owner = p->next_ending[owner])
            WEFT_RETURN_IF(end_life(p, owner));
    }
    return WEFT_OK;
}

static weft_status run(const weft_pass *pass, weft_graph *graph, const weft_pass_target *target) {
    (void)pass;
    weft_status status = WEFT_OK;
    planner p = {.graph = graph, .ranks = target->ranks};
    size_t forward_count = 0;
    WEFT_TRY(weft_order_phases(graph, &forward_count));
    WEFT_TRY(weft_graph_find_owners(graph, &p.owners));
    WEFT_ALLOC(p.last_use, graph->values.count);
    WEFT_ALLOC(p.first_ending, graph->nodes.count);
    WEFT_ALLOC(p.next_ending, graph->values.count);
    find_last_uses(&p);
    for (size_t i = 0; i < graph->sources.count; i++)
        WEFT_TRY(begin_life(&p, graph->sources.items[i]));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const weft_node *node = &graph->nodes.items[i];
        /* Outputs are placed first, so that no kernel writes over what it still reads. */
        for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
            WEFT_TRY(begin_life(&p, node->out[port]));
        for (weft_value owner = p.first_ending[i]; owner; owner = p.next_ending[owner])
            WEFT_TRY(end_life(&p, owner));
    }
    WEFT_TRY(close_holes(&p));
    if (!graph->error)
        WEFT_TRY(find_spare_room(&p));
done:
    free(p.owners);
    free(p.last_use);
    free(p.first_ending);
    free(p.next_ending);
    weft_gaps_release(&p.gaps);
    return status;
}

const weft_pass weft_pass_plan_memory = {.name = "plan-memory", .run = run};
