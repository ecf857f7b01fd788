/* The sparse operators in plain float64, and what they cost. */
#include "graph/ops/sparse_rules.h"

#include <math.h>

typedef struct job {
    weft_sparse s;
    const void *const *in;
    weft_fault *fault;
} job;

/* A slot or a sink, as one head of one query sees it. Offsets count elements. */
typedef struct key {
    double logit; /* -inf in an unused slot. */
    double scale;
    int k_port, v_port;
    int64_t row, k_at, v_at;
} key;

/* One head of one query. */
typedef struct head {
    weft_query query;
    int64_t kv_head;
    int64_t row;  /* Of q, out and lse. */
    int64_t keys; /* Its slots, then the sinks that it sees. */
} head;

/* The key that a slot holds, or -1 if it is unused. */
static int64_t selected(const job *work, const weft_query *query, int64_t slot) {
    if (query->is_padding)
        return -1;
    int64_t j =
        weft_load_int(WEFT_I32, work->in[WEFT_SPARSE_INDICES], query->row * work->s.slots + slot);
    if (j < -1 || j >= query->key_count) {
        *work->fault = (weft_fault){1, WEFT_INDEX_FAULT + j};
        return -1;
    }
    return work->s.causal && j > query->diagonal ? -1 : j;
}

static int64_t sinks_seen(const weft_sparse *s, const weft_query *query) {
    return query->is_padding && s->tokens.packed ? 0 : s->sinks;
}

static weft_query query_of(const job *work, int64_t number) {
    const weft_tokens *tokens = &work->s.tokens;
    return weft_locate_query(tokens, work->in, number / tokens->queries, number % tokens->queries);
}

static head head_of(const job *work, weft_query query, int64_t h) {
    const weft_sparse *s = &work->s;
    return (head){query, h / (s->heads / s->kv_heads), query.row * s->heads + h,
                  s->slots + sinks_seen(s, &query)};
}

static double value(const job *work, int port, int64_t index) {
    return weft_load(work->s.dtype, work->in[port], index);
}

static double statistic(const job *work, int port, int64_t index) {
    return weft_load(WEFT_F32, work->in[port], index);
}

static key key_of(const job *work, const head *h, int64_t n) {
    const weft_sparse *s = &work->s;
    bool is_sink = n >= s->slots, latent = is_sink ? s->latent_sinks : s->latent;
    key k = {.scale = is_sink ? s->sink_scale : s->scale,
             .k_port = is_sink ? WEFT_SPARSE_SINK_K : WEFT_SPARSE_K,
             .row = (n - s->slots) * s->kv_heads + h->kv_head};
    if (!is_sink) {
        int64_t j = selected(work, &h->query, n);
        k.row = j < 0 ? -1
                      : weft_key_row(&s->tokens, work->in, &h->query, j, h->kv_head, s->kv_heads,
                                     work->fault);
    }
    if (k.row < 0)
        return (key){.logit = -INFINITY, .row = -1};
    k.v_port = k.k_port + !latent;
    k.k_at = k.row * s->key_width;
    k.v_at = latent ? k.k_at : k.row * s->value_width;
    for (int64_t c = 0; c < s->key_width; c++)
        k.logit += k.scale * value(work, WEFT_SPARSE_Q, h->row * s->key_width + c) *
                   value(work, k.k_port, k.k_at + c);
    return k;
}

static double log_sum_exp(const key *keys, int64_t count) {
    double top = -INFINITY, total = 0;
    for (int64_t n = 0; n < count; n++)
        top = fmax(top, keys[n].logit);
    for (int64_t n = 0; n < count; n++)
        total += keys[n].logit == -INFINITY ? 0 : exp(keys[n].logit - top);
    return top + log(total);
}

/* Fills `keys`, and returns their lse. */
static double score(const job *work, const head *h, key *keys) {
    for (int64_t n = 0; n < h->keys; n++)
        keys[n] = key_of(work, h, n);
    return log_sum_exp(keys, h->keys);
}

static void attend(const job *work, const head *h, key *keys, void *const *out) {
    const weft_sparse *s = &work->s;
    double lse = score(work, h, keys);
    if (s->wants_lse)
        weft_store(WEFT_F32, out[WEFT_SPARSE_LSE], h->row, lse);
    if (s->wants_slots_lse)
        weft_store(WEFT_F32, out[WEFT_SPARSE_SLOTS_LSE], h->row, log_sum_exp(keys, s->slots));
    for (int64_t n = 0; n < h->keys; n++)
        keys[n].scale = keys[n].logit == -INFINITY ? 0 : exp(keys[n].logit - lse);
    for (int64_t c = 0; c < s->value_width; c++) {
        double sum = 0;
        for (const key *k = keys; k < keys + h->keys; k++)
            sum += k->row < 0 ? 0 : k->scale * value(work, k->v_port, k->v_at + c);
        weft_store(s->out_dtype, out[WEFT_SPARSE_OUT], h->row * s->value_width + c, sum);
    }
}

/* How many queries to visit: none after a fault in their layout. */
static int64_t queries_of(const job *work) {
    const weft_tokens *tokens = &work->s.tokens;
    return weft_tokens_fit(tokens, work->in, work->fault) ? tokens->batch * tokens->queries : 0;
}

weft_status weft_sparse_reference(const weft_call *call, const weft_buffers *buffers) {
    job work = {weft_call_sparse(call), buffers->in, buffers->fault};
    key *keys = weft_zeroed((size_t)(work.s.slots + work.s.sinks), sizeof *keys);
    if (!keys)
        return weft_out_of_memory();
    for (int64_t number = 0, queries = queries_of(&work); number < queries; number++)
        for (int64_t index = 0; index < work.s.heads; index++) {
            head h = head_of(&work, query_of(&work, number), index);
            attend(&work, &h, keys, buffers->out);
        }
    free(keys);
    return WEFT_OK;
}

/* Adds one pair's terms to the sums, of which there is one array for each output. */
static void differentiate(const job *work, const head *h, int64_t n, double *const *sums) {
    const weft_sparse *s = &work->s;
    double lse = statistic(work, WEFT_SPARSE_IN_LSE, h->row);
    key k = key_of(work, h, n);
    if (k.logit == -INFINITY || lse == -INFINITY)
        return;
    bool is_sink = n >= s->slots;
    double *dk =
        is_sink ? sums[WEFT_SPARSE_DSINKS] + k.row * s->sink_width : sums[WEFT_SPARSE_DK] + k.k_at;
    double *dv = k.v_port == k.k_port ? dk
                 : is_sink            ? dk + s->key_width
                                      : sums[WEFT_SPARSE_DV] + k.v_at;
    double weight = exp(k.logit - lse), product = 0;
    for (int64_t c = 0; c < s->value_width; c++) {
        double dout = value(work, WEFT_SPARSE_DOUT, h->row * s->value_width + c);
        product += dout * value(work, k.v_port, k.v_at + c);
        dv[c] += weight * dout;
    }
    double dlogit = weight * (product - statistic(work, WEFT_SPARSE_DELTA, h->row));
    if (s->has_dslots_lse && !is_sink)
        dlogit += statistic(work, WEFT_SPARSE_DSLOTS_LSE, h->row) *
                  exp(k.logit - statistic(work, WEFT_SPARSE_IN_SLOTS_LSE, h->row));
    for (int64_t c = 0; c < s->key_width; c++) {
        int64_t in_q = h->row * s->key_width + c;
        sums[WEFT_SPARSE_DQ][in_q] += dlogit * k.scale * value(work, k.k_port, k.k_at + c);
        dk[c] += dlogit * k.scale * value(work, WEFT_SPARSE_Q, in_q);
    }
}

weft_status weft_sparse_backward_reference(const weft_call *call, const weft_buffers *buffers) {
    weft_status status = WEFT_OK;
    job work = {weft_call_sparse(call), buffers->in, buffers->fault};
    double *sums[WEFT_MAX_OUTPUTS] = {0};
    for (int port = WEFT_SPARSE_DQ; port <= WEFT_SPARSE_DV; port++)
        WEFT_ALLOC(sums[port], (size_t)weft_elements(&call->in[port]));
    WEFT_ALLOC(sums[WEFT_SPARSE_DSINKS],
               (size_t)(work.s.sinks * work.s.kv_heads * work.s.sink_width));
    for (int64_t number = 0, queries = queries_of(&work); number < queries; number++)
        for (int64_t index = 0; index < work.s.heads; index++) {
            head h = head_of(&work, query_of(&work, number), index);
            for (int64_t n = 0; n < h.keys; n++)
                differentiate(&work, &h, n, sums);
        }
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        weft_store_output(call, buffers, port, sums[port]);
done:
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        free(sums[port]);
    return status;
}

/* One query's divergence. `slopes` gets r - p for each slot. */
static double diverge(const job *work, weft_query query, key *keys, double *slopes) {
    const weft_sparse *s = &work->s;
    for (int64_t t = 0; t < s->slots; t++)
        slopes[t] = 0;
    for (int64_t index = 0; index < s->heads; index++) {
        head h = head_of(work, query, index);
        double lse = score(work, &h, keys);
        for (int64_t t = 0; t < s->slots; t++)
            slopes[t] += keys[t].row < 0 ? 0 : exp(keys[t].logit - lse);
    }
    for (int64_t t = 0; t < s->slots; t++) {
        keys[t].row = selected(work, &query, t);
        keys[t].logit =
            keys[t].row < 0 ? -INFINITY : statistic(work, WEFT_KL_SCORES, query.row * s->slots + t);
    }
    double lse = log_sum_exp(keys, s->slots), total = 0;
    for (int64_t t = 0; t < s->slots; t++) {
        double target = slopes[t] / (double)weft_max(s->heads, 1), log_guess = keys[t].logit - lse;
        total += target == 0 ? 0 : target * (log(target) - log_guess);
        slopes[t] = keys[t].row < 0 ? 0 : exp(log_guess) - target;
    }
    return total;
}

weft_status weft_kl_reference(const weft_call *call, const weft_buffers *buffers) {
    weft_status status = WEFT_OK;
    job work = {weft_call_sparse(call), buffers->in, buffers->fault};
    const weft_sparse *s = &work.s;
    key *keys = NULL;
    double *slopes = NULL, total = 0;
    WEFT_ALLOC(keys, (size_t)s->slots);
    WEFT_ALLOC(slopes, (size_t)s->slots);
    double factor =
        s->coeff / (double)(s->mean ? weft_max(weft_real_queries(&s->tokens, work.in), 1) : 1);
    for (int64_t number = 0, queries = queries_of(&work); number < queries; number++) {
        weft_query query = query_of(&work, number);
        total += diverge(&work, query, keys, slopes);
        for (int64_t t = 0; s->wants_dscores && t < s->slots; t++)
            weft_store(WEFT_F32, buffers->out[WEFT_KL_DSCORES], query.row * s->slots + t,
                       factor * slopes[t]);
    }
    weft_store(WEFT_F32, buffers->out[WEFT_KL_LOSS], 0, factor * total);
done:
    free(keys);
    free(slopes);
    return status;
}

/* Keys count once for each slot that names them, but never more than their tensor holds. */
weft_cost weft_sparse_cost(const weft_call *call, const void *const *in) {
    weft_fault ignored;
    job work = {weft_call_sparse(call), in, &ignored};
    const weft_sparse *s = &work.s;
    int64_t queries = s->tokens.batch * s->tokens.queries;
    int64_t slots = queries * s->slots, sinks = queries * s->sinks;
    if (in[WEFT_SPARSE_INDICES] && weft_broken_sequence(&s->tokens, in) < 0) {
        slots = sinks = 0;
        for (int64_t number = 0; number < queries; number++) {
            weft_query query = query_of(&work, number);
            sinks += sinks_seen(s, &query);
            for (int64_t t = 0; t < s->slots; t++) {
                int64_t j = selected(&work, &query, t);
                if (j >= 0)
                    slots += weft_held_keys(&s->tokens, j + 1) - weft_held_keys(&s->tokens, j);
            }
        }
    }
    int64_t bytes = weft_call_bytes(call), widths = s->key_width + s->value_width;
    int last = call->node->op == &weft_op_indexer_kl_loss ? WEFT_SPARSE_K : WEFT_SPARSE_V;
    for (int port = WEFT_SPARSE_K; port <= last; port++) {
        const weft_type *type = &call->in[port];
        int64_t read = slots * s->kv_heads * weft_width(type) * (int64_t)weft_dtype_size(s->dtype);
        bytes -= weft_max(weft_type_bytes(type) - read, 0);
    }
    /* The backward pass needs five products: the scores again, dP, dv, dk and dq. */
    bool backward = call->node->op == &weft_op_sparse_attention_backward;
    return (weft_cost){
        2 * (slots + sinks) * s->heads * (backward ? 2 * widths + s->key_width : widths), bytes};
}
