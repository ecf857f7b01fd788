/* The kernels that move experts' rows, on a row 2^31 elements into memory that is otherwise never
 * touched. A node is lowered by hand, so that only its one slot or row is worked on. */
#include "graph/graph.h"
#include "graph/ops/grouped.h"
#include "graph/ops/moe.h"
#include "runtime/context.h"
#include "tests/support/sketch.h"

enum { WIDTH = 1 << 12, FAR_ROW = 1 << 19 };

/* A tensor of which one row matters: the first, or the far one. */
typedef struct operand {
    int slot;
    weft_dtype dtype;
    int width;
    bool far;
    double value; /* Of all that row's elements: given for an input, due for an output. */
} operand;

typedef struct far_case {
    const char *name, *graph; /* The graph's axes of 3 grow to hold the far row. */
    operand operands[7];
} far_case;

#define ROW(slot, far, value) {slot, WEFT_BF16, WIDTH, far, value}
#define INDEX(slot, value) {slot, WEFT_I32, 1, false, value}
#define NUMBER(slot, value) {slot, WEFT_F32, 1, false, value}

static const far_case cases[] = {
    {"unpermute",
     "x: bf16[3,4096]; r: i32[1,1]; g: f32[1,1]; y = moe_unpermute(x=x, rows=r, weights=g)",
     {ROW(WEFT_COMBINE_X, true, 3), INDEX(WEFT_COMBINE_ROWS, FAR_ROW),
      NUMBER(WEFT_COMBINE_WEIGHTS, 2), ROW(WEFT_SLOT_OUT, false, 6)}},
    {"permute, and unpermute's gradient",
     "x: bf16[1,4096]; r: i32[1,1]; z: bf16[3,4096]; y,d = moe_spread(x=x, rows=r, slots=r, "
     "partner=z)",
     {ROW(WEFT_SPREAD_X, false, 3), INDEX(WEFT_SPREAD_ROWS, FAR_ROW), INDEX(WEFT_SPREAD_SLOTS, 0),
      ROW(WEFT_SPREAD_PARTNER, true, 2), ROW(WEFT_SLOT_OUT, true, 3),
      NUMBER(WEFT_SLOT_OUT + WEFT_SPREAD_DOTS, 6 * WIDTH)}},
    {"a bias's gradient",
     "dy: bf16[3,4096]; c: i32[1]; s: i32[3,1];"
     "y = grouped_bias_gradient(left=dy, counts=c, slots=s, gathers=true)",
     {ROW(WEFT_GROUPED_X, true, 3),
      INDEX(WEFT_GROUPED_COUNTS, 1),
      INDEX(WEFT_GROUPED_SLOTS, FAR_ROW),
      {WEFT_SLOT_OUT, WEFT_F32, WIDTH, false, 3}}},
};

static int64_t row_bytes(const operand *o) {
    return o->width * (int64_t)weft_dtype_size(o->dtype);
}

static int64_t row_offset(const operand *o) {
    return o->far ? FAR_ROW * row_bytes(o) : 0;
}

static void launch_node(const weft_context *context, const char *text, const weft_address *slots,
                        weft_queue *queue) {
    const weft_backend *backend = context->backend;
    sketch s;
    weft_call call;
    weft_arena arena = {0};
    sketch_parse(text, &s);
    assert_ok(weft_graph_bind(s.graph, NULL));
    weft_node_call(s.graph, &s.graph->nodes.items[0], 0, 1, &call);
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (call.in[port].dims[0] == 3)
            call.in[port].dims[0] = FAR_ROW + 1;
    weft_lowering lowering = {.call = &call, .target = &context->target, .arena = &arena};
    assert_ok(weft_lower(backend->compiler, &lowering));
    require(lowering.launches.count == 1);

    const weft_launch *launch = lowering.launches.items;
    weft_address args[WEFT_MAX_ARGS_BYTES / sizeof(weft_address)];
    weft_launch_arguments(launch, slots, args);
    weft_bytes image = {0};
    weft_kernel *kernel = NULL;
    assert_ok(backend->compiler->compile(&context->target, &launch->recipe, &image));
    assert_ok(backend->load(context->rank[0].device, &image, &kernel));
    assert_ok(backend->launch(queue, kernel, launch, args));
    free(image.data);
    free(lowering.launches.items);
    weft_arena_release(&arena);
    sketch_release(&s);
}

static void reaches_the_far_row(void **state) {
    const far_case *row = *state;
    weft_context *context = NULL;
    weft_context_options options = {.size = sizeof options, .device = test_device()};
    assert_ok(weft_context_create(&options, &context));
    const weft_backend *backend = context->backend;
    weft_device *device = context->rank[0].device;
    weft_queue *queue = context->rank[0].queue;
    weft_address slots[WEFT_SLOT_COUNT] = {0};
    float data[WIDTH];
    for (const operand *o = row->operands; o->dtype; o++) {
        assert_ok(backend->alloc(device, row_offset(o) + row_bytes(o), &slots[o->slot]));
        for (int i = 0; i < o->width; i++)
            weft_store(o->dtype, data, i, o->slot < WEFT_SLOT_OUT ? o->value : -1);
        assert_ok(backend->write(device, slots[o->slot] + (weft_address)row_offset(o), data,
                                 row_bytes(o)));
    }
    launch_node(context, row->graph, slots, queue);
    for (const operand *o = row->operands; o->dtype; o++) {
        weft_block block = weft_flat_block(row_bytes(o));
        assert_ok(backend->copy(queue, WEFT_TO_HOST, (uintptr_t)data,
                                slots[o->slot] + (weft_address)row_offset(o), &block));
        assert_ok(backend->finish(queue));
        for (int i = 0; i < o->width; i++)
            assert_true(weft_load(o->dtype, data, i) == o->value);
        backend->release(device, slots[o->slot], row_offset(o) + row_bytes(o));
    }
    weft_context_destroy(context);
}

int main(void) {
    return RUN_TABLE(cases, reaches_the_far_row);
}
