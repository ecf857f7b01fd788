/* Where an operator's queries and keys lie: the layouts, packed sequences and paged caches that
 * attention, sparse attention and the indexer have in common. */
#ifndef WEFT_GRAPH_OPS_TOKENS_H
#define WEFT_GRAPH_OPS_TOKENS_H

#include "graph/ops/attention.h"

/* The attribute `layout`. */
typedef enum weft_token_layout { WEFT_BSHD, WEFT_SBHD, WEFT_THD } weft_token_layout;
extern const char *const weft_token_layouts[];

/* Keeps positions, and sums of two, within the 32 bits that kernels use for them. */
enum { WEFT_LONGEST_SEQUENCE = (1 << 30) - 1 };

// clang-format off
#define WEFT_PACKING_INPUTS                                                 \
    {.name = "cu_seqlens_q", .optional = true, .steers_cost = true},        \
    {.name = "cu_seqlens_q_padded", .optional = true, .steers_cost = true}, \
    {.name = "cu_seqlens_kv", .optional = true, .steers_cost = true},       \
    {.name = "cu_seqlens_kv_padded", .optional = true, .steers_cost = true}

#define WEFT_PAGING_INPUTS                    \
    {.name = "page_table", .optional = true}, \
    {.name = "positions", .optional = true, .steers_cost = true}
// clang-format on

/* How one node names its tokens. The queries [Tq,H,D] are port 0 and the keys port 1. */
typedef struct weft_token_ports {
    weft_token_layout layout;
    int packing; /* The first of WEFT_PACKING_INPUTS. */
    int paging;  /* The first of WEFT_PAGING_INPUTS, or 0 if the operator has none. */
    bool shared_keys;
} weft_token_ports;

/* Checks the ranks, batches and lengths of q and k, which are floats, and the ports named above.
 * Heads and widths are left to the operator. */
weft_status weft_check_tokens(const weft_node *node, const weft_type *in, weft_token_ports ports);

/* The fields mean what they do in weft_attention. A paged call is `bshd`, its keys are a cache
 * [pages,Hkv,page_size,D], and `keys`, `diagonal`, `key_share` and `key_strides` are zero. */
typedef struct weft_tokens {
    int64_t batch, queries, keys, diagonal;
    weft_share share, key_share;
    weft_token_strides query_strides, key_strides;
    bool shared_keys, packed, paged;
    weft_packing packing;
    weft_paging paging;
    int table_port, positions_port;
} weft_tokens;

weft_tokens weft_call_tokens(const weft_call *call, weft_token_ports ports);

/* Keeps the queries local and gathers the rest. Bit p of `inputs` and `outputs` says that port p
 * starts with the queries' token axes. If one such input is split along the tokens, they all are,
 * and the other outputs are partial sums. Ports 1 and 2 without a bit are the keys and values, or
 * their gradients. Of packed ones a rank gets only its segment, where all its sequences lie. */
void weft_shard_queries(weft_sharding *sharding, weft_token_layout layout, unsigned inputs,
                        unsigned outputs);

/* If the keys, and the values in `value_port` (0 for none), are caches that are dealt out: leaves
 * them there, gives every rank all queries, makes each output a rank's part, and returns true. */
bool weft_shard_by_cache(weft_sharding *sharding, weft_token_ports ports, int value_port);

/* Whether the keys are a cache of which other ranks hold some slots. */
static inline bool weft_tokens_are_dealt_out(const weft_tokens *tokens) {
    return tokens->paging.slot_count < tokens->paging.page_size;
}

/* How many of a sequence's first `count` keys this rank holds. */
int64_t weft_held_keys(const weft_tokens *tokens, int64_t count);

/* The rest is for references and cost rules. Where `in` holds nulls, a paged query is taken as the
 * last of its table, and packed rows as one sequence. */

/* The first sequence that is packed wrongly, or -1. */
int64_t weft_broken_sequence(const weft_tokens *tokens, const void *const *in);

/* The real queries of all ranks. The call is not paged. */
int64_t weft_real_queries(const weft_tokens *tokens, const void *const *in);

typedef struct weft_query {
    bool is_padding;             /* Then it has no keys. Paged: its position is negative. */
    int64_t row;                 /* Among this rank's token rows of q. */
    int64_t sequence, position;  /* b and i. */
    int64_t diagonal, key_count; /* d and Lk. Paged: its position, and all that the table covers. */
    int64_t first_key;           /* The packed row of its sequence's key 0. */
} weft_query;

/* This rank's query `index` in row `b` of the batch. No sequence may be broken. */
weft_query weft_locate_query(const weft_tokens *tokens, const void *const *in, int64_t b,
                             int64_t index);

/* The row of keys [...,D] that holds head `head` of a query's key j, which is below key_count; or
 * -1 if it is another rank's or, with a fault, has no page. */
int64_t weft_key_row(const weft_tokens *tokens, const void *const *in, const weft_query *query,
                     int64_t j, int64_t head, int64_t heads, weft_fault *fault);

/* Raises the fault of a broken sequence, or of a position past the page table, and returns false.
 */
bool weft_tokens_fit(const weft_tokens *tokens, const void *const *in, weft_fault *fault);

/* The error for a fault of a packed or paged call. */
weft_status weft_explain_token_fault(const weft_tokens *tokens, int64_t index);

#endif
