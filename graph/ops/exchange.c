#include "graph/ops/exchange.h"

#include "graph/ops/collective.h"

#include <assert.h>

/* Positions that two ranks both hold along one axis, as indices on each. */
typedef struct overlap {
    int64_t from, to, count;
} overlap;

typedef struct axis_plan {
    int64_t from_size, to_size;
    int count;
    overlap overlaps[3];
} axis_plan;

static axis_plan plan_axis(weft_share from, weft_share to) {
    axis_plan plan = {weft_share_size(&from), weft_share_size(&to)};
    for (int a = 0; a < 2; a++)
        for (int b = 0; b < 2; b++) {
            int64_t begin = weft_max(from.start[a], to.start[b]);
            int64_t end = weft_min(from.start[a] + from.count[a], to.start[b] + to.count[b]);
            if (end <= begin)
                continue;
            overlap next = {weft_share_index(&from, begin), weft_share_index(&to, begin),
                            end - begin};
            overlap *last = plan.count ? &plan.overlaps[plan.count - 1] : NULL;
            if (last && last->from + last->count == next.from && last->to + last->count == next.to)
                last->count += next.count;
            else
                plan.overlaps[plan.count++] = next;
        }
    return plan;
}

/* Box number `index` takes one overlap of each axis. Axes that run on in memory are merged. */
static weft_box box_of(const axis_plan *plans, int axes, int64_t element_bytes, int index) {
    weft_box box = {.row_bytes = element_bytes, .counts = {1, 1, 1}};
    int64_t from_step = element_bytes, to_step = element_bytes;
    int level = WEFT_BOX_LEVELS;
    for (int axis = axes - 1; axis >= 0; axis--) {
        /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): all are planned. */
        overlap part = plans[axis].overlaps[index % plans[axis].count];
        index /= plans[axis].count;
        box.from_offset += part.from * from_step;
        box.to_offset += part.to * to_step;
        if (level == WEFT_BOX_LEVELS && box.row_bytes == from_step && box.row_bytes == to_step) {
            box.row_bytes *= part.count;
        } else if (level < WEFT_BOX_LEVELS &&
                   box.counts[level] * box.from_strides[level] == from_step &&
                   box.counts[level] * box.to_strides[level] == to_step) {
            box.counts[level] *= part.count;
        } else if (part.count > 1) {
            level--;
            assert(level >= 0);
            box.counts[level] = part.count;
            box.from_strides[level] = from_step;
            box.to_strides[level] = to_step;
        }
        from_step *= plans[axis].from_size;
        to_step *= plans[axis].to_size;
    }
    return box;
}

/* Whether the ranks only hand their tensors on around the ring. Nothing is then combined, and lanes
 * that hold copies of one KV head each serve their own. */
static bool is_rotation(const weft_call *call) {
    weft_placement from = call->global_in[0]->placement, to = call->global_out[0]->placement;
    from.region.shift = to.region.shift;
    return from.region.lanes && weft_same_placement(from, to);
}

weft_peers weft_exchange_peers(const weft_call *call, int rank, bool sending) {
    if (!is_rotation(call))
        return (weft_peers){0, call->ranks};
    const weft_region *from = &call->global_in[0]->placement.region;
    int hop = call->global_out[0]->placement.region.shift - from->shift;
    int peer = weft_ring_neighbour(from, rank, sending ? hop : -hop, call->ranks);
    return (weft_peers){peer, peer + 1};
}

void weft_exchange_route(const weft_call *call, int sender, int receiver, weft_route *route) {
    const weft_type *x = call->global_in[0], *y = call->global_out[0];
    *route = (weft_route){0};
    weft_peers receivers = weft_exchange_peers(call, sender, true);
    if (receiver < receivers.begin || receiver >= receivers.end)
        return;
    axis_plan plans[WEFT_MAX_RANK];
    int boxes = 1;
    for (int axis = 0; axis < x->rank; axis++) {
        plans[axis] = plan_axis(weft_share_of(x, axis, sender, call->ranks),
                                weft_share_of(y, axis, receiver, call->ranks));
        boxes *= plans[axis].count;
    }
    assert(boxes <= WEFT_MAX_BOXES);
    for (; route->count < boxes; route->count++) {
        weft_box box = box_of(plans, x->rank, (int64_t)weft_dtype_size(x->dtype), route->count);
        route->boxes[route->count] = box;
        route->bytes += box.counts[0] * box.counts[1] * box.counts[2] * box.row_bytes;
    }
}

int64_t weft_arriving_bytes(const weft_type *type, weft_placement placement, int ranks) {
    weft_type placed = *type;
    placed.placement = placement;
    weft_call call = {.global_in = {type}, .global_out = {&placed}, .ranks = ranks};
    int64_t most = 0;
    for (int rank = 0; rank < ranks; rank++) {
        weft_route kept;
        weft_exchange_route(&call, rank, rank, &kept);
        weft_type local = weft_local_type(&placed, rank, ranks);
        most = weft_max(most, weft_type_bytes(&local) - kept.bytes);
    }
    return most;
}

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    (void)node;
    weft_placement from = in[0].placement;
    WEFT_EXPECT(from.spread != WEFT_REPLICATED && from.spread != WEFT_PARTIAL_SOFTMAX,
                WEFT_E_INVALID, "there is nothing to exchange");
    WEFT_EXPECT(!weft_is_partial(from) || in[0].dtype == WEFT_F32, WEFT_E_INVALID,
                "partial results must be f32");
    out[0] = in[0];
    return WEFT_OK;
}

#define EXCHANGE(op_name)              \
    {                                  \
        .name = (op_name),             \
        .inputs = {{.name = "x"}},     \
        .outputs = {{.name = "y"}},    \
        .internal = true,              \
        .collective = WEFT_EXCHANGE,   \
        .infer = infer,                \
        .shard = weft_shard_to_target, \
        .cost = weft_no_cost,          \
    }

const weft_op weft_op_all_to_all = EXCHANGE("all_to_all");
const weft_op weft_op_send_recv = EXCHANGE("send_recv");
const weft_op weft_op_reduce_scatter = EXCHANGE("reduce_scatter");
