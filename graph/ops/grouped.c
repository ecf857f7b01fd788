/* `grouped_matmul`; `expert_matmul`, its form for rows that `moe_sort` has ordered; and the sums
 * that give their parameters' gradients. */
#include "graph/ops/checks.h"
#include "graph/ops/moe_node.h"
#include "graph/ops/moe_sharing.h"

enum { X = WEFT_GROUPED_X, W = WEFT_GROUPED_W, COUNTS = WEFT_GROUPED_COUNTS };
enum { SLOTS = WEFT_GROUPED_SLOTS, ROWS = WEFT_GROUPED_SLOT_ROWS };

/* The table with an entry for each of a token's choices. A sum may go without `rows`. */
static int choices_port(const weft_type *in) {
    return in[ROWS].dtype ? ROWS : SLOTS;
}

static weft_status check_tables(const weft_node *node, const weft_type *in) {
    if (!in[SLOTS].dtype)
        return WEFT_OK;
    const weft_type *choices = &in[choices_port(in)];
    WEFT_RETURN_IF(weft_check_slots(node, in, choices_port(in)));
    WEFT_RETURN_IF(weft_check_by_table(node, in, SLOTS, choices, true, WEFT_I32));
    WEFT_RETURN_IF(weft_check_type(node, in, WEFT_GROUPED_WEIGHTS,
                                   weft_leading(choices, choices->rank, WEFT_F32)));
    return weft_check_by_table(node, in, X, &in[SLOTS], node->attrs[WEFT_GROUPED_GATHERS].integer,
                               in[X].dtype);
}

static weft_status infer_product(const weft_node *node, const weft_type *in, weft_type *out) {
    bool sorted = in[SLOTS].dtype, transposed = node->attrs[WEFT_GROUPED_LAYOUT].integer;
    WEFT_RETURN_IF(weft_check_float(node, in, X, sorted ? 1 : 2, sorted ? WEFT_MAX_RANK : 2));
    WEFT_RETURN_IF(weft_check_float(node, in, W, 3, 3));
    int64_t groups = in[W].dims[0], features = in[W].dims[1 + transposed];
    weft_type w = weft_leading(&in[W], 3, in[X].dtype);
    w.dims[2 - transposed] = weft_width(&in[X]);
    weft_type bias = {.dtype = w.dtype, .rank = 2, .dims = {groups, features}};
    WEFT_RETURN_IF(weft_check_type(node, in, W, w));
    WEFT_RETURN_IF(weft_check_type(node, in, COUNTS, weft_vector(WEFT_I32, groups)));
    WEFT_RETURN_IF(weft_check_type(node, in, WEFT_GROUPED_BIAS, bias));
    WEFT_RETURN_IF(check_tables(node, in));
    bool combines = node->attrs[WEFT_GROUPED_COMBINES].integer;
    bool is_partial =
        weft_keeps_to_own_experts(node) || (combines && weft_lists_own_rows(&in[ROWS]));
    weft_dtype dtype = is_partial ? WEFT_F32 : w.dtype;
    if (!sorted) {
        out[0] = (weft_type){.dtype = dtype, .rank = 2, .dims = {in[X].dims[0], features}};
        return WEFT_OK;
    }
    int64_t columns = node->attrs[WEFT_GROUPED_PAIRING].integer ? features / 2 : features;
    WEFT_RETURN_IF(weft_type_by_table(&in[SLOTS], combines, dtype, columns, &out[WEFT_GROUPED_Y]));
    return weft_type_by_table(&in[SLOTS], false, w.dtype, features, &out[WEFT_GROUPED_PRODUCTS]);
}

/* Without counts, the groups are heads. */
static weft_status infer_sums(const weft_node *node, const weft_type *in, weft_type *out) {
    WEFT_RETURN_IF(weft_check_float(node, in, X, in[COUNTS].dtype ? 1 : 2, WEFT_MAX_RANK));
    WEFT_RETURN_IF(check_tables(node, in));
    int64_t groups = in[COUNTS].dtype ? weft_width(&in[COUNTS]) : in[X].dims[in[X].rank - 2];
    out[0] = (weft_type){.dtype = WEFT_F32, .rank = 2, .dims = {groups, weft_width(&in[X])}};
    if (in[W].dtype)
        out[0].dims[out[0].rank++] = weft_width(&in[W]);
    return in[SLOTS].dtype
               ? weft_check_by_table(node, in, W, &in[SLOTS],
                                     node->attrs[WEFT_GROUPED_GATHERS_RIGHT].integer, in[X].dtype)
               : weft_check_by_table(node, in, W, &in[X], true, in[X].dtype);
}

static void shard_plain(weft_sharding *sharding) {
    weft_shard_own_groups(sharding);
}

static bool shard_by_expert(weft_sharding *sharding) {
    const weft_attr *attrs = sharding->node->attrs;
    unsigned inputs = 1U << SLOTS | (attrs[WEFT_GROUPED_GATHERS].integer ? 0 : 1U << X) |
                      (attrs[WEFT_GROUPED_GATHERS_RIGHT].integer ? 0 : 1U << W);
    unsigned outputs = attrs[WEFT_GROUPED_COMBINES].integer ? 0 : ~0U;
    return weft_shard_own_groups(sharding) || weft_shard_own_rows(sharding, ROWS, inputs, outputs);
}

static void shard(weft_sharding *sharding) {
    const weft_type *x = &sharding->in[X];
    if (shard_by_expert(sharding))
        return;
    if (weft_shard_by_table(sharding, SLOTS))
        sharding->want[COUNTS] = (weft_placement){.spread = WEFT_PARTIAL_SUM};
    for (int port = X; port <= W && !sharding->in[COUNTS].dtype; port++)
        if (sharding->in[port].placement.axis < x->rank - 2)
            weft_shard_by_table(sharding, port);
}

static void describe_heads(const weft_call *call, weft_grouped *job) {
    const weft_type *x = &call->in[X], *w = &call->in[W];
    job->by_head = true;
    job->counted_groups = job->groups = x->dims[x->rank - 2];
    if (job->sums_rows)
        return;
    job->features = weft_width(&call->out[0]);
    job->w_group_rows = w->dims[0] / weft_max(job->groups, 1);
    job->w_first_row = call->node->attrs[WEFT_HEAD_FIRST_ROW].integer;
}

static void describe_share(const weft_call *call, weft_grouped *job) {
    bool has_own_rows = weft_lists_own_rows(&call->in[ROWS]);
    if (!has_own_rows && !weft_keeps_to_own_experts(call->node))
        return;
    weft_held_experts held =
        weft_call_held_experts(call, job->sums_rows ? call->global_out[0] : call->global_in[W]);
    int64_t all_rows = has_own_rows ? job->tokens * job->top_k : job->rows;
    job->groups = held.count;
    job->first_group = has_own_rows ? 0 : held.first;
    job->likely_rows =
        weft_min(weft_ceil_div(all_rows * held.count, weft_max(held.total, 1)), job->rows);
    job->skips_spare_rows = has_own_rows && (job->gathers || job->combines);
}

static void describe_experts(const weft_call *call, weft_grouped *job) {
    const weft_attr *attrs = call->node->attrs;
    const weft_type *slots = &call->in[SLOTS];
    job->counted_groups = job->groups = weft_width(&call->in[COUNTS]);
    job->gathers = attrs[WEFT_GROUPED_GATHERS].integer;
    job->weighted = call->in[WEFT_GROUPED_WEIGHTS].dtype;
    if (slots->dtype) {
        job->likely_rows = job->rows = weft_elements(slots);
        job->tokens = weft_rows(slots);
        job->top_k = weft_width(&call->in[choices_port(call->in)]);
    }
    if (job->sums_rows) {
        job->gathers_right = attrs[WEFT_GROUPED_GATHERS_RIGHT].integer;
        return;
    }
    job->features = call->in[W].dims[1 + job->w_transposed];
    job->w_group_rows = call->in[W].dims[1];
    job->has_bias = call->in[WEFT_GROUPED_BIAS].dtype;
    job->combines = attrs[WEFT_GROUPED_COMBINES].integer;
    job->pairing = (weft_pairing)attrs[WEFT_GROUPED_PAIRING].integer;
    job->keeps_products = call->out[WEFT_GROUPED_PRODUCTS].dtype;
}

weft_grouped weft_call_grouped(const weft_call *call) {
    const weft_node *node = call->node;
    const weft_type *x = &call->in[X];
    weft_grouped job = {.rows = weft_rows(x),
                        .likely_rows = weft_rows(x),
                        .dtype = x->dtype,
                        .out_dtype = call->out[0].dtype};
    job.sums_rows =
        node->op == &weft_op_grouped_weight_gradient || node->op == &weft_op_grouped_bias_gradient;
    if (job.sums_rows) {
        job.features = weft_width(x);
        job.depth = weft_width(&call->in[W]);
    } else {
        job.depth = weft_width(x);
        job.w_columns = weft_width(&call->in[W]);
        job.w_transposed = node->attrs[WEFT_GROUPED_LAYOUT].integer;
    }
    (call->in[COUNTS].dtype ? describe_experts : describe_heads)(call, &job);
    describe_share(call, &job);
    job.columns = job.pairing ? job.features / 2 : job.features;
    if (job.pairing)
        job.epilogue = *node->attrs[WEFT_GROUPED_EPILOGUE].expr;
    else
        weft_expr_input(&job.epilogue, WEFT_EPILOGUE_PRODUCT);
    return job;
}

/* The bytes of one sorted row, in all ports that have such rows. */
static int64_t row_bytes(const weft_grouped *job) {
    int64_t left = job->sums_rows ? job->features : job->depth;
    int64_t right = job->sums_rows ? job->depth : job->columns;
    return ((job->gathers ? 0 : left) + (job->combines || job->gathers_right ? 0 : right) +
            (job->keeps_products ? job->features : 0)) *
           (int64_t)weft_dtype_size(job->dtype);
}

/* Only the matrices of groups that have rows are read. Without the counts, a rank that holds some
 * of the experts is taken to get its even share of the rows. */
weft_cost weft_grouped_cost(const weft_call *call, const void *const *in) {
    weft_grouped job = weft_call_grouped(call);
    int64_t rows = job.likely_rows, busy = weft_min(job.groups, rows);
    if (in[COUNTS]) {
        rows = busy = 0;
        for (int64_t group = 0; group < job.groups; group++) {
            int64_t count =
                weft_max(weft_load_int(WEFT_I32, in[COUNTS], job.first_group + group), 0);
            rows = weft_min(rows + count, job.rows);
            busy += count > 0;
        }
    }
    weft_cost cost = {2 * rows * job.depth * job.features, weft_call_bytes(call)};
    if (job.skips_spare_rows)
        cost.bytes -= (job.rows - rows) * row_bytes(&job);
    if (job.sums_rows || job.groups == 0 || job.w_group_rows == 0)
        return cost;
    weft_call without = *call;
    without.in[W].dims[0] = 0;
    int64_t matrices = weft_call_bytes(call) - weft_call_bytes(&without);
    int64_t used_rows = job.w_transposed ? job.depth : job.features;
    cost.bytes += matrices / job.groups / job.w_group_rows * used_rows * busy - matrices;
    return cost;
}

static weft_status explain_fault(const weft_call *call, int64_t index) {
    return WEFT_FAIL(WEFT_E_RANGE,
                     "input \"counts\": at expert %lld, the count is negative or the total "
                     "passes the %lld rows",
                     (long long)index, (long long)weft_call_grouped(call).rows);
}

static weft_index_range index_range(const weft_call *call) {
    return (weft_index_range){.limit = weft_rows(&call->in[X]), .is_group_sizes = true};
}

static const char *const layouts[] = {"oi", "io", NULL};
const char *const weft_pairing_names[] = {"none", "halves", "interleaved", NULL};

#define WHOLE(label, ...) {.name = (label), .feature_axes = WEFT_WHOLE, __VA_ARGS__}
#define PARAMETERS                                                       \
    WHOLE("w", .optional = false), WHOLE("counts", .steers_cost = true), \
        WHOLE("bias", .optional = true)
#define LAYOUT {.name = "w_layout", .kind = WEFT_ATTR_CHOICE, .choices = layouts}
#define GATHERS [WEFT_GROUPED_GATHERS] = {.name = "gathers", .kind = WEFT_ATTR_FLAG}

const weft_op weft_op_grouped_matmul = {
    .name = "grouped_matmul",
    .inputs = {WHOLE("x", .optional = false), PARAMETERS},
    .outputs = {{.name = "y"}},
    .attrs = {LAYOUT},
    .infer = infer_product,
    .shard = shard_plain,
    .shard_rewrite = weft_return_to_tokens,
    .gradient = weft_grouped_gradient,
    .cost = weft_grouped_cost,
    .reference = weft_grouped_reference,
    .explain_fault = explain_fault,
    .index_range = index_range,
};

const weft_op weft_op_expert_matmul = {
    .name = "expert_matmul",
    .inputs = {{.name = "x"},
               PARAMETERS,
               {.name = "slots"},
               {.name = "rows"},
               {.name = "weights", .optional = true}},
    .outputs = {{.name = "y"}, {.name = "products", .no_gradient = true}},
    .attrs = {LAYOUT,
              GATHERS, [WEFT_GROUPED_COMBINES] = {.name = "combines", .kind = WEFT_ATTR_FLAG},
              [WEFT_GROUPED_PAIRING] = {.name = "pairing",
                                        .kind = WEFT_ATTR_CHOICE,
                                        .choices = weft_pairing_names},
              [WEFT_GROUPED_EPILOGUE] = {.name = "epilogue", .kind = WEFT_ATTR_EXPR}},
    .internal = true,
    .infer = infer_product,
    .shard = shard,
    .shard_rewrite = weft_return_to_tokens,
    .gradient = weft_grouped_gradient,
    .cost = weft_grouped_cost,
    .reference = weft_grouped_reference,
    .explain_fault = explain_fault,
};

/* The sums have the products' ports, so that kernels and rules find them in the same places. */
#define SUM_INPUTS                                                                               \
    {.name = "left"}, {.name = "right", .optional = true},                                       \
        WHOLE("counts", .optional = true, .steers_cost = true), WHOLE("bias", .optional = true), \
        {.name = "slots", .optional = true}, {.name = "rows", .optional = true}, {               \
        .name = "weights", .optional = true                                                      \
    }
#define SUM_RULES                                                                            \
    .inputs = {SUM_INPUTS}, .outputs = {WHOLE("y", .optional = false)},                      \
    .attrs = {{.name = "gathers_right", .kind = WEFT_ATTR_FLAG}, GATHERS}, .internal = true, \
    .infer = infer_sums, .shard = shard, .cost = weft_grouped_cost,                          \
    .reference = weft_grouped_sums_reference, .explain_fault = explain_fault

const weft_op weft_op_grouped_weight_gradient = {.name = "grouped_weight_gradient", SUM_RULES};
const weft_op weft_op_grouped_bias_gradient = {.name = "grouped_bias_gradient", SUM_RULES};
