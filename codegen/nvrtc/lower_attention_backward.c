/* Attention's backward pass: one launch for dq, one for dk and dv, and one for dbias. */
#include "codegen/nvrtc/attention_backward_tiles.h"
#include "codegen/nvrtc/rules.h"

enum {
    MAX_SPLITS = 64,
    SPLIT_WORTH = 512, /* The fewest queries or keys that make a split worth its partial result. */
};

/* The blocks of a launch before any split, and what each goes through. */
typedef struct workload {
    int64_t blocks, rounds;
    int64_t columns; /* Queries or keys in one round. */
    int64_t tiles;   /* The most ways to split a round. */
} workload;

/* A window limits the tokens that meet a tile of `rows` others. */
static int64_t within_window(const weft_attention *attention, int64_t tokens, int rows) {
    bool windowed = attention->left >= 0 && attention->right >= 0;
    return windowed ? weft_min(tokens, attention->left + attention->right + rows) : tokens;
}

static int64_t queries_per_tile(const weft_attention *attention, weft_nvrtc_backward_tiles tiles) {
    return within_window(attention, weft_nvrtc_per_sequence(attention, attention->queries),
                         tiles.rows);
}

static workload plan_tokens(weft_instance *instance, weft_cuda_backward_args *args,
                            const weft_attention *attention, weft_nvrtc_backward_tiles tiles,
                            bool of_keys) {
    weft_cuda_attention_args *shared = &args->attention;
    workload work = {.rounds = 1};
    args->shares_keys = attention->shared_kv;
    if (!of_keys) {
        int64_t keys = attention->shared_kv ? attention->keys
                                            : weft_nvrtc_per_sequence(attention, attention->keys);
        work.rounds += shared->keys.held.count[1] > 0;
        work.columns = within_window(attention, keys, tiles.rows) / work.rounds;
    } else {
        work.columns = queries_per_tile(attention, tiles) * shared->group;
        if (attention->shared_kv) {
            work.rounds = shared->sequences;
            shared->kv_streams = shared->kv_heads;
        }
    }
    shared->row_tiles = weft_instance_size(
        instance, weft_nvrtc_count_tiles(attention, of_keys, tiles.rows), "the number of tiles");
    work.blocks = (int64_t)shared->row_tiles * shared->kv_streams;
    work.tiles = work.columns / tiles.columns;
    return work;
}

static workload plan_bias(weft_instance *instance, weft_cuda_backward_args *args,
                          const weft_attention *attention, weft_nvrtc_backward_tiles tiles,
                          const int64_t *dims) {
    const weft_cuda_attention_args *shared = &args->attention;
    int64_t heads = dims[1] == 1 ? shared->group : 1;
    int64_t queries = dims[2] == 1 ? queries_per_tile(attention, tiles) : tiles.columns;
    args->bias = (weft_cuda_bias_dims){(int)dims[1],
                                       weft_instance_size(instance, dims[2], "the bias's height"),
                                       weft_instance_size(instance, dims[3], "the bias's width")};
    return (workload){
        .blocks = dims[0] * dims[1] * weft_ceil_div(dims[2], tiles.columns) *
                  weft_ceil_div(dims[3], tiles.rows),
        .rounds = (dims[0] == 1 ? shared->sequences : 1) * (dims[1] == 1 ? attention->kv_heads : 1),
        .columns = queries * heads,
        .tiles = queries * heads / tiles.columns,
    };
}

/* Splits until there are blocks to fill the card twice, since under a causal mask the longest takes
 * twice the mean. That also bounds the partial results, whatever the length. */
static int split(weft_cuda_backward_args *args, workload work, weft_nvrtc_backward_tiles tiles,
                 const weft_target *target) {
    int64_t room =
        2 * (int64_t)target->processors * tiles.resident / weft_max(work.blocks * tiles.slices, 1);
    int64_t wanted = weft_min(weft_min(room, MAX_SPLITS), work.rounds * work.columns / SPLIT_WORTH);
    args->round_splits = (int)weft_max(weft_min(wanted, work.rounds), 1);
    args->tile_splits = (int)weft_max(weft_min(wanted / args->round_splits, work.tiles), 1);
    return args->round_splits * args->tile_splits;
}

static void add_inputs(weft_instance *instance, weft_cuda_backward_args *args,
                       const weft_attention *attention, const weft_nvrtc_operands *operands,
                       const weft_target *target) {
    int64_t key_batch = attention->shared_kv ? 1 : attention->batch;
    weft_nvrtc_attention_operands(instance, &args->attention, attention, operands);
    weft_nvrtc_hook_weights(instance, &args->attention, attention,
                            weft_nvrtc_suits_tensor_cores(attention, target));
    (void)weft_instance_size(instance, attention->batch * attention->queries * attention->heads,
                             "the number of queries times heads");
    (void)weft_instance_size(instance, key_batch * attention->keys * attention->kv_heads,
                             "the number of keys times heads");
    weft_instance_point(instance, &args->dout, operands->dout.slot, operands->dout.offset);
    weft_instance_input(instance, &args->lse, WEFT_BACKWARD_LSE);
    weft_instance_input(instance, &args->delta, WEFT_BACKWARD_DELTA);
}

static int64_t wanted_elements(const weft_call *call, int port) {
    return call->node->out[port] ? weft_elements(&call->out[port]) : 0;
}

/* The goal's results are the outputs from `first_port` to `last_port`. The operands stay widened
 * once a goal has needed that. */
static weft_status add_goal(weft_lowering *lowering, const weft_attention *attention,
                            weft_nvrtc_operands *operands, weft_nvrtc_goal goal, int first_port,
                            int last_port) {
    const weft_call *call = lowering->call;
    if (!wanted_elements(call, first_port) && !wanted_elements(call, last_port))
        return WEFT_OK;
    if (!weft_nvrtc_backward_takes(attention, operands, lowering->target, goal))
        WEFT_RETURN_IF(weft_nvrtc_widen_operands(lowering, operands));
    weft_cuda_backward_args args = {0};
    weft_instance instance = WEFT_INSTANCE(NULL, args);
    add_inputs(&instance, &args, attention, operands, lowering->target);
    weft_nvrtc_backward_tiles tiles =
        weft_nvrtc_choose_backward(&instance, attention, operands, lowering->target, goal);
    workload work =
        goal == WEFT_NVRTC_DBIAS
            ? plan_bias(&instance, &args, attention, tiles, call->out[first_port].dims)
            : plan_tokens(&instance, &args, attention, tiles, goal == WEFT_NVRTC_DK_AND_DV);
    args.rounds = weft_instance_size(&instance, work.rounds, "the sequences times the KV heads");
    int splits = split(&args, work, tiles, lowering->target);

    int64_t offsets[WEFT_COUNT(args.results)] = {0};
    for (int port = first_port; port <= last_port; port++) {
        weft_cuda_gradient *result = &args.results[port - first_port];
        result->size = wanted_elements(call, port);
        result->is_f32 = splits > 1 || call->out[port].dtype == WEFT_F32;
        if (result->size && splits > 1) {
            offsets[port - first_port] = weft_nvrtc_take_floats(lowering, splits * result->size);
            weft_instance_point(&instance, &result->data, WEFT_SLOT_SCRATCH,
                                offsets[port - first_port]);
        } else if (result->size) {
            weft_instance_output(&instance, &result->data, port);
        }
    }
    WEFT_RETURN_IF(weft_instance_launch(&instance, lowering, work.blocks, splits, tiles.slices));
    for (int port = first_port; port <= last_port && splits > 1; port++) {
        if (wanted_elements(call, port))
            WEFT_RETURN_IF(
                weft_nvrtc_add_parts(lowering, splits, offsets[port - first_port], port));
    }
    return WEFT_OK;
}

weft_status weft_nvrtc_lower_attention_backward(weft_lowering *lowering) {
    weft_attention attention = weft_call_attention(lowering->call);
    weft_nvrtc_operands operands = weft_nvrtc_given_operands(lowering->call, &attention);
    WEFT_RETURN_IF(add_goal(lowering, &attention, &operands, WEFT_NVRTC_DQ, WEFT_BACKWARD_DQ,
                            WEFT_BACKWARD_DQ));
    WEFT_RETURN_IF(add_goal(lowering, &attention, &operands, WEFT_NVRTC_DK_AND_DV, WEFT_BACKWARD_DK,
                            WEFT_BACKWARD_DV));
    return add_goal(lowering, &attention, &operands, WEFT_NVRTC_DBIAS, WEFT_BACKWARD_DBIAS,
                    WEFT_BACKWARD_DBIAS);
}
