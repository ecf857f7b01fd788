#include "graph/ops/tokens.h"

#include "graph/ops/cache.h"
#include "graph/ops/checks.h"

enum { Q, K, V };
enum { CU_Q, CU_Q_PADDED, CU_KV, CU_KV_PADDED, PACKING_PORTS };

const char *const weft_token_layouts[] = {"bshd", "sbhd", "thd", NULL};

static int token_axis(weft_token_layout layout) {
    return layout == WEFT_BSHD;
}

/* A packed call counts as one row of a batch, however many sequences it holds. */
static int64_t batch_of(weft_token_layout layout, const weft_type *type) {
    return layout == WEFT_THD ? 1 : type->dims[1 - token_axis(layout)];
}

static int key_axis(weft_token_ports ports) {
    return ports.shared_keys ? 0 : token_axis(ports.layout);
}

static bool is_paged(const weft_node *node, weft_token_ports ports) {
    return ports.paging && (node->in[ports.paging] || node->in[ports.paging + 1]);
}

static weft_status check_packing(const weft_node *node, const weft_type *in,
                                 weft_token_ports ports) {
    const weft_value *given = node->in + ports.packing;
    bool packed = ports.layout == WEFT_THD;
    WEFT_EXPECT(!packed || given[CU_Q], WEFT_E_INVALID,
                "the layout \"thd\" needs input \"cu_seqlens_q\"");
    WEFT_EXPECT(!given[CU_KV_PADDED] || given[CU_KV], WEFT_E_INVALID,
                "input \"cu_seqlens_kv_padded\" needs \"cu_seqlens_kv\"");
    weft_type due = weft_vector(WEFT_I32, weft_max(weft_width(&in[ports.packing]), 1));
    for (int port = ports.packing; port < ports.packing + PACKING_PORTS; port++) {
        WEFT_EXPECT(packed || !node->in[port], WEFT_E_INVALID,
                    "input \"%s\" needs the layout \"thd\"", node->op->inputs[port].name);
        WEFT_RETURN_IF(weft_check_type(node, in, port, due));
    }
    return WEFT_OK;
}

static weft_status check_length(int64_t tokens) {
    WEFT_EXPECT(tokens <= WEFT_LONGEST_SEQUENCE, WEFT_E_RANGE, "a sequence has at most %d tokens",
                WEFT_LONGEST_SEQUENCE);
    return WEFT_OK;
}

weft_status weft_check_tokens(const weft_node *node, const weft_type *in, weft_token_ports ports) {
    bool paged = is_paged(node, ports);
    WEFT_EXPECT(!paged || (node->in[ports.paging] && node->in[ports.paging + 1]), WEFT_E_INVALID,
                "inputs \"page_table\" and \"positions\" go together");
    WEFT_EXPECT(!paged || ports.layout == WEFT_BSHD, WEFT_E_INVALID,
                "a paged cache needs the layout \"bshd\"");
    int query_rank = ports.layout == WEFT_THD ? 3 : 4;
    int key_rank = ports.shared_keys ? 3 : query_rank;
    WEFT_RETURN_IF(weft_check_float(node, in, Q, query_rank, query_rank));
    WEFT_RETURN_IF(weft_check_float(node, in, K, key_rank, key_rank));
    WEFT_RETURN_IF(check_packing(node, in, ports));
    WEFT_RETURN_IF(check_length(in[Q].dims[token_axis(ports.layout)]));
    if (paged)
        return weft_check_paging(node, in, K, Q, ports.paging);
    int64_t batch = batch_of(ports.layout, &in[Q]);
    WEFT_EXPECT(ports.shared_keys || batch_of(ports.layout, &in[K]) == batch, WEFT_E_SHAPE,
                "input \"k\" is %s, but \"q\" has a batch of %lld", weft_name_type(&in[K]).text,
                (long long)batch);
    return check_length(in[K].dims[key_axis(ports)]);
}

/* The strides of a tensor that has `batch` sequences of `tokens` each. */
static weft_token_strides strides_of(weft_token_layout layout, int64_t batch, int64_t tokens) {
    return layout == WEFT_SBHD ? (weft_token_strides){1, batch} : (weft_token_strides){tokens, 1};
}

static weft_packing packing_of(const weft_call *call, int first) {
    const weft_value *given = call->node->in + first;
    int query_starts = first + (given[CU_Q_PADDED] ? CU_Q_PADDED : CU_Q);
    int key_starts = first + (given[CU_KV_PADDED] ? CU_KV_PADDED : CU_KV);
    return (weft_packing){.sequences = weft_width(&call->in[first]) - 1,
                          .query_lengths = first,
                          .query_starts = query_starts,
                          .key_lengths = first + (given[CU_KV] ? CU_KV : CU_Q),
                          .key_starts = given[CU_KV] ? key_starts : query_starts};
}

weft_tokens weft_call_tokens(const weft_call *call, weft_token_ports ports) {
    weft_tokens t = {.batch = batch_of(ports.layout, &call->in[Q]),
                     .queries = call->in[Q].dims[token_axis(ports.layout)],
                     .share = weft_call_share(call, Q, token_axis(ports.layout)),
                     .shared_keys = ports.shared_keys,
                     .packed = ports.layout == WEFT_THD,
                     .paged = is_paged(call->node, ports)};
    t.query_strides = strides_of(ports.layout, t.batch, t.queries);
    if (t.paged) {
        t.paging = weft_call_paging(call, K, ports.paging);
        t.table_port = ports.paging;
        t.positions_port = ports.paging + 1;
        return t;
    }
    t.keys = call->in[K].dims[key_axis(ports)];
    t.key_share = weft_call_share(call, K, key_axis(ports));
    t.diagonal = t.key_share.total - t.share.total;
    t.key_strides =
        t.shared_keys ? (weft_token_strides){0, 1} : strides_of(ports.layout, t.batch, t.keys);
    if (t.packed)
        t.packing = packing_of(call, ports.packing);
    return t;
}

static void keep_keys_in_segment(weft_sharding *sharding, weft_placement queries, unsigned inputs,
                                 unsigned outputs) {
    weft_region segment = {.lanes = 1,
                           .token_axis = queries.axis,
                           .head_axis = -1,
                           .layout = queries.layout,
                           .whole_segment = true};
    for (int port = K; port <= V; port++) {
        if (!(inputs >> port & 1) && sharding->node->in[port])
            sharding->want[port] = (weft_placement){.spread = WEFT_REGIONAL, .region = segment};
        if (!(outputs >> port & 1))
            sharding->result[port].region = segment;
    }
}

void weft_shard_queries(weft_sharding *sharding, weft_token_layout layout, unsigned inputs,
                        unsigned outputs) {
    weft_placement lead = {0};
    for (int port = WEFT_MAX_INPUTS - 1; port >= 0; port--) {
        weft_placement placement = sharding->in[port].placement;
        if (inputs >> port & 1 && placement.spread == WEFT_SPLIT &&
            placement.axis == token_axis(layout))
            lead = placement;
    }
    if (lead.spread != WEFT_SPLIT)
        return;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (inputs >> port & 1 && sharding->node->in[port])
            sharding->want[port] = lead;
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        sharding->result[port] =
            outputs >> port & 1 ? lead : (weft_placement){.spread = WEFT_PARTIAL_SUM};
    if (layout == WEFT_THD && weft_segments_of(lead.layout) > 1)
        keep_keys_in_segment(sharding, lead, inputs, outputs);
}

bool weft_shard_by_cache(weft_sharding *sharding, weft_token_ports ports, int value_port) {
    bool has_values = value_port && sharding->node->in[value_port];
    if (!is_paged(sharding->node, ports) || !weft_is_dealt_out(&sharding->in[K]) ||
        (has_values && !weft_is_dealt_out(&sharding->in[value_port])))
        return false;
    sharding->want[K] = sharding->in[K].placement;
    if (has_values)
        sharding->want[value_port] = sharding->in[value_port].placement;
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        sharding->result[port].spread = WEFT_PARTIAL_SOFTMAX;
    return true;
}

int64_t weft_held_keys(const weft_tokens *tokens, int64_t count) {
    const weft_paging *paging = &tokens->paging;
    if (!tokens->paged)
        return count;
    int64_t in_last_page = weft_max(count % paging->page_size - paging->first_slot, 0);
    return count / paging->page_size * paging->slot_count +
           weft_min(in_last_page, paging->slot_count);
}

static int64_t entry(const void *const *in, int port, int64_t index) {
    return weft_load_int(WEFT_I32, in[port], index);
}

static int64_t length_of(const void *const *in, int port, int64_t sequence) {
    return entry(in, port, sequence + 1) - entry(in, port, sequence);
}

static bool unpacks(const weft_tokens *tokens, const void *const *in) {
    return tokens->packed && in[tokens->packing.query_lengths];
}

/* The first sequence that does not fit one side's rows, or -1. */
static int64_t first_misfit(const void *const *in, int lengths, int starts, int64_t sequences,
                            int64_t rows) {
    if (entry(in, lengths, 0) != 0 || entry(in, starts, 0) != 0)
        return 0;
    for (int64_t b = 0; b < sequences; b++) {
        int64_t length = length_of(in, lengths, b);
        if (length < 0 || length > length_of(in, starts, b) || entry(in, starts, b + 1) > rows)
            return b;
    }
    return -1;
}

int64_t weft_broken_sequence(const weft_tokens *tokens, const void *const *in) {
    const weft_packing *p = &tokens->packing;
    if (!unpacks(tokens, in))
        return -1;
    int64_t query =
        first_misfit(in, p->query_lengths, p->query_starts, p->sequences, tokens->share.total);
    int64_t key = tokens->shared_keys ? -1
                                      : first_misfit(in, p->key_lengths, p->key_starts,
                                                     p->sequences, tokens->key_share.total);
    return query < 0 || key < 0 ? weft_max(query, key) : weft_min(query, key);
}

int64_t weft_real_queries(const weft_tokens *tokens, const void *const *in) {
    return unpacks(tokens, in) ? entry(in, tokens->packing.query_lengths, tokens->packing.sequences)
                               : tokens->batch * tokens->share.total;
}

/* Places a packed row, which `at` has as its position, in its sequence. */
static weft_query unpack(const weft_tokens *tokens, const void *const *in, weft_query at) {
    const weft_packing *packing = &tokens->packing;
    int64_t low = 0, high = packing->sequences;
    while (low < high) { /* The first sequence whose rows end after this one. */
        int64_t middle = (low + high) / 2;
        if (entry(in, packing->query_starts, middle + 1) > at.position)
            high = middle;
        else
            low = middle + 1;
    }
    int64_t queries = low < packing->sequences ? length_of(in, packing->query_lengths, low) : 0;
    at.position -= entry(in, packing->query_starts, low);
    if (at.position >= queries)
        return (weft_query){.is_padding = true, .row = at.row};
    at.sequence = low;
    if (!tokens->shared_keys) {
        at.key_count = length_of(in, packing->key_lengths, low);
        at.first_key = entry(in, packing->key_starts, low);
    }
    at.diagonal = at.position + at.key_count - queries;
    return at;
}

weft_query weft_locate_query(const weft_tokens *tokens, const void *const *in, int64_t b,
                             int64_t index) {
    weft_query at = {.row = b * tokens->query_strides.batch + index * tokens->query_strides.token,
                     .sequence = b,
                     .position = weft_share_position(&tokens->share, index),
                     .key_count = tokens->key_share.total};
    at.diagonal = at.position + tokens->diagonal;
    if (tokens->paged) {
        int64_t covered = tokens->paging.table_width * tokens->paging.page_size;
        int port = tokens->positions_port;
        at.diagonal = in[port] ? entry(in, port, at.row) : covered - 1;
        at.is_padding = in[port] && at.diagonal < 0;
        at.key_count = at.is_padding ? 0 : covered;
    }
    return unpacks(tokens, in) ? unpack(tokens, in, at) : at;
}

int64_t weft_key_row(const weft_tokens *tokens, const void *const *in, const weft_query *query,
                     int64_t j, int64_t head, int64_t heads, weft_fault *fault) {
    if (tokens->paged)
        return weft_cache_row(&tokens->paging, in[tokens->table_port], heads, query->sequence, j,
                              head, fault);
    int64_t first = tokens->packed ? query->first_key - tokens->key_share.start[0]
                                   : query->sequence * tokens->key_strides.batch;
    return (first + j * tokens->key_strides.token) * heads + head;
}

bool weft_tokens_fit(const weft_tokens *tokens, const void *const *in, weft_fault *fault) {
    int64_t broken = weft_broken_sequence(tokens, in);
    bool fits = broken < 0;
    if (!fits)
        *fault = (weft_fault){1, broken};
    for (int64_t row = 0; tokens->paged && row < tokens->batch * tokens->queries; row++)
        fits &= weft_check_position(&tokens->paging, entry(in, tokens->positions_port, row), fault);
    return fits;
}

weft_status weft_explain_token_fault(const weft_tokens *tokens, int64_t index) {
    if (tokens->paged)
        return weft_explain_paging_fault(NULL, index);
    return WEFT_FAIL(WEFT_E_RANGE,
                     "\"cu_seqlens\" are wrong at sequence %lld: they must rise from 0, and each "
                     "sequence must fit its rows",
                     (long long)index);
}
