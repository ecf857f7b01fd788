/* Sparse attention's forward pass, and the loss that trains its indexer. */
#include "codegen/nvrtc/rules.h"
#include "codegen/nvrtc/sparse_tiles.h"

/* The fewest keys that make a split worth its partial result. */
enum { SPLIT_WORTH = 64 };

/* Where in scratch memory `sparse_held` leaves its results. */
typedef struct held_slots {
    int64_t indices, counts;
} held_slots;

static weft_status pack_held_slots(weft_lowering *lowering, const weft_sparse *sparse,
                                   held_slots *out) {
    const weft_paging *paging = &sparse->tokens.paging;
    int64_t queries = weft_nvrtc_sparse_queries(sparse);
    weft_cuda_sparse_held_args args = {.slots = (int)sparse->slots,
                                       .covered = (int)(paging->table_width * paging->page_size),
                                       .page_size = (int)paging->page_size,
                                       .first_slot = (int)paging->first_slot,
                                       .slot_count = (int)paging->slot_count};
    weft_instance instance = WEFT_INSTANCE("sparse_held", args);
    out->indices = weft_nvrtc_take_floats(lowering, queries * sparse->slots);
    out->counts = weft_nvrtc_take_floats(lowering, queries);
    weft_instance_input(&instance, &args.indices, WEFT_SPARSE_INDICES);
    weft_instance_point(&instance, &args.held, WEFT_SLOT_SCRATCH, out->indices);
    weft_instance_point(&instance, &args.counts, WEFT_SLOT_SCRATCH, out->counts);
    return weft_instance_launch(&instance, lowering, queries, 1, 1);
}

weft_status weft_nvrtc_lower_sparse(weft_lowering *lowering) {
    weft_sparse sparse = weft_call_sparse(lowering->call);
    bool dealt_out = weft_tokens_are_dealt_out(&sparse.tokens);
    held_slots held = {0};
    if (dealt_out)
        WEFT_RETURN_IF(pack_held_slots(lowering, &sparse, &held));
    weft_nvrtc_sparse_job job = {&sparse, lowering->target, WEFT_CUDA_SPARSE_OUT, false};
    weft_nvrtc_sparse_tiles tiles = weft_nvrtc_choose_sparse(&job);
    weft_cuda_sparse_args args;
    weft_instance instance = WEFT_INSTANCE(NULL, args);
    weft_nvrtc_start_sparse(&instance, &args, &job, tiles);
    weft_instance_output(&instance, &args.slots_lse, WEFT_SPARSE_SLOTS_LSE);
    if (dealt_out) {
        weft_instance_point(&instance, &args.indices, WEFT_SLOT_SCRATCH, held.indices);
        weft_instance_point(&instance, &args.held_counts, WEFT_SLOT_SCRATCH, held.counts);
    }

    /* The merge makes only one lse. */
    int64_t slots = weft_held_keys(&sparse.tokens, sparse.slots); /* If they are spread evenly. */
    int64_t keys = sparse.wants_slots_lse ? 0 : slots + sparse.sinks;
    int splits = weft_nvrtc_sparse_splits(&job, tiles, keys / SPLIT_WORTH);
    weft_cuda_gradient *out = &args.results[0];
    if (splits == 1) {
        out->is_f32 = sparse.out_dtype == WEFT_F32;
        weft_instance_output(&instance, &out->data, WEFT_SPARSE_OUT);
        weft_instance_output(&instance, &args.lse, WEFT_SPARSE_LSE);
        return weft_instance_launch(&instance, lowering, tiles.blocks, 1, tiles.slices);
    }
    *out = (weft_cuda_gradient){.size = args.part_rows * sparse.value_width, .is_f32 = true};
    int64_t outs = weft_nvrtc_take_floats(lowering, splits * out->size);
    int64_t lses = weft_nvrtc_take_floats(lowering, splits * args.part_rows);
    weft_instance_point(&instance, &out->data, WEFT_SLOT_SCRATCH, outs);
    weft_instance_point(&instance, &args.lse, WEFT_SLOT_SCRATCH, lses);
    WEFT_RETURN_IF(weft_instance_launch(&instance, lowering, tiles.blocks, splits, tiles.slices));
    return weft_nvrtc_merge_splits(lowering, splits, outs, lses);
}

/* Where the loss keeps its intermediate results. The targets take the place of their gradient. */
typedef struct loss_memory {
    int64_t lses, losses;
    int target_slot;
    int64_t targets;
} loss_memory;

static weft_status add_scores(weft_lowering *lowering, const weft_sparse *sparse, int goal,
                              const loss_memory *memory) {
    weft_nvrtc_sparse_job job = {sparse, lowering->target, goal, false};
    weft_nvrtc_sparse_tiles tiles = weft_nvrtc_choose_sparse(&job);
    weft_cuda_sparse_args args;
    weft_instance instance = WEFT_INSTANCE(NULL, args);
    weft_nvrtc_start_sparse(&instance, &args, &job, tiles);
    weft_instance_point(&instance, &args.lse, WEFT_SLOT_SCRATCH, memory->lses);
    if (goal == WEFT_CUDA_SPARSE_TARGETS)
        weft_instance_point(&instance, &args.results[0].data, memory->target_slot, memory->targets);
    return weft_instance_launch(&instance, lowering, tiles.blocks, 1, 1);
}

static weft_status add_divergence(weft_lowering *lowering, const weft_sparse *sparse,
                                  const loss_memory *memory) {
    const weft_tokens *tokens = &sparse->tokens;
    int64_t divisor = sparse->mean && !tokens->packed ? tokens->batch * tokens->share.total : 1;
    weft_cuda_divergence_args args = {.queries = weft_nvrtc_sparse_queries(sparse),
                                      .slots = (int)sparse->slots,
                                      .factor =
                                          (float)(sparse->coeff / (double)weft_max(divisor, 1))};
    weft_instance instance = WEFT_INSTANCE("sparse_divergence", args);
    if (sparse->mean && tokens->packed)
        weft_instance_point(&instance, &args.real_queries,
                            WEFT_SLOT_IN + tokens->packing.query_lengths,
                            4 * tokens->packing.sequences);
    weft_instance_point(&instance, &args.targets, memory->target_slot, memory->targets);
    weft_instance_input(&instance, &args.scores, WEFT_KL_SCORES);
    weft_instance_point(&instance, &args.losses, WEFT_SLOT_SCRATCH, memory->losses);
    weft_instance_output(&instance, &args.dscores, WEFT_KL_DSCORES);
    return weft_instance_launch_threads(&instance, lowering, 32 * weft_max(args.queries, 1));
}

weft_status weft_nvrtc_lower_kl_loss(weft_lowering *lowering) {
    weft_sparse sparse = weft_call_sparse(lowering->call);
    int64_t queries = weft_nvrtc_sparse_queries(&sparse), terms = weft_max(queries, 1);
    loss_memory memory = {.target_slot = WEFT_SLOT_OUT + WEFT_KL_DSCORES};
    memory.lses = weft_nvrtc_take_floats(lowering, queries * sparse.heads);
    memory.losses = weft_nvrtc_take_floats(lowering, terms);
    if (!sparse.wants_dscores) {
        memory.target_slot = WEFT_SLOT_SCRATCH;
        memory.targets = weft_nvrtc_take_floats(lowering, queries * sparse.slots);
    }
    WEFT_RETURN_IF(add_scores(lowering, &sparse, WEFT_CUDA_SPARSE_OUT, &memory));
    WEFT_RETURN_IF(add_scores(lowering, &sparse, WEFT_CUDA_SPARSE_TARGETS, &memory));
    WEFT_RETURN_IF(add_divergence(lowering, &sparse, &memory));
    return weft_nvrtc_add_parts(lowering, terms, memory.losses, WEFT_KL_LOSS);
}
