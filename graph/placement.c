/* Which elements of a tensor each rank holds. */
#include "graph/type.h"

static bool same_region(const weft_region *a, const weft_region *b) {
    return a->lanes == b->lanes && a->token_axis == b->token_axis && a->head_axis == b->head_axis &&
           a->layout == b->layout && a->shift == b->shift && a->heads == b->heads &&
           a->kv_heads == b->kv_heads && a->queries == b->queries && a->before == b->before &&
           a->after == b->after && a->one_shard == b->one_shard &&
           a->whole_segment == b->whole_segment;
}

bool weft_same_placement(weft_placement a, weft_placement b) {
    return a.spread == b.spread && a.axis == b.axis && a.layout == b.layout &&
           same_region(&a.region, &b.region);
}

static weft_share one_run(int64_t total, int64_t begin, int64_t end) {
    return (weft_share){.total = total, .start = {begin, end}, .count = {end - begin, 0}};
}

static int64_t chunk_start(int64_t chunk, int64_t chunks, int64_t total, weft_chunk_order order) {
    enum { ALIGNMENT = 8 };
    int64_t start = chunk * total / chunks;
    bool aligns = order == WEFT_ALIGNED && chunk < chunks && total >= chunks * ALIGNMENT;
    return aligns ? start - start % ALIGNMENT : start;
}

static weft_share chunks_of(int64_t total, weft_layout layout, int64_t holder, int64_t holders) {
    weft_chunk_order order = weft_order_of(layout);
    int64_t chunks = 2 * holders, sharers = holders / weft_segments_of(layout);
    int64_t place = holder % sharers, before = 2 * (holder - place);
    int64_t own = order == WEFT_ZIGZAG ? place : 2 * place, first = before + own;
    int64_t second = order == WEFT_CONTIGUOUS || order == WEFT_ALIGNED
                         ? first + 1
                         : before + 2 * sharers - 1 - own;
    int64_t held[2] = {weft_min(first, second), weft_max(first, second)};
    weft_share share = {.total = total};
    for (int run = 0; run < 2; run++) {
        share.start[run] = chunk_start(held[run], chunks, total, order);
        share.count[run] = chunk_start(held[run] + 1, chunks, total, order) - share.start[run];
    }
    return share;
}

static weft_share within_reach(const weft_region *region, weft_share queries, weft_share segment) {
    weft_share keys = {.total = segment.total};
    int64_t last = segment.start[1],
            end = segment.start[0]; /* Of what is taken so far, so that the runs never overlap. */
    for (int run = 0; run < 2; run++) {
        keys.start[run] = end;
        if (queries.count[run] == 0)
            continue;
        int64_t limit = queries.start[run] + queries.count[run] + region->after;
        keys.start[run] = weft_min(weft_max(queries.start[run] - region->before, end), last);
        end = weft_min(weft_max(limit, keys.start[run]), last);
        keys.count[run] = end - keys.start[run];
    }
    return keys;
}

/* Trims each run of `shard` to the least range that has all its positions in `wanted`. */
static weft_share trimmed(weft_share shard, const weft_share *wanted) {
    for (int run = 0; run < 2; run++) {
        int64_t first = weft_share_index(wanted, shard.start[run]);
        int64_t end = weft_share_index(wanted, shard.start[run] + shard.count[run]);
        shard.count[run] = 0;
        if (end > first) {
            shard.start[run] = weft_share_position(wanted, first);
            shard.count[run] = weft_share_position(wanted, end - 1) + 1 - shard.start[run];
        }
    }
    return shard;
}

int weft_ring_neighbour(const weft_region *region, int rank, int steps, int ranks) {
    int ring = ranks / weft_segments_of(region->layout), place = rank % ring;
    return rank - place + (place + steps * region->lanes % ring + ring) % ring;
}

static weft_share segment_of(weft_layout layout, int64_t total, int rank, int ranks) {
    int64_t segments = weft_segments_of(layout), own = rank / (ranks / segments);
    return one_run(total, own * total / segments, (own + 1) * total / segments);
}

static weft_share tokens_of(const weft_region *region, int64_t total, int rank, int ranks) {
    weft_share segment = segment_of(region->layout, total, rank, ranks);
    if (region->whole_segment)
        return segment;
    int groups = ranks / region->lanes, group = rank / region->lanes;
    int owner = weft_ring_neighbour(region, rank, -region->shift, ranks) / region->lanes;
    weft_share shard = chunks_of(total, region->layout, owner, groups);
    if (!region->queries)
        return shard;
    weft_share reach =
        within_reach(region, chunks_of(region->queries, region->layout, group, groups), segment);
    return region->one_shard ? trimmed(shard, &reach) : reach;
}

static weft_share heads_of(const weft_region *region, int64_t total, int64_t lane) {
    int64_t lanes = region->lanes, kv_heads = region->kv_heads;
    if (total == 0)
        return one_run(0, 0, 0);
    int64_t group = region->heads / kv_heads, per_kv_head = total / kv_heads;
    if (kv_heads >= lanes)
        return one_run(total, lane * kv_heads / lanes * per_kv_head,
                       (lane + 1) * kv_heads / lanes * per_kv_head);
    /* Several lanes serve one KV head, and share out the query heads that read it. */
    int64_t kv_head = lane * kv_heads / lanes, first = weft_ceil_div(kv_head * lanes, kv_heads);
    int64_t sharers = weft_ceil_div((kv_head + 1) * lanes, kv_heads) - first;
    int64_t begin = (lane - first) * group / sharers, end = (lane - first + 1) * group / sharers;
    if (total == region->heads)
        return one_run(total, kv_head * group + begin, kv_head * group + end);
    return one_run(total, kv_head, kv_head + (end > begin));
}

weft_share weft_share_of(const weft_type *type, int axis, int rank, int ranks) {
    const weft_placement *placement = &type->placement;
    const weft_region *region = &placement->region;
    int64_t total = type->dims[axis];
    if (placement->spread == WEFT_SPLIT && placement->axis == axis)
        return chunks_of(total, placement->layout, rank, ranks);
    if (region->lanes && region->token_axis == axis)
        return tokens_of(region, total, rank, ranks);
    if (region->lanes && region->head_axis == axis)
        return heads_of(region, total, rank % region->lanes);
    return one_run(total, 0, total);
}

weft_type weft_local_type(const weft_type *type, int rank, int ranks) {
    weft_type local = *type;
    for (int axis = 0; axis < type->rank; axis++) {
        weft_share share = weft_share_of(type, axis, rank, ranks);
        local.dims[axis] = weft_share_size(&share);
    }
    return local;
}

int64_t weft_capacity_bytes(const weft_type *type, int ranks) {
    if (type->placement.spread != WEFT_SPLIT && !type->placement.region.lanes)
        return weft_type_bytes(type);
    int64_t largest = 0;
    for (int rank = 0; rank < ranks; rank++) {
        weft_type local = weft_local_type(type, rank, ranks);
        largest = weft_max(largest, weft_type_bytes(&local));
    }
    return largest;
}

void weft_share_blocks(const weft_type *type, int rank, int ranks, weft_block blocks[2]) {
    if (type->placement.spread != WEFT_SPLIT) {
        blocks[0] = weft_flat_block(weft_type_bytes(type));
        blocks[1] = (weft_block){0};
        return;
    }
    int axis = type->placement.axis;
    weft_share share = weft_share_of(type, axis, rank, ranks);
    int64_t step = weft_step_bytes(type, axis);
    for (int run = 0; run < 2; run++)
        blocks[run] = (weft_block){.to_offset = run ? share.count[0] * step : 0,
                                   .from_offset = share.start[run] * step,
                                   .to_pitch = (share.count[0] + share.count[1]) * step,
                                   .from_pitch = share.total * step,
                                   .rows = weft_dims_product(type, 0, axis),
                                   .row_bytes = share.count[run] * step};
}
