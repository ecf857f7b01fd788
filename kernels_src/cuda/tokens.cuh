// Finding a query, and the keys that it sees, in any layout.
#pragma once
#include "attention_sequences.cuh"
#include "token_args.h"

// Among the keys of one entry of the batch.
struct KeyRange {
    int begin, end;

    DEVICE bool overlaps(int first, int count) const {
        return greater(begin, first) < lesser(end, first + count);
    }
};

DEVICE i64 query_row(const weft_cuda_tokens &tokens, int entry, int query) {
    return entry * tokens.queries.batch_stride + query * tokens.queries.stride;
}

// A packed sequence's rows on one side. False if they do not fit.
DEVICE bool find_rows(const Side &side, int b, KeyRange &rows) {
    const i64 length = i64(__ldg(side.lengths + b + 1)) - __ldg(side.lengths + b);
    const int start = __ldg(side.starts + b), limit = __ldg(side.starts + b + 1);
    rows = {start, int(start + length)};
    return start >= 0 && length >= 0 && start + length <= limit && limit <= side.tokens;
}

// The keys of a query's own sequence, or all that its page table covers. Padding has none.
struct QueryKeys {
    KeyRange all;
    int causal_end;
    bool is_real;
};

DEVICE QueryKeys find_query(const weft_cuda_tokens &tokens, int entry, int query) {
    const weft_cuda_pages &pages = tokens.pages;
    if (pages.page_size) {
        const int position = __ldg(pages.positions + query_row(tokens, entry, query));
        const int covered = pages.table_width * pages.page_size;
        if (position >= covered)
            raise_fault(pages.fault, position);
        if (position < 0 || position >= covered)
            return {};
        return {{0, covered}, position + 1, true};
    }
    const int row = position_of(tokens.queries.held, query);
    KeyRange queries = {0, tokens.queries.tokens}, keys = {0, tokens.keys.tokens};
    if (tokens.queries.lengths) {
        int b = -1;
        NO_UNROLL for (int past = tokens.sequences; past - b > 1;) {
            const int middle = (b + past) / 2;
            (__ldg(tokens.queries.starts + middle) <= row ? b : past) = middle;
        }
        if (b < 0 || !find_rows(tokens.queries, b, queries) || !find_rows(tokens.keys, b, keys) ||
            row >= queries.end)
            return {};
        keys.begin -= tokens.keys.held.start[0];
        keys.end -= tokens.keys.held.start[0];
        if (keys.begin < 0 || keys.end > tokens.keys.held.count[0])
            return {};
    }
    return {keys, greater(keys.end - (queries.end - 1 - row), keys.begin), true};
}

// Those that it sees. They begin with key 0 of the query's own sequence. In a cache they are this
// rank's, numbered without gaps.
DEVICE KeyRange keys_of_query(const weft_cuda_tokens &tokens, int entry, int query, bool causal) {
    const weft_cuda_pages &pages = tokens.pages;
    const QueryKeys keys = find_query(tokens, entry, query);
    if (!pages.page_size)
        return {keys.all.begin, causal ? keys.causal_end : keys.all.end};
    const int in_last_page = greater(keys.causal_end % pages.page_size - pages.first_slot, 0);
    return {0, keys.causal_end / pages.page_size * pages.slot_count +
                   lesser(in_last_page, pages.slot_count)};
}

// The row of one head of this rank's `slot` of a sequence's `nth` page; or -1, after a fault, if
// there is no such page.
DEVICE i64 cached_row(const weft_cuda_pages &pages, int entry, u32 nth, u32 slot, int head,
                      int heads) {
    const int page = __ldg(pages.table + i64(entry) * pages.table_width + nth);
    if (page >= 0 && page < pages.count)
        return (i64(page) * heads + head) * pages.slot_count + slot;
    raise_fault(pages.fault, nth * pages.page_size + pages.first_slot + slot);
    return -1;
}

// The row of one head of a key, which is numbered as in keys_of_query.
DEVICE i64 key_row(const weft_cuda_tokens &tokens, int entry, u32 key, int head = 0,
                   int heads = 1) {
    const weft_cuda_pages &pages = tokens.pages;
    if (!pages.page_size)
        return (entry * tokens.keys.batch_stride + key * tokens.keys.stride) * heads + head;
    return cached_row(pages, entry, key / pages.slot_count, key % pages.slot_count, head, heads);
}

// The first block raises the fault of a sequence that is packed wrongly.
DEVICE void check_tokens(const weft_cuda_tokens &tokens) {
    const Side &queries = tokens.queries, &keys = tokens.keys;
    if (blockIdx.x > 0 || !queries.lengths)
        return;
    if (queries.lengths[0] | queries.starts[0] | keys.lengths[0] | keys.starts[0]) {
        raise_fault(tokens.pages.fault, 0);
        return;
    }
    NO_UNROLL for (int b = threadIdx.x; b < tokens.sequences; b += blockDim.x) {
        KeyRange rows;
        if (!find_rows(queries, b, rows) || !find_rows(keys, b, rows))
            raise_fault(tokens.pages.fault, b);
    }
}
