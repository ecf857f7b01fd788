#include "graph/ops/indexer_reference.h"

#include <math.h>
#include <stdlib.h>

typedef struct job {
    weft_indexer indexer;
    const void *const *in;
    weft_fault *fault;
} job;

typedef struct candidate {
    int64_t index;
    double score;
} candidate;

static int64_t visible_keys(const weft_indexer *indexer, const weft_query *query) {
    if (query->is_padding)
        return 0;
    return indexer->causal ? weft_max(weft_min(query->diagonal + 1, query->key_count), 0)
                           : query->key_count;
}

weft_cost weft_indexer_cost(const weft_call *call, const void *const *in) {
    weft_indexer indexer = weft_call_indexer(call);
    const weft_tokens *tokens = &indexer.tokens;
    bool backward = call->node->op == &weft_op_indexer_backward;
    int64_t pairs = 0, keys_read = 0, bytes = weft_call_bytes(call);
    int64_t batch = weft_broken_sequence(tokens, in) < 0 ? tokens->batch : 0;
    for (int64_t b = 0; b < batch; b++) {
        int64_t most = 0;
        for (int64_t i = 0; i < tokens->queries; i++) {
            weft_query query = weft_locate_query(tokens, in, b, i);
            int64_t seen = weft_held_keys(tokens, visible_keys(&indexer, &query));
            pairs += backward ? weft_min(seen, indexer.top_k) : seen;
            most = weft_max(most, seen);
        }
        keys_read += most;
    }
    if (tokens->paged)
        bytes += keys_read * indexer.width * (int64_t)weft_dtype_size(indexer.dtype) -
                 weft_type_bytes(&call->in[WEFT_INDEXER_K]);
    /* The backward pass needs three products: the dots again, dq and dk. */
    return (weft_cost){(backward ? 6 : 2) * pairs * indexer.heads * indexer.width, bytes};
}

static double input(const job *work, int port, int64_t index) {
    return weft_load(work->indexer.dtype, work->in[port], index);
}

/* `head` counts the heads of all of this rank's queries. */
static double rectified_dot(const job *work, int64_t head, int64_t key) {
    int64_t width = work->indexer.width;
    double dot = 0;
    for (int64_t c = 0; c < width; c++)
        dot += input(work, WEFT_INDEXER_Q, head * width + c) *
               input(work, WEFT_INDEXER_K, key * width + c);
    return dot < 0 ? 0 : dot;
}

static int64_t list_candidates(const job *work, int64_t b, const weft_query *query,
                               candidate *list) {
    const weft_indexer *indexer = &work->indexer;
    int64_t count = 0, first_flag = b * indexer->tokens.keys + query->first_key;
    for (int64_t j = 0; j < visible_keys(indexer, query); j++) {
        int64_t key = weft_key_row(&indexer->tokens, work->in, query, j, 0, 1, work->fault);
        if (key < 0 || (indexer->has_key_mask &&
                        !weft_load_int(WEFT_BOOL, work->in[WEFT_INDEXER_KEY_MASK], first_flag + j)))
            continue;
        double total = 0;
        for (int64_t h = query->row * indexer->heads; h < (query->row + 1) * indexer->heads; h++)
            total += input(work, WEFT_INDEXER_WEIGHTS, h) * rectified_dot(work, h, key);
        /* Ranks compare their scores in f32, and one rank must see the same ties. */
        list[count++] = (candidate){j, (float)(indexer->scale * total)};
    }
    return count;
}

static int by_index(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return (a->index > b->index) - (a->index < b->index);
}

static int best_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (!isnan(a->score) != !isnan(b->score))
        return isnan(a->score) ? -1 : 1;
    return a->score > b->score ? -1 : a->score < b->score ? 1 : by_index(a, b);
}

static void write_choice(const weft_call *call, const weft_buffers *buffers, int64_t row,
                         candidate *list, int64_t count) {
    int64_t top_k = weft_width(&call->out[WEFT_INDEXER_INDICES]);
    qsort(list, (size_t)count, sizeof *list, best_first);
    qsort(list, (size_t)weft_min(count, top_k), sizeof *list, by_index);
    for (int64_t slot = 0; slot < top_k; slot++) {
        candidate winner = slot < count ? list[slot] : (candidate){-1, -INFINITY};
        weft_store(WEFT_I32, buffers->out[WEFT_INDEXER_INDICES], row * top_k + slot,
                   (double)winner.index);
        if (call->node->out[WEFT_INDEXER_SCORES])
            weft_store(WEFT_F32, buffers->out[WEFT_INDEXER_SCORES], row * top_k + slot,
                       winner.score);
    }
}

weft_status weft_indexer_reference(const weft_call *call, const weft_buffers *buffers) {
    job work = {weft_call_indexer(call), buffers->in, buffers->fault};
    const weft_tokens *tokens = &work.indexer.tokens;
    candidate *list = weft_zeroed((size_t)work.indexer.key_capacity, sizeof *list);
    if (!list)
        return weft_out_of_memory();
    bool fits = weft_tokens_fit(tokens, work.in, work.fault);
    for (int64_t row = 0; row < tokens->batch * tokens->queries; row++) {
        int64_t b = row / tokens->queries;
        weft_query query = {.is_padding = true, .row = row};
        if (fits)
            query = weft_locate_query(tokens, work.in, b, row % tokens->queries);
        write_choice(call, buffers, query.row, list, list_candidates(&work, b, &query, list));
    }
    free(list);
    return WEFT_OK;
}

weft_status weft_merge_choices_reference(const weft_call *call, const weft_buffers *buffers) {
    const weft_type *out = &call->out[WEFT_INDEXER_INDICES];
    int64_t parts = call->in[WEFT_CHOICES_INDICES].dims[0], top_k = weft_width(out);
    candidate *list = weft_zeroed((size_t)(parts * top_k), sizeof *list);
    if (!list)
        return weft_out_of_memory();
    for (int64_t row = 0; row < weft_rows(out); row++) {
        int64_t count = 0;
        for (int64_t n = 0; n < parts * top_k; n++) {
            int64_t slot = n / top_k * weft_elements(out) + row * top_k + n % top_k;
            list[count] =
                (candidate){weft_load_int(WEFT_I32, buffers->in[WEFT_CHOICES_INDICES], slot),
                            weft_load(WEFT_F32, buffers->in[WEFT_CHOICES_SCORES], slot)};
            count += list[count].index >= 0;
        }
        write_choice(call, buffers, row, list, count);
    }
    free(list);
    return WEFT_OK;
}

/* Adds a query's terms to the sums, of which there is one array for each output. */
static void differentiate(const job *work, const weft_query *query, double *const *sums) {
    const weft_indexer *indexer = &work->indexer;
    int64_t width = indexer->width;
    for (int64_t slot = query->row * indexer->top_k; slot < (query->row + 1) * indexer->top_k;
         slot++) {
        int64_t j = weft_load_int(WEFT_I32, work->in[WEFT_INDEXER_CHOSEN], slot);
        if (j < 0 || j >= visible_keys(indexer, query))
            return;
        int64_t key = weft_key_row(&indexer->tokens, work->in, query, j, 0, 1, work->fault);
        double dtotal = indexer->scale * weft_load(WEFT_F32, work->in[WEFT_INDEXER_DSCORES], slot);
        for (int64_t h = query->row * indexer->heads; h < (query->row + 1) * indexer->heads; h++) {
            double dot = rectified_dot(work, h, key);
            double ddot = dot > 0 ? dtotal * input(work, WEFT_INDEXER_WEIGHTS, h) : 0;
            sums[WEFT_INDEXER_DWEIGHTS][h] += dtotal * dot;
            for (int64_t c = 0; c < width; c++) {
                int64_t in_q = h * width + c, in_k = key * width + c;
                sums[WEFT_INDEXER_DQ][in_q] += ddot * input(work, WEFT_INDEXER_K, in_k);
                sums[WEFT_INDEXER_DK][in_k] += ddot * input(work, WEFT_INDEXER_Q, in_q);
            }
        }
    }
}

weft_status weft_indexer_backward_reference(const weft_call *call, const weft_buffers *buffers) {
    static const int input_of[] = {WEFT_INDEXER_Q, WEFT_INDEXER_K, WEFT_INDEXER_WEIGHTS};
    weft_status status = WEFT_OK;
    job work = {weft_call_indexer(call), buffers->in, buffers->fault};
    const weft_tokens *tokens = &work.indexer.tokens;
    double *sums[WEFT_COUNT(input_of)] = {0};
    for (size_t port = 0; port < WEFT_COUNT(sums); port++)
        WEFT_ALLOC(sums[port], (size_t)weft_elements(&call->in[input_of[port]]));
    int64_t batch = weft_tokens_fit(tokens, work.in, work.fault) ? tokens->batch : 0;
    for (int64_t b = 0; b < batch; b++)
        for (int64_t i = 0; i < tokens->queries; i++) {
            weft_query query = weft_locate_query(tokens, work.in, b, i);
            differentiate(&work, &query, sums);
        }
    for (size_t port = 0; port < WEFT_COUNT(sums); port++)
        weft_store_output(call, buffers, (int)port, sums[port]);
done:
    for (size_t port = 0; port < WEFT_COUNT(sums); port++)
        free(sums[port]);
    return status;
}
