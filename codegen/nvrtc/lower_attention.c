/* Chooses the kernel, the tiles and the splits of attention. */
#include "codegen/nvrtc/attention_hooks.h"
#include "codegen/nvrtc/lower_tokens.h"
#include "codegen/nvrtc/rules.h"
#include "graph/ops/attention.h"

#include <math.h>

enum {
    FEW_ROWS = 16,      /* Up to this many queries times heads per KV head make a decode step. */
    TABLE_BYTES = 5120, /* A block's static shared memory, with the driver's 1 KiB, before hooks. */
    MAX_SPLITS = 128,
};

typedef struct tiling {
    int rows, keys, stages;
    weft_dtype dtype; /* Of the operands in shared memory. */
    int value_slices; /* Blocks that share a row's values between them. */
    int resident;     /* Blocks that one multiprocessor runs at once. */
} tiling;

/* A warp's registers hold 256 channels of the results, so wider values are cut into equal slices.
 */
static int slice_width(const weft_attention *attention) {
    int64_t slices = weft_ceil_div(attention->value_width, 256);
    return (int)weft_round_up(weft_ceil_div(attention->value_width, slices), 16);
}

static int flash_bytes(const weft_attention *attention, tiling shape) {
    int key_pitch = weft_nvrtc_pitch_of(shape.dtype, attention->key_width);
    int value_pitch = weft_nvrtc_pitch_of(shape.dtype, slice_width(attention));
    int inputs = shape.rows * key_pitch + shape.stages * shape.keys * (key_pitch + value_pitch);
    int results = shape.rows * weft_nvrtc_tile_pitch(slice_width(attention));
    return inputs > results ? inputs : results;
}

static int table_bytes(const weft_attention *attention, tiling shape) {
    return TABLE_BYTES + shape.rows * weft_nvrtc_hook_row_bytes(attention);
}

static int flash_resident(const weft_attention *attention, const weft_target *target,
                          tiling shape) {
    return target->shared_bytes / (flash_bytes(attention, shape) + table_bytes(attention, shape));
}

static tiling choose_flash(weft_instance *instance, const weft_attention *attention,
                           weft_dtype dtype, const weft_target *target, bool decode) {
    tiling shape = {.rows = FEW_ROWS, .keys = 32, .stages = 2, .dtype = dtype};
    int width = slice_width(attention);
    shape.value_slices = (int)weft_ceil_div(attention->value_width, width);
    if (decode) {
        /* Single warps: several to a multiprocessor keep enough loads in flight. */
        instance->threads = 32;
        if (!flash_resident(attention, target, shape))
            shape.stages = 1;
        shape.resident = (int)weft_min(flash_resident(attention, target, shape), 8);
    } else {
        /* A warp with 32 rows uses each fragment of K and V twice, if its sums fit the registers.
         * Two blocks to a multiprocessor let one's softmax overlap the other's products. */
        instance->threads = 128;
        shape.rows = width <= 128 ? 128 : 64;
        /* At this width the registers are full, and a mask or padded keys need a few more. */
        bool crowded = attention->has_key_mask || attention->key_width % 64 != 0;
        shape.keys = crowded && width == 128 ? 32 : 64;
        /* Hooks that work on every score need many more. */
        if (weft_nvrtc_hook_row_bytes(attention) > 0) {
            shape.rows = width <= 64 ? 128 : 64;
            shape.keys = width <= 64 || width > 192 ? 32 : 64;
        }
        if (flash_resident(attention, target, shape) < 2)
            shape.stages = 1;
        if (flash_resident(attention, target, shape) < 2)
            shape.keys = 32;
        if (flash_resident(attention, target, shape) < 2)
            shape.rows = 64;
        if (attention->key_width > 256 && flash_resident(attention, target, shape) < 2) {
            /* One block has the multiprocessor to itself, with as many warps as fit. */
            shape.rows = 128;
            while (!flash_resident(attention, target, shape))
                shape.rows /= 2;
            instance->threads = 2 * shape.rows;
        }
        shape.resident = (int)weft_min(flash_resident(attention, target, shape), 2);
    }
    instance->kernel = "flash_attention";
    /* Otherwise ptxas may spill to make room for blocks that the shared memory cannot hold. */
    instance->resident = shape.resident;
    instance->shared_bytes = flash_bytes(attention, shape);
    weft_instance_int(instance, "key_width", attention->key_width);
    weft_instance_int(instance, "value_width", attention->value_width);
    weft_instance_int(instance, "value_pitch",
                      attention->latent ? attention->key_width : attention->value_width);
    weft_instance_int(instance, "tile_width", width);
    weft_instance_int(instance, "stages", shape.stages);
    return shape;
}

static tiling choose_plain(weft_instance *instance, const weft_attention *attention, bool decode) {
    tiling shape = {.rows = decode ? FEW_ROWS : 64, .keys = 64, .resident = 2};
    shape.value_slices = weft_nvrtc_plain_slices(attention->value_width);
    weft_nvrtc_plain_tiles(instance, shape.rows, shape.keys, attention->value_width,
                           attention->key_width | attention->value_width);
    instance->kernel = "plain_attention";
    return shape;
}

/* Splits the keys until the card is full, as long as each split is worth its partial result. */
static int count_splits(const weft_cuda_attention_args *args, const weft_attention *attention,
                        const weft_target *target, tiling shape, bool decode) {
    int64_t blocks = (int64_t)args->row_tiles * args->kv_streams * shape.value_slices;
    int64_t room = (int64_t)target->processors * shape.resident / weft_max(blocks, 1);
    int64_t keys = attention->paged ? args->keys.tokens : attention->keys;
    if (!attention->shared_kv)
        keys = weft_nvrtc_per_sequence(attention, keys);
    if (args->left >= 0 && args->right >= 0)
        keys = weft_min(keys, (int64_t)args->left + args->right + shape.rows);
    int64_t worthwhile = keys / (decode ? 64 : 512);
    return (int)weft_max(weft_min(weft_min(room, worthwhile), MAX_SPLITS), 1);
}

static void add_keys(weft_instance *instance, weft_cuda_attention_args *args,
                     const weft_attention *attention) {
    if (attention->paged) {
        const weft_paging *paging = &attention->paging;
        weft_instance_pages(instance, &args->pages, paging, WEFT_PAGED_TABLE, WEFT_PAGED_POSITIONS);
        (void)weft_instance_size(instance, paging->pages * attention->kv_heads * paging->slot_count,
                                 "the number of rows in the cache");
        args->keys.tokens = (int)(paging->table_width * paging->slot_count);
        weft_text_printf(&instance->config, "    using Keys = PagedKeys<%d, %d>;\n",
                         args->pages.page_size, (int)weft_max(paging->slot_count, 1));
        return;
    }
    weft_text_printf(&instance->config, "    using Keys = %s;\n",
                     attention->has_key_mask ? "MaskedKeys" : "DenseKeys");
}

static weft_status add_max_logit(weft_lowering *lowering, int64_t offset, int64_t rows,
                                 int64_t heads) {
    weft_cuda_column_max_args args = {.rows = rows};
    weft_instance instance = WEFT_INSTANCE("column_max", args);
    weft_instance_point(&instance, &args.x, WEFT_SLOT_SCRATCH, offset);
    weft_instance_output(&instance, &args.y, WEFT_ATTENTION_MAX_LOGIT);
    return weft_instance_launch(&instance, lowering, heads, 1, 1);
}

static weft_stream_tiles stream_tiles(const weft_attention *attention,
                                      const weft_nvrtc_operands *operands,
                                      const weft_target *target, bool decode) {
    weft_stream_job job = weft_nvrtc_attention_stream(attention, operands, false);
    return decode ? (weft_stream_tiles){0} : weft_nvrtc_choose_stream(&job, target);
}

static tiling choose_kernel(weft_instance *instance, const weft_attention *attention,
                            const weft_nvrtc_operands *operands, const weft_target *target,
                            bool decode) {
    weft_stream_tiles tiles = stream_tiles(attention, operands, target, decode);
    tiling shape = {tiles.rows, tiles.columns, .value_slices = 1, .resident = 1};
    if (tiles.rows) {
        weft_stream_job job = weft_nvrtc_attention_stream(attention, operands, false);
        weft_instance_stream(instance, "hopper_attention", &job, tiles);
        weft_instance_int(instance, "latent", attention->latent);
        weft_nvrtc_map_columns(instance, attention, operands, &job, tiles.columns);
    } else {
        shape = weft_nvrtc_suits_tensor_cores(attention, target)
                    ? choose_flash(instance, attention, operands->q.type.dtype, target, decode)
                    : choose_plain(instance, attention, decode);
        weft_instance_int(instance, "tile_rows", shape.rows);
    }
    weft_instance_int(instance, "tile_keys", shape.keys);
    return shape;
}

weft_status weft_nvrtc_lower_attention(weft_lowering *lowering) {
    weft_attention attention = weft_call_attention(lowering->call);
    int64_t group_rows = attention.queries * weft_attention_group(&attention);
    bool decode = weft_nvrtc_per_sequence(&attention, group_rows) <= FEW_ROWS;
    weft_nvrtc_operands operands = weft_nvrtc_given_operands(lowering->call, &attention);
    if (!stream_tiles(&attention, &operands, lowering->target, decode).rows &&
        !weft_nvrtc_flash_takes_fp8(&attention, lowering->target))
        WEFT_RETURN_IF(weft_nvrtc_widen_operands(lowering, &operands));
    weft_cuda_attention_args args;
    weft_instance instance = WEFT_INSTANCE(NULL, args);
    weft_nvrtc_attention_operands(&instance, &args, &attention, &operands);
    tiling shape = choose_kernel(&instance, &attention, &operands, lowering->target, decode);
    args.part_rows = attention.batch * attention.queries * attention.heads;
    args.row_tiles =
        weft_instance_size(&instance, weft_nvrtc_count_tiles(&attention, false, shape.rows),
                           "the number of query tiles");
    add_keys(&instance, &args, &attention);
    weft_nvrtc_hook_weights(&instance, &args, &attention,
                            weft_nvrtc_suits_tensor_cores(&attention, lowering->target));
    args.fixed_sink = attention.softmax == WEFT_OFF_BY_ONE ? 0 : -INFINITY;
    if (attention.softmax == WEFT_LEARNABLE)
        weft_instance_input(&instance, &args.sinks, WEFT_ATTENTION_SINK);

    /* A decode step is merged even from one split, so that a longer context needs no new kernel. */
    int splits = count_splits(&args, &attention, lowering->target, shape, decode);
    bool merged = decode || splits > 1;
    int64_t rows = splits * args.part_rows;
    int64_t outs = weft_nvrtc_take_floats(lowering, merged ? rows * attention.value_width : 0);
    int64_t lses = weft_nvrtc_take_floats(lowering, merged ? rows : 0);
    int64_t maxima = weft_nvrtc_take_floats(lowering, attention.wants_max_logit ? rows : 0);
    args.out_is_f32 = merged || attention.out_dtype == WEFT_F32;
    if (merged) {
        weft_instance_point(&instance, &args.out, WEFT_SLOT_SCRATCH, outs);
        weft_instance_point(&instance, &args.lse, WEFT_SLOT_SCRATCH, lses);
    } else {
        weft_instance_output(&instance, &args.out, WEFT_ATTENTION_OUT);
        weft_instance_output(&instance, &args.lse, WEFT_ATTENTION_LSE);
    }
    if (attention.wants_max_logit)
        weft_instance_point(&instance, &args.row_max, WEFT_SLOT_SCRATCH, maxima);

    int64_t blocks = (int64_t)args.row_tiles * args.kv_streams;
    WEFT_RETURN_IF(weft_instance_launch(&instance, lowering, blocks, splits, shape.value_slices));
    if (merged)
        WEFT_RETURN_IF(weft_nvrtc_merge_splits(lowering, splits, outs, lses));
    if (!attention.wants_max_logit)
        return WEFT_OK;
    return add_max_logit(lowering, maxima, splits * attention.batch * attention.queries,
                         attention.heads);
}
