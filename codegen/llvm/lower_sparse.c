/* Sparse attention, its backward pass and the indexer's loss. */
#include "codegen/llvm/lower_attention.h"
#include "codegen/llvm/lower_tokens.h"
#include "graph/ops/sparse.h"
#include "kernels_src/cpu/sparse_args.h"

#include <assert.h>

/* NOLINTNEXTLINE(misc-redundant-expression): the two are defined apart. */
static_assert(CPU_INDEX_FAULT == WEFT_INDEX_FAULT, "kernels raise the operator's faults");

/* A part of a query's slots has to repay a merge, and a colour the packing of q and dout. */
static const int64_t MIN_PART_KEYS = 64;

/* The backward pass takes as many queries at a time as have this many bytes of records for each
 * thread, which the scatter then finds in the cache; but more if the rounds would be too many. */
static const int64_t RECORD_BYTES = 1 << 20, MAX_ROUNDS = 512;

/* For arguments that start with a cpu_sparse_args. */
#define INPUT(member, port) WEFT_POINTER(cpu_sparse_args, member, WEFT_SLOT_IN + (port))
#define INPUTS(s)                                                                  \
    WEFT_CPU_TOKEN_POINTERS(offsetof(cpu_sparse_args, tokens), (s).tokens),        \
        INPUT(q, WEFT_SPARSE_Q), INPUT(k, WEFT_SPARSE_K), INPUT(v, WEFT_SPARSE_V), \
        INPUT(sink_k, WEFT_SPARSE_SINK_K), INPUT(sink_v, WEFT_SPARSE_SINK_V),      \
        INPUT(indices, WEFT_SPARSE_INDICES), WEFT_POINTER(cpu_sparse_args, fault, WEFT_SLOT_FAULT)

static int64_t units_of(const weft_sparse *s) {
    return s->heads ? s->tokens.batch * s->tokens.queries * s->kv_heads : 0;
}

/* A panel is wider than a vector only if no more lanes stay idle for it. */
static cpu_sparse_config config_of(const weft_lowering *lowering, const weft_sparse *s) {
    int64_t group = weft_sparse_group(s), panel = 1;
    while (panel < weft_min(group, CPU_LANES))
        panel *= 2;
    while (panel >= CPU_LANES && panel < weft_cpu_tuning(lowering)->tile_vectors * CPU_LANES &&
           weft_round_up(group, CPU_LANES) % (2 * panel) == 0)
        panel *= 2;
    return (cpu_sparse_config){s->key_width, s->value_width, s->dtype, s->dtype, panel};
}

static cpu_sparse_args args_of(const weft_sparse *s, const cpu_sparse_config *config) {
    return (cpu_sparse_args){
        .tokens = weft_cpu_tokens(&s->tokens),
        .kv_heads = s->heads ? s->kv_heads : 0,
        .group = weft_sparse_group(s),
        .slots = s->slots,
        .sinks = s->sinks,
        .causal = s->causal,
        .latent = s->latent || !s->value_width,
        .latent_sinks = s->latent_sinks,
        .panels = weft_ceil_div(weft_sparse_group(s), config->panel),
        .head_parts = 1,
        .scale = (float)s->scale,
        .sink_scale = (float)s->sink_scale,
    };
}

/* The largest divisor of `wanted` into which a unit's panels can be cut evenly. */
static int64_t head_parts_of(const cpu_sparse_args *args, int64_t wanted) {
    int64_t parts = wanted;
    while (parts > 1 && (wanted % parts != 0 || args->panels % parts != 0 || parts > args->panels))
        parts--;
    return parts;
}

static int64_t workspace_vectors(const cpu_sparse_config *config, const cpu_sparse_args *args) {
    return cpu_lay_out_sparse(config, weft_ceil_div(args->panels, args->head_parts)).end;
}

/* Of a unit whose products run over this many channels in all. */
static int64_t cycles_of(const cpu_sparse_args *args, int64_t channels) {
    return 100 + (1 + args->slots + args->sinks) * (1 + args->group) * (2 + cpu_vectors(channels));
}

/* Packed sequences are checked even by a rank without queries. */
static int64_t tasks_of(const weft_lowering *lowering, int64_t pieces, int64_t cycles) {
    return weft_max(weft_cpu_tasks(lowering, pieces, cycles), 1);
}

weft_status weft_cpu_lower_sparse(weft_lowering *lowering) {
    weft_sparse s = weft_call_sparse(lowering->call);
    cpu_sparse_config config = config_of(lowering, &s);
    cpu_sparse_forward_args args = {.in = args_of(&s, &config)};
    /* With few queries the heads are shared out first, since that needs no merge. */
    int64_t wanted = weft_cpu_even_parts(lowering, units_of(&s));
    args.in.head_parts = head_parts_of(&args.in, wanted);
    args.slot_parts = weft_min(wanted / args.in.head_parts,
                               s.wants_slots_lse ? 1 : weft_max(s.slots / MIN_PART_KEYS, 1));
    bool split = args.slot_parts > 1;
    int64_t rows = split ? args.slot_parts * units_of(&s) * args.in.group : 0;
    weft_cpu_source outs = {WEFT_SLOT_SCRATCH,
                            weft_cpu_take_floats(lowering, rows * s.value_width)};
    weft_cpu_source lses = {WEFT_SLOT_SCRATCH, weft_cpu_take_floats(lowering, rows)};
    args.out = weft_slot_offset(outs.offset);
    args.lse = weft_slot_offset(lses.offset);
    config.out_dtype = split ? WEFT_F32 : s.out_dtype;
    const weft_pointer pointers[] = {
        INPUTS(s),
        WEFT_POINTER(cpu_sparse_forward_args, out,
                     split ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT + WEFT_SPARSE_OUT),
        WEFT_POINTER(cpu_sparse_forward_args, lse,
                     split ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT + WEFT_SPARSE_LSE),
        WEFT_POINTER(cpu_sparse_forward_args, slots_lse, WEFT_SLOT_OUT + WEFT_SPARSE_SLOTS_LSE),
    };
    int64_t parts = args.in.head_parts * args.slot_parts;
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_sparse,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        .tasks = tasks_of(lowering, units_of(&s) * parts,
                          cycles_of(&args.in, s.key_width + s.value_width) / parts),
        .workspace_bytes = workspace_vectors(&config, &args.in) * WEFT_VECTOR_BYTES,
    };
    WEFT_RETURN_IF(weft_cpu_emit(lowering, &launch));
    return split ? weft_cpu_merge_stacked(lowering, outs, lses, args.slot_parts) : WEFT_OK;
}

static cpu_sparse_record record_of(const cpu_sparse_args *args, const cpu_sparse_config *config) {
    int64_t entries = args->slots + args->sinks, heads = args->panels * config->panel;
    int64_t list_bytes = (int64_t)sizeof(cpu_sparse_entries) + entries * (int64_t)sizeof(int64_t);
    cpu_sparse_record record = {.heads = heads,
                                .weights = weft_ceil_div(list_bytes, WEFT_VECTOR_BYTES)};
    record.slopes = record.weights + cpu_vectors(entries * heads);
    record.end = record.slopes + cpu_vectors(entries * heads);
    return record;
}

static int64_t units_at_once(const weft_lowering *lowering, int64_t units,
                             const cpu_sparse_record *record) {
    int64_t threads = weft_cpu_threads(lowering);
    int64_t each = weft_max(RECORD_BYTES / (record->end * WEFT_VECTOR_BYTES), 1);
    return weft_min(threads * weft_max(each, units / (MAX_ROUNDS * threads)), units);
}

/* Rows are shared out while each task keeps enough of a query's keys, and then channels. */
static void divide_scatter(const weft_lowering *lowering, const weft_sparse *s,
                           cpu_sparse_backward_args *args) {
    int64_t tasks =
        weft_cpu_tasks(lowering, weft_cpu_threads(lowering),
                       args->units * cycles_of(&args->in, s->key_width + s->value_width) /
                           weft_cpu_threads(lowering));
    int64_t groups = weft_ceil_div(cpu_vectors(weft_max(s->key_width, s->value_width)),
                                   weft_cpu_tuning(lowering)->tile_vectors);
    int64_t wanted = weft_ceil_div(tasks, weft_max((s->slots + s->sinks) / MIN_PART_KEYS, 1));
    int64_t parts = weft_max(weft_min(wanted, groups), 1);
    while (tasks % parts != 0)
        parts--;
    args->channel_parts = parts;
    args->colours = tasks / parts;
}

weft_status weft_cpu_lower_sparse_backward(weft_lowering *lowering) {
    weft_sparse s = weft_call_sparse(lowering->call);
    cpu_sparse_config config = config_of(lowering, &s);
    cpu_sparse_config scatter_config = {s.key_width, s.value_width, s.dtype};
    cpu_sparse_backward_args args = {.in = args_of(&s, &config)};
    args.in.latent = s.latent;
    args.record = record_of(&args.in, &config);
    bool scatters = s.wants_dk || s.wants_dv || s.wants_dsinks;
    int64_t units = units_of(&s);
    int64_t step = scatters ? units_at_once(lowering, units, &args.record) : units;
    lowering->scratch_bytes = scatters ? step * args.record.end * WEFT_VECTOR_BYTES : 0;
    for (int port = WEFT_SPARSE_DK; port <= WEFT_SPARSE_DSINKS; port++)
        if (lowering->call->node->out[port])
            WEFT_RETURN_IF(weft_cpu_clear_floats(lowering, (weft_cpu_source){WEFT_SLOT_OUT + port},
                                                 weft_elements(&lowering->call->out[port])));
#define BACKWARD(member, slot) WEFT_POINTER(cpu_sparse_backward_args, member, slot)
    const weft_pointer pointers[] = {
        INPUTS(s),
        BACKWARD(dout, WEFT_SLOT_IN + WEFT_SPARSE_DOUT),
        BACKWARD(lse, WEFT_SLOT_IN + WEFT_SPARSE_IN_LSE),
        BACKWARD(delta, WEFT_SLOT_IN + WEFT_SPARSE_DELTA),
        BACKWARD(slots_lse, WEFT_SLOT_IN + WEFT_SPARSE_IN_SLOTS_LSE),
        BACKWARD(dslots_lse, WEFT_SLOT_IN + WEFT_SPARSE_DSLOTS_LSE),
        BACKWARD(dq, WEFT_SLOT_OUT + WEFT_SPARSE_DQ),
        BACKWARD(dk, WEFT_SLOT_OUT + WEFT_SPARSE_DK),
        BACKWARD(dv, WEFT_SLOT_OUT + WEFT_SPARSE_DV),
        BACKWARD(dsinks, WEFT_SLOT_OUT + WEFT_SPARSE_DSINKS),
        /* The absent output leaves it null. */
        BACKWARD(records, scatters ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT + WEFT_SPARSE_DK),
    };
    weft_cpu_launch queries = {
        .kernel = WEFT_CPU_sparse_backward, WEFT_CPU_CONFIG(config), WEFT_CPU_ARGS(args, pointers)};
    weft_cpu_launch keys = {
        .kernel = WEFT_CPU_sparse_scatter,
        WEFT_CPU_CONFIG(scatter_config),
        WEFT_CPU_ARGS(args, pointers),
        .workspace_bytes = (cpu_scatter_vectors(s.key_width, args.in.group) +
                            cpu_scatter_vectors(s.value_width, args.in.group)) *
                           WEFT_VECTOR_BYTES,
    };
    do {
        args.units = weft_min(step, units - args.first_unit);
        args.in.head_parts = head_parts_of(&args.in, weft_cpu_even_parts(lowering, args.units));
        queries.tasks =
            tasks_of(lowering, args.units * args.in.head_parts,
                     cycles_of(&args.in, 2 * s.key_width + s.value_width) / args.in.head_parts);
        queries.workspace_bytes = workspace_vectors(&config, &args.in) * WEFT_VECTOR_BYTES;
        WEFT_RETURN_IF(weft_cpu_emit(lowering, &queries));
        divide_scatter(lowering, &s, &args);
        keys.tasks = scatters && units ? args.colours * args.channel_parts : 0;
        WEFT_RETURN_IF(weft_cpu_emit(lowering, &keys));
        args.first_unit += step;
    } while (args.first_unit < units);
    return WEFT_OK;
}

static weft_status total_losses(weft_lowering *lowering, int64_t queries) {
    cpu_loss_total_args args = {.tokens = queries};
    static const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_loss_total_args, losses, WEFT_SLOT_SCRATCH),
        WEFT_POINTER(cpu_loss_total_args, weights, WEFT_SLOT_SCRATCH), /* A sum ignores them. */
        WEFT_POINTER(cpu_loss_total_args, loss, WEFT_SLOT_OUT + WEFT_KL_LOSS),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_loss_total, WEFT_CPU_ARGS(args, pointers), .tasks = 1};
    return weft_cpu_emit(lowering, &launch);
}

weft_status weft_cpu_lower_sparse_loss(weft_lowering *lowering) {
    weft_sparse s = weft_call_sparse(lowering->call);
    cpu_sparse_config config = config_of(lowering, &s);
    cpu_sparse_loss_args args = {.in = args_of(&s, &config), .coeff = s.coeff, .mean = s.mean};
    int64_t queries = s.tokens.batch * s.tokens.queries;
    weft_cpu_take_floats(lowering, queries);
    const weft_pointer pointers[] = {
        INPUTS(s),
        WEFT_POINTER(cpu_sparse_loss_args, scores, WEFT_SLOT_IN + WEFT_KL_SCORES),
        WEFT_POINTER(cpu_sparse_loss_args, losses, WEFT_SLOT_SCRATCH),
        WEFT_POINTER(cpu_sparse_loss_args, dscores, WEFT_SLOT_OUT + WEFT_KL_DSCORES),
    };
    int64_t own_vectors =
        (args.in.panels + 1) * cpu_loss_panel_vectors(&config, s.slots) + cpu_vectors(s.slots);
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_sparse_loss,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        .tasks = tasks_of(lowering, queries, s.kv_heads * cycles_of(&args.in, s.key_width)),
        .workspace_bytes = (workspace_vectors(&config, &args.in) + own_vectors) * WEFT_VECTOR_BYTES,
    };
    WEFT_RETURN_IF(weft_cpu_emit(lowering, &launch));
    return total_losses(lowering, queries);
}
