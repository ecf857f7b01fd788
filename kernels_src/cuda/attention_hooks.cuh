// The variants of attention, as compile-time hooks that every attention kernel calls.
//
// A *position* is global: it counts from the start of the unsharded sequence. A *key* counts the
// keys of one sequence that this rank holds, in the order of their positions.
#pragma once
#include "base.cuh"

using AttentionArgs = weft_cuda_attention_args;

struct Positions {
    i64 begin, end;
};

// One query of one head.
struct QueryRow {
    i64 index; // Into [batch, queries, heads]; negative for a row that only fills its tile.
    int diagonal;
    int begin, end; // The keys that it may see.
};

// `Scores` says which positions a query sees, and with what logits: a logit is factor() times
// score(), and the factor is positive.
struct ScaledScores {
    static DEVICE Positions visible(const AttentionArgs &args, i64 diagonal) {
        return {args.left < 0 ? 0 : diagonal - args.left,
                args.right < 0 ? i64(1) << 40 : diagonal + args.right + 1};
    }
    static DEVICE float score(const AttentionArgs &args, float product, const QueryRow &, int) {
        return product * args.scale;
    }
    static DEVICE float factor(const AttentionArgs &) {
        return 1.0f;
    }
};

// A positive scale can wait for the exponential, where it costs no instruction.
struct LateScaledScores : ScaledScores {
    static DEVICE float score(const AttentionArgs &, float product, const QueryRow &, int) {
        return product;
    }
    static DEVICE float factor(const AttentionArgs &args) {
        return args.scale;
    }
};

// `Keys` says where the queries stand and where the keys lie. A key with the address a is row
// first_row() + a * row_step() of k and of v.
struct DenseKeys {
    // If set, a key's address is resolve(fetch()), else the key itself. The two steps are apart so
    // that a kernel can do other work while the load is in flight.
    static constexpr bool indirect = false;
    // A key that resolves to -1 is never read. If this is set, it is hidden; otherwise it is
    // missing, which is a fault if a query sees it.
    static constexpr bool hides_keys = false;

    // False for a query that sees nothing.
    static DEVICE bool find_diagonal(const AttentionArgs &args, int, i64 query, i64 &diagonal) {
        diagonal = query + (query < args.first_run ? args.shifts[0] : args.shifts[1]);
        return true;
    }
    static DEVICE int keys_before(const AttentionArgs &args, i64 position) {
        return int(lesser<i64>(greater<i64>(position, 0), args.keys));
    }
    static DEVICE int position(const AttentionArgs &, int key) {
        return key;
    }
    static DEVICE i64 first_row(const AttentionArgs &args, int sequence, int kv_head) {
        return i64(sequence) * args.keys * args.kv_heads + kv_head;
    }
    static DEVICE int row_step(const AttentionArgs &args) {
        return args.kv_heads;
    }
};

struct MaskedKeys : DenseKeys {
    static constexpr bool indirect = true, hides_keys = true;

    static DEVICE int fetch(const AttentionArgs &args, int sequence, int key) {
        return __ldg(args.key_mask + i64(sequence) * args.keys + key);
    }
    static DEVICE int resolve(const AttentionArgs &, int key, int usable) {
        return usable ? key : -1;
    }
};

// This rank holds `slots` of each page's positions.
template <u32 page_size, u32 slots> struct PagedKeys {
    static constexpr bool indirect = true, hides_keys = false;

    static DEVICE bool find_diagonal(const AttentionArgs &args, int sequence, i64 query,
                                     i64 &diagonal) {
        diagonal = args.pages.positions[sequence * args.queries + query];
        if (diagonal < i64(args.pages.table_width) * page_size)
            return diagonal >= 0;
        raise_fault(args.pages.fault, diagonal);
        return false;
    }
    static DEVICE int keys_before(const AttentionArgs &args, i64 position) {
        const i64 limit = i64(args.pages.table_width) * page_size;
        const u32 clipped = u32(lesser(greater<i64>(position, 0), limit));
        const int slot = int(clipped % page_size) - args.pages.first_slot;
        return lesser<int>(clipped / page_size * slots + lesser<int>(greater(slot, 0), slots),
                           args.keys);
    }
    static DEVICE int position(const AttentionArgs &args, int key) {
        return key / slots * page_size + args.pages.first_slot + key % slots;
    }
    static DEVICE i64 first_row(const AttentionArgs &, int, int kv_head) {
        return i64(kv_head) * slots;
    }
    static DEVICE int row_step(const AttentionArgs &) {
        return 1;
    }

    static DEVICE int fetch(const AttentionArgs &args, int sequence, int key) {
        return __ldg(args.pages.table + i64(sequence) * args.pages.table_width + key / slots);
    }
    static DEVICE int resolve(const AttentionArgs &args, int key, int page) {
        const bool exists = page >= 0 && page < args.pages.count;
        return exists ? int(page * args.kv_heads * slots + key % slots) : -1;
    }
};
