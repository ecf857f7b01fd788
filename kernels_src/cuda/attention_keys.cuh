// The hook `Keys`: where the queries stand among the keys, and where the keys lie.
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
    static DEVICE bool find_diagonal(const AttentionArgs &, const Sequence &, int, int &) {
        return true;
    }
    static DEVICE int keys_before(const AttentionArgs &, const Sequence &sequence, int position) {
        return tokens_before(sequence.keys.real, position);
    }
    static DEVICE int position(const AttentionArgs &, const Sequence &sequence, int key) {
        return position_of(sequence.keys.real, key);
    }
    static DEVICE i64 first_row(const AttentionArgs &args, const Sequence &sequence, int kv_head) {
        return row_of_token(args.keys, sequence.index, sequence.keys, 0) + kv_head;
    }
    static DEVICE int row_step(const AttentionArgs &args) {
        return int(args.keys.stride);
    }
};

struct MaskedKeys : DenseKeys {
    static constexpr bool indirect = true, hides_keys = true;

    static DEVICE int fetch(const AttentionArgs &args, const Sequence &sequence, int key) {
        return mask_of(args, sequence, key);
    }
    static DEVICE int resolve(const AttentionArgs &, int key, int usable) {
        return usable ? key : -1;
    }
};

// This rank holds `slots` of each page's positions.
template <u32 page_size, u32 slots> struct PagedKeys {
    static constexpr bool indirect = true, hides_keys = false;

    static DEVICE bool find_diagonal(const AttentionArgs &args, const Sequence &sequence, int query,
                                     int &diagonal) {
        const i64 token = i64(sequence.index) * size_of(args.queries.held) + query;
        diagonal = greater<int>(args.pages.positions[token], -1); // Padding sees only a sink.
        if (diagonal < i64(args.pages.table_width) * page_size)
            return true;
        raise_fault(args.pages.fault, diagonal);
        return false;
    }
    static DEVICE int keys_before(const AttentionArgs &args, const Sequence &, int position) {
        const u32 clipped = clamped<int>(position, 0, args.pages.table_width * page_size);
        const int slot = int(clipped % page_size) - args.pages.first_slot;
        return lesser<int>(clipped / page_size * slots + clamped<int>(slot, 0, slots),
                           args.keys.tokens);
    }
    static DEVICE int position(const AttentionArgs &args, const Sequence &, int key) {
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
