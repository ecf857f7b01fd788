/* The indexer, the merge of the ranks' choices, and its gradients. */
#include "codegen/llvm/lower_tokens.h"
#include "graph/ops/indexer.h"
#include "kernels_src/cpu/indexer_args.h"

#define INPUT_POINTERS(type, indexer)                                        \
    WEFT_POINTER(type, in.q, WEFT_SLOT_IN + WEFT_INDEXER_Q),                 \
        WEFT_POINTER(type, in.k, WEFT_SLOT_IN + WEFT_INDEXER_K),             \
        WEFT_POINTER(type, in.weights, WEFT_SLOT_IN + WEFT_INDEXER_WEIGHTS), \
        WEFT_CPU_TOKEN_POINTERS(offsetof(type, in.tokens), (indexer).tokens)

/* A block's queries are read once for each panel of keys, from the second-level cache. */
static const int64_t BLOCK_BYTES = 256 << 10;

/* Splitting the keys costs a merge, which fewer than this many in a part would not repay. */
static const int64_t MIN_PART_KEYS = 128;

static cpu_indexer_config config_of(const weft_indexer *indexer) {
    return (cpu_indexer_config){indexer->heads, indexer->width, indexer->dtype};
}

static cpu_indexer_inputs inputs_of(const weft_indexer *indexer) {
    return (cpu_indexer_inputs){.tokens = weft_cpu_tokens(&indexer->tokens),
                                .causal = indexer->causal,
                                .scale = (float)indexer->scale};
}

/* Of one product of a query with a key. */
static int64_t pair_cycles(const weft_indexer *indexer) {
    return 2 + indexer->heads * cpu_vectors(indexer->width);
}

static cpu_choice choice_of(const weft_indexer *indexer, int64_t slots) {
    return (cpu_choice){.top_k = slots, .capacity = cpu_list_capacity(weft_indexer_slots(indexer))};
}

static weft_status emit_merge(weft_lowering *lowering, const weft_indexer *indexer,
                              const cpu_indexer_args *parts) {
    cpu_indexer_merge_args args = {
        .indices = parts->choice.indices,
        .scores = parts->choice.scores,
        .choice = choice_of(indexer, indexer->top_k),
        .rows = indexer->tokens.batch * indexer->tokens.queries,
        .offered = parts->parts * parts->choice.top_k,
    };
    static const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_indexer_merge_args, indices, WEFT_SLOT_SCRATCH),
        WEFT_POINTER(cpu_indexer_merge_args, scores, WEFT_SLOT_SCRATCH),
        WEFT_POINTER(cpu_indexer_merge_args, choice.indices, WEFT_SLOT_OUT + WEFT_INDEXER_INDICES),
        WEFT_POINTER(cpu_indexer_merge_args, choice.scores, WEFT_SLOT_OUT + WEFT_INDEXER_SCORES),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_indexer_merge,
        WEFT_CPU_ARGS(args, pointers),
        .tasks = weft_cpu_tasks(lowering, args.rows, 8 * args.offered),
        .workspace_bytes = cpu_indexer_list(&args.choice) * WEFT_VECTOR_BYTES,
    };
    return weft_cpu_emit(lowering, &launch);
}

weft_status weft_cpu_lower_indexer(weft_lowering *lowering) {
    weft_indexer indexer = weft_call_indexer(lowering->call);
    const weft_tokens *tokens = &indexer.tokens;
    cpu_indexer_config config = config_of(&indexer);
    int64_t query_bytes = weft_max(cpu_indexer_query(&config), 1) * WEFT_VECTOR_BYTES;
    cpu_indexer_args args = {
        .in = inputs_of(&indexer),
        .block_queries = weft_min(weft_max(BLOCK_BYTES / query_bytes, 1),
                                  weft_min(tokens->queries, CPU_INDEXER_QUERIES)),
    };
    int64_t blocks = tokens->batch * weft_ceil_div(tokens->queries, args.block_queries);
    args.parts = weft_cpu_even_parts(lowering, blocks);
    if (!tokens->paged) /* A cache grows, and must not come to need another kernel. */
        args.parts = weft_min(args.parts, weft_max(indexer.key_capacity / MIN_PART_KEYS, 1));
    bool split = args.parts > 1;
    args.choice = choice_of(&indexer, split ? weft_indexer_slots(&indexer) : indexer.top_k);
    if (split) {
        int64_t slots = tokens->batch * tokens->queries * args.parts * args.choice.top_k;
        args.choice.indices = weft_slot_offset(weft_cpu_take_floats(lowering, slots));
        args.choice.scores = weft_slot_offset(weft_cpu_take_floats(lowering, slots));
    }
    const weft_pointer pointers[] = {
        INPUT_POINTERS(cpu_indexer_args, indexer),
        WEFT_POINTER(cpu_indexer_args, key_mask, WEFT_SLOT_IN + WEFT_INDEXER_KEY_MASK),
        WEFT_POINTER(cpu_indexer_args, choice.indices,
                     split ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT + WEFT_INDEXER_INDICES),
        WEFT_POINTER(cpu_indexer_args, choice.scores,
                     split ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT + WEFT_INDEXER_SCORES),
    };
    int64_t per_query = cpu_indexer_query(&config) + cpu_indexer_list(&args.choice);
    int64_t cycles = args.block_queries * indexer.key_capacity * pair_cycles(&indexer) / args.parts;
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_indexer,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        /* Blocks differ in their work, so each is a task, unless they make only a small job. */
        .tasks =
            weft_cpu_tasks(lowering, blocks * args.parts, cycles) > 1 ? blocks * args.parts : 1,
        .workspace_bytes =
            (cpu_indexer_panel(&config) + args.block_queries * per_query) * WEFT_VECTOR_BYTES,
    };
    WEFT_RETURN_IF(weft_cpu_emit(lowering, &launch));
    return split ? emit_merge(lowering, &indexer, &args) : WEFT_OK;
}

weft_status weft_cpu_lower_merge_choices(weft_lowering *lowering) {
    const weft_type *out = &lowering->call->out[WEFT_INDEXER_INDICES];
    cpu_merge_choices_args args = {
        .choice = {.top_k = weft_width(out), .capacity = cpu_list_capacity(weft_width(out))},
        .rows = weft_rows(out),
        .parts = lowering->call->in[WEFT_CHOICES_INDICES].dims[0],
    };
    static const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_merge_choices_args, indices, WEFT_SLOT_IN + WEFT_CHOICES_INDICES),
        WEFT_POINTER(cpu_merge_choices_args, scores, WEFT_SLOT_IN + WEFT_CHOICES_SCORES),
        WEFT_POINTER(cpu_merge_choices_args, choice.indices, WEFT_SLOT_OUT + WEFT_INDEXER_INDICES),
        WEFT_POINTER(cpu_merge_choices_args, choice.scores, WEFT_SLOT_OUT + WEFT_INDEXER_SCORES),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_merge_choices,
        WEFT_CPU_ARGS(args, pointers),
        .tasks = weft_cpu_tasks(lowering, args.rows, 16 * args.parts * args.choice.top_k),
        .workspace_bytes = CPU_CHOICE_LISTS * cpu_indexer_list(&args.choice) * WEFT_VECTOR_BYTES,
    };
    return weft_cpu_emit(lowering, &launch);
}

weft_status weft_cpu_lower_indexer_backward(weft_lowering *lowering) {
    const weft_call *call = lowering->call;
    weft_indexer indexer = weft_call_indexer(call);
    const weft_tokens *tokens = &indexer.tokens;
    cpu_indexer_config config = config_of(&indexer);
    int64_t cycles = 3 * (weft_indexer_slots(&indexer) + CPU_LANES) * pair_cycles(&indexer);
    int64_t most = weft_cpu_tasks(lowering, tokens->batch * tokens->queries, cycles);
    cpu_indexer_backward_args args = {
        .in = inputs_of(&indexer),
        .top_k = indexer.top_k,
        .copies = weft_min(weft_cpu_even_parts(lowering, tokens->batch),
                           weft_max(weft_ceil_div(most, tokens->batch), 1)),
    };
    bool summed = args.copies > 1 && call->node->out[WEFT_INDEXER_DK];
    int64_t elements = weft_elements(&call->in[WEFT_INDEXER_K]);
    if (summed)
        weft_cpu_take_floats(lowering, args.copies * elements);
    const weft_pointer pointers[] = {
        INPUT_POINTERS(cpu_indexer_backward_args, indexer),
        WEFT_POINTER(cpu_indexer_backward_args, indices, WEFT_SLOT_IN + WEFT_INDEXER_CHOSEN),
        WEFT_POINTER(cpu_indexer_backward_args, dscores, WEFT_SLOT_IN + WEFT_INDEXER_DSCORES),
        WEFT_POINTER(cpu_indexer_backward_args, dq, WEFT_SLOT_OUT + WEFT_INDEXER_DQ),
        WEFT_POINTER(cpu_indexer_backward_args, dweights, WEFT_SLOT_OUT + WEFT_INDEXER_DWEIGHTS),
        WEFT_POINTER(cpu_indexer_backward_args, dk,
                     summed ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT + WEFT_INDEXER_DK),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_indexer_backward,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        .tasks = most > 1 ? tokens->batch * args.copies : 1,
        .workspace_bytes = cpu_lay_out_indexer_backward(&config).end * WEFT_VECTOR_BYTES,
    };
    WEFT_RETURN_IF(weft_cpu_emit(lowering, &launch));
    if (!summed)
        return WEFT_OK;
    return weft_cpu_add_copies(lowering, (weft_cpu_source){WEFT_SLOT_SCRATCH}, args.copies,
                               elements, (weft_cpu_source){WEFT_SLOT_OUT + WEFT_INDEXER_DK},
                               WEFT_F32);
}
