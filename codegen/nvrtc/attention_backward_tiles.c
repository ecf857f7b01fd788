#include "codegen/nvrtc/attention_backward_tiles.h"

enum {
    WARP_CHANNELS = 288, /* The most channels of 16 rows' gradients that a warp's registers hold. */
    ENOUGH_WARPS = 8, /* To a multiprocessor. At 255 registers each, they are also all that fit. */
};

/* As in FlashBackward. A warp has `down` times 16 rows. */
typedef struct flash_shape {
    int rows, columns, down, team, stages;
} flash_shape;

typedef struct flash_job {
    const weft_attention *attention;
    const weft_target *target;
    weft_nvrtc_goal goal;
    weft_dtype dtype;
} flash_job;

static int warps_of(flash_shape shape) {
    return shape.rows / 16 / shape.down * shape.team;
}

static int dynamic_bytes(const flash_job *job, flash_shape shape) {
    const weft_attention *attention = job->attention;
    int scores = weft_nvrtc_pitch_of(job->dtype, attention->key_width);
    int query = scores + weft_nvrtc_pitch_of(job->dtype, attention->value_width);
    int key = attention->latent ? scores : query;
    int streamed = shape.stages * shape.columns;
    int swapped = shape.team > 1 ? 2 * shape.rows * shape.columns : 0;
    return job->goal == WEFT_NVRTC_DQ ? shape.rows * query + streamed * key + swapped
                                      : shape.rows * key + streamed * query + 2 * swapped;
}

/* BackwardBlock::Shared, with the driver's 1 KiB. */
static int table_bytes(const flash_job *job, flash_shape shape) {
    int query = 22 + weft_nvrtc_hook_row_bytes(job->attention), key = 4;
    int kept = job->attention->dropout > 0 ? shape.rows * shape.columns / 2 : 0;
    return 1536 + kept + 4 * shape.rows +
           (job->goal == WEFT_NVRTC_DQ ? shape.rows * query + 3 * shape.columns * key
                                       : shape.rows * key + 3 * shape.columns * query);
}

static int resident_blocks(const flash_job *job, flash_shape shape) {
    int room = job->target->shared_bytes / (dynamic_bytes(job, shape) + table_bytes(job, shape));
    return (int)weft_min(room, ENOUGH_WARPS / warps_of(shape));
}

/* The channels of the gradients that one warp holds. */
static int64_t channels_held(const flash_job *job, int team) {
    const weft_attention *attention = job->attention;
    bool has_dv = job->goal == WEFT_NVRTC_DK_AND_DV && !attention->latent;
    int64_t pieces = weft_ceil_div(attention->key_width / 16, team) +
                     (has_dv ? weft_ceil_div(attention->value_width / 16, team) : 0);
    return job->goal == WEFT_NVRTC_DBIAS ? 0 : 16 * pieces;
}

static flash_shape choose_shape(const flash_job *job) {
    bool hooked = weft_nvrtc_hook_row_bytes(job->attention) > 0;
    int team = 1;
    while (channels_held(job, team) > WARP_CHANNELS)
        team *= 2;
    int64_t channels = channels_held(job, team);

    /* A warp with 32 rows uses each fragment of the columns twice, if its sums fit the registers.
     * Two blocks to a multiprocessor let one's exponentials overlap the other's products. */
    flash_shape shape = {.rows = 128, .columns = 32, .down = 2, .team = team, .stages = 2};
    if (!hooked && channels <= 128 && resident_blocks(job, shape) == 2)
        return shape;

    /* Hooks that work on every score need many registers, and so leave room for fewer columns. */
    shape.down = 1;
    shape.rows = 16 * ENOUGH_WARPS / team;
    shape.columns = team > 1 || (!hooked && channels <= 256) ? 64 : 32;

    /* Until the tiles fit, give up columns, then warps, and then the second stage. */
    if (!resident_blocks(job, shape))
        shape.columns = 32;
    flash_shape narrow = shape;
    narrow.columns = 16;
    if (!resident_blocks(job, shape) && team == 1 && resident_blocks(job, narrow))
        return narrow;
    if (!resident_blocks(job, shape) && shape.rows > 64)
        shape.rows = 64;
    if (!resident_blocks(job, shape))
        shape.stages = 1;
    while (!resident_blocks(job, shape) && shape.rows > 32)
        shape.rows /= 2;
    if (!resident_blocks(job, shape))
        shape.columns = 16;
    if (!resident_blocks(job, shape))
        shape.rows = 16;
    return shape;
}

static weft_nvrtc_backward_tiles choose_flash(weft_instance *instance, const flash_job *job) {
    flash_shape shape = choose_shape(job);
    instance->kernel = "flash_backward";
    instance->threads = 32 * warps_of(shape);
    instance->resident = resident_blocks(job, shape);
    instance->shared_bytes = dynamic_bytes(job, shape);
    weft_instance_int(instance, "key_width", job->attention->key_width);
    weft_instance_int(instance, "value_width", job->attention->value_width);
    weft_instance_int(instance, "team", shape.team);
    weft_instance_int(instance, "stages", shape.stages);
    return (weft_nvrtc_backward_tiles){shape.rows, shape.columns, 1, instance->resident};
}

static weft_nvrtc_backward_tiles
choose_plain(weft_instance *instance, const weft_attention *attention, weft_nvrtc_goal goal) {
    int64_t channels = goal == WEFT_NVRTC_DBIAS ? 0
                       : goal == WEFT_NVRTC_DQ
                           ? attention->key_width
                           : weft_max(attention->key_width, attention->value_width);
    weft_nvrtc_backward_tiles tiles = {.rows = 64, .columns = 64, .resident = 1};
    tiles.slices = weft_nvrtc_plain_slices(channels);
    weft_nvrtc_plain_tiles(instance, tiles.rows, tiles.columns, channels,
                           attention->key_width | attention->value_width);
    instance->kernel = "plain_backward";
    return tiles;
}

static weft_stream_tiles stream_tiles(const weft_attention *attention,
                                      const weft_nvrtc_operands *operands,
                                      const weft_target *target, weft_nvrtc_goal goal) {
    weft_stream_job job = weft_nvrtc_attention_stream(attention, operands, goal != WEFT_NVRTC_DQ);
    return goal == WEFT_NVRTC_DBIAS ? (weft_stream_tiles){0}
                                    : weft_nvrtc_choose_stream(&job, target);
}

bool weft_nvrtc_backward_takes(const weft_attention *attention, const weft_nvrtc_operands *operands,
                               const weft_target *target, weft_nvrtc_goal goal) {
    if (stream_tiles(attention, operands, target, goal).rows)
        return true;
    /* Latent dk and dv share a sum, which codes with different scales cannot. */
    if (!weft_nvrtc_flash_takes_fp8(attention, target) ||
        (attention->latent && goal == WEFT_NVRTC_DK_AND_DV))
        return false;
    flash_shape shape = choose_shape(&(flash_job){attention, target, goal, operands->q.type.dtype});
    return shape.team == 1 && shape.columns >= 32;
}

weft_nvrtc_backward_tiles weft_nvrtc_choose_backward(weft_instance *instance,
                                                     const weft_attention *attention,
                                                     const weft_nvrtc_operands *operands,
                                                     const weft_target *target,
                                                     weft_nvrtc_goal goal) {
    static const char *const goals[] = {"QueryGoal", "KeyGoal", "BiasGoal"};
    bool flash = weft_nvrtc_suits_tensor_cores(attention, target);
    weft_text_printf(&instance->config, "    template <class C> using Goal = %s<C>;\n",
                     goals[goal]);
    weft_instance_int(instance, "latent",
                      attention->latent && (flash || goal == WEFT_NVRTC_DK_AND_DV));

    weft_stream_tiles stream = stream_tiles(attention, operands, target, goal);
    if (stream.rows) {
        weft_stream_job job =
            weft_nvrtc_attention_stream(attention, operands, goal != WEFT_NVRTC_DQ);
        weft_instance_stream(instance, "hopper_backward", &job, stream);
        weft_nvrtc_map_columns(instance, attention, operands, &job, stream.columns);
        return (weft_nvrtc_backward_tiles){stream.rows, stream.columns, .slices = 1, .resident = 1};
    }
    weft_nvrtc_backward_tiles tiles =
        flash
            ? choose_flash(instance, &(flash_job){attention, target, goal, operands->q.type.dtype})
            : choose_plain(instance, attention, goal);
    weft_instance_int(instance, "tile_rows", tiles.rows);
    weft_instance_int(instance, "tile_columns", tiles.columns);
    return tiles;
}
