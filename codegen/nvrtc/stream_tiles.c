#include "codegen/nvrtc/stream_tiles.h"

enum {
    CONSUMER_ROWS = 64,
    /* The registers that a consumer can spare for sums, scores and weights. */
    MOST_REGISTERS = 192,
    HOOK_REGISTERS = 48,
    BUSY_REGISTERS = 16,
};

static int element_bytes(const weft_stream_job *job) {
    return (int)weft_dtype_size(job->dtype);
}

/* StreamLayout::swizzle, in channels. */
static int panel_width(const weft_stream_job *job) {
    return weft_nvrtc_run(job->key_width | job->value_width, 128 / element_bytes(job));
}

static bool is_team(weft_stream_tiles tiles) {
    return tiles.rows == CONSUMER_ROWS;
}

/* The channels of the results that the busier consumer holds, or -1 if a team cannot share them. */
static int64_t channels_held(const weft_stream_job *job, weft_stream_tiles tiles) {
    if (job->keeps_keys && !job->latent)
        return is_team(tiles) ? weft_max(job->key_width, job->value_width)
                              : job->key_width + job->value_width;
    int64_t all = job->has_dout ? job->key_width : job->value_width;
    int64_t panels = all / panel_width(job);
    return !is_team(tiles) ? all : panels < 2 ? -1 : weft_ceil_div(panels, 2) * panel_width(job);
}

static int64_t registers(const weft_stream_job *job, weft_stream_tiles tiles) {
    int for_tile = job->has_dout ? tiles.columns : tiles.columns * 3 / 4;
    /* Each query among the columns has its statistics; those of the first 64 are allowed for. */
    if (job->keeps_keys)
        for_tile += (int)weft_max(tiles.columns - 64, 0) / 4;
    return channels_held(job, tiles) / 2 + for_tile +
           (job->hook_row_bytes ? HOOK_REGISTERS : job->rounds * BUSY_REGISTERS);
}

/* StreamLayout::Memory, with one message and the fewest stages that are worth having. */
static int64_t least_bytes(const weft_stream_job *job, weft_stream_tiles tiles) {
    enum { RING = 3, FIXED_BYTES = 640 };
    bool is_fp8 = element_bytes(job) == 1;
    bool rows_have_values = job->has_dout && !(job->keeps_keys && job->latent);
    int stages = (job->keeps_keys || !job->latent ? 3 : 2) + is_fp8;
    int64_t channels =
        tiles.rows * (job->key_width + rows_have_values * job->value_width) +
        weft_max(job->key_width, job->value_width) * tiles.columns * stages * (1 + is_fp8);
    int64_t handover =
        (int64_t)is_team(tiles) * CONSUMER_ROWS * tiles.columns * (job->has_dout ? 4 : 2);

    int query = 20 + job->hook_row_bytes, key = 4;
    int dropout = job->hook_row_bytes && job->has_dout ? RING * tiles.rows * tiles.columns / 4 : 0;
    int tables = job->keeps_keys ? tiles.rows * key + RING * tiles.columns * query
                                 : tiles.rows * query + RING * tiles.columns * key;
    return channels * element_bytes(job) + handover + tables + dropout + 4 * (int64_t)tiles.rows +
           FIXED_BYTES;
}

static bool fits(const weft_stream_job *job, weft_stream_tiles tiles) {
    /* Turned tiles narrower than 64 bytes would have bank conflicts. */
    return tiles.columns * element_bytes(job) >= 64 && channels_held(job, tiles) > 0 &&
           (!job->most_rows || tiles.rows <= job->most_rows) &&
           (!job->most_columns || tiles.columns <= job->most_columns) &&
           registers(job, tiles) <= MOST_REGISTERS &&
           least_bytes(job, tiles) <= WEFT_CUDA_HOPPER_BYTES;
}

static bool suits(const weft_stream_job *job) {
    bool is_fp8 = element_bytes(job) == 1;
    return job->dtype != WEFT_F32 && weft_min(job->key_width, job->value_width) > 0 &&
           weft_max(job->key_width, job->value_width) <= 576 &&
           panel_width(job) * element_bytes(job) >= 32 &&
           !(is_fp8 && job->keeps_keys && job->latent);
}

weft_stream_tiles weft_nvrtc_choose_stream(const weft_stream_job *job, const weft_target *target) {
    /* With fewer than 64 columns, a product waits for shared memory. */
    static const weft_stream_tiles shapes[] = {
        {128, 128}, {128, 64}, {64, 64}, {128, 32}, {64, 32}};
    weft_stream_tiles chosen = {0};
    if (!weft_nvrtc_has_wgmma(target) || !suits(job))
        return chosen;
    int wanted = target->candidate == WEFT_OTHER_TILES ? 2 : 1;
    for (size_t i = 0; i < WEFT_COUNT(shapes) && wanted > 0; i++) {
        if (fits(job, shapes[i])) {
            chosen = shapes[i];
            wanted--;
        }
    }
    return chosen;
}

void weft_instance_stream(weft_instance *instance, const char *kernel, const weft_stream_job *job,
                          weft_stream_tiles tiles) {
    weft_instance_persist(instance, kernel);
    weft_instance_int(instance, "key_width", job->key_width);
    weft_instance_int(instance, "value_width", job->value_width);
    weft_instance_int(instance, "tile_rows", tiles.rows);
    weft_instance_int(instance, "tile_columns", tiles.columns);
    weft_instance_int(instance, "team", 1 + is_team(tiles));
}

void weft_instance_map_tokens(weft_instance *instance, int index, const weft_stream_job *job,
                              int tile_columns, weft_token_matrix matrix) {
    if (matrix.rows == 0 || matrix.token_rows == 0 || tile_columns % matrix.heads != 0)
        return;
    uint64_t pitch = (uint64_t)(matrix.width * element_bytes(job));
    uint64_t token_rows = (uint64_t)matrix.token_rows;
    instance->head.token_rows = (unsigned)token_rows;
    weft_instance_map(
        instance, index, matrix.slot, matrix.offset,
        &(weft_cuda_tensor_map){
            .dims = {(uint64_t)matrix.width, token_rows, (uint64_t)matrix.rows / token_rows, 1},
            .byte_strides = {pitch, pitch * token_rows, pitch * (uint64_t)matrix.rows},
            .box = {(unsigned)panel_width(job), (unsigned)matrix.heads,
                    (unsigned)(tile_columns / matrix.heads), 1},
            .element_bytes = element_bytes(job)});
}
