/* Attention's forward pass, and the arguments that its backward pass shares. */
#include "codegen/llvm/lower_attention.h"

#include "codegen/llvm/lower_tokens.h"

#include <math.h>

/* Splitting keys costs a merge, which fewer than this many in a part would not repay. */
static const int64_t MIN_PART_KEYS = 64;

/* Large blocks fetch the keys less often, but their work differs, so each thread needs several. */
static const int64_t MIN_BLOCKS_PER_THREAD = 16;

/* A soft cap is held within this factor of 1, so that it and its inverse are ordinary floats. */
static const double SOFTCAP_RANGE = 1e30;

/* The most keys that this rank can hold for one sequence. */
static int64_t key_capacity(const weft_attention *attention) {
    const weft_paging *paging = &attention->paging;
    return attention->paged ? paging->table_width * paging->slot_count : attention->keys;
}

/* The narrow kernel is for rows that are too few to fill the lanes of a panel. Packed sequences'
 * lengths are not known here, so both kernels may run, each on those that suit it. That is worth a
 * second kernel only if short sequences are many, or may have many keys. */
static int64_t narrow_limit(const weft_lowering *lowering, const weft_attention *attention) {
    const cpu_machine *machine = weft_cpu_tuning(lowering);
    const weft_packing *packing = &attention->packing;
    int64_t few = machine->tile_vectors * CPU_LANES / 2, group = weft_attention_group(attention);
    if (attention->queries * group <= few)
        return few;
    if (!attention->packed || packing->sequences < 2 || group > few)
        return 0;
    bool own_keys = attention->shared_kv || packing->key_lengths != packing->query_lengths;
    return own_keys || attention->share.total * group <= few * packing->sequences ? few : 0;
}

/* How many of its rows go at once depends on the group, and not on the queries. */
static int64_t narrow_rows(int64_t group) {
    return weft_ceil_div(group, weft_ceil_div(group, 4));
}

static int64_t key_parts(const weft_lowering *lowering, const weft_attention *attention,
                         int64_t blocks) {
    int64_t parts = weft_cpu_even_parts(lowering, blocks);
    if (attention->paged) /* A cache grows, and must not come to need another kernel. */
        return parts;
    return weft_min(parts, weft_max(attention->keys / MIN_PART_KEYS, 1));
}

static weft_status emit_max_logit(weft_lowering *lowering, int64_t offset, int64_t rows,
                                  int64_t heads) {
    cpu_column_max_args args = {.x = weft_slot_offset(offset), .rows = rows, .columns = heads};
    static const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_column_max_args, x, WEFT_SLOT_SCRATCH),
        WEFT_POINTER(cpu_column_max_args, y, WEFT_SLOT_OUT + WEFT_ATTENTION_MAX_LOGIT),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_column_max,
        WEFT_CPU_ARGS(args, pointers),
        .tasks = weft_cpu_tasks(lowering, cpu_vectors(heads), 4 * rows),
    };
    return weft_cpu_emit(lowering, &launch);
}

static cpu_packing packing_args(const weft_attention *attention) {
    const weft_bias *bias = &attention->bias;
    bool biased = bias->dtype != WEFT_DTYPE_NONE;
    return (cpu_packing){
        .queries = {.rows = attention->share.total,
                    .longest = biased && bias->queries != 1 ? bias->queries : INT64_MAX},
        .keys = {.rows = attention->key_share.total, .longest = biased ? bias->keys : INT64_MAX},
        .sequences = attention->packing.sequences,
    };
}

cpu_attention_args weft_cpu_attention_args(const weft_attention *attention) {
    const weft_bias *bias = &attention->bias;
    double softcap = fmin(fmax(fabs(attention->softcap), 1 / SOFTCAP_RANGE), SOFTCAP_RANGE);
    return (cpu_attention_args){
        .batch = attention->batch,
        .queries = attention->queries,
        .heads = attention->heads,
        .kv_heads = attention->kv_heads,
        .keys = attention->keys,
        .group = weft_attention_group(attention),
        .block_rows = CPU_ATTENTION_ROWS / 2,
        .left = attention->left,
        .right = attention->right,
        .diagonal = attention->diagonal,
        .first_head = attention->first_head,
        .all_heads = attention->all_heads,
        .query_share = weft_cpu_share(&attention->share),
        .key_share = weft_cpu_share(&attention->key_share),
        .query_strides = {attention->query_strides.batch, attention->query_strides.token},
        .key_strides = {attention->key_strides.batch, attention->key_strides.token},
        .paging = weft_cpu_paging(&attention->paging),
        .packing = packing_args(attention),
        .bias_strides = {bias->batch_stride, bias->head_stride, bias->query_stride},
        .slope_stride = attention->slope_stride,
        .drop_threshold = attention->drop_threshold,
        .scale = (float)attention->scale,
        .softcap = (float)softcap,
        .inverse_softcap = (float)(1 / softcap),
        .keep_scale = (float)(1 / (1 - attention->dropout)),
    };
}

cpu_attention_config weft_cpu_attention_config(const weft_attention *attention) {
    return (cpu_attention_config){
        .key_width = attention->key_width,
        .value_width = attention->value_width,
        .dtype = attention->dtype,
        .out_dtype = attention->out_dtype,
        .paged = attention->paged,
        .has_key_mask = attention->has_key_mask,
        .latent = attention->latent,
        .packed_queries = attention->packed,
        .packed_keys = attention->packed && !attention->shared_kv,
        .bias_dtype = attention->bias.dtype,
        .has_softcap = attention->softcap != 0,
        .has_slopes = attention->has_slopes,
        .has_sink = attention->softmax != WEFT_VANILLA,
        .has_dropout = attention->dropout != 0,
        .fp8 = attention->fp8,
    };
}

static int64_t count_blocks(const cpu_attention_args *args) {
    return args->batch * args->kv_heads * cpu_blocks_per_kv_head(args);
}

void weft_cpu_raise_blocks(const weft_lowering *lowering, const weft_attention *attention,
                           cpu_attention_args *args) {
    const cpu_machine *machine = weft_cpu_tuning(lowering);
    int64_t row_bytes = (attention->key_width + attention->value_width) * (int64_t)sizeof(float);
    if (CPU_ATTENTION_ROWS * row_bytes <= machine->cache_bytes / 2 &&
        count_blocks(args) >= 2 * MIN_BLOCKS_PER_THREAD * lowering->target->processors)
        args->block_rows = CPU_ATTENTION_ROWS;
}

weft_status weft_cpu_lower_attention(weft_lowering *lowering) {
    weft_attention attention = weft_call_attention(lowering->call);
    cpu_attention_args args = weft_cpu_attention_args(&attention);
    weft_cpu_raise_blocks(lowering, &attention, &args);
    if (count_blocks(&args) < MIN_BLOCKS_PER_THREAD * lowering->target->processors)
        args.block_rows /= 2;
    int64_t blocks = count_blocks(&args);
    args.parts = key_parts(lowering, &attention, blocks);
    bool split = args.parts > 1;
    int64_t tokens = args.parts * attention.batch * attention.queries;
    int64_t rows = tokens * attention.heads;
    int64_t outs = weft_cpu_take_floats(lowering, split ? rows * attention.value_width : 0);
    int64_t lses = weft_cpu_take_floats(lowering, split ? rows : 0);
    int64_t tops = weft_cpu_take_floats(lowering, attention.wants_max_logit ? rows : 0);
    args.out = weft_slot_offset(outs);
    args.lse = weft_slot_offset(lses);
    args.row_max = weft_slot_offset(attention.wants_max_logit ? tops : 0);

    cpu_attention_config config = weft_cpu_attention_config(&attention);
    config.out_dtype = split ? WEFT_F32 : config.out_dtype;
    args.narrow_limit = blocks ? narrow_limit(lowering, &attention) : 0;
    const weft_pointer pointers[] = {
        WEFT_CPU_ATTENTION_INPUTS(attention.packing),
        WEFT_CPU_PAGING_POINTERS(cpu_attention_args, WEFT_SLOT_IN + WEFT_PAGED_TABLE,
                                 WEFT_SLOT_IN + WEFT_PAGED_POSITIONS),
        WEFT_POINTER(cpu_attention_args, out,
                     split ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT + WEFT_ATTENTION_OUT),
        WEFT_POINTER(cpu_attention_args, lse,
                     split ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT + WEFT_ATTENTION_LSE),
        /* The absent output leaves it null. */
        WEFT_POINTER(cpu_attention_args, row_max,
                     attention.wants_max_logit ? WEFT_SLOT_SCRATCH
                                               : WEFT_SLOT_OUT + WEFT_ATTENTION_MAX_LOGIT),
    };
    int64_t cycles = weft_min(attention.queries * args.group, args.block_rows) *
                     key_capacity(&attention) / args.parts *
                     (4 + cpu_vectors(config.key_width + config.value_width));
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_attention,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        .tasks = blocks * args.parts,
        .workspace_bytes =
            cpu_lay_out_attention(config.key_width, config.value_width).end * WEFT_VECTOR_BYTES,
    };
    /* Blocks differ in their work, so each is a task, unless all of them make only a small job.
     * Packed sequences are checked even by a rank without queries. */
    if (weft_cpu_tasks(lowering, launch.tasks, cycles) == 1 || (attention.packed && !blocks))
        launch.tasks = 1;
    if (!args.narrow_limit || attention.queries * args.group > args.narrow_limit)
        WEFT_RETURN_IF(weft_cpu_emit(lowering, &launch));
    if (args.narrow_limit) {
        config.narrow_rows = narrow_rows(args.group);
        WEFT_RETURN_IF(weft_cpu_emit(lowering, &launch));
    }
    if (split)
        WEFT_RETURN_IF(weft_cpu_merge_stacked(lowering, (weft_cpu_source){WEFT_SLOT_SCRATCH, outs},
                                              (weft_cpu_source){WEFT_SLOT_SCRATCH, lses},
                                              args.parts));
    return attention.wants_max_logit ? emit_max_logit(lowering, tops, tokens, attention.heads)
                                     : WEFT_OK;
}
