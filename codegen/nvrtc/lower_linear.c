/* `linear`, `fused_linear` and their weight gradient. */
#include "codegen/nvrtc/product.h"
#include "codegen/nvrtc/rules.h"

/* A weight's gradient has few tiles and a long depth. This is the share of the depth with which the
 * busiest multiprocessor finishes first. */
static int64_t part_depth(int64_t depth, int64_t tiles, int processors) {
    /* An estimate of what it costs to write a tile and add it up later, as a depth. */
    enum { PART_COST = 256, MOST_WAVES = 4 };
    int64_t best = weft_max(depth, 1), least_time = weft_ceil_div(tiles, processors) * depth;
    for (int64_t parts = 2;
         parts * tiles <= (int64_t)MOST_WAVES * processors && parts * PART_COST <= depth; parts++) {
        int64_t share = weft_round_up(weft_ceil_div(depth, parts), WEFT_NVRTC_TILE_DEPTH);
        int64_t time = weft_ceil_div(parts * tiles, processors) * (share + PART_COST);
        if (time < least_time) {
            best = share;
            least_time = time;
        }
    }
    return best;
}

weft_status weft_nvrtc_lower_linear(weft_lowering *lowering) {
    weft_nvrtc_product product = {.matmul = weft_call_matmul(lowering->call), .groups = 1};
    weft_cuda_linear_args args = {0};
    weft_instance instance = WEFT_INSTANCE(NULL, args);
    weft_nvrtc_begin_product(&instance, &args, lowering, &product);

    int64_t tiles = (int64_t)args.row_tiles * args.feature_tiles, parts = 1;
    if (product.matmul.x_transposed) {
        args.part_depth = (int)part_depth(args.depth, tiles, lowering->target->processors);
        parts = weft_max(weft_ceil_div(args.depth, args.part_depth), 1);
    }
    if (product.matmul.has_addend)
        weft_instance_input(&instance, &args.addend, WEFT_LINEAR_ADDEND);
    else
        weft_instance_input(&instance, &args.bias, WEFT_LINEAR_BIAS);
    weft_instance_point(&instance, &args.y, parts > 1 ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT, 0);
    WEFT_RETURN_IF(weft_instance_launch(&instance, lowering, tiles, parts, 1));
    if (parts == 1)
        return WEFT_OK;
    lowering->scratch_bytes = parts * weft_type_bytes(&lowering->call->out[0]);
    return weft_nvrtc_add_parts(lowering, parts, 0, 0);
}
