/* Chooses the indexer's kernels, and bounds their scratch memory by the size of the card. */
#include "codegen/nvrtc/attention_hooks.h"
#include "codegen/nvrtc/lower_tokens.h"
#include "codegen/nvrtc/rules.h"
#include "graph/ops/indexer.h"
#include "kernels_src/cuda/indexer_args.h"

enum {
    TILE_KEYS = WEFT_CUDA_INDEXER_KEYS,
    BLOCK_QUERIES = 8,   /* Also the warps that a multiprocessor has registers for. */
    FEW_QUERIES = 2,     /* Up to this many in a sequence, each has a block to itself. */
    STATIC_BYTES = 1152, /* Shared memory for a query's histogram, or for the driver. */
    MAX_HEAD_TILES = 4,
    MERGE_THREADS = 512,
    BACKWARD_WARPS = 4,
    /* A launch of the backward pass has at most this many queries, and bytes of their terms of dk,
     * for each multiprocessor. */
    BACKWARD_QUERIES = 8,
    BACKWARD_BYTES = 2 << 20,
};

static bool suits_tensor_cores(const weft_indexer *indexer, const weft_target *target) {
    return target->candidate != WEFT_PLAIN && indexer->dtype != WEFT_F32 && indexer->heads > 0 &&
           indexer->width > 0 && indexer->width % 8 == 0 && indexer->width <= 256;
}

/* The tiles of 16 heads that a warp takes at once, in even groups. It can hold 32 pieces of 16x16:
 * the query, or, with the block's other warps, dq. */
static int head_tiles(const weft_indexer *indexer) {
    int64_t tiles = weft_ceil_div(indexer->heads, 16);
    int64_t most = indexer->width <= 128 ? MAX_HEAD_TILES : MAX_HEAD_TILES / 2;
    return (int)weft_ceil_div(tiles, weft_ceil_div(tiles, most));
}

static int row_bytes(const weft_indexer *indexer) {
    return weft_nvrtc_tile_pitch(weft_round_up(indexer->width, 16));
}

static void add_inputs(weft_instance *instance, weft_cuda_indexer_inputs *in,
                       const weft_indexer *indexer) {
    weft_instance_tokens(instance, &in->tokens, &indexer->tokens);
    weft_instance_input(instance, &in->q, WEFT_INDEXER_Q);
    weft_instance_input(instance, &in->k, WEFT_INDEXER_K);
    weft_instance_input(instance, &in->weights, WEFT_INDEXER_WEIGHTS);
    in->causal = indexer->causal;
    in->scale = (float)indexer->scale;
}

static void add_shape(weft_instance *instance, const weft_indexer *indexer,
                      const weft_target *target) {
    weft_instance_type(instance, "T", indexer->dtype);
    weft_instance_int(instance, "heads",
                      weft_instance_size(instance, indexer->heads, "the number of heads"));
    weft_instance_int(instance, "width", weft_instance_size(instance, indexer->width, "the width"));
    weft_instance_int(instance, "head_tiles",
                      suits_tensor_cores(indexer, target) ? head_tiles(indexer) : 0);
}

/* For a block's queries, whose heads must all fit in shared memory at once. */
static bool suits_wgmma(const weft_call *call, const weft_indexer *indexer,
                        const weft_target *target) {
    return weft_nvrtc_has_wgmma(target) && suits_tensor_cores(indexer, target) &&
           indexer->width % 16 == 0 && indexer->width <= 128 &&
           indexer->heads <= 16 * (int64_t)MAX_HEAD_TILES &&
           weft_max(weft_rows(&call->in[WEFT_INDEXER_Q]), weft_rows(&call->in[WEFT_INDEXER_K])) <=
               1 << 30;
}

static void use_wgmma(weft_instance *instance, const weft_call *call, const weft_indexer *indexer) {
    weft_stream_job job = {indexer->dtype, indexer->width, indexer->width};
    weft_instance_persist(instance, "hopper_indexer");
    weft_instance_int(instance, "mapped", !indexer->tokens.paged);
    if (!indexer->tokens.paged)
        weft_instance_map_tokens(
            instance, 0, &job, 2 * TILE_KEYS,
            (weft_token_matrix){.slot = WEFT_SLOT_IN + WEFT_INDEXER_K,
                                .rows = weft_rows(&call->in[WEFT_INDEXER_K]),
                                .width = indexer->width,
                                .token_rows = indexer->tokens.key_strides.token,
                                .heads = 1});
}

/* The lists lie at the start of the scratch memory. */
static void point_choice(weft_instance *instance, weft_cuda_choice *choice, int64_t counts) {
    weft_instance_output(instance, &choice->indices, WEFT_INDEXER_INDICES);
    weft_instance_output(instance, &choice->scores, WEFT_INDEXER_SCORES);
    weft_instance_point(instance, &choice->lists, WEFT_SLOT_SCRATCH, 0);
    weft_instance_point(instance, &choice->counts, WEFT_SLOT_SCRATCH, counts);
}

static weft_status emit_merge(weft_lowering *lowering, weft_cuda_choice choice, int64_t counts) {
    weft_instance merge = WEFT_INSTANCE("indexer_merge", choice);
    merge.threads = MERGE_THREADS;
    point_choice(&merge, &choice, counts);
    return weft_instance_launch(&merge, lowering,
                                weft_rows(&lowering->call->out[WEFT_INDEXER_INDICES]), 1, 1);
}

weft_status weft_nvrtc_lower_indexer(weft_lowering *lowering) {
    weft_indexer indexer = weft_call_indexer(lowering->call);
    const weft_tokens *tokens = &indexer.tokens;
    weft_cuda_indexer_args args = {0};
    weft_instance instance = WEFT_INSTANCE("indexer", args);
    int queries = tokens->queries <= FEW_QUERIES ? 1 : BLOCK_QUERIES, resident = 2;
    if (queries == BLOCK_QUERIES && suits_wgmma(lowering->call, &indexer, lowering->target)) {
        use_wgmma(&instance, lowering->call, &indexer);
        resident = 1;
    } else if (suits_tensor_cores(&indexer, lowering->target)) {
        instance.threads = 32 * queries;
        instance.shared_bytes = 2 * TILE_KEYS * row_bytes(&indexer);
        int fitting =
            lowering->target->shared_bytes / (instance.shared_bytes + STATIC_BYTES * (queries + 1));
        resident = (int)weft_max(weft_min(fitting, BLOCK_QUERIES / queries), 1);
    }
    add_inputs(&instance, &args.in, &indexer);
    add_shape(&instance, &indexer, lowering->target);
    weft_instance_int(&instance, "queries", queries);
    weft_instance_input(&instance, &args.key_mask, WEFT_INDEXER_KEY_MASK);

    int64_t blocks = weft_instance_size(
        &instance, tokens->batch * weft_ceil_div(tokens->queries, queries), "the number of blocks");
    int64_t room = (int64_t)resident * lowering->target->processors;
    int64_t tiles = weft_max(weft_ceil_div(indexer.key_capacity, TILE_KEYS), 1);
    int64_t parts = weft_max(weft_min(room / blocks, tiles / WEFT_CUDA_INDEXER_PART_TILES), 1);
    if (tokens->paged && room / blocks > 1) /* A growing cache must not come to need the merge. */
        parts = weft_max(parts, 2);
    /* A list that is cut down only when it has doubled costs a constant time for each key. */
    int64_t least_tiles = parts > 1 ? WEFT_CUDA_INDEXER_PART_TILES : 1;
    int64_t capacity = TILE_KEYS * weft_min(weft_ceil_div(2 * indexer.top_k, TILE_KEYS) + 1,
                                            weft_max(weft_ceil_div(tiles, parts), least_tiles));
    int64_t grid = weft_min(blocks * parts, room), rows = tokens->batch * tokens->queries;
    args.choice =
        (weft_cuda_choice){.top_k = (int)indexer.top_k,
                           .capacity = (int)capacity,
                           .parts = (int)parts,
                           .first = (int)tokens->paging.first_slot,
                           .run = (int)tokens->paging.slot_count,
                           .gap = (int)(tokens->paging.page_size - tokens->paging.slot_count)};
    weft_nvrtc_take_floats(lowering, 2 * capacity * (parts > 1 ? rows * parts : grid * queries));
    int64_t counts = weft_nvrtc_take_floats(lowering, parts > 1 ? rows : 0);
    point_choice(&instance, &args.choice, counts);
    WEFT_RETURN_IF(weft_instance_launch(&instance, lowering, grid, 1, 1));
    return parts > 1 ? emit_merge(lowering, args.choice, counts) : WEFT_OK;
}

weft_status weft_nvrtc_lower_merge_choices(weft_lowering *lowering) {
    const weft_type *offered = &lowering->call->in[WEFT_CHOICES_INDICES];
    int top_k = (int)weft_width(offered), parts = (int)offered->dims[0];
    weft_cuda_interleave_args args = {.choice = {.top_k = top_k, .capacity = top_k, .parts = parts},
                                      .rows =
                                          weft_rows(&lowering->call->out[WEFT_INDEXER_INDICES])};
    weft_instance instance = WEFT_INSTANCE("indexer_interleave", args);
    (void)weft_instance_size(&instance, (int64_t)parts * top_k, "\"top_k\" times the ranks");
    weft_nvrtc_take_floats(lowering, 2 * weft_elements(offered));
    int64_t counts = weft_nvrtc_take_floats(lowering, args.rows);
    weft_instance_input(&instance, &args.indices, WEFT_CHOICES_INDICES);
    weft_instance_input(&instance, &args.scores, WEFT_CHOICES_SCORES);
    point_choice(&instance, &args.choice, counts);
    WEFT_RETURN_IF(weft_instance_launch_threads(&instance, lowering, weft_elements(offered)));
    return emit_merge(lowering, args.choice, counts);
}

static void add_backward_operands(weft_instance *instance, weft_cuda_indexer_backward_args *args,
                                  const weft_indexer *indexer, bool wants_dk) {
    add_inputs(instance, &args->in, indexer);
    weft_instance_input(instance, &args->indices, WEFT_INDEXER_CHOSEN);
    weft_instance_input(instance, &args->dscores, WEFT_INDEXER_DSCORES);
    weft_instance_output(instance, &args->dq, WEFT_INDEXER_DQ);
    weft_instance_output(instance, &args->dk, WEFT_INDEXER_DK);
    weft_instance_output(instance, &args->dweights, WEFT_INDEXER_DWEIGHTS);
    if (wants_dk)
        weft_instance_point(instance, &args->terms, WEFT_SLOT_SCRATCH, 0);
}

static weft_status emit_queries(weft_lowering *lowering, const weft_indexer *indexer,
                                weft_cuda_indexer_backward_args args, bool wants_dk) {
    weft_instance instance = WEFT_INSTANCE("indexer_plain_backward", args);
    if (suits_tensor_cores(indexer, lowering->target)) {
        int heads = 16 * head_tiles(indexer);
        instance.kernel = "indexer_backward";
        instance.resident = 2; /* Left to itself, ptxas spills to make room for a third. */
        instance.threads = 32 * BACKWARD_WARPS;
        instance.shared_bytes =
            (2 * TILE_KEYS + heads) * row_bytes(indexer) + TILE_KEYS * weft_nvrtc_tile_pitch(heads);
    } else {
        weft_instance_int(&instance, "tile_heads", indexer->heads <= 32 ? 16 : 64);
        weft_instance_int(&instance, "tile_columns", indexer->width <= 64 ? 32 : 128);
    }
    add_shape(&instance, indexer, lowering->target);
    add_backward_operands(&instance, &args, indexer, wants_dk);
    return weft_instance_launch(&instance, lowering, args.count, 1, 1);
}

/* Only the entries that have some of the queries take part; all do if there are none. */
static weft_status emit_keys(weft_lowering *lowering, const weft_indexer *indexer,
                             weft_cuda_indexer_backward_args args) {
    const weft_tokens *tokens = &indexer->tokens;
    weft_instance instance = WEFT_INSTANCE("indexer_key_gradient", args);
    instance.threads = 32 * BACKWARD_WARPS;
    add_backward_operands(&instance, &args, indexer, true);
    int64_t entries = args.count ? weft_ceil_div(args.first + args.count, tokens->queries) -
                                       args.first / tokens->queries
                                 : tokens->batch;
    int64_t blocks = weft_ceil_div(tokens->keys, (int64_t)BACKWARD_WARPS * WEFT_CUDA_OWNED_KEYS);
    return weft_instance_launch(&instance, lowering, entries * blocks,
                                weft_ceil_div(indexer->width, WEFT_CUDA_OWNED_COLUMNS), 1);
}

weft_status weft_nvrtc_lower_indexer_backward(weft_lowering *lowering) {
    const weft_call *call = lowering->call;
    weft_indexer indexer = weft_call_indexer(call);
    bool wants_dk = call->node->out[WEFT_INDEXER_DK] && weft_elements(&call->in[WEFT_INDEXER_K]);
    int64_t rows = indexer.tokens.batch * indexer.tokens.queries;
    int64_t floats = weft_indexer_slots(&indexer) * indexer.width, most = 1 << 30;
    if (wants_dk) {
        int64_t processors = lowering->target->processors;
        most = weft_min(processors * BACKWARD_QUERIES,
                        processors * BACKWARD_BYTES / weft_max(4 * floats, 1));
        most = weft_max(most, 1);
        weft_nvrtc_take_floats(lowering, weft_min(most, rows) * floats);
    }
    weft_cuda_indexer_backward_args args = {.top_k = (int)indexer.top_k,
                                            .slots = (int)weft_indexer_slots(&indexer),
                                            .width = (int)indexer.width};
    do {
        args.count = (int)weft_min(most, rows - args.first);
        WEFT_RETURN_IF(emit_queries(lowering, &indexer, args, wants_dk));
        if (wants_dk)
            WEFT_RETURN_IF(emit_keys(lowering, &indexer, args));
        args.first += args.count;
    } while (args.first < rows);
    return WEFT_OK;
}
