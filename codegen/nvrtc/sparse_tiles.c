#include "codegen/nvrtc/sparse_tiles.h"

#include "codegen/nvrtc/lower_tokens.h"

#include <assert.h>

static_assert(WEFT_CUDA_INDEX_FAULT == WEFT_INDEX_FAULT, "the operator explains a kernel's fault");

enum {
    WARP_CHANNELS = 288, /* The most channels of 16 rows' results that a warp's registers hold. */
    ENOUGH_WARPS = 8, /* To a multiprocessor. At 255 registers each, they are also all that fit. */
    DRIVER_BYTES = 1024, /* Of shared memory for each block. The target's limit leaves out one. */
    MAX_SPLITS = 128,
};

typedef weft_nvrtc_sparse_job job;
typedef weft_nvrtc_sparse_tiles tiles;

static bool keeps_keys(const job *work) {
    return work->goal >= WEFT_CUDA_SPARSE_DKEYS;
}

static bool is_backward(const job *work) {
    return work->goal == WEFT_CUDA_SPARSE_DQ || work->goal == WEFT_CUDA_SPARSE_DKEYS;
}

/* Whether the tiles of keys need no room for values. */
static bool is_latent(const job *work) {
    const weft_sparse *sparse = work->sparse;
    return sparse->value_width == 0 || (work->keeps_sinks ? sparse->latent_sinks : sparse->latent);
}

static bool mixes_forms(const job *work) {
    const weft_sparse *sparse = work->sparse;
    return !keeps_keys(work) && sparse->has_sinks && sparse->latent_sinks != sparse->latent;
}

/* See OperandTiles. */
static bool folds_sinks(const job *work) {
    return mixes_forms(work) && is_latent(work);
}

static bool suits_tensor_cores(const weft_sparse *sparse, const weft_target *target) {
    bool only_scores = sparse->value_width == 0 && !sparse->has_sinks;
    return weft_nvrtc_flash_takes(target, sparse->dtype, sparse->key_width,
                                  only_scores ? sparse->key_width : sparse->value_width);
}

/* The channels of a row's results, if each part is rounded up to `step`. */
static int64_t result_channels(const job *work, int step) {
    int64_t keys = weft_round_up(work->sparse->key_width, step);
    int64_t values = weft_round_up(work->sparse->value_width, step);
    if (work->goal == WEFT_CUDA_SPARSE_DKEYS)
        return is_latent(work) ? keys : keys + values;
    return work->goal == WEFT_CUDA_SPARSE_DQ ? keys : values;
}

static int warps_of(tiles shape) {
    return shape.rows / 16 * shape.team;
}

static int flash_bytes(const job *work, tiles shape) {
    const weft_sparse *sparse = work->sparse;
    int scores = weft_nvrtc_tile_pitch(sparse->key_width);
    int values = weft_nvrtc_tile_pitch(sparse->value_width);
    int query = scores + (is_backward(work) ? values : 0);
    int key = scores + (is_latent(work) ? 0 : values);
    int streamed = shape.stages * shape.columns;
    int swapped = shape.team > 1 ? 2 * shape.rows * shape.columns : 0;
    return keeps_keys(work) ? shape.rows * key + streamed * query + 2 * swapped
                            : shape.rows * query + streamed * key + swapped;
}

/* SparseBlock::Shared, and what a team swaps of the forward pass's softmax. */
static int table_bytes(const job *work, tiles shape) {
    int heads = keeps_keys(work) ? 3 * shape.columns : is_backward(work) ? shape.rows : 1;
    int softmax = work->goal == WEFT_CUDA_SPARSE_OUT ? 8 * shape.team * shape.rows : 0;
    return 256 + 16 * heads + 4 * shape.rows + 12 * shape.columns + softmax;
}

static int flash_resident(const job *work, tiles shape) {
    int bytes = flash_bytes(work, shape) + table_bytes(work, shape);
    int room = (work->target->shared_bytes + DRIVER_BYTES) / (bytes + DRIVER_BYTES);
    return (int)weft_min(room, ENOUGH_WARPS / warps_of(shape));
}

/* The least of 16, 32, 64... that holds a group of heads, up to `most`. */
static int tile_of_heads(const job *work, int most) {
    int heads = 16;
    while (heads < weft_sparse_group(work->sparse) && heads < most)
        heads *= 2;
    return heads;
}

static tiles choose_flash(const job *work) {
    tiles shape = {.team = 1, .stages = 2, .slices = 1};
    while (result_channels(work, 16 * shape.team) > (int64_t)WARP_CHANNELS * shape.team)
        shape.team *= 2;
    int most_rows = 16 * ENOUGH_WARPS / shape.team;
    if (keeps_keys(work)) {
        shape.rows = (int)weft_min(most_rows, 64);
        shape.columns = tile_of_heads(work, 32);
        if (weft_sparse_group(work->sparse) <= shape.columns)
            shape.stages = 1;
    } else {
        /* Small blocks keep as many loads in flight by being several to a multiprocessor. */
        shape.rows = tile_of_heads(work, (int)weft_min(most_rows, 64));
        bool has_registers = shape.team > 1 || !is_backward(work);
        shape.columns = shape.rows == 64 && has_registers ? 64 : 32;
    }

    /* Until the tiles fit, give up columns, the second stage, and then warps. A forward team needs
     * a piece of the columns for each member. */
    if (!flash_resident(work, shape))
        shape.columns = (int)weft_min(shape.columns, 32);
    if (!flash_resident(work, shape))
        shape.stages = 1;
    while (!flash_resident(work, shape) && shape.rows > 16)
        shape.rows /= 2;
    if (!flash_resident(work, shape))
        shape.columns = 16;
    shape.resident = flash_resident(work, shape);
    return shape;
}

static int64_t plain_channels(const job *work) {
    const weft_sparse *sparse = work->sparse;
    return work->goal == WEFT_CUDA_SPARSE_DKEYS ? weft_max(sparse->key_width, sparse->value_width)
                                                : result_channels(work, 1);
}

static tiles choose_plain(const job *work) {
    int heads = weft_sparse_group(work->sparse) <= 32 ? 16 : 64;
    return (tiles){.rows = keeps_keys(work) ? 64 : heads,
                   .columns = keeps_keys(work) ? heads : 64,
                   .slices = weft_nvrtc_plain_slices(plain_channels(work)),
                   .resident = 2};
}

static weft_stream_job stream_job(const job *work) {
    const weft_sparse *sparse = work->sparse;
    int heads = tile_of_heads(work, 128);
    return (weft_stream_job){.dtype = sparse->dtype,
                             .key_width = sparse->key_width,
                             .value_width = sparse->value_width,
                             .has_dout = is_backward(work),
                             .keeps_keys = keeps_keys(work),
                             .latent = is_latent(work),
                             .most_rows = keeps_keys(work) ? 0 : heads,
                             .most_columns = keeps_keys(work) ? heads : 0};
}

/* `wgmma` has 64 rows, so it is for large groups of heads. */
static tiles choose_tiles(const job *work) {
    const weft_sparse *sparse = work->sparse;
    weft_stream_job wanted = stream_job(work);
    weft_stream_tiles stream = weft_nvrtc_choose_stream(&wanted, work->target);
    if (stream.rows && work->goal != WEFT_CUDA_SPARSE_TARGETS)
        return (tiles){stream.rows, stream.columns, .stream = stream, .slices = 1, .resident = 1};
    bool flash =
        suits_tensor_cores(sparse, work->target) && (sparse->value_width > 0 || !is_backward(work));
    return flash ? choose_flash(work) : choose_plain(work);
}

tiles weft_nvrtc_choose_sparse(const job *work) {
    const weft_sparse *sparse = work->sparse;
    tiles shape = choose_tiles(work);
    int64_t rows = work->keeps_sinks  ? sparse->sinks
                   : keeps_keys(work) ? sparse->slots
                                      : weft_sparse_group(sparse);
    shape.row_tiles = (int)weft_ceil_div(weft_min(rows, INT32_MAX), shape.rows);
    shape.blocks = shape.row_tiles * (work->keeps_sinks ? 1 : weft_nvrtc_sparse_queries(sparse)) *
                   (work->goal == WEFT_CUDA_SPARSE_TARGETS ? 1 : sparse->kv_heads);
    return shape;
}

static void configure(weft_instance *instance, const job *work, tiles shape) {
    const weft_sparse *sparse = work->sparse;
    bool flash = shape.team > 0, plain = !flash && !shape.stream.rows;
    weft_instance_type(instance, "T", sparse->dtype);
    weft_instance_type(instance, "Out", sparse->dtype);
    weft_instance_int(instance, "goal", work->goal);
    weft_instance_int(instance, "tile_sinks", shape.columns / (flash && folds_sinks(work) ? 2 : 1));
    weft_instance_int(instance, "mixes_forms", !plain && mixes_forms(work));
    weft_instance_int(instance, "latent",
                      is_latent(work) && (!plain || work->goal == WEFT_CUDA_SPARSE_DKEYS));
    /* It costs the plain kernels too little to be worth a compile. */
    weft_instance_int(instance, "has_slots_lse",
                      plain || sparse->has_dslots_lse || sparse->wants_slots_lse);
    if (shape.stream.rows) {
        weft_stream_job wanted = stream_job(work);
        weft_instance_stream(instance, "hopper_sparse", &wanted, shape.stream);
        weft_instance_int(instance, "mapped", false);
        return;
    }
    instance->kernel = flash ? "flash_sparse" : "plain_sparse";
    weft_instance_int(instance, "tile_rows", shape.rows);
    weft_instance_int(instance, "tile_columns", shape.columns);
    if (!flash) {
        weft_nvrtc_plain_tiles(instance, shape.rows, shape.columns, plain_channels(work),
                               sparse->key_width | sparse->value_width);
        return;
    }
    instance->threads = 32 * warps_of(shape);
    instance->resident = shape.resident;
    instance->shared_bytes = flash_bytes(work, shape);
    weft_instance_int(instance, "key_width", sparse->key_width);
    weft_instance_int(instance, "value_width", sparse->value_width);
    weft_instance_int(instance, "team", shape.team);
    weft_instance_int(instance, "stages", shape.stages);
}

/* `port` is that of the keys, and the next that of the values. */
static void point_at_keys(weft_instance *instance, weft_cuda_sparse_keys *keys,
                          const weft_sparse *sparse, int port, bool latent) {
    keys->value_pitch = (int)(latent ? sparse->key_width : sparse->value_width);
    weft_instance_input(instance, &keys->k, port);
    weft_instance_input(instance, &keys->v, latent ? port : port + 1);
}

void weft_nvrtc_start_sparse(weft_instance *instance, weft_cuda_sparse_args *args, const job *work,
                             tiles shape) {
    const weft_sparse *sparse = work->sparse;
    int64_t queries = weft_nvrtc_sparse_queries(sparse);
    *args = (weft_cuda_sparse_args){
        .slots = {.count = weft_instance_size(instance, sparse->slots, "the number of slots"),
                  .scale = (float)sparse->scale},
        .sinks = {.count = (int)sparse->sinks, .scale = (float)sparse->sink_scale},
        .part_rows = weft_instance_size(instance, queries * weft_max(sparse->heads, 1),
                                        "the number of queries times heads"),
        .kv_heads = (int)weft_max(sparse->kv_heads, 1),
        .group = (int)weft_sparse_group(sparse),
        .key_width = weft_instance_size(instance, 2 * sparse->key_width, "twice the width") / 2,
        .value_width = weft_instance_size(instance, 2 * sparse->value_width, "twice the width") / 2,
        .row_tiles = shape.row_tiles,
        .causal = sparse->causal,
        .keeps_sinks = work->keeps_sinks,
    };
    (void)weft_instance_size(instance, weft_nvrtc_sparse_key_rows(sparse),
                             "the number of keys times heads");
    (void)weft_instance_size(instance, sparse->sinks * args->kv_heads,
                             "the number of sinks times heads");
    configure(instance, work, shape);
    weft_instance_tokens(instance, &args->tokens, &sparse->tokens);
    weft_instance_input(instance, &args->q, WEFT_SPARSE_Q);
    if (!weft_tokens_are_dealt_out(&sparse->tokens)) /* Else the caller packs them first. */
        weft_instance_input(instance, &args->indices, WEFT_SPARSE_INDICES);
    point_at_keys(instance, &args->slots, sparse, WEFT_SPARSE_K,
                  sparse->latent || sparse->value_width == 0);
    if (sparse->has_sinks)
        point_at_keys(instance, &args->sinks, sparse, WEFT_SPARSE_SINK_K, sparse->latent_sinks);
}

int weft_nvrtc_sparse_splits(const job *work, tiles shape, int64_t worthwhile) {
    int64_t room = (int64_t)work->target->processors * shape.resident /
                   weft_max(shape.blocks * shape.slices, 1);
    return (int)weft_max(weft_min(weft_min(room, worthwhile), MAX_SPLITS), 1);
}
