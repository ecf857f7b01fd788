/* The rules that `cache_append` and `paged_attention` have in common. */
#ifndef WEFT_GRAPH_OPS_CACHE_H
#define WEFT_GRAPH_OPS_CACHE_H

#include "graph/ops/attention.h"

/* Checks the page table, and the positions in the port after it, against the tokens' [B,S]. */
weft_status weft_check_paging(const weft_node *node, const weft_type *in, int cache_port,
                              int token_port, int table_port);

/* Whether each rank holds a run of every page's slots. */
bool weft_is_dealt_out(const weft_type *cache);

/* Raises a fault, and returns false, for a position past the page table. */
bool weft_check_position(const weft_paging *paging, int64_t position, weft_fault *fault);

/* The row of this rank's cache that holds a position, or -1. */
int64_t weft_cache_row(const weft_paging *paging, const void *table, int64_t heads,
                       int64_t sequence, int64_t position, int64_t head, weft_fault *fault);

weft_status weft_explain_paging_fault(const weft_call *call, int64_t index);

#endif
