/* The grouped products and sums in float64, one row at a time. */
#include "graph/ops/moe_node.h"

/* One row of a job. Past the counts, or with another rank's expert, its group is negative. */
typedef struct row {
    int64_t index, group, token;
    double weight;
} row;

/* Gives every row its group, token and weight. Free the array. */
static weft_status list_rows(const weft_grouped *job, const weft_buffers *buffers, row **out) {
    const int32_t *counts = buffers->in[WEFT_GROUPED_COUNTS];
    const int32_t *slots = buffers->in[WEFT_GROUPED_SLOTS];
    const float *weights = buffers->in[WEFT_GROUPED_WEIGHTS];
    row *rows = *out = weft_zeroed((size_t)job->rows, sizeof *rows);
    if (!rows)
        return weft_out_of_memory();
    for (int64_t r = 0; r < job->rows; r++)
        rows[r] = (row){.index = r, .group = job->by_head ? r % job->groups : -1, .weight = 1};
    for (int64_t group = 0, r = 0; !job->by_head && group < job->counted_groups; group++) {
        int64_t count = weft_min(weft_max(counts[group], 0), job->rows - r);
        if (count != counts[group] && !buffers->fault->raised)
            *buffers->fault = (weft_fault){1, group};
        for (int64_t end = r + count; r < end; r++) {
            rows[r].group = group < job->first_group + job->groups ? group - job->first_group : -1;
            rows[r].token = slots ? slots[r] / job->top_k : 0;
            rows[r].weight = slots && weights ? weights[slots[r]] : 1;
        }
    }
    return WEFT_OK;
}

static void multiply(const weft_grouped *job, const weft_buffers *buffers, const row *r, double *x,
                     double *products) {
    int64_t first = (r->group * job->w_group_rows + job->w_first_row) * job->w_columns;
    weft_load_row(x, job->dtype, buffers->in[WEFT_GROUPED_X], job->gathers ? r->token : r->index,
                  job->depth);
    if (job->has_bias)
        weft_load_row(products, job->dtype, buffers->in[WEFT_GROUPED_BIAS], r->group,
                      job->features);
    for (int64_t f = 0; f < job->features; f++) {
        double sum = job->has_bias ? products[f] : 0;
        for (int64_t i = 0; i < job->depth; i++) {
            int64_t at = job->w_transposed ? i * job->w_columns + f : f * job->w_columns + i;
            sum += x[i] * weft_load(job->dtype, buffers->in[WEFT_GROUPED_W], first + at);
        }
        products[f] = sum;
    }
}

static double finish(const weft_grouped *job, const double *products, int64_t column) {
    if (job->pairing == WEFT_UNPAIRED)
        return products[column];
    bool halves = job->pairing == WEFT_HALVES;
    double operands[] = {[WEFT_EPILOGUE_PRODUCT] = products[halves ? column : 2 * column],
                         [WEFT_EPILOGUE_UP] =
                             products[halves ? job->columns + column : 2 * column + 1]};
    return weft_expr_evaluate(&job->epilogue, operands);
}

weft_status weft_grouped_reference(const weft_call *call, const weft_buffers *buffers) {
    weft_status status = WEFT_OK;
    weft_grouped job = weft_call_grouped(call);
    row *rows = NULL;
    double *x = NULL, *products = NULL, *y = NULL;
    WEFT_TRY(list_rows(&job, buffers, &rows));
    WEFT_ALLOC(x, (size_t)job.depth);
    WEFT_ALLOC(products, (size_t)((job.keeps_products ? job.rows : 1) * job.features));
    WEFT_ALLOC(y, (size_t)weft_elements(&call->out[WEFT_GROUPED_Y]));
    for (const row *r = rows; r < rows + job.rows; r++) {
        if (r->group < 0)
            continue;
        double *mine = products + (job.keeps_products ? r->index * job.features : 0);
        multiply(&job, buffers, r, x, mine);
        for (int64_t column = 0; column < job.columns; column++)
            y[(job.combines ? r->token : r->index) * job.columns + column] +=
                r->weight * finish(&job, mine, column);
    }
    weft_store_output(call, buffers, WEFT_GROUPED_Y, y);
    if (job.keeps_products)
        weft_store_output(call, buffers, WEFT_GROUPED_PRODUCTS, products);
done:
    free(rows);
    free(x);
    free(products);
    free(y);
    return status;
}

weft_status weft_grouped_sums_reference(const weft_call *call, const weft_buffers *buffers) {
    weft_status status = WEFT_OK;
    weft_grouped job = weft_call_grouped(call);
    row *rows = NULL;
    double *left = NULL, *sums = NULL;
    WEFT_TRY(list_rows(&job, buffers, &rows));
    WEFT_ALLOC(left, (size_t)(job.features + job.depth + 1));
    WEFT_ALLOC(sums, (size_t)weft_elements(&call->out[0]));
    double *right = left + job.features;
    right[0] = 1; /* A bias's gradient has no other. */
    for (const row *r = rows; r < rows + job.rows; r++) {
        if (r->group < 0)
            continue;
        weft_load_row(left, job.dtype, buffers->in[WEFT_GROUPED_X],
                      job.gathers ? r->token : r->index, job.features);
        if (call->in[WEFT_GROUPED_W].dtype)
            weft_load_row(right, job.dtype, buffers->in[WEFT_GROUPED_W],
                          job.gathers_right ? r->token : r->index, job.depth);
        for (int64_t f = 0; f < job.features; f++)
            for (int64_t i = 0; i < job.depth; i++)
                sums[(r->group * job.features + f) * job.depth + i] +=
                    r->weight * left[f] * right[i];
    }
    weft_store_output(call, buffers, 0, sums);
done:
    free(rows);
    free(left);
    free(sums);
    return status;
}
