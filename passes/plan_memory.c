/* plan-memory: gives inputs and results offsets in one arena, reusing what is no longer needed.
 * All ranks share the plan, so each value gets room for its largest share. A transfer keeps its
 * input and its result until the last node that runs beside it. */
#include "passes/lifetimes.h"
#include "passes/pass.h"
#include "passes/phases.h"
#include "passes/repack.h"

#include <string.h>

typedef struct gap {
    int64_t begin, end;
} gap;

typedef struct planner {
    weft_graph *graph;
    int ranks;
    weft_value *owners;
    size_t *last_use; /* Per owner: the last node during which it is in use, or SIZE_MAX. */
    weft_value *first_ending,
        *next_ending;            /* Per node, a list of the owners whose last use it is. */
    WEFT_ARRAY(gap) gaps;        /* In order, and never adjacent. */
    int64_t in_use, most_in_use; /* No plan can be smaller than the latter. */
} planner;

static int64_t room_for(const planner *p, weft_value value) {
    return weft_round_up(weft_capacity_bytes(weft_type_of(p->graph, value), p->ranks),
                         WEFT_TENSOR_ALIGNMENT);
}

static void remove_gap(planner *p, size_t index) {
    p->gaps.count--;
    memmove(&p->gaps.items[index], &p->gaps.items[index + 1],
            (p->gaps.count - index) * sizeof(gap));
}

/* Takes the smallest gap that fits, or else grows the arena. */
static int64_t take(planner *p, int64_t bytes) {
    p->in_use += bytes;
    p->most_in_use = weft_max(p->most_in_use, p->in_use);
    gap *best = NULL, *gaps = p->gaps.items;
    for (size_t i = 0; i < p->gaps.count; i++) {
        int64_t size = gaps[i].end - gaps[i].begin;
        if (size >= bytes && (!best || size < best->end - best->begin))
            best = &gaps[i];
    }
    if (!best) {
        int64_t offset = p->graph->arena_bytes;
        if (p->gaps.count && gaps[p->gaps.count - 1].end == offset)
            offset = gaps[--p->gaps.count].begin;
        p->graph->arena_bytes = offset + bytes;
        return offset;
    }
    int64_t offset = best->begin;
    best->begin += bytes;
    if (best->begin == best->end)
        remove_gap(p, (size_t)(best - gaps));
    return offset;
}

static weft_status give_back(planner *p, gap freed) {
    p->in_use -= freed.end - freed.begin;
    size_t at = 0;
    while (at < p->gaps.count && p->gaps.items[at].end < freed.begin)
        at++;
    while (at < p->gaps.count && p->gaps.items[at].begin <= freed.end) {
        freed.begin = weft_min(freed.begin, p->gaps.items[at].begin);
        freed.end = weft_max(freed.end, p->gaps.items[at].end);
        remove_gap(p, at);
    }
    WEFT_RETURN_IF(WEFT_PUSH(&p->gaps, freed));
    memmove(&p->gaps.items[at + 1], &p->gaps.items[at], (p->gaps.count - 1 - at) * sizeof(gap));
    p->gaps.items[at] = freed;
    return WEFT_OK;
}

static void begin_life(planner *p, weft_value value) {
    weft_value_info *info = weft_info(p->graph, value);
    if (value && p->owners[value] == value && weft_is_transient(info) && weft_graph_edit(p->graph))
        info->offset = room_for(p, value) ? take(p, room_for(p, value)) : 0;
}

static weft_status end_life(planner *p, weft_value owner) {
    int64_t offset = weft_info(p->graph, owner)->offset;
    if (offset < 0 || !room_for(p, owner))
        return WEFT_OK;
    return give_back(p, (gap){offset, offset + room_for(p, owner)});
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

/* Takes a placed value's room out of the gap that holds it. */
static weft_status occupy(planner *p, weft_value value) {
    int64_t begin = weft_info(p->graph, value)->offset, end = begin + room_for(p, value);
    if (!value || begin < 0 || begin == end)
        return WEFT_OK;
    size_t at = 0;
    while (at < p->gaps.count && p->gaps.items[at].end < end)
        at++;
    WEFT_EXPECT(at < p->gaps.count && p->gaps.items[at].begin <= begin, WEFT_E_COMPILE,
                "two tensors in use overlap");
    gap before = {p->gaps.items[at].begin, begin}, after = {end, p->gaps.items[at].end};
    remove_gap(p, at);
    if (before.begin < before.end)
        WEFT_RETURN_IF(give_back(p, before));
    return after.begin < after.end ? give_back(p, after) : WEFT_OK;
}

/* Plays the finished plan through, to tell each node where its kernels may put scratch memory. */
static weft_status find_spare_room(planner *p) {
    weft_graph *graph = p->graph;
    p->gaps.count = 0;
    WEFT_RETURN_IF(give_back(p, (gap){0, graph->arena_bytes}));
    for (size_t i = 0; i < graph->sources.count; i++)
        WEFT_RETURN_IF(occupy(p, graph->sources.items[i]));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        weft_node *node = &graph->nodes.items[i];
        for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
            WEFT_RETURN_IF(occupy(p, node->out[port]));
        node->spare_bytes = 0;
        for (size_t at = 0; at < p->gaps.count; at++)
            if (p->gaps.items[at].end - p->gaps.items[at].begin > node->spare_bytes) {
                node->spare_offset = p->gaps.items[at].begin;
                node->spare_bytes = p->gaps.items[at].end - node->spare_offset;
            }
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
        begin_life(&p, graph->sources.items[i]);
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const weft_node *node = &graph->nodes.items[i];
        /* Outputs are placed first, so that no kernel writes over what it still reads. */
        for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
            begin_life(&p, node->out[port]);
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
    free(p.gaps.items);
    return status;
}

const weft_pass weft_pass_plan_memory = {.name = "plan-memory", .run = run};
