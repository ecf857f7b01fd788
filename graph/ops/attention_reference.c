#include "graph/ops/attention_reference.h"

#include "graph/ops/attention_node.h"
#include "graph/ops/cache.h"

#include <math.h>

/* A call, with those of its inputs that are known. */
typedef struct job {
    weft_attention a;
    weft_tokens tokens;
    const void *const *in;
    int64_t broken; /* The first sequence that is packed wrongly, or -1. */
} job;

typedef struct query {
    weft_query place;
    int64_t begin, end; /* The keys within its limits. Unless paged, they count those held here. */
} query;

static int64_t length_of(const job *work, int port, int64_t sequence) {
    return weft_load_int(WEFT_I32, work->in[port], sequence + 1) -
           weft_load_int(WEFT_I32, work->in[port], sequence);
}

static bool bias_covers(const job *work, int64_t b) {
    const weft_attention *a = &work->a;
    int64_t keys = a->shared_kv ? a->key_share.total : length_of(work, a->packing.key_lengths, b);
    return keys <= a->bias.keys &&
           (a->bias.queries == 1 ||
            length_of(work, a->packing.query_lengths, b) <= a->bias.queries);
}

static job job_of(const weft_call *call, const void *const *in) {
    job work = {weft_call_attention(call), weft_call_tokens(call, token_ports(call->node)), in};
    work.broken = weft_broken_sequence(&work.tokens, in);
    bool checks_bias = work.a.bias.dtype && in[WEFT_ATTENTION_CU_Q];
    for (int64_t b = 0; checks_bias && b < work.a.packing.sequences && work.broken < 0; b++)
        work.broken = bias_covers(&work, b) ? -1 : b;
    return work;
}

static query locate(const job *work, int64_t b, int64_t index) {
    const weft_attention *a = &work->a;
    if (work->broken >= 0)
        return (query){.place.is_padding = true};
    query at = {weft_locate_query(&work->tokens, work->in, b, index)};
    int64_t keys = at.place.key_count, diagonal = at.place.diagonal;
    at.end = a->right < 0 ? keys : weft_max(weft_min(diagonal + a->right + 1, keys), 0);
    at.begin = a->left < 0 ? 0 : weft_min(weft_max(diagonal - a->left, 0), at.end);
    if (!a->paged) {
        at.begin = weft_share_index(&a->key_share, at.place.first_key + at.begin);
        at.end = weft_share_index(&a->key_share, at.place.first_key + at.end);
    }
    return at;
}

weft_cost weft_attention_cost(const weft_call *call, const void *const *in) {
    job work = job_of(call, in);
    const weft_attention *a = &work.a;
    const uint8_t *mask = a->has_key_mask ? in[WEFT_ATTENTION_KEY_MASK] : NULL;
    int64_t *usable_before = mask ? calloc((size_t)a->keys + 1, sizeof *usable_before) : NULL;
    int64_t pairs = 0, cached_keys = 0;
    for (int64_t b = 0; b < a->batch; b++) {
        int64_t most = 0;
        for (int64_t j = 0; usable_before && j < a->keys; j++)
            usable_before[j + 1] = usable_before[j] + (mask[b * a->keys + j] != 0);
        for (int64_t i = 0; i < a->queries; i++) {
            query at = locate(&work, b, i);
            int64_t seen = at.end - at.begin;
            if (a->paged)
                seen =
                    weft_held_keys(&work.tokens, at.end) - weft_held_keys(&work.tokens, at.begin);
            else if (usable_before)
                seen = usable_before[at.end] - usable_before[at.begin];
            pairs += seen;
            most = weft_max(most, seen);
        }
        cached_keys += most;
    }
    free(usable_before);
    int64_t widths = a->key_width + a->value_width, bytes = weft_call_bytes(call);
    if (a->paged)
        bytes += cached_keys * a->kv_heads * (a->latent ? a->key_width : widths) *
                     (int64_t)weft_dtype_size(a->dtype) -
                 weft_type_bytes(&call->in[WEFT_ATTENTION_K]) -
                 weft_type_bytes(&call->in[WEFT_ATTENTION_V]);
    /* The backward pass needs five products: the scores again, dP, dv, dk and dq. */
    int64_t products = a->dq_dtype ? 2 * widths + a->key_width : widths;
    return (weft_cost){2 * pairs * a->heads * products, bytes};
}

static double scale_of(const job *work, int entry) {
    bool scaled = work->a.fp8 == WEFT_FP8_PER_TENSOR;
    return scaled ? weft_load(WEFT_F32, work->in[WEFT_ATTENTION_SCALES], entry) : 1;
}

/* What an element of q, k, v or dout stands for. */
static double operand(const job *work, int port, int64_t index) {
    if (port == WEFT_BACKWARD_DOUT)
        return weft_load(work->a.dout_dtype, work->in[port], index) *
               scale_of(work, WEFT_SCALE_DOUT);
    return weft_load(work->a.dtype, work->in[port], index) *
           scale_of(work, WEFT_SCALE_Q + port - Q);
}

/* p as it enters a product. */
static double rounded_weight(const job *work, double p) {
    return work->a.fp8 ? weft_round_to(WEFT_F8E4M3, p * WEFT_P_SCALE) / WEFT_P_SCALE : p;
}

static double rounded_dscore(const job *work, double ds) {
    if (!work->a.fp8 || ds == 0 || !isfinite(ds))
        return ds;
    if (work->a.fp8 == WEFT_FP8_BLOCKS)
        return ldexp(weft_round_to(WEFT_F8E4M3, ldexp(ds, -ilogb(ds))), ilogb(ds));
    double scale = scale_of(work, WEFT_SCALE_DS);
    return weft_round_to(WEFT_F8E5M2, ds / scale) * scale;
}

/* What is subtracted from a row's logits, given the largest. */
static double baseline_of(const job *work, double largest) {
    double aligned = ceil(largest / M_LN2) * M_LN2;
    return work->a.fp8 ? fmin(fmax(aligned, largest), largest + M_LN2) : largest;
}

/* One head of one query. */
typedef struct row {
    query at;
    int64_t batch, index, head; /* `index` counts this rank's queries. */
    int64_t offset;             /* In rows of q, out and lse. */
} row;

/* One key of a row. */
typedef struct pair {
    int64_t j;   /* Its position in its sequence. */
    int64_t key; /* Its row of k and v. */
    int64_t bias_index;
    double logit; /* -inf if it is masked or not here. */
    double slope; /* Of the softcap. */
} pair;

/* The row of k and v that holds a key, or -1 if it is masked or not here. */
static int64_t key_row(const job *work, const row *r, int64_t index, weft_fault *fault) {
    const weft_attention *a = &work->a;
    int64_t kv_head = r->head / (a->heads / a->kv_heads);
    if (a->paged)
        return weft_cache_row(&a->paging, work->in[WEFT_PAGED_TABLE], a->kv_heads, r->batch, index,
                              kv_head, fault);
    if (a->has_key_mask &&
        !weft_load_int(WEFT_BOOL, work->in[WEFT_ATTENTION_KEY_MASK], r->batch * a->keys + index))
        return -1;
    return (r->batch * a->key_strides.batch + index * a->key_strides.token) * a->kv_heads + kv_head;
}

static pair pair_of(const job *work, const row *r, int64_t index, weft_fault *fault) {
    const weft_attention *a = &work->a;
    pair p = {.j = a->paged ? index
                            : weft_share_position(&a->key_share, index) - r->at.place.first_key,
              .key = key_row(work, r, index, fault),
              .slope = 1};
    if (p.key < 0)
        return (pair){.logit = -INFINITY};
    for (int64_t c = 0; c < a->key_width; c++)
        p.logit += a->scale * operand(work, Q, r->offset * a->key_width + c) *
                   operand(work, K, p.key * a->key_width + c);
    if (a->softcap > 0) {
        double squashed = tanh(p.logit / a->softcap);
        p.logit = a->softcap * squashed;
        p.slope = 1 - squashed * squashed;
    }
    p.bias_index = r->at.place.sequence * a->bias.batch_stride + r->head * a->bias.head_stride +
                   (a->packed ? r->at.place.position : r->index) * a->bias.query_stride + p.j;
    if (a->bias.dtype)
        p.logit += weft_load(a->bias.dtype, work->in[WEFT_ATTENTION_BIAS], p.bias_index);
    if (a->has_slopes)
        p.logit -= weft_load(WEFT_F32, work->in[WEFT_ATTENTION_SLOPES],
                             r->at.place.sequence * a->slope_stride + r->head) *
                   fabs((double)(r->at.place.diagonal - p.j));
    return p;
}

/* Philox4x32-10 on global coordinates, so that the choice does not depend on tiles or ranks. */
static double dropout_factor(const job *work, const row *r, int64_t j) {
    const weft_attention *a = &work->a;
    if (a->dropout == 0)
        return 1;
    uint64_t seed = (uint64_t)weft_load_int(WEFT_I64, work->in[WEFT_ATTENTION_RNG], 0);
    uint32_t key[2] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
    uint32_t c[4] = {(uint32_t)(j / 4), (uint32_t)r->at.place.position,
                     (uint32_t)(r->at.place.sequence * a->all_heads + a->first_head + r->head),
                     (uint32_t)weft_load_int(WEFT_I64, work->in[WEFT_ATTENTION_RNG], 1)};
    for (int round = 0; round < 10; round++) {
        uint64_t first = (uint64_t)0xD2511F53 * c[0], second = (uint64_t)0xCD9E8D57 * c[2];
        c[0] = (uint32_t)(second >> 32) ^ c[1] ^ key[0];
        c[1] = (uint32_t)second;
        c[2] = (uint32_t)(first >> 32) ^ c[3] ^ key[1];
        c[3] = (uint32_t)first;
        key[0] += 0x9E3779B9;
        key[1] += 0xBB67AE85;
    }
    return c[j % 4] >= a->drop_threshold ? 1 / (1 - a->dropout) : 0;
}

static double sink_of(const job *work, const row *r) {
    if (work->a.softmax == WEFT_VANILLA || (work->a.packed && r->at.place.is_padding))
        return -INFINITY;
    return work->a.softmax == WEFT_LEARNABLE
               ? weft_load(WEFT_F32, work->in[WEFT_ATTENTION_SINK], r->head)
               : 0;
}

static row row_of(const job *work, int64_t b, int64_t index, int64_t head) {
    const weft_attention *a = &work->a;
    int64_t token = b * a->query_strides.batch + index * a->query_strides.token;
    return (row){locate(work, b, index), b, index, head, token * a->heads + head};
}

/* Writes a row's results, and returns its largest logit. */
static double attend(const job *work, const row *r, const weft_buffers *buffers, double *sums) {
    const weft_attention *a = &work->a;
    int values = a->latent ? K : V;
    int64_t value_pitch = a->latent ? a->key_width : a->value_width;
    double largest = -INFINITY, sink = sink_of(work, r);
    for (int64_t index = r->at.begin; index < r->at.end; index++)
        largest = fmax(largest, pair_of(work, r, index, buffers->fault).logit);
    double baseline = baseline_of(work, largest);
    double top = fmax(baseline, sink), total = sink == -INFINITY ? 0 : exp(sink - top);
    for (int64_t c = 0; c < a->value_width; c++)
        sums[c] = 0;
    for (int64_t index = r->at.begin; index < r->at.end; index++) {
        pair p = pair_of(work, r, index, buffers->fault);
        if (p.logit == -INFINITY)
            continue;
        double weight = exp(p.logit - baseline), beside_sink = exp(baseline - top);
        double kept = rounded_weight(work, weight) * beside_sink * dropout_factor(work, r, p.j);
        total += weight * beside_sink;
        for (int64_t c = 0; c < a->value_width; c++)
            sums[c] += kept * operand(work, values, p.key * value_pitch + c);
    }
    for (int64_t c = 0; c < a->value_width; c++)
        weft_store(a->out_dtype, buffers->out[WEFT_ATTENTION_OUT], r->offset * a->value_width + c,
                   total == 0 ? 0 : sums[c] / total);
    if (a->wants_lse)
        weft_store(WEFT_F32, buffers->out[WEFT_ATTENTION_LSE], r->offset, top + log(total));
    return largest;
}

weft_status weft_attention_reference(const weft_call *call, const weft_buffers *buffers) {
    job work = job_of(call, buffers->in);
    const weft_attention *a = &work.a;
    double *sums = weft_zeroed((size_t)a->value_width, sizeof *sums);
    if (!sums)
        return weft_out_of_memory();
    if (weft_tokens_fit(&work.tokens, work.in, buffers->fault) && work.broken >= 0)
        *buffers->fault = (weft_fault){1, work.broken};
    for (int64_t head = 0; head < a->heads; head++) {
        double largest = -INFINITY;
        for (int64_t b = 0; b < a->batch; b++)
            for (int64_t i = 0; i < a->queries; i++) {
                row r = row_of(&work, b, i, head);
                largest = fmax(largest, attend(&work, &r, buffers, sums));
            }
        if (a->wants_max_logit)
            weft_store(WEFT_F32, buffers->out[WEFT_ATTENTION_MAX_LOGIT], head, largest);
    }
    free(sums);
    return WEFT_OK;
}

/* Adds a row's terms to the sums, of which there is one array for each output. */
static void differentiate(const job *work, const row *r, weft_fault *fault, double *const *sums) {
    const weft_attention *a = &work->a;
    int values = a->latent ? K : V;
    double *dv = sums[a->latent ? WEFT_BACKWARD_DK : WEFT_BACKWARD_DV];
    int64_t value_pitch = a->latent ? a->key_width : a->value_width;
    double lse = weft_load(WEFT_F32, work->in[WEFT_BACKWARD_LSE], r->offset);
    for (int64_t index = r->at.begin; index < r->at.end && lse != -INFINITY; index++) {
        pair p = pair_of(work, r, index, fault);
        if (p.logit == -INFINITY)
            continue;
        double weight = exp(p.logit - lse), factor = dropout_factor(work, r, p.j), product = 0;
        double kept = factor * rounded_weight(work, weight);
        for (int64_t c = 0; c < a->value_width; c++) {
            double dout = operand(work, WEFT_BACKWARD_DOUT, r->offset * a->value_width + c);
            product += dout * operand(work, values, p.key * value_pitch + c);
            dv[p.key * value_pitch + c] += kept * dout;
        }
        double dlogit = weight * (factor * product -
                                  weft_load(WEFT_F32, work->in[WEFT_BACKWARD_DELTA], r->offset));
        if (a->bias.dtype)
            sums[WEFT_BACKWARD_DBIAS][p.bias_index] += dlogit;
        double dscore = rounded_dscore(work, dlogit * p.slope) * a->scale;
        for (int64_t c = 0; c < a->key_width; c++) {
            int64_t in_q = r->offset * a->key_width + c, in_k = p.key * a->key_width + c;
            sums[WEFT_BACKWARD_DQ][in_q] += dscore * operand(work, K, in_k);
            sums[WEFT_BACKWARD_DK][in_k] += dscore * operand(work, Q, in_q);
        }
    }
}

weft_status weft_attention_backward_reference(const weft_call *call, const weft_buffers *buffers) {
    static const int input_of[] = {WEFT_ATTENTION_Q, WEFT_ATTENTION_K, WEFT_ATTENTION_V,
                                   WEFT_ATTENTION_BIAS};
    weft_status status = WEFT_OK;
    job work = job_of(call, buffers->in);
    double *sums[WEFT_COUNT(input_of)] = {0};
    for (size_t port = 0; port < WEFT_COUNT(sums); port++)
        WEFT_ALLOC(sums[port], (size_t)weft_elements(&call->in[input_of[port]]));
    if (work.broken >= 0)
        *buffers->fault = (weft_fault){1, work.broken};
    for (int64_t b = 0; b < work.a.batch; b++)
        for (int64_t i = 0; i < work.a.queries; i++)
            for (int64_t head = 0; head < work.a.heads; head++) {
                row r = row_of(&work, b, i, head);
                differentiate(&work, &r, buffers->fault, sums);
            }
    for (size_t port = 0; port < WEFT_COUNT(sums); port++)
        weft_store_output(call, buffers, (int)port, sums[port]);
done:
    for (size_t port = 0; port < WEFT_COUNT(sums); port++)
        free(sums[port]);
    return status;
}
