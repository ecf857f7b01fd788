/* `attention` over given keys, and `paged_attention` over a KV cache. */
#include "graph/ops/attention.h"

#include "graph/graph.h"
#include "graph/ops/cache.h"
#include "graph/ops/checks.h"
#include "graph/ops/collective.h"

#include <math.h>

enum { Q = WEFT_ATTENTION_Q, K = WEFT_ATTENTION_K, V = WEFT_ATTENTION_V };
enum { SCALE, WINDOW, CAUSAL, LAYOUT, SOFTMAX, FP8, SOFTCAP, DROPOUT, SHARED_KV };
enum { PARTIAL = WINDOW + 1 };

/* Keeps positions, and sums of two, within the 32 bits that kernels use for them. */
static const int64_t longest = ((int64_t)1 << 30) - 1;

static int64_t window_side(const weft_node *node, int side) {
    return node->attrs[WINDOW].given ? node->attrs[WINDOW].list[side] : -1;
}

/* `head_axis` is where k and v have their heads. */
static weft_status infer_common(const weft_node *node, const weft_type *in, weft_type *out,
                                int head_axis) {
    for (int port = Q; port <= V; port++)
        WEFT_RETURN_IF(weft_check_float(node, in, port, 4, 4));
    weft_type due = weft_leading(&in[K], 4, in[Q].dtype);
    due.dims[3] = weft_width(&in[Q]);
    WEFT_RETURN_IF(weft_check_type(node, in, K, due));
    due.dims[3] = weft_width(&in[V]);
    WEFT_RETURN_IF(weft_check_type(node, in, V, due));
    int64_t heads = in[Q].dims[2], kv_heads = in[K].dims[head_axis];
    WEFT_EXPECT(kv_heads ? heads % kv_heads == 0 : heads == 0, WEFT_E_SHAPE,
                "the %lld heads of \"q\" are not a multiple of the %lld of \"k\"", (long long)heads,
                (long long)kv_heads);
    WEFT_EXPECT(in[Q].dims[1] <= longest && in[K].dims[3 - head_axis] <= longest, WEFT_E_RANGE,
                "a sequence has at most %lld tokens", (long long)longest);
    const weft_attr *window = &node->attrs[WINDOW];
    WEFT_EXPECT(!window->given ||
                    (window->integer == 2 && window->list[0] >= -1 && window->list[1] >= -1),
                WEFT_E_INVALID, "attribute \"window\" must be [left, right], each -1 or more");
    out[WEFT_ATTENTION_OUT] = in[Q];
    out[WEFT_ATTENTION_OUT].dims[3] = weft_width(&in[V]);
    out[WEFT_ATTENTION_LSE] = weft_leading(&in[Q], 3, WEFT_F32);
    return WEFT_OK;
}

static weft_status infer_plain(const weft_node *node, const weft_type *in, weft_type *out) {
    for (int index = SOFTCAP; index <= SHARED_KV; index++)
        WEFT_EXPECT(node->attrs[index].real == 0 && node->attrs[index].integer == 0,
                    WEFT_E_UNSUPPORTED, "attribute \"%s\" is not supported",
                    node->op->attrs[index].name);
    WEFT_RETURN_IF(infer_common(node, in, out, 2));
    WEFT_EXPECT(in[K].dims[0] == in[Q].dims[0], WEFT_E_SHAPE,
                "input \"k\" is %s, but \"q\" has a batch of %lld", weft_name_type(&in[K]).text,
                (long long)in[Q].dims[0]);
    out[WEFT_ATTENTION_MAX_LOGIT] = weft_vector(WEFT_F32, in[Q].dims[2]);
    return weft_check_type(node, in, WEFT_ATTENTION_KEY_MASK, weft_leading(&in[K], 2, WEFT_BOOL));
}

static weft_status infer_paged(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(infer_common(node, in, out, 1));
    if (node->attrs[PARTIAL].integer)
        out[WEFT_ATTENTION_OUT].dtype = WEFT_F32;
    return weft_check_paging(node, in, K, Q, WEFT_PAGED_TABLE);
}

/* All-gather mode: queries stay where they are, and every rank needs all keys and values. */
static void shard_plain(weft_sharding *sharding) {
    weft_placement queries = sharding->in[Q].placement;
    if (queries.spread != WEFT_SPLIT || queries.axis != 1)
        return;
    sharding->want[Q] = queries;
    sharding->result[WEFT_ATTENTION_OUT] = queries;
    sharding->result[WEFT_ATTENTION_LSE] = queries;
    sharding->result[WEFT_ATTENTION_MAX_LOGIT].spread = WEFT_PARTIAL_MAX;
}

/* The cache never moves: every rank attends with all queries to the keys that it holds. */
static void shard_paged(weft_sharding *sharding) {
    if (!weft_is_dealt_out(&sharding->in[K]) || !weft_is_dealt_out(&sharding->in[V]))
        return;
    sharding->want[K] = sharding->in[K].placement;
    sharding->want[V] = sharding->in[V].placement;
    sharding->result[WEFT_ATTENTION_OUT].spread = WEFT_PARTIAL_SOFTMAX;
    sharding->result[WEFT_ATTENTION_LSE].spread = WEFT_PARTIAL_SOFTMAX;
}

static void merge_across_ranks(weft_graph *graph, weft_node node, int ranks) {
    weft_node merge = weft_node_of(&weft_op_merge_parts);
    merge.attrs[WEFT_PARTS_DTYPE] = (weft_attr){
        .given = true, .integer = weft_type_of(graph, node.out[WEFT_ATTENTION_OUT])->dtype};
    node.attrs[PARTIAL] = (weft_attr){.given = true, .integer = true};
    weft_value part = weft_graph_add_node(graph, node);
    merge.in[WEFT_PARTS_OUT] = weft_graph_stack_parts(graph, part, ranks);
    merge.in[WEFT_PARTS_LSE] =
        weft_graph_stack_parts(graph, weft_graph_result(graph, part, "lse"), ranks);
    weft_value out = weft_graph_add_node(graph, merge);
    weft_graph_replace(graph, node.out[WEFT_ATTENTION_OUT], out);
    if (node.out[WEFT_ATTENTION_LSE])
        weft_graph_replace(graph, node.out[WEFT_ATTENTION_LSE],
                           weft_graph_result(graph, out, "lse"));
}

weft_attention weft_call_attention(const weft_call *call) {
    const weft_node *node = call->node;
    const weft_type *q = &call->in[Q];
    bool paged = node->op == &weft_op_paged_attention;
    weft_attention a = {
        .batch = q->dims[0],
        .queries = q->dims[1],
        .heads = q->dims[2],
        .kv_heads = call->in[K].dims[paged ? 1 : 2],
        .key_width = weft_width(q),
        .value_width = weft_width(&call->in[V]),
        .dtype = q->dtype,
        .out_dtype = call->out[WEFT_ATTENTION_OUT].dtype,
        .scale = node->attrs[SCALE].given ? node->attrs[SCALE].real
                                          : 1 / sqrt((double)weft_max(weft_width(q), 1)),
        .left = weft_min(window_side(node, 0), longest),
        .right = paged || node->attrs[CAUSAL].integer ? 0 : weft_min(window_side(node, 1), longest),
        .has_key_mask = !paged && node->in[WEFT_ATTENTION_KEY_MASK],
        .wants_lse = node->out[WEFT_ATTENTION_LSE] != WEFT_NO_VALUE,
        .wants_max_logit = node->out[WEFT_ATTENTION_MAX_LOGIT] != WEFT_NO_VALUE,
        .paged = paged,
        .share = weft_call_share(call, Q, 1),
    };
    if (paged) {
        a.paging = weft_call_paging(call, K, WEFT_PAGED_TABLE);
    } else {
        a.keys = call->in[K].dims[1];
        a.diagonal = a.keys - a.share.total;
    }
    return a;
}

typedef struct key_range {
    int64_t begin, end;
} key_range;

/* The keys within the limits of a query. Without its positions, a paged one is taken as last. */
static key_range keys_in_reach(const weft_attention *a, const void *positions, int64_t sequence,
                               int64_t query) {
    int64_t keys = a->paged ? a->paging.table_width * a->paging.page_size : a->keys;
    int64_t diagonal = !a->paged ? weft_share_position(&a->share, query) + a->diagonal
                       : positions
                           ? weft_load_int(WEFT_I32, positions, sequence * a->queries + query)
                           : keys - 1;
    int64_t end = a->right < 0 ? keys : weft_max(weft_min(diagonal + a->right + 1, keys), 0);
    return (key_range){a->left < 0 ? 0 : weft_min(weft_max(diagonal - a->left, 0), end), end};
}

/* How many of the keys before `end` this rank holds in a cache. */
static int64_t held_before(const weft_paging *paging, int64_t end) {
    int64_t in_last = weft_max(end % paging->page_size - paging->first_slot, 0);
    return end / paging->page_size * paging->slot_count + weft_min(in_last, paging->slot_count);
}

/* Counts only visible pairs, and only the part of a cache that is read. */
static weft_cost cost(const weft_call *call, const void *const *in) {
    weft_attention a = weft_call_attention(call);
    const uint8_t *mask = a.has_key_mask ? in[WEFT_ATTENTION_KEY_MASK] : NULL;
    int64_t *usable_before = mask ? calloc((size_t)a.keys + 1, sizeof *usable_before) : NULL;
    int64_t pairs = 0, cached_keys = 0;
    for (int64_t b = 0; b < a.batch; b++) {
        int64_t most = 0;
        for (int64_t j = 0; usable_before && j < a.keys; j++)
            usable_before[j + 1] = usable_before[j] + (mask[b * a.keys + j] != 0);
        for (int64_t i = 0; i < a.queries; i++) {
            key_range keys = keys_in_reach(&a, in[WEFT_PAGED_POSITIONS], b, i);
            int64_t seen = keys.end - keys.begin;
            if (a.paged)
                seen = held_before(&a.paging, keys.end) - held_before(&a.paging, keys.begin);
            else if (usable_before)
                seen = usable_before[keys.end] - usable_before[keys.begin];
            pairs += seen;
            most = weft_max(most, seen);
        }
        cached_keys += most;
    }
    free(usable_before);
    int64_t widths = a.key_width + a.value_width, bytes = weft_call_bytes(call);
    if (a.paged)
        bytes += cached_keys * a.kv_heads * widths * (int64_t)weft_dtype_size(a.dtype) -
                 weft_type_bytes(&call->in[K]) - weft_type_bytes(&call->in[V]);
    return (weft_cost){2 * pairs * a.heads * widths, bytes};
}

/* The row of k and v that holds key j, or -1 if it is masked or not here. */
static int64_t key_row(const weft_attention *a, const weft_buffers *buffers, int64_t sequence,
                       int64_t j, int64_t kv_head) {
    if (a->paged)
        return weft_cache_row(&a->paging, buffers->in[WEFT_PAGED_TABLE], a->kv_heads, sequence, j,
                              kv_head, buffers->fault);
    int64_t token = sequence * a->keys + j;
    if (a->has_key_mask && !weft_load_int(WEFT_BOOL, buffers->in[WEFT_ATTENTION_KEY_MASK], token))
        return -1;
    return token * a->kv_heads + kv_head;
}

/* Attends with one head of one query, and returns its largest logit. */
static double attend(const weft_attention *a, const weft_buffers *buffers, int64_t row,
                     double *sums) {
    int64_t token = row / a->heads, sequence = token / a->queries;
    int64_t kv_head = row % a->heads / (a->heads / a->kv_heads);
    key_range keys =
        keys_in_reach(a, buffers->in[WEFT_PAGED_POSITIONS], sequence, token % a->queries);
    double top = -INFINITY, total = 0;
    for (int64_t c = 0; c < a->value_width; c++)
        sums[c] = 0;
    /* The first sweep finds the largest logit, and the second sums with it. */
    for (int sweep = 0; sweep < 2; sweep++)
        for (int64_t j = keys.begin; j < keys.end; j++) {
            int64_t key = key_row(a, buffers, sequence, j, kv_head);
            if (key < 0)
                continue;
            double logit = 0;
            for (int64_t c = 0; c < a->key_width; c++)
                logit += a->scale * weft_load(a->dtype, buffers->in[Q], row * a->key_width + c) *
                         weft_load(a->dtype, buffers->in[K], key * a->key_width + c);
            top = fmax(top, logit);
            if (sweep == 0 || logit == -INFINITY)
                continue;
            double weight = exp(logit - top);
            total += weight;
            for (int64_t c = 0; c < a->value_width; c++)
                sums[c] += weight * weft_load(a->dtype, buffers->in[V], key * a->value_width + c);
        }
    for (int64_t c = 0; c < a->value_width; c++)
        weft_store(a->out_dtype, buffers->out[WEFT_ATTENTION_OUT], row * a->value_width + c,
                   total == 0 ? 0 : sums[c] / total);
    if (a->wants_lse)
        weft_store(WEFT_F32, buffers->out[WEFT_ATTENTION_LSE], row, top + log(total));
    return top;
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    weft_attention a = weft_call_attention(call);
    double *sums = weft_zeroed((size_t)a.value_width, sizeof *sums);
    if (!sums)
        return weft_out_of_memory();
    for (int64_t token = 0; a.paged && token < a.batch * a.queries; token++)
        weft_check_position(&a.paging,
                            weft_load_int(WEFT_I32, buffers->in[WEFT_PAGED_POSITIONS], token),
                            buffers->fault);
    for (int64_t head = 0; head < a.heads; head++) {
        double top = -INFINITY;
        for (int64_t token = 0; token < a.batch * a.queries; token++)
            top = fmax(top, attend(&a, buffers, token * a.heads + head, sums));
        if (a.wants_max_logit)
            weft_store(WEFT_F32, buffers->out[WEFT_ATTENTION_MAX_LOGIT], head, top);
    }
    free(sums);
    return WEFT_OK;
}

static const char *const layouts[] = {"bshd", NULL};
static const char *const softmaxes[] = {"vanilla", NULL};
static const char *const recipes[] = {"none", NULL};

#define SHARED_ATTRS                                                                               \
    [SCALE] = {.name = "scale", .kind = WEFT_ATTR_FLOAT, .derived = true}, [WINDOW] = {            \
                                                                               .name = "window",   \
                                                                               .kind =             \
                                                                                   WEFT_ATTR_INTS, \
                                                                               .derived = true}

const weft_op weft_op_attention = {
    .name = "attention",
    .inputs = {{.name = "q"},
               {.name = "k"},
               {.name = "v"},
               {.name = "key_mask", .optional = true, .steers_cost = true}},
    .outputs = {{.name = "out"}, {.name = "lse"}, {.name = "max_logit"}},
    .attrs =
        {
            SHARED_ATTRS,
            [CAUSAL] = {.name = "causal", .kind = WEFT_ATTR_FLAG},
            [LAYOUT] = {.name = "layout", .kind = WEFT_ATTR_CHOICE, .choices = layouts},
            [SOFTMAX] = {.name = "softmax", .kind = WEFT_ATTR_CHOICE, .choices = softmaxes},
            [FP8] = {.name = "fp8", .kind = WEFT_ATTR_CHOICE, .choices = recipes},
            [SOFTCAP] = {.name = "softcap", .kind = WEFT_ATTR_FLOAT},
            [DROPOUT] = {.name = "dropout", .kind = WEFT_ATTR_FLOAT},
            [SHARED_KV] = {.name = "shared_kv", .kind = WEFT_ATTR_FLAG},
        },
    .infer = infer_plain,
    .shard = shard_plain,
    .cost = cost,
    .reference = reference,
};

const weft_op weft_op_paged_attention = {
    .name = "paged_attention",
    .inputs = {{.name = "q"},
               {.name = "k"},
               {.name = "v"},
               {.name = "page_table"},
               {.name = "positions", .steers_cost = true}},
    .outputs = {{.name = "out"}, {.name = "lse"}},
    .attrs = {SHARED_ATTRS, [PARTIAL] = {.name = "f32_out", .kind = WEFT_ATTR_FLAG}},
    .infer = infer_paged,
    .shard = shard_paged,
    .shard_rewrite = merge_across_ranks,
    .cost = cost,
    .reference = reference,
    .explain_fault = weft_explain_paging_fault,
};
