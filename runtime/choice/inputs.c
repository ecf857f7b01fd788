/* Floats are small multiples of a power of two. Sums of their products are then exact in any order,
 * so a step or a ratio in an epilogue cannot magnify a rounding. Ports are known by their names. */
#include "runtime/choice/inputs.h"

#include "base/random.h"
#include "graph/ops/cross_entropy.h"
#include "graph/ops/grouped.h"
#include "graph/ops/tokens.h"
#include "runtime/made_up.h"

#include <math.h>
#include <string.h>

/* Long tensors repeat after this many elements. It is a prime, so that rows do not. */
enum { PERIOD = 65521 };

typedef struct maker {
    const weft_call *call;
    void *const *in;
    uint64_t random;
    unsigned filled; /* A bit for each port. */
} maker;

static int64_t below(maker *m, int64_t limit) {
    return limit > 0 ? (int64_t)(weft_random_bits(&m->random) >> 1) % limit : 0;
}

/* The port with that name if the call has it, else -1. */
static int port_named(const maker *m, const char *name) {
    int port = weft_op_input(m->call->node->op, name);
    return port >= 0 && m->call->node->in[port] ? port : -1;
}

/* For a port that the caller fills. */
static void *claim(maker *m, int port) {
    m->filled |= 1U << port;
    return m->in[port];
}

static void repeat(void *data, int64_t period, int64_t bytes) {
    for (int64_t at = period; at < bytes; at += period)
        memcpy((char *)data + at, data, (size_t)weft_min(period, bytes - at));
}

typedef struct range {
    double middle, reach;
} range;

static void fill_floats(maker *m, weft_dtype dtype, void *data, int64_t count, range within) {
    for (int64_t i = 0; i < weft_min(count, PERIOD); i++)
        weft_store(dtype, data, i, within.middle + within.reach * (double)(below(m, 17) - 8) / 8);
    int64_t size = (int64_t)weft_dtype_size(dtype);
    repeat(data, PERIOD * size, count * size);
}

/* A power of two that keeps a product's results near 1. */
static double weight_reach(const maker *m) {
    return exp2(2 - ceil(log2((double)weft_max(weft_width(&m->call->in[0]), 1)) / 2));
}

static range range_of(const maker *m, int port) {
    static const struct {
        const char *name;
        range within;
    } usual[] = {
        {"lse", {3, 1}},   {"slots_lse", {2, 1}}, {"alibi_slopes", {0x1p-6, 0x1p-7}},
        {"total", {8, 4}}, {"scales", {1, 0.5}},  {"class_weights", {1, 0.5}},
    };
    const weft_node *node = m->call->node;
    const char *name = node->op->inputs[port].name;
    for (size_t i = 0; i < WEFT_COUNT(usual); i++)
        if (strcmp(name, usual[i].name) == 0)
            return usual[i].within;
    if (strcmp(name, "top") == 0)
        return (range){4 * fabs(node->attrs[WEFT_LINEAR_LOSS_SCALE].real), 1};
    return (range){0, strcmp(name, "w") == 0 ? weight_reach(m) : 1};
}

static void fill_quantised(maker *m, weft_dtype encoding, const weft_type *type, uint8_t *data) {
    weft_quantised_layout layout =
        weft_quantised_layout_of(encoding, weft_rows(type), weft_width(type));
    bool nibbles = encoding == WEFT_MXFP4;
    int64_t codes = layout.rows * layout.row_bytes, scales = layout.rows * layout.row_scales;
    if (nibbles) {
        for (int64_t i = 0; i < weft_min(codes, PERIOD); i++)
            data[i] = (uint8_t)below(m, 256);
        repeat(data, PERIOD, codes);
    } else {
        fill_floats(m, WEFT_F8E4M3, data, codes, (range){0, 4});
        for (int64_t row = 0; row < layout.rows; row++)
            memset(data + row * layout.row_bytes + layout.columns, 0,
                   (size_t)(layout.row_bytes - layout.columns));
    }
    int largest = ilogb(weight_reach(m)) - 1;
    for (int64_t i = 0; i < weft_min(scales, PERIOD); i++) {
        int exponent = largest - (int)below(m, 3);
        if (nibbles)
            data[layout.scales_offset + i] = (uint8_t)(127 + exponent);
        else
            weft_store(WEFT_F32, data + layout.scales_offset, i, ldexp(1, exponent));
    }
    repeat(data + layout.scales_offset, PERIOD * layout.scale_bytes, scales * layout.scale_bytes);
}

static void fill_packed_side(maker *m, int lengths, int starts, int64_t rows, int64_t longest) {
    weft_packed_rows packed = {rows, longest, .has_padding = starts != lengths};
    weft_make_up_packing(packed, true, &m->call->in[lengths], claim(m, lengths));
    if (starts != lengths)
        weft_make_up_packing(packed, false, &m->call->in[starts], claim(m, starts));
}

static void fill_packing(maker *m, const weft_tokens *tokens) {
    const weft_packing *packing = &tokens->packing;
    int bias = port_named(m, "bias");
    const int64_t *dims = bias < 0 ? NULL : m->call->in[bias].dims;
    int64_t queries = tokens->share.total, most_queries = dims && dims[2] != 1 ? dims[2] : queries;
    int64_t keys = tokens->key_share.total, most_keys = dims ? dims[3] : keys;
    if (!tokens->shared_keys && packing->key_lengths == packing->query_lengths) {
        queries = weft_min(queries, keys);
        most_queries = weft_min(most_queries, most_keys);
    } else if (!tokens->shared_keys) {
        fill_packed_side(m, packing->key_lengths, packing->key_starts, keys, most_keys);
    }
    fill_packed_side(m, packing->query_lengths, packing->query_starts, queries, most_queries);
}

/* Pages in falling order, and queries near the end of what the table covers. */
static void fill_paging(maker *m, const weft_tokens *tokens) {
    const weft_paging *paging = &tokens->paging;
    int32_t *table = claim(m, tokens->table_port), *positions = claim(m, tokens->positions_port);
    for (int64_t i = 0; paging->pages && i < tokens->batch * paging->table_width; i++)
        table[i] = (int32_t)(paging->pages - 1 - i % paging->pages);
    int64_t covered = paging->pages ? paging->table_width * paging->page_size : 0;
    for (int64_t b = 0; b < tokens->batch; b++) {
        int64_t first = covered - tokens->queries - below(m, weft_min(covered / 4, 32));
        for (int64_t i = 0; i < tokens->queries; i++)
            positions[b * tokens->queries + i] = (int32_t)weft_max(first + i, -1);
    }
}

/* As the indexer gives them: rising, at or before the query if there are such keys, and then -1. */
static void choose_keys(maker *m, const weft_query *query, int32_t *slots, int64_t count) {
    int64_t keys =
        query->diagonal < 0 ? query->key_count : weft_min(query->diagonal + 1, query->key_count);
    int64_t used = weft_min(count, keys);
    for (int64_t t = 0; t < count; t++) {
        int64_t first = t < used ? t * keys / used : -1;
        slots[t] = (int32_t)(first + (t < used ? below(m, (t + 1) * keys / used - first) : 0));
    }
}

static void fill_by_query(maker *m, const weft_tokens *tokens) {
    int indices = port_named(m, "indices"), lse = port_named(m, "lse");
    int64_t slots = indices < 0 ? 0 : weft_width(&m->call->in[indices]);
    int64_t heads = lse < 0 ? 0 : weft_width(&m->call->in[lse]);
    int32_t *chosen = indices < 0 ? NULL : claim(m, indices);
    for (int64_t b = 0; b < tokens->batch; b++)
        for (int64_t i = 0; i < tokens->queries; i++) {
            weft_query query = weft_locate_query(tokens, (const void *const *)m->in, b, i);
            if (chosen)
                choose_keys(m, &query, chosen + query.row * slots, slots);
            for (int64_t h = 0; query.is_padding && h < heads; h++)
                weft_store(WEFT_F32, m->in[lse], query.row * heads + h, -INFINITY);
        }
}

static weft_status fill_tokens(maker *m) {
    const weft_node *node = m->call->node;
    int layout = weft_op_attr(node->op, "layout"), shared = weft_op_attr(node->op, "shared_kv");
    weft_token_ports ports = {.layout = layout < 0 ? WEFT_BSHD
                                                   : (weft_token_layout)node->attrs[layout].integer,
                              .packing = weft_op_input(node->op, "cu_seqlens_q"),
                              .paging = (int)weft_max(port_named(m, "page_table"), 0),
                              .shared_keys = shared >= 0 && node->attrs[shared].integer};
    weft_tokens tokens = weft_call_tokens(m->call, ports);
    WEFT_EXPECT(!tokens.packed || m->call->ranks == 1, WEFT_E_UNSUPPORTED,
                "packed sequences cannot be made up for one rank of several");
    if (tokens.packed)
        fill_packing(m, &tokens);
    if (tokens.paged)
        fill_paging(m, &tokens);
    fill_by_query(m, &tokens);
    return WEFT_OK;
}

/* Uneven, and the same each time. -1 drops the slot. */
static int64_t expert_of(int64_t slot, int64_t experts) {
    uint64_t state = (uint64_t)slot;
    return slot % 13 == 12 || experts == 0 ? -1
                                           : (int64_t)(weft_random_bits(&state) >> 1) % experts;
}

/* The tables of `moe_sort`. */
static weft_status fill_sorted(maker *m, const weft_grouped *job) {
    int32_t *counts = claim(m, WEFT_GROUPED_COUNTS), *slots = claim(m, WEFT_GROUPED_SLOTS);
    int32_t *rows = claim(m, WEFT_GROUPED_SLOT_ROWS);
    int32_t *next_row = weft_zeroed((size_t)job->counted_groups, sizeof *next_row);
    if (!next_row)
        return weft_out_of_memory();
    int64_t choices = job->tokens * job->top_k, listed = weft_min(choices, job->rows);
    for (int64_t slot = 0, expert; slot < listed; slot++)
        if ((expert = expert_of(slot, job->counted_groups)) >= 0)
            counts[expert]++;
    for (int64_t expert = 1; expert < job->counted_groups; expert++)
        next_row[expert] = next_row[expert - 1] + counts[expert - 1];
    for (int64_t row = 0; row < job->rows; row++)
        slots[row] = -1;
    for (int64_t slot = 0; slot < choices; slot++) {
        int64_t expert = slot < listed ? expert_of(slot, job->counted_groups) : -1;
        int32_t row = expert < 0 ? -1 : next_row[expert]++;
        if (row >= 0)
            slots[row] = (int32_t)slot;
        if (rows)
            rows[slot] = row;
    }
    free(next_row);
    return WEFT_OK;
}

static weft_status fill_groups(maker *m) {
    weft_grouped job = weft_call_grouped(m->call);
    if (port_named(m, "slots") >= 0)
        return fill_sorted(m, &job);
    weft_make_up_group_sizes(job.rows, &m->call->in[WEFT_GROUPED_COUNTS],
                             claim(m, WEFT_GROUPED_COUNTS));
    return WEFT_OK;
}

static void fill_targets(maker *m) {
    weft_loss loss = weft_call_loss(m->call);
    void *targets = claim(m, WEFT_LOSS_TARGETS);
    for (int64_t i = 0; i < loss.tokens; i++)
        weft_store(
            loss.target_dtype, targets, i,
            (double)(loss.classes ? loss.first_class + below(m, loss.classes) : loss.ignore_index));
}

/* What is valid whatever the other inputs hold. */
static void fill_freely(maker *m, int port, weft_dtype dtype) {
    const weft_type *type = &m->call->in[port];
    if (weft_is_quantised(dtype))
        fill_quantised(m, dtype, type, claim(m, port));
    else if (weft_is_float(dtype) || weft_is_fp8(dtype))
        fill_floats(m, dtype, claim(m, port), weft_elements(type), range_of(m, port));
    else if (dtype == WEFT_BOOL || port == port_named(m, "rng"))
        for (int64_t i = 0, count = weft_elements(type); i < count; i++)
            weft_store(dtype, claim(m, port), i, below(m, 8) > 0);
}

weft_status weft_make_up_inputs(const weft_call *call, const weft_form *forms, void *const *in) {
    maker m = {call, in};
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (call->node->in[port])
            fill_freely(&m, port, forms[port]);
    if (port_named(&m, "q") >= 0)
        WEFT_RETURN_IF(fill_tokens(&m));
    if (port_named(&m, "counts") >= 0)
        WEFT_RETURN_IF(fill_groups(&m));
    if (port_named(&m, "targets") >= 0)
        fill_targets(&m);
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        WEFT_EXPECT(!call->node->in[port] || m.filled >> port & 1 ||
                        !weft_elements(&call->in[port]),
                    WEFT_E_UNSUPPORTED, "input \"%s\" cannot be made up",
                    call->node->op->inputs[port].name);
    return WEFT_OK;
}
