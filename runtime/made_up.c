#include "runtime/made_up.h"

#include "graph/ops/attention.h"
#include "graph/ops/rowwise.h"

/* What the readers of an integer tensor ask of it. */
typedef struct demands {
    int64_t limit; /* Every element is below this. */
    bool counts;   /* Elements must differ, so they count up: pages, or positions in a cache. */
    bool is_lengths, is_starts; /* A packed attention's cu_seqlens, or their padded form. */
    bool has_padding;
    int64_t rows, longest; /* That the sequences must fit. */
} demands;

static void note_packed_side(const weft_graph *graph, const weft_node *node, bool keys,
                             demands *d) {
    const weft_type *bias = weft_type_of(graph, node->in[WEFT_ATTENTION_BIAS]);
    weft_value tokens = node->in[keys ? WEFT_ATTENTION_K : WEFT_ATTENTION_Q];
    d->rows = weft_min(d->rows, weft_type_of(graph, tokens)->dims[0]);
    if (bias->dtype && (keys || bias->dims[2] != 1))
        d->longest = weft_min(d->longest, bias->dims[keys ? 3 : 2]);
}

static void note_packing(const weft_graph *graph, const weft_node *node, int port, demands *d) {
    bool keys = port >= WEFT_ATTENTION_CU_KV;
    int starts = keys ? WEFT_ATTENTION_CU_KV_PADDED : WEFT_ATTENTION_CU_Q_PADDED;
    *(port == starts ? &d->is_starts : &d->is_lengths) = true;
    d->has_padding |= node->in[starts] != WEFT_NO_VALUE;
    note_packed_side(graph, node, keys, d);
    if (!node->in[WEFT_ATTENTION_CU_KV] && !node->attrs[WEFT_ATTENTION_SHARED_KV].integer)
        note_packed_side(graph, node, true, d);
}

static void note_paging(const weft_graph *graph, const weft_node *node, int cache_port,
                        int table_port, int port, demands *d) {
    const weft_type *cache = weft_type_of(graph, node->in[cache_port]);
    int64_t slots = weft_width(weft_type_of(graph, node->in[table_port])) * cache->dims[2];
    d->limit = weft_min(d->limit, port == table_port ? cache->dims[0] : slots);
    d->counts = true;
}

static void note_reader(const weft_graph *graph, const weft_node *node, int port, demands *d) {
    const weft_op *op = node->op;
    if (op == &weft_op_embedding)
        d->limit = weft_min(d->limit, weft_type_of(graph, node->in[WEFT_EMBEDDING_TABLE])->dims[0]);
    else if (op == &weft_op_cross_entropy)
        d->limit = weft_min(d->limit, weft_width(weft_type_of(graph, node->in[WEFT_LOSS_LOGITS])));
    else if (op == &weft_op_attention && port >= WEFT_ATTENTION_CU_Q)
        note_packing(graph, node, port, d);
    else if (op == &weft_op_paged_attention)
        note_paging(graph, node, WEFT_ATTENTION_K, WEFT_PAGED_TABLE, port, d);
    else if (op == &weft_op_cache_append)
        note_paging(graph, node, WEFT_APPEND_CACHE, WEFT_APPEND_TABLE, port, d);
}

static weft_status find_demands(const weft_graph *graph, weft_value source, demands *d) {
    enum { USUAL_LIMIT = 1 << 16 };
    *d = (demands){.limit = USUAL_LIMIT, .rows = INT64_MAX, .longest = INT64_MAX};
    bool *holds = calloc(graph->values.count, sizeof *holds); /* Elements of the source. */
    if (!holds)
        return weft_out_of_memory();
    holds[source] = true;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const weft_node *node = &graph->nodes.items[i];
        for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
            if (!holds[node->in[port]])
                continue;
            note_reader(graph, node, port, d);
            holds[node->out[0]] |= node->op->is_view || node->op->pieces;
        }
    }
    free(holds);
    return WEFT_OK;
}

/* Uneven, and a function of its arguments alone, so that lengths and starts agree. */
static int64_t sequence_start(int64_t sequence, int64_t sequences, int64_t rows) {
    double nudge = sequence % sequences ? (double)(sequence * 5 % 7 - 3) / 8 : 0;
    return (int64_t)(((double)sequence + nudge) / (double)sequences * (double)rows);
}

static void fill_packing(const demands *d, const weft_type *type, void *data) {
    int64_t sequences = weft_elements(type) - 1, total = 0;
    for (int64_t b = 0; b < sequences; b++) {
        int64_t end = sequence_start(b + 1, sequences, d->rows);
        int64_t length = end - sequence_start(b, sequences, d->rows) - d->has_padding * (b + 1) % 3;
        total += weft_max(weft_min(length, d->longest), 0);
        weft_store(type->dtype, data, b + 1, (double)(d->is_lengths ? total : end));
    }
}

static weft_status fill_integers(const weft_graph *graph, weft_value source, unsigned short *random,
                                 void *data) {
    const weft_type *type = weft_type_of(graph, source);
    demands d;
    WEFT_RETURN_IF(find_demands(graph, source, &d));
    if (d.is_lengths || d.is_starts) {
        fill_packing(&d, type, data);
        return WEFT_OK;
    }
    for (int64_t i = 0, count = weft_elements(type); i < count && d.limit > 0; i++)
        weft_store(type->dtype, data, i, (double)((d.counts ? i : nrand48(random)) % d.limit));
    return WEFT_OK;
}

weft_status weft_make_up(const weft_graph *graph, weft_value source, void *data) {
    const weft_type *type = weft_type_of(graph, source);
    unsigned short random[3] = {0x330E, (unsigned short)source, 0x1234};
    if (type->dtype == WEFT_I32 || type->dtype == WEFT_I64)
        return fill_integers(graph, source, random, data);
    for (int64_t i = 0, count = weft_elements(type); i < count; i++) {
        double u = erand48(random);
        if (type->dtype == WEFT_F8E4M3) /* The codes below 0x38 are those below 1. */
            ((uint8_t *)data)[i] = (uint8_t)((int)(u * 0x38) | (nrand48(random) & 0x80));
        else
            weft_store(type->dtype, data, i, type->dtype == WEFT_BOOL ? u < 0.875 : 2 * u - 1);
    }
    return WEFT_OK;
}
