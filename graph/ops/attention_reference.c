#include "graph/ops/attention_reference.h"

#include "graph/ops/cache.h"

#include <math.h>

/* A call, with those of its inputs that are known. */
typedef struct job {
    weft_attention a;
    const void *const *in;
    bool unpacks;   /* It is packed, and its sequences are known. */
    int64_t broken; /* The first sequence that is packed wrongly, or -1. */
} job;

typedef struct query {
    bool is_padding;
    int64_t sequence, position, diagonal;
    int64_t first_key;  /* The packed row of its sequence's key 0. */
    int64_t begin, end; /* The keys within its limits. */
} query;

static int64_t entry(const job *work, int port, int64_t index) {
    return weft_load_int(WEFT_I32, work->in[port], index);
}

static int64_t length_of(const job *work, int port, int64_t sequence) {
    return entry(work, port, sequence + 1) - entry(work, port, sequence);
}

static int64_t key_count(const job *work, int64_t sequence) {
    return work->a.shared_kv ? work->a.keys
                             : length_of(work, work->a.packing.key_lengths, sequence);
}

static bool side_fits(const job *work, int lengths, int starts, int64_t rows, int64_t sequence) {
    int64_t length = length_of(work, lengths, sequence);
    return entry(work, lengths, 0) == 0 && entry(work, starts, 0) == 0 && length >= 0 &&
           length <= length_of(work, starts, sequence) && entry(work, starts, sequence + 1) <= rows;
}

static bool sequence_fits(const job *work, int64_t b) {
    const weft_attention *a = &work->a;
    const weft_packing *packing = &a->packing;
    return side_fits(work, packing->query_lengths, packing->query_starts, a->share.total, b) &&
           (a->shared_kv ||
            side_fits(work, packing->key_lengths, packing->key_starts, a->keys, b)) &&
           (!a->bias.dtype || (key_count(work, b) <= a->bias.keys &&
                               (a->bias.queries == 1 ||
                                length_of(work, packing->query_lengths, b) <= a->bias.queries)));
}

static job job_of(const weft_call *call, const void *const *in) {
    job work = {.a = weft_call_attention(call), .in = in, .broken = -1};
    work.unpacks = work.a.packed && in[WEFT_ATTENTION_CU_Q];
    for (int64_t b = 0; work.unpacks && b < work.a.packing.sequences && work.broken < 0; b++)
        work.broken = sequence_fits(&work, b) ? -1 : b;
    return work;
}

/* Places a packed row in its sequence, and returns how many keys that has. */
static int64_t unpack(const job *work, query *at) {
    const weft_packing *packing = &work->a.packing;
    int64_t row = at->position, low = 0, high = packing->sequences;
    while (low < high) { /* The first sequence whose rows end after this one. */
        int64_t middle = (low + high) / 2;
        if (entry(work, packing->query_starts, middle + 1) > row)
            high = middle;
        else
            low = middle + 1;
    }
    at->is_padding = work->broken >= 0 || low == packing->sequences;
    if (at->is_padding)
        return 0;
    int64_t queries = length_of(work, packing->query_lengths, low), keys = key_count(work, low);
    at->sequence = low;
    at->position = row - entry(work, packing->query_starts, low);
    at->diagonal = at->position + keys - queries;
    at->first_key = work->a.shared_kv ? 0 : entry(work, packing->key_starts, low);
    at->is_padding = at->position >= queries;
    return at->is_padding ? 0 : keys;
}

/* Where positions are unknown, a paged query is taken as last, and packed ones as one sequence. */
static query locate(const job *work, int64_t b, int64_t index) {
    const weft_attention *a = &work->a;
    query at = {.sequence = b, .position = weft_share_position(&a->share, index)};
    int64_t keys = a->keys;
    at.diagonal = at.position + a->diagonal;
    if (a->paged) {
        keys = a->paging.table_width * a->paging.page_size;
        at.diagonal = work->in[WEFT_PAGED_POSITIONS]
                          ? entry(work, WEFT_PAGED_POSITIONS, b * a->queries + index)
                          : keys - 1;
    } else if (work->unpacks) {
        keys = unpack(work, &at);
    }
    at.end = a->right < 0 ? keys : weft_max(weft_min(at.diagonal + a->right + 1, keys), 0);
    at.begin = a->left < 0 ? 0 : weft_min(weft_max(at.diagonal - a->left, 0), at.end);
    return at;
}

/* How many of the keys before `end` this rank holds in a cache. */
static int64_t held_before(const weft_paging *paging, int64_t end) {
    int64_t in_last = weft_max(end % paging->page_size - paging->first_slot, 0);
    return end / paging->page_size * paging->slot_count + weft_min(in_last, paging->slot_count);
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
                seen = held_before(&a->paging, at.end) - held_before(&a->paging, at.begin);
            else if (usable_before)
                seen =
                    usable_before[at.first_key + at.end] - usable_before[at.first_key + at.begin];
            pairs += seen;
            most = weft_max(most, seen);
        }
        cached_keys += most;
    }
    free(usable_before);
    int64_t widths = a->key_width + a->value_width, bytes = weft_call_bytes(call);
    if (a->paged)
        bytes += cached_keys * a->kv_heads * widths * (int64_t)weft_dtype_size(a->dtype) -
                 weft_type_bytes(&call->in[WEFT_ATTENTION_K]) -
                 weft_type_bytes(&call->in[WEFT_ATTENTION_V]);
    return (weft_cost){2 * pairs * a->heads * widths, bytes};
}

/* One head of one query. */
typedef struct row {
    query at;
    int64_t batch, index, head; /* `index` counts this rank's queries. */
    int64_t offset;             /* In rows of q, out and lse. */
} row;

/* The row of k and v that holds key j, or -1 if it is masked or not here. */
static int64_t key_row(const job *work, const row *r, int64_t j, weft_fault *fault) {
    const weft_attention *a = &work->a;
    int64_t kv_head = r->head / (a->heads / a->kv_heads), token = r->at.first_key + j;
    if (a->paged)
        return weft_cache_row(&a->paging, work->in[WEFT_PAGED_TABLE], a->kv_heads, r->batch, j,
                              kv_head, fault);
    if (a->has_key_mask &&
        !weft_load_int(WEFT_BOOL, work->in[WEFT_ATTENTION_KEY_MASK], r->batch * a->keys + token))
        return -1;
    return (r->batch * a->key_strides.batch + token * a->key_strides.token) * a->kv_heads + kv_head;
}

static double logit_of(const job *work, const row *r, int64_t j, int64_t key) {
    const weft_attention *a = &work->a;
    double logit = 0;
    for (int64_t c = 0; c < a->key_width; c++)
        logit += a->scale *
                 weft_load(a->dtype, work->in[WEFT_ATTENTION_Q], r->offset * a->key_width + c) *
                 weft_load(a->dtype, work->in[WEFT_ATTENTION_K], key * a->key_width + c);
    if (a->softcap > 0)
        logit = a->softcap * tanh(logit / a->softcap);
    if (a->bias.dtype)
        logit += weft_load(a->bias.dtype, work->in[WEFT_ATTENTION_BIAS],
                           r->at.sequence * a->bias.batch_stride + r->head * a->bias.head_stride +
                               (a->packed ? r->at.position : r->index) * a->bias.query_stride + j);
    if (a->has_slopes)
        logit -= weft_load(WEFT_F32, work->in[WEFT_ATTENTION_SLOPES],
                           r->at.sequence * a->slope_stride + r->head) *
                 fabs((double)(r->at.diagonal - j));
    return logit;
}

/* Philox4x32-10 on global coordinates, so that the choice does not depend on tiles or ranks. */
static double dropout_factor(const job *work, const row *r, int64_t j) {
    const weft_attention *a = &work->a;
    if (a->dropout == 0)
        return 1;
    uint64_t seed = (uint64_t)weft_load_int(WEFT_I64, work->in[WEFT_ATTENTION_RNG], 0);
    uint32_t key[2] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
    uint32_t c[4] = {(uint32_t)(j / 4), (uint32_t)r->at.position,
                     (uint32_t)(r->at.sequence * a->heads + r->head),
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
    if (work->a.softmax == WEFT_VANILLA || r->at.is_padding)
        return -INFINITY;
    return work->a.softmax == WEFT_LEARNABLE
               ? weft_load(WEFT_F32, work->in[WEFT_ATTENTION_SINK], r->head)
               : 0;
}

/* Writes a row's results, and returns its largest logit. */
static double attend(const job *work, const row *r, const weft_buffers *buffers, double *sums) {
    const weft_attention *a = &work->a;
    const void *values = work->in[a->latent ? WEFT_ATTENTION_K : WEFT_ATTENTION_V];
    int64_t value_pitch = a->latent ? a->key_width : a->value_width;
    double largest = -INFINITY, sink = sink_of(work, r);
    for (int64_t j = r->at.begin; j < r->at.end; j++) {
        int64_t key = key_row(work, r, j, buffers->fault);
        largest = key < 0 ? largest : fmax(largest, logit_of(work, r, j, key));
    }
    double top = fmax(largest, sink), total = sink == -INFINITY ? 0 : exp(sink - top);
    for (int64_t c = 0; c < a->value_width; c++)
        sums[c] = 0;
    for (int64_t j = r->at.begin; j < r->at.end; j++) {
        int64_t key = key_row(work, r, j, buffers->fault);
        double logit = key < 0 ? -INFINITY : logit_of(work, r, j, key);
        if (logit == -INFINITY)
            continue;
        double weight = exp(logit - top), kept = weight * dropout_factor(work, r, j);
        total += weight;
        for (int64_t c = 0; c < a->value_width; c++)
            sums[c] += kept * weft_load(a->dtype, values, key * value_pitch + c);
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
    if (work.broken >= 0)
        *buffers->fault = (weft_fault){1, work.broken};
    for (int64_t token = 0; a->paged && token < a->batch * a->queries; token++)
        weft_check_position(&a->paging, entry(&work, WEFT_PAGED_POSITIONS, token), buffers->fault);
    for (int64_t head = 0; head < a->heads; head++) {
        double largest = -INFINITY;
        for (int64_t b = 0; b < a->batch; b++)
            for (int64_t i = 0; i < a->queries; i++) {
                int64_t token = b * a->query_strides.batch + i * a->query_strides.token;
                row r = {locate(&work, b, i), b, i, head, token * a->heads + head};
                largest = fmax(largest, attend(&work, &r, buffers, sums));
            }
        if (a->wants_max_logit)
            weft_store(WEFT_F32, buffers->out[WEFT_ATTENTION_MAX_LOGIT], head, largest);
    }
    free(sums);
    return WEFT_OK;
}
