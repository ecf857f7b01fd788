// Writes tokens of any dtype to their slots in this rank's part of a paged cache.
#pragma once
#include "pack.cuh"

template <class C> DEVICE void cache_append(const weft_cuda_append_args &args) {
    const weft_cuda_pages &pages = args.pages;
    const i64 unit = thread_in_grid(), token_units = i64(args.kv_heads) * args.row_units;
    if (unit >= args.units)
        return;
    const i64 token = unit / token_units, within = unit - token * token_units;
    const int position = pages.positions[token];
    if (position < 0)
        return;

    const int entry = position / pages.page_size;
    const i64 sequence = token / args.sequence_tokens;
    const int page =
        entry < pages.table_width ? pages.table[sequence * pages.table_width + entry] : -1;
    if (page < 0 || page >= pages.count) {
        raise_fault(pages.fault, position);
        return;
    }
    const int slot = position - entry * pages.page_size - pages.first_slot;
    if (slot < 0 || slot >= pages.slot_count)
        return;

    const i64 head = within / args.row_units;
    const i64 row = (i64(page) * args.kv_heads + head) * pages.slot_count + slot;
    const i64 to = (row - head) * args.row_units + within;
    with_unit(args.unit_bytes, [&](auto type) {
        using Unit = decltype(type);
        static_cast<Unit *>(args.cache)[to] = static_cast<const Unit *>(args.x)[unit];
    });
}
