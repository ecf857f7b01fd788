// How a block of a grouped product finds its rows. It reads the counts for itself, so the host need
// not know them, and no launch comes first.
#pragma once
#include "base.cuh"

enum Grouping { ungrouped, by_counts, by_head };

// Past the counts a row has no slot. It is given one that is safe to follow.
DEVICE int slot_of(const weft_cuda_groups &groups, int row) {
    return greater(__ldg(groups.slots + row), 0);
}

DEVICE int token_of(const weft_cuda_groups &groups, int slot) {
    return u32(slot) / u32(groups.top_k);
}

struct GroupRows {
    int group, first, count;
};

// In one warp, each lane takes some consecutive groups. The rows past the counts form one more
// group.
class GroupScan {
    const weft_cuda_groups &groups;
    int first_group, end_group, first_row;

    // The sum over the lanes before this one, or `most` if that is less.
    static DEVICE int before(u32 value, u32 most) {
        UNROLL for (int distance = 1; distance < 32; distance *= 2) {
            const u32 earlier = __shfl_up_sync(all_lanes, value, distance);
            value = lesser(value + (lane_index() >= distance ? earlier : 0), most);
        }
        value = __shfl_up_sync(all_lanes, value, 1);
        return lane_index() == 0 ? 0 : value;
    }

    // Visits this lane's groups, and says whether each got the rows that its count asks for.
    template <class Visit> DEVICE int walk(int row, int end, Visit visit) const {
        NO_UNROLL for (int group = first_group; group < end; group++) {
            const int left = groups.rows - row;
            const int asked = group < groups.count ? __ldg(groups.counts + group) : left;
            const int count = clamped(asked, 0, left);
            visit(GroupRows{group, row, count}, count == asked);
            row += count;
        }
        return row;
    }

    // What `pick` makes of the one group, if any, of which it makes any rows.
    template <class Pick> DEVICE GroupRows find(Pick pick) const {
        GroupRows found = {};
        int wrong = groups.count;
        walk(first_row, end_group, [&](GroupRows rows, bool right) {
            wrong = right ? wrong : lesser(wrong, rows.group);
            rows = pick(rows);
            found = rows.count > 0 ? rows : found;
        });
        wrong = __reduce_min_sync(all_lanes, wrong);
        if (wrong < groups.count && threadIdx.x == 0)
            raise_fault(groups.fault, wrong);
        return {__reduce_max_sync(all_lanes, found.group),
                __reduce_max_sync(all_lanes, found.first),
                __reduce_max_sync(all_lanes, found.count)};
    }

  public:
    DEVICE explicit GroupScan(const weft_cuda_groups &all) : groups(all) {
        const int per_lane = groups.count / 32 + 1;
        first_group = lane_index() * per_lane;
        end_group = lesser(first_group + per_lane, groups.count + 1);
        const int own = walk(0, lesser(end_group, groups.count), [](GroupRows, bool) {});
        first_row = before(own, groups.rows);
    }

    DEVICE GroupRows rows_of(int held_group) const {
        const int group = groups.first_held + held_group;
        return find([&](GroupRows rows) { return rows.group == group ? rows : GroupRows{}; });
    }

    // Each group starts a new tile. Past the last tile there are no rows.
    template <int tile_rows> DEVICE GroupRows tile(int index) const {
        int own = 0;
        walk(first_row, end_group,
             [&](GroupRows rows, bool) { own += ceil_div(rows.count, tile_rows); });
        index -= before(own, groups.rows);
        return find([&](GroupRows rows) {
            const int tiles = ceil_div(rows.count, tile_rows), within = index;
            index -= tiles;
            if (within < 0 || within >= tiles)
                return GroupRows{};
            const int skipped = within * tile_rows;
            return GroupRows{rows.group, rows.first + skipped,
                             lesser(rows.count - skipped, tile_rows)};
        });
    }
};

// Tells the whole block what its first warp finds with `ask`, a function of a GroupScan.
template <class Ask>
DEVICE GroupRows scan_groups(OwnBlock, const weft_cuda_groups &groups, Ask ask) {
    __shared__ GroupRows answer;
    if (warp_index() == 0)
        answer = ask(GroupScan(groups));
    __syncthreads();
    return answer;
}

// The warps that plan a persistent block's job each find out for themselves.
template <class Job, class Ask>
DEVICE GroupRows scan_groups(Job, const weft_cuda_groups &groups, Ask ask) {
    return ask(GroupScan(groups));
}
