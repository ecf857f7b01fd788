// The hook `Keys`: where the queries stand among the keys, and where the keys lie.
//
// A *position* is global: it counts from the start of the unsharded sequence. A *key* counts the
// keys of one sequence that this rank holds, in the order of their positions.
#pragma once
#include "attention_sequences.cuh"

// A key with the address a is row first_row() + a * row_step() of k and of v.
struct DenseKeys {
    // If set, a key's address is resolve(fetch()), else the key itself. The two steps are apart so
    // that a kernel can do other work while the load is in flight.
    static constexpr bool indirect = false;
    // A key that resolves to -1 is never read. If this is set, it is hidden; otherwise it is
    // missing, which is a fault if a query sees it.
    static constexpr bool hides_keys = false;

    // False for a query that sees nothing.
    static DEVICE bool find_diagonal(const AttentionArgs &, const Sequence &sequence, i64,
                                     int position, int &diagonal) {
        diagonal = position + sequence.diagonal;
        return true;
    }
    static DEVICE int keys_before(const AttentionArgs &, const Sequence &sequence, i64 position) {
        return int(clamped<i64>(position, 0, sequence.keys.length));
    }
    static DEVICE int position(const AttentionArgs &, int key) {
        return key;
    }
    static DEVICE i64 first_row(const AttentionArgs &args, const Sequence &sequence, int kv_head) {
        return sequence.index * args.key_batch_stride + i64(sequence.keys.start) * args.key_stride +
               kv_head;
    }
    static DEVICE int row_step(const AttentionArgs &args) {
        return args.key_stride;
    }
};

struct MaskedKeys : DenseKeys {
    static constexpr bool indirect = true, hides_keys = true;

    static DEVICE int fetch(const AttentionArgs &args, const Sequence &sequence, int key) {
        return __ldg(args.key_mask + sequence.index * args.mask_batch_stride + sequence.keys.start +
                     key);
    }
    static DEVICE int resolve(const AttentionArgs &, int key, int usable) {
        return usable ? key : -1;
    }
};

// This rank holds `slots` of each page's positions.
template <u32 page_size, u32 slots> struct PagedKeys {
    static constexpr bool indirect = true, hides_keys = false;

    static DEVICE bool find_diagonal(const AttentionArgs &args, const Sequence &sequence, i64 query,
                                     int, int &diagonal) {
        diagonal = args.pages.positions[sequence.index * args.queries + query];
        if (diagonal < i64(args.pages.table_width) * page_size)
            return diagonal >= 0;
        raise_fault(args.pages.fault, diagonal);
        return false;
    }
    static DEVICE int keys_before(const AttentionArgs &args, const Sequence &, i64 position) {
        const i64 limit = i64(args.pages.table_width) * page_size;
        const u32 clipped = u32(clamped<i64>(position, 0, limit));
        const int slot = int(clipped % page_size) - args.pages.first_slot;
        return lesser<int>(clipped / page_size * slots + clamped<int>(slot, 0, slots), args.keys);
    }
    static DEVICE int position(const AttentionArgs &args, int key) {
        return key / slots * page_size + args.pages.first_slot + key % slots;
    }
    static DEVICE i64 first_row(const AttentionArgs &, const Sequence &, int kv_head) {
        return i64(kv_head) * slots;
    }
    static DEVICE int row_step(const AttentionArgs &) {
        return 1;
    }

    static DEVICE int fetch(const AttentionArgs &args, const Sequence &sequence, int key) {
        return __ldg(args.pages.table + i64(sequence.index) * args.pages.table_width + key / slots);
    }
    static DEVICE int resolve(const AttentionArgs &args, int key, int page) {
        const bool exists = page >= 0 && page < args.pages.count;
        return exists ? int(page * args.kv_heads * slots + key % slots) : -1;
    }
};
