#include "codegen/nvrtc/lower_tokens.h"

static weft_cuda_side side_of(const weft_share *share, weft_token_strides strides) {
    return (weft_cuda_side){.held = {{(int)share->start[0], (int)share->start[1]},
                                     {(int)share->count[0], (int)share->count[1]}},
                            .batch_stride = strides.batch,
                            .stride = strides.token,
                            .tokens = (int)share->total};
}

void weft_instance_pages(weft_instance *instance, weft_cuda_pages *to, const weft_paging *paging,
                         int table_port, int positions_port) {
    to->count = weft_instance_size(instance, paging->pages, "the number of pages");
    to->table_width = (int)paging->table_width;
    to->page_size = weft_instance_size(instance, weft_max(paging->page_size, 1), "the page size");
    to->first_slot = (int)paging->first_slot;
    to->slot_count = (int)paging->slot_count;
    weft_instance_input(instance, &to->table, table_port);
    weft_instance_input(instance, &to->positions, positions_port);
    weft_instance_point(instance, &to->fault, WEFT_SLOT_FAULT, 0);
}

void weft_instance_tokens(weft_instance *instance, weft_cuda_tokens *to,
                          const weft_tokens *tokens) {
    *to = (weft_cuda_tokens){
        .queries = side_of(&tokens->share, tokens->query_strides),
        .keys = side_of(&tokens->key_share, tokens->key_strides),
        .batch = weft_instance_size(instance, tokens->batch, "the batch"),
        .held_queries = (int)tokens->queries,
    };
    if (tokens->packed) {
        const weft_packing *packing = &tokens->packing;
        to->sequences = weft_instance_size(instance, packing->sequences, "the number of sequences");
        weft_instance_input(instance, &to->queries.lengths, packing->query_lengths);
        weft_instance_input(instance, &to->queries.starts, packing->query_starts);
        weft_instance_input(instance, &to->keys.lengths, packing->key_lengths);
        weft_instance_input(instance, &to->keys.starts, packing->key_starts);
    }
    if (tokens->paged)
        weft_instance_pages(instance, &to->pages, &tokens->paging, tokens->table_port,
                            tokens->positions_port);
    else
        weft_instance_point(instance, &to->pages.fault, WEFT_SLOT_FAULT, 0);
}
