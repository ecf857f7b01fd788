/* From a finished graph to each rank's program: launches, kernels, memory and weights. */
#include "runtime/plan.h"

#include "graph/alike.h"
#include "passes/phases.h"
#include "runtime/choice/choice.h"
#include "runtime/kernels.h"
#include "runtime/saved.h"
#include "runtime/step.h"
#include "runtime/weights.h"

/* What building one rank's program gathers on the way. */
typedef struct draft {
    int rank;
    weft_program *program;
    int64_t scratch_bytes[2];
    weft_text fixed;
    weft_table constants, forms, kernels; /* Each is counted once. */
    weft_lowering *lowered; /* In an outline: per node that is the first of its kind. */
} draft;

typedef struct builder {
    weft_plan *plan;
    draft *drafts; /* Per rank. */
    weft_weight_requests requests;
    const char *culprit;
    weft_candidate *candidates; /* Per rank and node. Null if all take the target's. */
} builder;

static weft_status request_weight(builder *b, draft *d, weft_value value, weft_form form,
                                  weft_address *address) {
    const weft_value_info *info = weft_info(b->plan->graph, value);
    if (info->origin != WEFT_FROM_PARAMETER)
        return WEFT_OK;
    int32_t key[] = {value, (int32_t)form};
    weft_type held = weft_local_type(&info->type, d->rank, b->plan->context->ranks);
    if (weft_table_get(&d->forms, key, sizeof key) >= 0 && d->lowered)
        return WEFT_OK;
    if (weft_table_get(&d->forms, key, sizeof key) < 0)
        d->program->usage.weight_bytes += weft_form_bytes(form, &held);
    WEFT_RETURN_IF(weft_table_put(&d->forms, key, sizeof key, 0));
    if (!weft_is_local(b->plan->context, d->rank))
        return WEFT_OK;
    return WEFT_PUSH(&b->requests, (weft_weight_request){info, form, d->rank, address});
}

/* A parameter that is read through a view, or handed out, has a row-major home. */
static weft_status request_plain_weight(builder *b, draft *d, weft_value value) {
    weft_form form = weft_type_of(b->plan->graph, value)->dtype;
    return request_weight(b, d, value, form, &d->program->homes[value]);
}

static weft_status place_constant(draft *d, weft_bytes constant, int64_t *offset) {
    static const char zeros[WEFT_TENSOR_ALIGNMENT] = {0};
    *offset = constant.size ? weft_table_get(&d->constants, constant.data, constant.size) : 0;
    if (*offset >= 0)
        return WEFT_OK;
    weft_text_append(&d->fixed, zeros, -d->fixed.count % WEFT_TENSOR_ALIGNMENT);
    *offset = (int64_t)d->fixed.count;
    weft_text_append(&d->fixed, constant.data, constant.size);
    return weft_table_put(&d->constants, constant.data, constant.size, *offset);
}

/* A collective may outlast its node, and a check may have taken the arena away. */
static bool can_borrow(const weft_graph *graph, const weft_node *node, int64_t bytes) {
    return !node->op->collective && graph->arena_bytes > 0 && bytes <= node->spare_bytes;
}

static weft_status adopt_lowering(builder *b, draft *d, const weft_lowering *lowering,
                                  weft_step *step) {
    weft_plan *plan = b->plan;
    step->launch_count = lowering->launches.count;
    step->early_launches = lowering->early_launches;
    step->launches = weft_arena_alloc(&plan->arena, step->launch_count * sizeof *step->launches);
    if (!step->launches)
        return weft_out_of_memory();
    for (size_t i = 0; i < step->launch_count; i++) {
        weft_bound_launch *bound = &step->launches[i];
        bound->launch = lowering->launches.items[i];
        WEFT_RETURN_IF(
            weft_kernels_request(plan->context->kernels, &bound->launch.recipe, &bound->kernel_id));
        WEFT_RETURN_IF(weft_table_put(&d->kernels, &bound->kernel_id, sizeof bound->kernel_id, 0));
    }
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        WEFT_RETURN_IF(request_weight(b, d, step->node->in[port], lowering->forms[port],
                                      &step->weights[port]));
    if (step->node->op->collective) {
        if (!d->lowered) /* This visits every rank, and only a run needs it. */
            step->collective_bytes =
                weft_capacity_bytes(lowering->call->global_in[0], plan->context->ranks);
        step->staged = lowering->scratch_bytes > 0;
        plan->communicates = true;
    }
    step->scratch_bytes = lowering->scratch_bytes;
    step->borrows_scratch = can_borrow(plan->graph, step->node, lowering->scratch_bytes);
    int64_t *scratch_bytes = &d->scratch_bytes[weft_scratch_for(plan, step->node)];
    if (!step->borrows_scratch)
        *scratch_bytes = weft_max(*scratch_bytes, lowering->scratch_bytes);
    return place_constant(d, lowering->constant, &step->constant_offset);
}

static weft_status add_step(builder *b, draft *d, const weft_node *node) {
    weft_plan *plan = b->plan;
    weft_call call;
    weft_node_call(plan->graph, node, d->rank, plan->context->ranks, &call);
    if (node->op->is_view)
        return request_plain_weight(b, d, node->in[0]);
    /* A rank whose own output is empty still takes part in a collective. */
    if (node->op->collective ? weft_elements(call.global_out[0]) == 0 : weft_call_is_empty(&call))
        return WEFT_OK;
    size_t index = (size_t)(node - plan->graph->nodes.items);
    weft_target target = plan->context->target;
    if (b->candidates)
        target.candidate = b->candidates[(size_t)d->rank * plan->graph->nodes.count + index];
    weft_lowering lowering = {.call = &call, .target = &target, .arena = &plan->arena};
    weft_step *step = &d->program->steps[d->program->step_count++];
    step->node = node;
    weft_lowering *known = d->lowered ? &d->lowered[plan->first_alike[index]] : NULL;
    if (known && known->arena) {
        lowering = *known;
        lowering.call = &call;
        lowering.target = &target;
        return adopt_lowering(b, d, &lowering, step);
    }
    weft_status status = weft_step_lower(plan->context, &lowering, step);
    if (status)
        b->culprit = node->made_by;
    else
        status = adopt_lowering(b, d, &lowering, step);
    free(lowering.launches.items);
    if (known) {
        *known = lowering;
        memset(&known->launches, 0, sizeof known->launches);
    }
    return weft_node_wrap(status, plan->graph, node);
}

/* A rank skips some nodes, so each of its steps awaits the transfers that are due by then. */
static void order_queues(const weft_plan *plan, weft_program *program) {
    size_t ended = 0;
    for (size_t i = 0; i < program->step_count; i++) {
        weft_step *step = &program->steps[i];
        while (ended < program->transfer_count && step->node - program->transfers[ended]->node >
                                                      program->transfers[ended]->node->overlap)
            ended++;
        step->awaits = ended;
        if (step->node->overlap)
            program->transfers[program->transfer_count++] = step;
        program->forward_steps += step->node < plan->graph->nodes.items + plan->forward_nodes;
    }
}

static weft_status lower_program(builder *b, draft *d) {
    weft_plan *plan = b->plan;
    const weft_graph *graph = plan->graph;
    weft_program *program = d->program;
    bool may_fault = !weft_on_host(plan->context); /* A device's kernels may stall. */
    for (size_t i = 0; i < graph->nodes.count; i++)
        may_fault |= graph->nodes.items[i].op->explain_fault != NULL;
    program->fault_count = may_fault ? graph->nodes.count : 0;
    program->steps = weft_arena_alloc(&plan->arena, graph->nodes.count * sizeof(weft_step));
    program->homes = weft_arena_alloc(&plan->arena, graph->values.count * sizeof(weft_address));
    program->addresses = weft_arena_alloc(&plan->arena, graph->values.count * sizeof(weft_address));
    program->faults = weft_arena_alloc(&plan->arena, program->fault_count * sizeof(weft_fault));
    program->transfers = weft_arena_alloc(&plan->arena, graph->nodes.count * sizeof(weft_step *));
    if (!program->steps || !program->transfers || !program->homes || !program->addresses ||
        !program->faults)
        return weft_out_of_memory();
    weft_text_append(&d->fixed, (const char *)program->faults,
                     program->fault_count * sizeof(weft_fault));
    for (size_t i = 0; i < graph->nodes.count; i++)
        WEFT_RETURN_IF(add_step(b, d, &graph->nodes.items[i]));
    order_queues(plan, program);
    for (size_t i = 0; i < program->step_count; i++)
        program->steps[i].fault_offset = (int64_t)(i * sizeof(weft_fault));
    for (size_t i = 0; i < graph->outputs.count; i++)
        WEFT_RETURN_IF(request_plain_weight(b, d, graph->outputs.items[i].value));
    program->usage.nodes = (int64_t)program->step_count;
    program->usage.kernels = (int64_t)d->kernels.count;
    return d->fixed.failed ? weft_out_of_memory() : WEFT_OK;
}

static weft_status attach_kernels(builder *b, const draft *d) {
    for (size_t i = 0; i < d->program->step_count; i++) {
        const weft_step *step = &d->program->steps[i];
        for (size_t k = 0; k < step->launch_count; k++) {
            weft_status status =
                weft_kernels_get(b->plan->context->kernels, step->launches[k].kernel_id, d->rank,
                                 &step->launches[k].kernel);
            if (status) {
                b->culprit = step->node->made_by;
                return weft_node_wrap(status, b->plan->graph, step->node);
            }
        }
    }
    return WEFT_OK;
}

/* Counts the bytes and, if the rank has a device here, allocates them. */
static weft_status reserve(weft_context *context, const draft *d, int64_t bytes,
                           weft_address *out) {
    weft_program *program = d->program;
    program->usage.activation_bytes += bytes;
    if (!context->has_devices || !weft_is_local(context, d->rank))
        return WEFT_OK;
    WEFT_RETURN_IF(WEFT_PUSH(&program->memories, (weft_memory){0}));
    weft_memory *memory = &program->memories.items[program->memories.count - 1];
    WEFT_RETURN_IF(weft_memory_alloc(context, d->rank, bytes, memory));
    *out = memory->address;
    return WEFT_OK;
}

static weft_status allocate_program(const weft_plan *plan, const draft *d) {
    weft_context *context = plan->context;
    const weft_graph *graph = plan->graph;
    weft_program *program = d->program;
    WEFT_RETURN_IF(reserve(context, d, graph->arena_bytes, &program->arena));
    for (size_t i = 0; i < WEFT_COUNT(program->scratch); i++)
        WEFT_RETURN_IF(reserve(context, d, d->scratch_bytes[i], &program->scratch[i]));
    WEFT_RETURN_IF(reserve(context, d, (int64_t)d->fixed.count, &program->fixed));
    if (program->fixed)
        WEFT_RETURN_IF(context->backend->write(context->rank[d->rank].device, program->fixed,
                                               d->fixed.items, (int64_t)d->fixed.count));
    for (weft_value value = 1; (size_t)value < graph->values.count; value++) {
        const weft_value_info *info = weft_info(graph, value);
        bool dropped = info->origin == WEFT_FROM_NODE && info->producer < 0;
        if (dropped || plan->owners[value] != value || info->origin == WEFT_FROM_PARAMETER)
            continue;
        if (info->offset >= 0) {
            program->homes[value] = program->arena + (weft_address)info->offset;
            continue;
        }
        int64_t bytes = weft_capacity_bytes(&info->type, context->ranks);
        if (info->origin == WEFT_FROM_STATE)
            program->usage.state_bytes += bytes;
        else /* Without plan-memory, every tensor is an allocation of its own. */
            WEFT_RETURN_IF(reserve(context, d, bytes, &program->homes[value]));
    }
    return WEFT_OK;
}

static weft_status index_names(weft_plan *plan) {
    const weft_graph *graph = plan->graph;
    for (size_t i = 0; i < graph->sources.count; i++) {
        const weft_value_info *info = weft_info(graph, graph->sources.items[i]);
        WEFT_RETURN_IF(weft_table_put_name(&plan->source_index, info->name, (int64_t)i));
        if (info->origin == WEFT_FROM_INPUT)
            WEFT_RETURN_IF(WEFT_PUSH(&plan->inputs, graph->sources.items[i]));
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        WEFT_RETURN_IF(
            weft_table_put_name(&plan->output_index, graph->outputs.items[i].name, (int64_t)i));
    return WEFT_OK;
}

static weft_status create_plan(weft_context *context, const weft_graph *graph, weft_plan **out) {
    weft_plan *plan = *out = calloc(1, sizeof *plan);
    if (!plan)
        return weft_out_of_memory();
    plan->context = context;
    plan->programs = calloc((size_t)context->ranks, sizeof *plan->programs);
    if (!plan->programs)
        return weft_out_of_memory();
    WEFT_RETURN_IF(weft_graph_clone(graph, &plan->graph));
    WEFT_RETURN_IF(weft_order_phases(plan->graph, &plan->forward_nodes));
    WEFT_RETURN_IF(weft_graph_find_owners(plan->graph, &plan->owners));
    WEFT_RETURN_IF(weft_find_saved_values(plan));
    for (size_t i = 0; i < plan->graph->nodes.count; i++)
        plan->overlaps |= plan->graph->nodes.items[i].overlap > 0;
    WEFT_RETURN_IF(index_names(plan));
    return weft_state_create(context, &plan->state);
}

static void release_draft(draft *d) {
    weft_text_release(&d->fixed);
    weft_table_release(&d->constants);
    weft_table_release(&d->forms);
    weft_table_release(&d->kernels);
    free(d->lowered);
}

static weft_status build(builder *b, weft_weights *weights) {
    weft_plan *plan = b->plan;
    weft_context *context = plan->context;
    /* Another process's ranks are lowered too, so that all fail alike and any can be measured. */
    for (int rank = 0; rank < context->ranks; rank++) {
        b->drafts[rank] = (draft){.rank = rank, .program = &plan->programs[rank]};
        WEFT_RETURN_IF(lower_program(b, &b->drafts[rank]));
    }
    WEFT_RETURN_IF(weft_kernels_build(context->kernels));
    for (int rank = 0; rank < context->ranks; rank++)
        if (weft_is_local(context, rank))
            WEFT_RETURN_IF(attach_kernels(b, &b->drafts[rank]));
    for (int rank = 0; rank < context->ranks; rank++)
        WEFT_RETURN_IF(allocate_program(plan, &b->drafts[rank]));
    if (!context->has_devices || b->requests.count == 0)
        return WEFT_OK;
    WEFT_EXPECT(weights, WEFT_E_INVALID,
                "the graph has the parameter \"%s\", but no weights were given",
                b->requests.items[0].parameter->name);
    return weft_weights_load(weights, b->requests.items, b->requests.count);
}

weft_status weft_plan_build(weft_context *context, const weft_graph *graph, weft_weights *weights,
                            weft_plan **out, const char **culprit) {
    weft_status status = WEFT_OK;
    builder b = {0};
    WEFT_ALLOC(b.drafts, (size_t)context->ranks);
    WEFT_TRY(create_plan(context, graph, &b.plan));
    if (context->rulings) {
        WEFT_ALLOC(b.candidates, (size_t)context->ranks * b.plan->graph->nodes.count);
        WEFT_TRY(weft_choose_candidates(context, b.plan->graph, b.candidates));
    }
    WEFT_TRY(build(&b, weights));
    *out = b.plan;
    b.plan = NULL;
done:
    for (int rank = 0; b.drafts && rank < context->ranks; rank++)
        release_draft(&b.drafts[rank]);
    free(b.drafts);
    free(b.candidates);
    free(b.requests.items);
    weft_plan_destroy(b.plan);
    *culprit = b.culprit;
    return status;
}

static weft_status outline(builder *b, int rank) {
    weft_status status = WEFT_OK;
    weft_plan *plan = b->plan;
    draft d = {.rank = rank, .program = &plan->programs[rank]};
    weft_plan_release_programs(plan);
    weft_arena_release(&plan->arena);
    plan->is_saved = NULL;
    if (!plan->first_alike)
        WEFT_TRY(weft_graph_find_alike(plan->graph, &plan->first_alike));
    WEFT_ALLOC(d.lowered, plan->graph->nodes.count);
    WEFT_TRY(lower_program(b, &d));
    WEFT_TRY(allocate_program(plan, &d));
done:
    release_draft(&d);
    return status;
}

weft_status weft_plan_outline_rank(weft_plan *plan, int rank, weft_weight_requests *requests) {
    builder b = {plan, .requests = *requests};
    b.requests.count = 0;
    weft_status status = outline(&b, rank);
    *requests = b.requests;
    return status;
}

weft_status weft_plan_outline(weft_context *context, const weft_graph *graph, weft_plan **out,
                              const char **culprit) {
    weft_status status = WEFT_OK;
    builder b = {0};
    WEFT_TRY(create_plan(context, graph, &b.plan));
    WEFT_TRY(outline(&b, 0)); /* To find what cannot be lowered. */
    *out = b.plan;
    b.plan = NULL;
done:
    free(b.requests.items);
    weft_plan_destroy(b.plan);
    *culprit = b.culprit;
    return status;
}
