#include "runtime/made_up.h"

#include "graph/ops/sparse.h"

/* Every operator with tokens has its queries and keys here, and WEFT_PACKING_INPUTS in this order.
 */
enum { Q, K };
enum { CU_Q, CU_Q_PADDED, CU_KV, CU_KV_PADDED, PACKING_PORTS };

/* What the readers of an integer tensor ask of it. */
typedef struct weft_demands {
    int64_t limit; /* Every element is below this. */
    bool counts;   /* Elements must differ, so they count up: pages, or positions in a cache. */
    bool takes_none, refuses_none; /* Some reader takes -1 for "none", and some refuses it. */
    bool is_lengths, is_starts;    /* Packed sequences' cu_seqlens, or their padded form. */
    bool is_group_sizes;
    bool has_padding;
    int64_t rows, longest;          /* That the sequences, or the groups, must fit. */
    const weft_node *packed_reader; /* Of indices, which must lie in each query's own sequence. */
} demands;

static const weft_type *input_type(const weft_graph *graph, const weft_node *node, int port) {
    return weft_type_of(graph, node->in[port]);
}

static void note_limit(demands *d, int64_t limit, bool takes_none) {
    d->limit = weft_min(d->limit, limit);
    *(takes_none ? &d->takes_none : &d->refuses_none) = true;
}

static void note_packed_side(const weft_graph *graph, const weft_node *node, bool keys,
                             demands *d) {
    d->rows = weft_min(d->rows, input_type(graph, node, keys ? K : Q)->dims[0]);
    if (node->op != &weft_op_attention)
        return;
    const weft_type *bias = input_type(graph, node, WEFT_ATTENTION_BIAS);
    if (bias->dtype && (keys || bias->dims[2] != 1))
        d->longest = weft_min(d->longest, bias->dims[keys ? 3 : 2]);
}

static void note_packing(const weft_graph *graph, const weft_node *node, int first, int port,
                         demands *d) {
    bool keys = port >= first + CU_KV;
    bool shared = node->op == &weft_op_attention && node->attrs[WEFT_ATTENTION_SHARED_KV].integer;
    int starts = first + (keys ? CU_KV_PADDED : CU_Q_PADDED);
    *(port == starts ? &d->is_starts : &d->is_lengths) = true;
    d->has_padding |= node->in[starts] != WEFT_NO_VALUE;
    note_packed_side(graph, node, keys, d);
    if (!node->in[first + CU_KV] && !shared)
        note_packed_side(graph, node, true, d);
}

static void note_paging(const weft_graph *graph, const weft_node *node, int table_port, int port,
                        demands *d) {
    const weft_type *cache = input_type(graph, node, node->op->updates_state ? 0 : K);
    int64_t slots = weft_width(input_type(graph, node, table_port)) * cache->dims[2];
    note_limit(d, port == table_port ? cache->dims[0] : slots, false);
    d->counts = true;
}

static void note_indices(const weft_graph *graph, const weft_node *node, demands *d) {
    weft_call call;
    weft_node_call(graph, node, 0, 1, &call);
    weft_index_range range = node->op->index_range(&call);
    d->is_group_sizes |= range.is_group_sizes;
    if (range.is_group_sizes)
        d->rows = weft_min(d->rows, range.limit);
    else
        note_limit(d, range.limit, range.takes_none);
    if (range.in_sequence && !d->packed_reader)
        d->packed_reader = node;
}

static void note_reader(const weft_graph *graph, const weft_node *node, int port, demands *d) {
    const weft_op *op = node->op;
    int packing = weft_op_input(op, "cu_seqlens_q"), table = weft_op_input(op, "page_table");
    if (packing >= 0 && port >= packing && port < packing + PACKING_PORTS) {
        note_packing(graph, node, packing, port, d);
    } else if (table >= 0 && (port == table || port == table + 1)) {
        note_paging(graph, node, table, port, d);
    } else if (op->index_range) {
        note_indices(graph, node, d);
    }
}

static void inherit(demands *d, const demands *from) {
    d->limit = weft_min(d->limit, from->limit);
    d->rows = weft_min(d->rows, from->rows);
    d->longest = weft_min(d->longest, from->longest);
    d->counts |= from->counts;
    d->takes_none |= from->takes_none;
    d->refuses_none |= from->refuses_none;
    d->is_lengths |= from->is_lengths;
    d->is_starts |= from->is_starts;
    d->is_group_sizes |= from->is_group_sizes;
    d->has_padding |= from->has_padding;
    d->packed_reader = d->packed_reader ? d->packed_reader : from->packed_reader;
}

static bool is_integer(const weft_type *type) {
    return type->dtype == WEFT_I32 || type->dtype == WEFT_I64;
}

weft_status weft_maker_create(const weft_graph *graph, const weft_compile_options *options,
                              weft_maker *out) {
    enum { USUAL_LIMIT = 1 << 16 };
    demands *all = weft_zeroed(graph->values.count, sizeof *all);
    *out = (weft_maker){.graph = graph, .demands = all};
    if (!all)
        return weft_out_of_memory();
    for (size_t value = 0; value < graph->values.count; value++)
        all[value] = (demands){.limit = USUAL_LIMIT, .rows = INT64_MAX, .longest = INT64_MAX};
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const weft_node *node = &graph->nodes.items[i];
        for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
            if (!is_integer(input_type(graph, node, port)))
                continue;
            if (node->op->is_view || node->op->pieces)
                inherit(&all[node->in[port]], &all[node->out[0]]);
            note_reader(graph, node, port, &all[node->in[port]]);
        }
    }
    return weft_index_inputs(options, &out->inputs);
}

void weft_maker_release(weft_maker *maker) {
    weft_table_release(&maker->inputs.by_name);
    free(maker->demands);
}

/* Uneven, and a function of its arguments alone, so that lengths and starts agree. */
static int64_t sequence_start(int64_t sequence, int64_t sequences, int64_t rows) {
    double nudge = sequence % sequences ? (double)(sequence * 5 % 7 - 3) / 8 : 0;
    return (int64_t)(((double)sequence + nudge) / (double)sequences * (double)rows);
}

void weft_make_up_packing(weft_packed_rows within, bool is_lengths, const weft_type *type,
                          void *data) {
    int64_t sequences = weft_elements(type) - 1, total = 0;
    for (int64_t b = 0; b < sequences; b++) {
        int64_t end = sequence_start(b + 1, sequences, within.rows);
        int64_t length =
            end - sequence_start(b, sequences, within.rows) - within.has_padding * (b + 1) % 3;
        total += weft_max(weft_min(length, within.longest), 0);
        weft_store(type->dtype, data, b + 1, (double)(is_lengths ? total : end));
    }
}

static void fill_packing(const demands *d, const weft_type *type, void *data) {
    weft_make_up_packing((weft_packed_rows){d->rows, d->longest, d->has_padding}, d->is_lengths,
                         type, data);
}

void weft_make_up_group_sizes(int64_t rows, const weft_type *type, void *data) {
    int64_t groups = weft_elements(type), total = 0;
    for (int64_t g = 0; g < groups; g++) {
        int64_t end = g == 1 && groups > 2 ? total : sequence_start(g + 1, groups, rows - rows / 8);
        weft_store(type->dtype, data, g, (double)(end - total));
        total = end;
    }
}

/* The cu_seqlens of a node as the check will have them, or null if the graph computes them. */
static weft_status find_offsets(const weft_maker *maker, weft_value value, weft_arena *arena,
                                const void **out) {
    const weft_graph *graph = maker->graph;
    const weft_node *nodes = graph->nodes.items;
    for (int32_t at; (at = weft_info(graph, value)->producer) >= 0 && nodes[at].op->is_view;)
        value = nodes[at].in[0];
    const weft_value_info *info = weft_info(graph, value);
    if (info->origin != WEFT_FROM_INPUT)
        return WEFT_OK;
    const DLTensor *given = weft_find_input(&maker->inputs, info->name);
    if (given && given->data && weft_tensor_on_host(given)) {
        *out = (const char *)given->data + given->byte_offset;
        return WEFT_OK;
    }
    void *made = weft_arena_alloc(arena, (size_t)weft_type_bytes(&info->type));
    if (!made)
        return weft_out_of_memory();
    fill_packing(&maker->demands[value], &info->type, made);
    *out = made;
    return WEFT_OK;
}

static weft_tokens sparse_tokens(const weft_graph *graph, const weft_node *node) {
    weft_call call;
    weft_node_call(graph, node, 0, 1, &call);
    return weft_call_sparse(&call).tokens;
}

/* Folds each row of indices into its query's sequence. Where that is unknown, only -1 is safe. */
static weft_status fit_sequences(const weft_maker *maker, const weft_node *reader,
                                 const weft_type *type, int32_t *indices) {
    const weft_graph *graph = maker->graph;
    weft_status status = WEFT_OK;
    weft_arena arena = {0};
    weft_tokens tokens = sparse_tokens(graph, reader);
    const void *in[WEFT_MAX_INPUTS] = {0};
    bool known = type->dims[0] == tokens.queries;
    for (int port = WEFT_SPARSE_CU_Q; port < WEFT_SPARSE_CU_Q + PACKING_PORTS; port++) {
        if (reader->in[port])
            WEFT_TRY(find_offsets(maker, reader->in[port], &arena, &in[port]));
        known &= in[port] || !reader->in[port];
    }
    known = known && weft_broken_sequence(&tokens, in) < 0;
    for (int64_t i = 0, slots = weft_dims_product(type, 1, type->rank); i < weft_elements(type);
         i++) {
        int64_t keys = known ? weft_locate_query(&tokens, in, 0, i / slots).key_count : 0;
        indices[i] = keys && indices[i] >= 0 ? (int32_t)(indices[i] % keys) : -1;
    }
done:
    weft_arena_release(&arena);
    return status;
}

static weft_status fill_integers(const weft_maker *maker, weft_value source, unsigned short *random,
                                 void *data) {
    const weft_type *type = weft_type_of(maker->graph, source);
    demands d = maker->demands[source];
    if (d.is_group_sizes) {
        weft_make_up_group_sizes(d.rows, type, data);
        return WEFT_OK;
    }
    if (d.is_lengths || d.is_starts) {
        fill_packing(&d, type, data);
        return WEFT_OK;
    }
    bool skips = d.takes_none && !d.refuses_none;
    for (int64_t i = 0, count = weft_elements(type); i < count && (d.limit > 0 || skips); i++) {
        bool none = skips && (d.limit == 0 || nrand48(random) % 8 == 0);
        weft_store(type->dtype, data, i,
                   none ? -1 : (double)((d.counts ? i : nrand48(random)) % d.limit));
    }
    return d.packed_reader ? fit_sequences(maker, d.packed_reader, type, data) : WEFT_OK;
}

weft_status weft_make_up(const weft_maker *maker, weft_value source, void *data) {
    const weft_type *type = weft_type_of(maker->graph, source);
    unsigned short random[3] = {0x330E, (unsigned short)source, 0x1234};
    if (is_integer(type))
        return fill_integers(maker, source, random, data);
    for (int64_t i = 0, count = weft_elements(type); i < count; i++) {
        double u = erand48(random);
        if (weft_is_fp8(type->dtype)) /* The codes below 0x38 are below 1. */
            ((uint8_t *)data)[i] = (uint8_t)((int)(u * 0x38) | (nrand48(random) & 0x80));
        else
            weft_store(type->dtype, data, i, type->dtype == WEFT_BOOL ? u < 0.875 : 2 * u - 1);
    }
    return WEFT_OK;
}
