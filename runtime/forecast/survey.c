/* Counts what each rank's program holds, sends and computes, one rank at a time. */
#include "graph/ops/collective.h"
#include "runtime/forecast/figures.h"
#include "runtime/state.h"

#include <math.h>

/* One node on the rank at hand. */
typedef struct price {
    int64_t flops, sent_bytes;
    double seconds;
} price;

typedef struct survey {
    weft_plan *plan;
    const weft_weights *weights;
    weft_phase_figures *phase;
    weft_rates rates;
    size_t *part_of_node;
    price *prices; /* Per node that is the first of its kind. */
    weft_weight_requests requests;
} survey;

/* The roofline: a kernel is bound by arithmetic or by memory, and no transfer is hidden. */
static price price_of(const survey *s, const weft_node *node, int rank) {
    weft_call call;
    weft_node_call(s->plan->graph, node, rank, s->plan->context->ranks, &call);
    weft_cost cost = weft_call_cost(&call, NULL);
    price p = {cost.flops, weft_call_sent_bytes(&call),
               fmax((double)cost.flops / s->rates.flops_per_second,
                    (double)cost.bytes / s->rates.memory_bytes_per_second)};
    if (node->op->collective)
        p.seconds +=
            s->rates.message_seconds + (double)p.sent_bytes / s->rates.link_bytes_per_second;
    return p;
}

static void count_steps(const survey *s, int rank) {
    const weft_program *program = &s->plan->programs[rank];
    weft_plan_usage *usage = &s->phase->ranks[rank].usage;
    double seconds = 0;
    *usage = program->usage;
    for (size_t i = 0; i < program->step_count; i++) {
        const weft_node *node = program->steps[i].node;
        size_t index = (size_t)(node - s->plan->graph->nodes.items);
        price *p = &s->prices[s->plan->first_alike[index]];
        if (s->plan->first_alike[index] == index)
            *p = price_of(s, node, rank);
        if (__builtin_add_overflow(usage->flops, p->flops, &usage->flops))
            usage->flops = INT64_MAX;
        usage->sent_bytes += p->sent_bytes;
        ((int64_t *)s->phase->parts[s->part_of_node[index]].sent_bytes)[rank] += p->sent_bytes;
        seconds += p->seconds;
    }
    s->phase->about.seconds = fmax(s->phase->about.seconds, seconds);
}

static void count_copies(const survey *s, int rank) {
    const weft_context *context = s->plan->context;
    weft_rank_figures *figures = &s->phase->ranks[rank];
    for (size_t i = 0; i < s->requests.count; i++) {
        const weft_weight_request *request = &s->requests.items[i];
        if (s->weights && weft_weights_in_place(s->weights, context, request))
            continue;
        const weft_type *type = &request->parameter->type;
        weft_type held = weft_local_type(type, rank, context->ranks);
        int64_t bytes = weft_form_bytes(request->form, &held);
        figures->copied_bytes += bytes;
        figures->common_bytes += type->placement.spread == WEFT_SPLIT ? 0 : bytes;
    }
}

/* A CPU rank writes an output that it has whole straight to the caller's memory, instead of to its
 * arena. */
static int64_t output_bytes_of(const weft_plan *plan) {
    int64_t bytes = 0;
    for (size_t i = 0; i < plan->graph->outputs.count; i++) {
        const weft_type *type = weft_type_of(plan->graph, plan->graph->outputs.items[i].value);
        if (!weft_on_host(plan->context) || type->placement.spread == WEFT_SPLIT)
            bytes += weft_type_bytes(type);
    }
    return bytes;
}

static weft_status note_pages(weft_forecast *forecast, const weft_graph *graph) {
    for (size_t i = 0; i < graph->sources.count; i++) {
        const weft_value_info *info = weft_info(graph, graph->sources.items[i]);
        if (info->origin != WEFT_FROM_STATE || info->type.rank != 1 + WEFT_PAGE_RANK)
            continue;
        weft_type page = info->type;
        page.dims[0] = 1;
        WEFT_RETURN_IF(weft_table_put_name(&forecast->page_bytes, info->name,
                                           weft_capacity_bytes(&page, forecast->context->ranks)));
    }
    return WEFT_OK;
}

weft_status weft_survey(weft_forecast *forecast, weft_plan *plan, const weft_weights *weights,
                        weft_phase_figures *phase) {
    weft_status status = WEFT_OK;
    const weft_graph *graph = plan->graph;
    int ranks = plan->context->ranks;
    survey s = {plan, weights, phase, weft_typical_rates(plan->context)};
    WEFT_ALLOC(s.part_of_node, graph->nodes.count);
    WEFT_ALLOC(s.prices, graph->nodes.count);
    phase->ranks = weft_arena_alloc(&forecast->arena, (size_t)ranks * sizeof *phase->ranks);
    WEFT_REQUIRE(phase->ranks, WEFT_E_MEMORY, "out of memory");
    WEFT_TRY(weft_find_parts(forecast, graph, phase, s.part_of_node));
    WEFT_TRY(note_pages(forecast, graph));
    phase->output_bytes = output_bytes_of(plan);
    phase->about.flops_per_second = s.rates.flops_per_second;
    phase->about.memory_bytes_per_second = s.rates.memory_bytes_per_second;
    phase->about.link_bytes_per_second = s.rates.link_bytes_per_second;
    for (int rank = 0; rank < ranks; rank++) {
        WEFT_TRY(weft_check_cancelled(plan->context));
        WEFT_TRY(weft_plan_outline_rank(plan, rank, &s.requests));
        count_steps(&s, rank);
        count_copies(&s, rank);
    }
done:
    free(s.requests.items);
    free(s.prices);
    free(s.part_of_node);
    return status;
}
