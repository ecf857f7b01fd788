/* Attention, its KV cache and its merges. */
#include "codegen/llvm/lower.h"
#include "graph/ops/attention.h"

#include <inttypes.h>
#include <math.h>

#define PAGING_POINTERS(type, table_slot, positions_slot)     \
    WEFT_POINTER(type, paging.table, table_slot),             \
        WEFT_POINTER(type, paging.positions, positions_slot), \
        WEFT_POINTER(type, paging.fault, WEFT_SLOT_FAULT)

static const int64_t FLOAT_BYTES = sizeof(float);

/* Splitting keys costs a merge, which fewer than this many in a part would not repay. */
static const int64_t MIN_PART_KEYS = 64;

/* A soft cap is held within this factor of 1, so that it and its inverse are ordinary floats. */
static const double SOFTCAP_RANGE = 1e30;

static cpu_paging paging_args(const weft_paging *paging) {
    return (cpu_paging){
        .pages = paging->pages,
        .table_width = paging->table_width,
        .page_size = paging->page_size,
        .first_slot = paging->first_slot,
        .slot_count = paging->slot_count,
    };
}

typedef struct merge_source {
    int slot;
    int64_t offset;
} merge_source;

typedef struct merge_job {
    merge_source outs[2], lses[2]; /* The first two parts. */
    weft_dtype part_dtype;
    int64_t parts;
} merge_job;

/* Merges into the node's own `out` and `lse`. */
static weft_status emit_merge(weft_lowering *lowering, const merge_job *job) {
    const weft_type *out = &lowering->call->out[WEFT_ATTENTION_OUT];
    cpu_merge_config config = {
        .width = weft_width(out), .part_dtype = job->part_dtype, .dtype = out->dtype};
    cpu_merge_args args = {.parts = job->parts, .rows = weft_rows(out)};
    for (int i = 0; i < 2; i++) {
        args.outs[i] = weft_slot_offset(job->outs[i].offset);
        args.lses[i] = weft_slot_offset(job->lses[i].offset);
    }
    const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_merge_args, outs[0], job->outs[0].slot),
        WEFT_POINTER(cpu_merge_args, outs[1], job->outs[1].slot),
        WEFT_POINTER(cpu_merge_args, lses[0], job->lses[0].slot),
        WEFT_POINTER(cpu_merge_args, lses[1], job->lses[1].slot),
        WEFT_POINTER(cpu_merge_args, out, WEFT_SLOT_OUT + WEFT_ATTENTION_OUT),
        WEFT_POINTER(cpu_merge_args, lse, WEFT_SLOT_OUT + WEFT_ATTENTION_LSE),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_merge,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        .tasks = weft_cpu_tasks(lowering, args.rows, 4 * job->parts * cpu_vectors(config.width)),
        .workspace_bytes = job->parts * WEFT_VECTOR_BYTES,
    };
    return weft_cpu_emit(lowering, &launch);
}

/* Merges f32 parts that lie one after the other. */
static weft_status merge_stacked(weft_lowering *lowering, merge_source outs, merge_source lses,
                                 int64_t parts) {
    const weft_type *out = &lowering->call->out[WEFT_ATTENTION_OUT];
    merge_job job = {
        .outs = {outs, {outs.slot, outs.offset + weft_elements(out) * FLOAT_BYTES}},
        .lses = {lses, {lses.slot, lses.offset + weft_rows(out) * FLOAT_BYTES}},
        .part_dtype = WEFT_F32,
        .parts = parts,
    };
    return emit_merge(lowering, &job);
}

weft_status weft_cpu_lower_merge(weft_lowering *lowering) {
    merge_job job = {
        .outs = {{WEFT_SLOT_IN + WEFT_MERGE_OUT_A, 0}, {WEFT_SLOT_IN + WEFT_MERGE_OUT_B, 0}},
        .lses = {{WEFT_SLOT_IN + WEFT_MERGE_LSE_A, 0}, {WEFT_SLOT_IN + WEFT_MERGE_LSE_B, 0}},
        .part_dtype = lowering->call->in[WEFT_MERGE_OUT_A].dtype,
        .parts = 2,
    };
    return emit_merge(lowering, &job);
}

weft_status weft_cpu_lower_parts(weft_lowering *lowering) {
    return merge_stacked(lowering, (merge_source){WEFT_SLOT_IN + WEFT_PARTS_OUT, 0},
                         (merge_source){WEFT_SLOT_IN + WEFT_PARTS_LSE, 0},
                         lowering->call->in[WEFT_PARTS_OUT].dims[0]);
}

weft_status weft_cpu_lower_append(weft_lowering *lowering) {
    const weft_call *call = lowering->call;
    const weft_type *x = &call->in[WEFT_APPEND_X];
    weft_paging paging = weft_call_paging(call, WEFT_APPEND_CACHE, WEFT_APPEND_TABLE);
    cpu_append_config config = {.row_bytes = weft_width(x) * (int64_t)weft_dtype_size(x->dtype)};
    cpu_append_args args = {
        .batch = x->dims[0],
        .queries = x->dims[1],
        .kv_heads = x->dims[2],
        .paging = paging_args(&paging),
    };
    static const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_append_args, cache, WEFT_SLOT_OUT),
        WEFT_POINTER(cpu_append_args, x, WEFT_SLOT_IN + WEFT_APPEND_X),
        PAGING_POINTERS(cpu_append_args, WEFT_SLOT_IN + WEFT_APPEND_TABLE,
                        WEFT_SLOT_IN + WEFT_APPEND_POSITIONS),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_cache_append,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        .tasks = weft_cpu_tasks(lowering, args.kv_heads,
                                args.batch * args.queries * (8 + config.row_bytes / 8)),
    };
    return weft_cpu_emit(lowering, &launch);
}

static int64_t group_of(const weft_attention *attention) {
    return attention->heads / weft_max(attention->kv_heads, 1);
}

/* The most keys that this rank can hold for one sequence. */
static int64_t key_capacity(const weft_attention *attention) {
    const weft_paging *paging = &attention->paging;
    return attention->paged ? paging->table_width * paging->slot_count : attention->keys;
}

/* With too few rows to fill the lanes of a panel: how many go at once, which depends on the group
 * and not on the queries. Else 0. */
static int64_t narrow_rows(const weft_lowering *lowering, const weft_attention *attention) {
    const cpu_machine *machine = &weft_find_machine(lowering->target->arch)->tuning;
    int64_t group = group_of(attention);
    int64_t queries = attention->queries;
    /* Packed sequences' lengths are not known here, so their mean stands for them. */
    if (attention->packed)
        queries =
            weft_min(queries, attention->share.total / weft_max(attention->packing.sequences, 1));
    if (queries * group > machine->tile_vectors * CPU_LANES / 2)
        return 0;
    return weft_ceil_div(group, weft_ceil_div(group, 4));
}

/* Into how many parts to split the keys, so that every thread has the same work. */
static int64_t key_parts(const weft_lowering *lowering, const weft_attention *attention,
                         int64_t blocks) {
    int64_t threads = weft_max(lowering->target->processors, 1);
    if (blocks == 0 || blocks >= 4 * threads)
        return 1;
    int64_t parts = 1;
    while (blocks * parts % threads != 0 && blocks * parts < 4 * threads)
        parts++;
    return weft_max(weft_min(parts, key_capacity(attention) / MIN_PART_KEYS), 1);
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

static int64_t take_scratch(weft_lowering *lowering, int64_t floats) {
    int64_t offset = lowering->scratch_bytes;
    lowering->scratch_bytes += cpu_vectors(floats) * WEFT_VECTOR_BYTES;
    return offset;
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

static cpu_share share_args(const weft_share *share) {
    return (cpu_share){
        share->total, {share->start[0], share->start[1]}, {share->count[0], share->count[1]}};
}

static cpu_attention_args attention_args(const weft_attention *attention) {
    const weft_bias *bias = &attention->bias;
    double softcap = fmin(fmax(fabs(attention->softcap), 1 / SOFTCAP_RANGE), SOFTCAP_RANGE);
    return (cpu_attention_args){
        .batch = attention->batch,
        .queries = attention->queries,
        .heads = attention->heads,
        .kv_heads = attention->kv_heads,
        .keys = attention->keys,
        .group = group_of(attention),
        .left = attention->left,
        .right = attention->right,
        .diagonal = attention->diagonal,
        .first_head = attention->first_head,
        .all_heads = attention->all_heads,
        .query_share = share_args(&attention->share),
        .key_share = share_args(&attention->key_share),
        .query_strides = {attention->query_strides.batch, attention->query_strides.token},
        .key_strides = {attention->key_strides.batch, attention->key_strides.token},
        .paging = paging_args(&attention->paging),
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

static cpu_attention_config attention_config(const weft_attention *attention) {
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
    };
}

weft_status weft_cpu_lower_attention(weft_lowering *lowering) {
    weft_attention attention = weft_call_attention(lowering->call);
    WEFT_EXPECT(attention.keys < INT32_MAX, WEFT_E_UNSUPPORTED,
                "%" PRId64 " keys are too many for the CPU's attention kernel", attention.keys);
    int64_t blocks = attention.batch * attention.kv_heads *
                     weft_ceil_div(attention.queries * group_of(&attention), CPU_ATTENTION_ROWS);
    cpu_attention_args args = attention_args(&attention);
    args.parts = key_parts(lowering, &attention, blocks);
    bool split = args.parts > 1;
    int64_t tokens = args.parts * attention.batch * attention.queries;
    int64_t rows = tokens * attention.heads;
    int64_t outs = take_scratch(lowering, split ? rows * attention.value_width : 0);
    int64_t lses = take_scratch(lowering, split ? rows : 0);
    int64_t tops = take_scratch(lowering, attention.wants_max_logit ? rows : 0);
    args.out = weft_slot_offset(outs);
    args.lse = weft_slot_offset(lses);
    args.row_max = weft_slot_offset(attention.wants_max_logit ? tops : 0);

    cpu_attention_config config = attention_config(&attention);
    config.out_dtype = split ? WEFT_F32 : config.out_dtype;
    config.narrow_rows = blocks ? narrow_rows(lowering, &attention) : 0;
    const weft_packing *packing = &attention.packing;
    const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_attention_args, q, WEFT_SLOT_IN + WEFT_ATTENTION_Q),
        WEFT_POINTER(cpu_attention_args, k, WEFT_SLOT_IN + WEFT_ATTENTION_K),
        WEFT_POINTER(cpu_attention_args, v, WEFT_SLOT_IN + WEFT_ATTENTION_V),
        WEFT_POINTER(cpu_attention_args, key_mask, WEFT_SLOT_IN + WEFT_ATTENTION_KEY_MASK),
        WEFT_POINTER(cpu_attention_args, bias, WEFT_SLOT_IN + WEFT_ATTENTION_BIAS),
        WEFT_POINTER(cpu_attention_args, slopes, WEFT_SLOT_IN + WEFT_ATTENTION_SLOPES),
        WEFT_POINTER(cpu_attention_args, sinks, WEFT_SLOT_IN + WEFT_ATTENTION_SINK),
        WEFT_POINTER(cpu_attention_args, rng, WEFT_SLOT_IN + WEFT_ATTENTION_RNG),
        WEFT_POINTER(cpu_attention_args, packing.queries.lengths,
                     WEFT_SLOT_IN + packing->query_lengths),
        WEFT_POINTER(cpu_attention_args, packing.queries.starts,
                     WEFT_SLOT_IN + packing->query_starts),
        WEFT_POINTER(cpu_attention_args, packing.keys.lengths, WEFT_SLOT_IN + packing->key_lengths),
        WEFT_POINTER(cpu_attention_args, packing.keys.starts, WEFT_SLOT_IN + packing->key_starts),
        WEFT_POINTER(cpu_attention_args, packing.fault, WEFT_SLOT_FAULT),
        PAGING_POINTERS(cpu_attention_args, WEFT_SLOT_IN + WEFT_PAGED_TABLE,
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
    int64_t cycles = weft_min(attention.queries * group_of(&attention), CPU_ATTENTION_ROWS) *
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
    WEFT_RETURN_IF(weft_cpu_emit(lowering, &launch));
    if (split)
        WEFT_RETURN_IF(merge_stacked(lowering, (merge_source){WEFT_SLOT_SCRATCH, outs},
                                     (merge_source){WEFT_SLOT_SCRATCH, lses}, args.parts));
    return attention.wants_max_logit ? emit_max_logit(lowering, tops, tokens, attention.heads)
                                     : WEFT_OK;
}
