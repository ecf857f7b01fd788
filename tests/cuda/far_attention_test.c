/* Attention whose tokens lie more than 2^31 elements into their tensors. With the sequence first, a
 * huge batch puts them far apart. Only the first jobs of each launch run, on a few sequences amid
 * the simulator's poison, so a truncated offset gives NaN or a fault. */
#include "graph/graph.h"
#include "graph/ops/sparse.h"
#include "kernels_src/cuda/sparse_args.h"
#include "tests/cuda/bench.h"

#include <string.h>

enum {
    NEAR_BATCH = 8, /* A band of BandOrder, whose tiles all come before any other's. */
    FAR_BATCH = 1 << 19,
    JOBS = 16,               /* Enough for those sequences, */
    COLLECTING_BLOCKS = 256, /* and for the entries of their slots. */
};

typedef struct far_case {
    const char *name, *card;
    const char *kernel; /* The only one on the tensor cores, */
    int launches;       /* which runs this often. */
    const char *graph;
} far_case;

/* Keys from 64 on are far: half of a tile that Hopper copies as a box, and a ragged one. */
#define KEYS "k: bf16[132,8,1,64]; v: bf16[132,8,1,64];"
#define QUERIES(tokens, heads) "q: bf16[" #tokens ",8," #heads ",64];"
#define SEEDS(tokens, heads)                                                        \
    "g: bf16[" #tokens ",8," #heads ",64]; l: f32[" #tokens ",8," #heads "] = 5,6;" \
    "d: f32[" #tokens ",8," #heads "];"
#define GRADIENTS ", dout=g, lse=l, delta=d)"

#define DENSE "q=q, k=k, v=v, layout=sbhd, causal=true"
#define FORWARD KEYS QUERIES(70, 2) "o,m = attention(" DENSE ")"
#define BACKWARD KEYS QUERIES(70, 2) SEEDS(70, 2) "dq,dk,dv = attention_backward(" DENSE GRADIENTS

#define SLOTS "i: i32[2,8,100] in -1..132; sk: bf16[70,1,64]; sv: bf16[70,1,64];"
#define SPARSE "q=q, k=k, v=v, indices=i, sink_k=sk, sink_v=sv, layout=sbhd"
#define SPARSE_FORWARD KEYS QUERIES(2, 128) SLOTS "o,m = sink_sparse_attention(" SPARSE ")"
/* The sinks' gradient is left out, since each of its jobs goes through the whole batch. */
#define SPARSE_BACKWARD                      \
    KEYS QUERIES(2, 128) SEEDS(2, 128) SLOTS \
        "dq,dk,dv = sparse_attention_backward(" SPARSE GRADIENTS

static const far_case cases[] = {
    {"forward", "90", "hopper_attention", 1, FORWARD},
    {"backward", "90", "hopper_backward", 2, BACKWARD},
    {"sinks and slots", "90", "hopper_sparse", 1, SPARSE_FORWARD},
    {"sinks and slots, backward", "90", "hopper_sparse", 2, SPARSE_BACKWARD},
    {"forward, on sm_80", "80", "flash_attention", 1, FORWARD},
    {"backward, on sm_80", "80", "flash_backward", 2, BACKWARD},
};

static void widen_batch(weft_type *types, int count) {
    for (weft_type *type = types; type < types + count; type++)
        if (type->dims[1] == NEAR_BATCH)
            type->dims[1] = FAR_BATCH;
}

/* Moves each token's first sequences between a packed array and a tensor on the card. */
static void move_tokens(const bench *b, weft_direction direction, const weft_type *type,
                        weft_address far, void *near) {
    const weft_backend *backend = b->context->backend;
    weft_queue *queue = b->context->rank[0].queue;
    int64_t pitch = weft_type_bytes(type) / type->dims[0];
    int64_t bytes = type->dims[1] == FAR_BATCH ? pitch / FAR_BATCH * NEAR_BATCH : pitch;
    weft_block block = weft_flat_block(bytes);
    for (int64_t token = 0; token < type->dims[0]; token++) {
        weft_address card = far + (weft_address)(token * pitch);
        weft_address host = (uintptr_t)near + (weft_address)(token * bytes);
        assert_ok(direction == WEFT_TO_HOST ? backend->copy(queue, direction, host, card, &block)
                                            : backend->copy(queue, direction, card, host, &block));
    }
    assert_ok(backend->finish(queue));
}

static void *data_of(const bench *b, const tensor_list *tensors, weft_value value) {
    return tensor_list_get(tensors, b->node.job.graph->values.items[value].name)->data;
}

static tensor_list fetch_outputs(bench *b, const tensor_list *like) {
    tensor_list outputs = *like;
    for (size_t i = 0; i < outputs.count; i++) {
        DLTensor *tensor = &outputs.items[i].tensor;
        tensor->data = weft_arena_alloc(&b->node.arena, weft_tensor_bytes(tensor));
        require(tensor->data);
    }
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        if (b->node.node.out[port])
            move_tokens(b, WEFT_TO_HOST, &b->node.call.out[port], b->slots[WEFT_SLOT_OUT + port],
                        data_of(b, &outputs, b->node.node.out[port]));
    return outputs;
}

static void place_tensors(bench *b) {
    const weft_call *call = &b->node.call;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
        if (!call->node->in[port])
            continue;
        bench_reserve(b, WEFT_SLOT_IN + port, weft_type_bytes(&call->in[port]));
        move_tokens(b, WEFT_TO_DEVICE, &call->in[port], b->slots[WEFT_SLOT_IN + port],
                    data_of(b, &b->node.job.inputs, call->node->in[port]));
    }
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        if (call->node->out[port])
            bench_reserve(b, WEFT_SLOT_OUT + port, weft_type_bytes(&call->out[port]));
    bench_reserve(b, WEFT_SLOT_SCRATCH, b->node.lowering.scratch_bytes);
}

/* What the step that clears all keys would do for those of the first sequences. */
static void clear_keys(const bench *b, const weft_cuda_collect_args *args) {
    weft_type rows = b->node.call.out[WEFT_SPARSE_DK], counts = rows;
    counts.dims[counts.rank - 1] = 1;
    void *zeros = calloc((size_t)weft_type_bytes(&rows) / FAR_BATCH, NEAR_BATCH);
    require(zeros);
    move_tokens(b, WEFT_TO_DEVICE, &rows, (uintptr_t)args->dk, zeros);
    move_tokens(b, WEFT_TO_DEVICE, &rows, (uintptr_t)args->dv, zeros);
    move_tokens(b, WEFT_TO_DEVICE, &counts, (uintptr_t)args->counts, zeros);
    free(zeros);
}

/* Up to the end of the first batch of entries, if the node collects any. */
static void run_first_jobs(const bench *b) {
    const weft_lowering *lowering = &b->node.lowering;
    weft_cuda_collect_args collect = {0};
    for (size_t i = 0; i < lowering->launches.count && collect.step != WEFT_CUDA_COLLECT_ADD; i++) {
        const weft_launch *launch = &lowering->launches.items[i];
        bool collects = strcmp(launch->recipe.name, "sparse_collect") == 0;
        if (collects)
            weft_launch_arguments(launch, b->slots, &collect);
        if (collects && collect.step == WEFT_CUDA_COLLECT_CLEAR)
            clear_keys(b, &collect);
        else
            bench_launch(b, launch, collects ? COLLECTING_BLOCKS : JOBS, 1);
    }
}

static void reaches_far_tokens(void **state) {
    const far_case *row = *state;
    const gpusim_api *simulator = simulator_or_skip();
    assert_true(simulator->set("ARCH", row->card) && simulator->set("MEMORY_MB", "131072"));
    bench b;
    sketch near;
    tensor_list expected;
    sketch_parse(row->graph, &near);
    assert_ok(sketch_run_plainly(&near, &expected));
    bench_open(row->graph, &b);
    widen_batch(b.node.call.in, WEFT_MAX_INPUTS);
    widen_batch(b.node.call.out, WEFT_MAX_OUTPUTS);
    lowered_lower(&b.node, b.context->target.arch);
    place_tensors(&b);

    simulator->reset_counters();
    run_first_jobs(&b);
    tensor_list got = fetch_outputs(&b, &expected);
    assert_int_equal(simulator->launches_of(row->kernel), row->launches);
    assert_outputs_match(&near, &got, &expected, false);
    sketch_release(&near);
    bench_close(&b);
}

int main(void) {
    return RUN_TABLE(cases, reaches_far_tokens);
}
