/* Exchanges between placements, checked element by element in each rank's own memory. */
#include "runtime/group.h"
#include "tests/support/sketch.h"

#include <math.h>

enum { MOST_ELEMENTS = 1 << 19, TOKEN_AXIS = 1, HEAD_AXIS = 2 };

typedef struct exchange_case {
    const char *name;
    int ranks;
    int64_t dims[4];
    weft_placement from, to;
    const weft_op *op; /* Null for an exchange. */
} exchange_case;

#define SPLIT(layout) {WEFT_SPLIT, TOKEN_AXIS, layout}
#define HEADS(spread, lanes, heads, kv_heads)                                               \
    {                                                                                       \
        spread, .region = { lanes, TOKEN_AXIS, HEAD_AXIS, WEFT_ZIGZAG, 0, heads, kv_heads } \
    }
#define RING(spread, shift)                                         \
    {                                                               \
        spread, .region = { 1, TOKEN_AXIS, -1, WEFT_ZIGZAG, shift } \
    }
#define WINDOW(spread, tokens, back) \
    {                                \
        spread, .region = {          \
            1,                       \
            TOKEN_AXIS,              \
            -1,                      \
            WEFT_ZIGZAG,             \
            .queries = (tokens),     \
            .before = (back)         \
        }                            \
    }

static const exchange_case cases[] = {
    {"one layout to another", 3, {2, 17, 3, 5}, SPLIT(WEFT_ZIGZAG), SPLIT(WEFT_CONTIGUOUS)},
    {"contiguous messages", 4, {1, 32, 2, 8}, SPLIT(WEFT_CONTIGUOUS), SPLIT(WEFT_HEAD_TAIL)},
    {"tokens to heads", 3, {2, 19, 7, 4}, SPLIT(WEFT_ZIGZAG), HEADS(WEFT_REGIONAL, 3, 7, 7)},
    {"heads to tokens", 4, {3, 21, 6, 3}, HEADS(WEFT_REGIONAL, 2, 6, 6), SPLIT(WEFT_ZIGZAG)},
    {"ranks without heads still send",
     4,
     {2, 16, 2, 4},
     SPLIT(WEFT_ZIGZAG),
     HEADS(WEFT_REGIONAL, 4, 2, 2)},
    {"ranks without tokens", 5, {2, 3, 5, 4}, HEADS(WEFT_REGIONAL, 5, 5, 5), SPLIT(WEFT_ZIGZAG)},
    {"a hop round the ring", 3, {2, 20, 2, 4}, RING(WEFT_REGIONAL, 1), RING(WEFT_REGIONAL, 2)},
    {"a window's border", 4, {2, 40, 2, 4}, SPLIT(WEFT_ZIGZAG), WINDOW(WEFT_REGIONAL, 40, 7)},
    {"sums over all ranks", 3, {2, 23, 3, 3}, {WEFT_PARTIAL_SUM}, SPLIT(WEFT_ZIGZAG)},
    {"sums over borders", 4, {2, 40, 2, 4}, WINDOW(WEFT_PARTIAL_SUM, 40, 7), SPLIT(WEFT_ZIGZAG)},
    {"sums with tokens that no rank has",
     2,
     {1, 24, 1, 2},
     WINDOW(WEFT_PARTIAL_SUM, 8, 2),
     SPLIT(WEFT_ZIGZAG)},
    {"sums over copies of a KV head",
     4,
     {2, 12, 2, 4},
     HEADS(WEFT_PARTIAL_SUM, 4, 8, 2),
     SPLIT(WEFT_ZIGZAG)},
    {"maxima with gaps", 3, {2, 30, 1, 5}, WINDOW(WEFT_PARTIAL_MAX, 20, 6), SPLIT(WEFT_ZIGZAG)},
    {"boxes that several threads share",
     2,
     {3, 1001, 6, 23},
     {WEFT_PARTIAL_SUM},
     HEADS(WEFT_REGIONAL, 2, 6, 6)},
    {"a gather", 3, {2, 11, 2, 3}, SPLIT(WEFT_ZIGZAG), {0}, &weft_op_all_gather},
    {"a short reduction", 5, {1, 3, 1, 1}, {WEFT_PARTIAL_SUM}, {0}, &weft_op_all_reduce},
    {"a long maximum", 5, {1, 257, 1, 1}, {WEFT_PARTIAL_MAX}, {0}, &weft_op_all_reduce},
    {"a long reduction", 3, {1, 257, 5, 13}, {WEFT_PARTIAL_SUM}, {0}, &weft_op_all_reduce},
};

/* The global index of element `index` of a rank's tensor. */
static int64_t global_index(const weft_type *type, int rank, int ranks, int64_t index) {
    int64_t global = 0, step = 1;
    for (int axis = type->rank - 1; axis >= 0; axis--) {
        weft_share share = weft_share_of(type, axis, rank, ranks);
        global += step * weft_share_position(&share, index % weft_share_size(&share));
        index /= weft_share_size(&share);
        step *= type->dims[axis];
    }
    return global;
}

static int64_t local_elements(const weft_type *type, int rank, int ranks) {
    weft_type local = weft_local_type(type, rank, ranks);
    return weft_elements(&local);
}

/* Writes each rank's input, and works out the whole result. Sums are rounded in rank order. */
static void fill_inputs(const exchange_case *row, const weft_plan *plan, weft_value x,
                        float *whole) {
    static float part[MOST_ELEMENTS];
    const weft_type *type = weft_type_of(plan->graph, x);
    weft_spread spread = row->from.spread;
    for (int64_t i = 0; i < weft_elements(type); i++)
        whole[i] = spread == WEFT_PARTIAL_MAX ? -INFINITY : 0;
    for (int rank = 0; rank < row->ranks; rank++) {
        int64_t count = local_elements(type, rank, row->ranks);
        for (int64_t i = 0; i < count; i++) {
            int64_t at = global_index(type, rank, row->ranks, i);
            float noise = 100 * sinf((float)(at * 8 + rank));
            part[i] = !weft_is_partial(row->from) ? (float)at : noise;
            whole[at] = spread == WEFT_PARTIAL_SUM   ? whole[at] + part[i]
                        : spread == WEFT_PARTIAL_MAX ? fmaxf(whole[at], part[i])
                                                     : part[i];
        }
        if (count)
            assert_ok(plan->context->backend->write(
                plan->context->rank[rank].device, plan->programs[rank].homes[x], part, 4 * count));
    }
}

static void check_output(const weft_plan *plan, weft_value y, int rank, const float *whole) {
    static float got[MOST_ELEMENTS];
    const weft_context *context = plan->context;
    const weft_type *type = weft_type_of(plan->graph, y);
    int64_t count = local_elements(type, rank, context->ranks);
    weft_block block = weft_flat_block(4 * count);
    if (count)
        assert_ok(context->backend->copy(context->rank[rank].queue, WEFT_TO_HOST, (uintptr_t)got,
                                         plan->programs[rank].homes[y], &block));
    assert_ok(context->backend->finish(context->rank[rank].queue));
    for (int64_t i = 0; i < count; i++) {
        float due = whole[global_index(type, rank, context->ranks, i)];
        if (got[i] != due)
            fail_at(__FILE__, __LINE__, "rank %d has %g at %d, not %g", rank, got[i], (int)i, due);
    }
}

static void every_element_arrives(void **state) {
    static float whole[MOST_ELEMENTS];
    const exchange_case *row = *state;
    if (!ranks_available(row->ranks))
        skip();
    sketch s;
    sketch_parse(text_of("x: f32[%d,%d,%d,%d]; y = add(a=x, b=x)", (int)row->dims[0],
                         (int)row->dims[1], (int)row->dims[2], (int)row->dims[3]),
                 &s);
    assert_ok(weft_graph_bind(s.graph, NULL));
    weft_node *node = &s.graph->nodes.items[0];
    weft_value x = node->in[0], y = node->out[0];
    *node = (weft_node){row->op ? row->op : &weft_op_all_to_all, .in = {x}, .out = {y},
                        .target = row->to};
    weft_info(s.graph, x)->type.placement = row->from;
    weft_info(s.graph, y)->type.placement = row->to;

    weft_context *context = NULL;
    weft_plan *plan = NULL;
    const char *culprit = NULL;
    weft_context_options options = {
        .size = sizeof options, .device = test_device(), .ranks = row->ranks, .threads = 2};
    assert_ok(weft_context_create(&options, &context));
    assert_ok(weft_plan_build(context, s.graph, NULL, &plan, &culprit));
    fill_inputs(row, plan, x, whole);
    const DLTensor *no_tensor = NULL;
    const weft_memory *no_state = NULL;
    weft_run run = {.plan = plan, .inputs = &no_tensor, .states = &no_state, .outputs = &no_tensor};
    for (int round = 0; round < 2; round++)
        assert_ok(weft_start_ranks(&run));
    for (int rank = 0; rank < row->ranks; rank++) {
        check_output(plan, y, rank, whole);
        if (row->dims[0] == 1 && row->from.spread == WEFT_SPLIT)
            assert_int_equal(plan->programs[rank].steps[0].rounds[0].scratch_bytes, 0);
    }
    weft_plan_destroy(plan);
    weft_context_destroy(context);
    sketch_release(&s);
}

int main(void) {
    return RUN_TABLE(cases, every_element_arrives);
}
