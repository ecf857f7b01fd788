#include "codegen/llvm/lower_tokens.h"

cpu_share weft_cpu_share(const weft_share *share) {
    return (cpu_share){
        share->total, {share->start[0], share->start[1]}, {share->count[0], share->count[1]}};
}

cpu_paging weft_cpu_paging(const weft_paging *paging) {
    return (cpu_paging){
        .pages = paging->pages,
        .table_width = paging->table_width,
        .page_size = paging->page_size,
        .first_slot = paging->first_slot,
        .slot_count = paging->slot_count,
    };
}

cpu_tokens weft_cpu_tokens(const weft_tokens *tokens) {
    return (cpu_tokens){
        .batch = tokens->batch,
        .queries = tokens->queries,
        .keys = tokens->keys,
        .first_key = tokens->key_share.start[0],
        .packed = tokens->packed,
        .paged = tokens->paged,
        .share = weft_cpu_share(&tokens->share),
        .query_strides = {tokens->query_strides.batch, tokens->query_strides.token},
        .key_strides = {tokens->key_strides.batch, tokens->key_strides.token},
        .packing = {.queries = {.rows = tokens->share.total, .longest = INT64_MAX},
                    .keys = {.rows = tokens->key_share.total, .longest = INT64_MAX},
                    .sequences = tokens->packing.sequences},
        .paging = weft_cpu_paging(&tokens->paging),
    };
}
