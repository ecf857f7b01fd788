/* Sparse attention's backward pass.
 *
 * Neighbouring keys are chosen by different queries, so a tile of keys would need nearly all of q
 * and dout. Instead each query makes a gradient for each of its slots, summed over its heads, and
 * those entries are added to their keys in a fixed order, one batch at a time. */
#include "codegen/nvrtc/rules.h"
#include "codegen/nvrtc/sparse_tiles.h"

enum {
    SPLIT_WORTH = 512, /* The fewest heads that make a split of the sinks worth its result. */
    BATCH_BYTES_PER_PROCESSOR = 512 << 10,
    MAX_BATCH_ENTRIES = 1 << 18, /* Sorting one key's entries takes the square of their number. */
};

/* Byte offsets in scratch memory; see weft_cuda_collect_args. */
typedef struct batch_memory {
    int64_t entries, chosen, tickets, listed, order, counts, segment_of, segments, totals;
} batch_memory;

static void start(weft_instance *instance, weft_cuda_sparse_args *args,
                  const weft_nvrtc_sparse_job *job, weft_nvrtc_sparse_tiles tiles) {
    weft_nvrtc_start_sparse(instance, args, job, tiles);
    weft_instance_input(instance, &args->dout, WEFT_SPARSE_DOUT);
    weft_instance_input(instance, &args->lse, WEFT_SPARSE_IN_LSE);
    weft_instance_input(instance, &args->delta, WEFT_SPARSE_DELTA);
    weft_instance_input(instance, &args->slots_lse, WEFT_SPARSE_IN_SLOTS_LSE);
    weft_instance_input(instance, &args->dslots_lse, WEFT_SPARSE_DSLOTS_LSE);
}

/* Points the results at `rows` rows of `pitch` floats, each a dk and then perhaps a dv. */
static void point_at_rows(weft_instance *instance, weft_cuda_sparse_args *args, int slot,
                          int64_t offset, int64_t rows, int64_t pitch) {
    args->result_pitch = (int)pitch;
    for (int i = 0; i < 2; i++) {
        args->results[i] = (weft_cuda_gradient){.size = rows * pitch, .is_f32 = true};
        weft_instance_point(instance, &args->results[i].data, slot,
                            offset + 4 * (int64_t)i * args->key_width);
    }
}

static weft_status add_dq(weft_lowering *lowering, const weft_sparse *sparse) {
    weft_nvrtc_sparse_job job = {sparse, lowering->target, WEFT_CUDA_SPARSE_DQ, false};
    weft_nvrtc_sparse_tiles tiles = weft_nvrtc_choose_sparse(&job);
    weft_cuda_sparse_args args;
    weft_instance instance = WEFT_INSTANCE(NULL, args);
    start(&instance, &args, &job, tiles);
    weft_instance_output(&instance, &args.results[0].data, WEFT_SPARSE_DQ);
    return weft_instance_launch(&instance, lowering, tiles.blocks, 1, tiles.slices);
}

/* Every query sees the sinks, so all heads stream past them, as in dense attention. */
static weft_status add_dsinks(weft_lowering *lowering, const weft_sparse *sparse) {
    weft_nvrtc_sparse_job job = {sparse, lowering->target, WEFT_CUDA_SPARSE_DKEYS, true};
    weft_nvrtc_sparse_tiles tiles = weft_nvrtc_choose_sparse(&job);
    int64_t heads = weft_nvrtc_sparse_queries(sparse) * weft_sparse_group(sparse);
    int64_t rows = sparse->sinks * sparse->kv_heads;
    int splits = weft_nvrtc_sparse_splits(&job, tiles, heads / SPLIT_WORTH);
    int64_t parts =
        weft_nvrtc_take_floats(lowering, splits > 1 ? splits * rows * sparse->sink_width : 0);
    weft_cuda_sparse_args args;
    weft_instance instance = WEFT_INSTANCE(NULL, args);
    start(&instance, &args, &job, tiles);
    point_at_rows(&instance, &args,
                  splits > 1 ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT + WEFT_SPARSE_DSINKS,
                  splits > 1 ? parts : 0, rows, sparse->sink_width);
    WEFT_RETURN_IF(weft_instance_launch(&instance, lowering, tiles.blocks, splits, tiles.slices));
    return splits > 1 ? weft_nvrtc_add_parts(lowering, splits, parts, WEFT_SPARSE_DSINKS) : WEFT_OK;
}

static int64_t entry_width(const weft_sparse *sparse) {
    return sparse->key_width + (sparse->latent ? 0 : sparse->value_width);
}

static weft_status add_step(weft_lowering *lowering, const weft_sparse *sparse,
                            const batch_memory *memory, int step, int64_t entries) {
    int64_t width = entry_width(sparse), keys = weft_nvrtc_sparse_key_rows(sparse);
    int run = (sparse->key_width | width) % 4 == 0 ? 4 : 1;
    weft_cuda_collect_args args = {.step = step,
                                   .entry_count = (int)entries,
                                   .key_width = (int)sparse->key_width,
                                   .value_width = (int)(width - sparse->key_width)};
    weft_instance instance = WEFT_INSTANCE("sparse_collect", args);
    args.keys = weft_instance_size(&instance, keys, "the number of keys times heads");
    weft_instance_int(&instance, "run", run);
    weft_instance_output(&instance, &args.dk, WEFT_SPARSE_DK);
    weft_instance_output(&instance, &args.dv, WEFT_SPARSE_DV);
    weft_instance_point(&instance, &args.entries, WEFT_SLOT_SCRATCH, memory->entries);
    weft_instance_point(&instance, &args.chosen, WEFT_SLOT_SCRATCH, memory->chosen);
    weft_instance_point(&instance, &args.tickets, WEFT_SLOT_SCRATCH, memory->tickets);
    weft_instance_point(&instance, &args.listed, WEFT_SLOT_SCRATCH, memory->listed);
    weft_instance_point(&instance, &args.order, WEFT_SLOT_SCRATCH, memory->order);
    weft_instance_point(&instance, &args.counts, WEFT_SLOT_SCRATCH, memory->counts);
    weft_instance_point(&instance, &args.segment_of, WEFT_SLOT_SCRATCH, memory->segment_of);
    weft_instance_point(&instance, &args.segments, WEFT_SLOT_SCRATCH, memory->segments);
    weft_instance_point(&instance, &args.totals, WEFT_SLOT_SCRATCH, memory->totals);
    int64_t threads = step == WEFT_CUDA_COLLECT_CLEAR ? keys * width / run
                      : step == WEFT_CUDA_COLLECT_ADD ? weft_min(keys, entries) * width / run
                                                      : entries;
    return weft_instance_launch_threads(&instance, lowering, threads);
}

static weft_status add_batch(weft_lowering *lowering, const weft_nvrtc_sparse_job *job,
                             weft_nvrtc_sparse_tiles tiles, const batch_memory *memory,
                             int64_t first_block, int64_t blocks) {
    int64_t entries = blocks * tiles.rows;
    weft_cuda_sparse_args args;
    weft_instance instance = WEFT_INSTANCE(NULL, args);
    start(&instance, &args, job, tiles);
    args.first_block = first_block;
    point_at_rows(&instance, &args, WEFT_SLOT_SCRATCH, memory->entries, entries,
                  entry_width(job->sparse));
    weft_instance_point(&instance, &args.chosen, WEFT_SLOT_SCRATCH, memory->chosen);
    WEFT_RETURN_IF(weft_instance_launch(&instance, lowering, blocks, 1, tiles.slices));
    for (int step = WEFT_CUDA_COLLECT_COUNT; step <= WEFT_CUDA_COLLECT_ADD; step++)
        WEFT_RETURN_IF(add_step(lowering, job->sparse, memory, step, entries));
    return WEFT_OK;
}

/* A batch fills the card a few times over. It may grow to the size of q, to save launches. */
static int64_t blocks_per_batch(const weft_lowering *lowering, weft_nvrtc_sparse_tiles tiles,
                                int64_t width) {
    int64_t processors = lowering->target->processors;
    int64_t bytes = weft_max(processors * BATCH_BYTES_PER_PROCESSOR,
                             weft_type_bytes(&lowering->call->in[WEFT_SPARSE_Q]));
    int64_t blocks = weft_min(bytes / (4 * width), MAX_BATCH_ENTRIES) / tiles.rows;
    if (blocks > processors)
        blocks -= blocks % processors;
    return weft_min(weft_max(blocks, 1), tiles.blocks);
}

static batch_memory take_memory(weft_lowering *lowering, int64_t entries, int64_t width,
                                int64_t keys) {
    batch_memory memory;
    memory.entries = weft_nvrtc_take_floats(lowering, entries * width);
    memory.chosen = weft_nvrtc_take_floats(lowering, entries);
    memory.tickets = weft_nvrtc_take_floats(lowering, entries);
    memory.listed = weft_nvrtc_take_floats(lowering, entries);
    memory.order = weft_nvrtc_take_floats(lowering, entries);
    memory.segments = weft_nvrtc_take_floats(lowering, 3 * weft_min(entries, keys));
    memory.counts = weft_nvrtc_take_floats(lowering, keys);
    memory.segment_of = weft_nvrtc_take_floats(lowering, keys);
    memory.totals = weft_nvrtc_take_floats(lowering, 2);
    return memory;
}

static weft_status add_dkeys(weft_lowering *lowering, const weft_sparse *sparse) {
    weft_nvrtc_sparse_job job = {sparse, lowering->target, WEFT_CUDA_SPARSE_DKEYS, false};
    weft_nvrtc_sparse_tiles tiles = weft_nvrtc_choose_sparse(&job);
    int64_t width = entry_width(sparse), keys = weft_nvrtc_sparse_key_rows(sparse);
    if (width == 0 || keys == 0)
        return WEFT_OK;
    int64_t batch = blocks_per_batch(lowering, tiles, width);
    batch_memory memory = take_memory(lowering, batch * tiles.rows, width, keys);
    WEFT_RETURN_IF(add_step(lowering, sparse, &memory, WEFT_CUDA_COLLECT_CLEAR, 0));
    for (int64_t first = 0; first < tiles.blocks; first += batch)
        WEFT_RETURN_IF(add_batch(lowering, &job, tiles, &memory, first,
                                 weft_min(batch, tiles.blocks - first)));
    return WEFT_OK;
}

weft_status weft_nvrtc_lower_sparse_backward(weft_lowering *lowering) {
    weft_sparse sparse = weft_call_sparse(lowering->call);
    if (lowering->call->node->out[WEFT_SPARSE_DQ])
        WEFT_RETURN_IF(add_dq(lowering, &sparse));
    if (sparse.wants_dsinks && sparse.sinks * sparse.kv_heads * sparse.sink_width > 0)
        WEFT_RETURN_IF(add_dsinks(lowering, &sparse));

    /* The batches reuse the memory of the sinks' parts. */
    int64_t for_sinks = lowering->scratch_bytes;
    lowering->scratch_bytes = 0;
    if (sparse.wants_dk || sparse.wants_dv)
        WEFT_RETURN_IF(add_dkeys(lowering, &sparse));
    lowering->scratch_bytes = weft_max(lowering->scratch_bytes, for_sinks);
    return WEFT_OK;
}
