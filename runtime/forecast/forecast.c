/* A forecast's life: its stand-in context, its phases, and reading its figures. */
#include "runtime/forecast/figures.h"
#include "runtime/host.h"
#include "runtime/kernels.h"

/* It borrows the original's texts, trace and turn, and owns nothing else of it. */
static void imitate(weft_context *stand_in, const weft_context *original, weft_variant variant) {
    int ranks = original->ranks * variant.rank_multiple;
    *stand_in = (weft_context){.options = original->options,
                               .backend = original->backend,
                               .collectives = original->collectives,
                               .target = original->target,
                               .ranks = ranks,
                               .local_ranks = ranks,
                               .cores = original->cores,
                               .cp_mode = original->cp_mode,
                               .trace = variant.quiet ? NULL : original->trace,
                               .turn = original->turn,
                               .cancelled = original->cancelled};
    weft_context_options *options = &stand_in->options;
    options->world = NULL;
    options->ranks = ranks / options->data_groups;
    options->expert_parallel |= variant.expert_parallel;
    options->vocab_parallel |= variant.vocab_parallel;
    options->shard_weights |= variant.shard_weights;
    if (variant.quiet) {
        options->log = NULL;
        options->progress = NULL;
        options->dump_ir = NULL;
        options->verify_passes = false;
    }
}

weft_status weft_forecast_create_variant(weft_context *context, weft_variant variant,
                                         unsigned flags, weft_forecast **out) {
    weft_status status = WEFT_OK;
    weft_forecast *forecast = NULL;
    WEFT_REQUIRE(!(flags & ~(WEFT_FORECAST_KERNELS | WEFT_FORECAST_PROCESSES)), WEFT_E_INVALID,
                 "unknown flags");
    WEFT_ALLOC(forecast, 1);
    forecast->flags = flags | (context->world ? WEFT_FORECAST_PROCESSES : 0);
    WEFT_ALLOC(forecast->context, 1);
    weft_context *stand_in = forecast->context;
    weft_take_turn(context);
    imitate(stand_in, context, variant);
    weft_end_turn(context);
    if (flags & WEFT_FORECAST_PROCESSES && weft_on_host(context))
        stand_in->collectives = &weft_process_collectives;
    WEFT_ALLOC(stand_in->rank, (size_t)stand_in->ranks);
    for (size_t i = 0; i < context->stages.count; i++)
        WEFT_TRY(WEFT_PUSH(&stand_in->stages, context->stages.items[i]));
    WEFT_TRY(weft_kernels_create(stand_in, &stand_in->kernels));
    *out = forecast;
    forecast = NULL;
done:
    weft_forecast_destroy(forecast);
    return status;
}

weft_status weft_forecast_create(weft_context *context, unsigned flags, weft_forecast **out) {
    return weft_forecast_create_variant(context, (weft_variant){.rank_multiple = 1}, flags, out);
}

void weft_forecast_destroy(weft_forecast *forecast) {
    if (!forecast)
        return;
    if (forecast->context)
        forecast->context->trace = NULL;
    weft_context_destroy(forecast->context);
    weft_table_release(&forecast->page_bytes);
    weft_arena_release(&forecast->arena);
    free(forecast->phases.items);
    free(forecast);
}

weft_context *weft_forecast_context(const weft_forecast *forecast) {
    return forecast->context;
}

weft_status weft_forecast_add(weft_forecast *forecast, weft_forecast_phase about,
                              const weft_graph *graph, const weft_compile_options *options) {
    weft_status status = WEFT_OK;
    weft_plan *plan = NULL;
    weft_compile_options given = {0};
    weft_phase_figures phase = {.about = about};
    weft_take_turn(forecast->context);
    WEFT_TRY(weft_options_read(&given, sizeof given, options));
    const weft_weights *weights = given.weights;
    given.weights = NULL;
    WEFT_TRY(forecast->flags & WEFT_FORECAST_KERNELS
                 ? weft_compile(forecast->context, graph, &given, &plan)
                 : weft_compile_outline(forecast->context, graph, &given, &plan));
    phase.about.runs = 1;
    WEFT_TRY(weft_survey(forecast, plan, weights, &phase));
    WEFT_TRY(WEFT_PUSH(&forecast->phases, phase));
done:
    weft_plan_destroy(plan);
    status = weft_answer_cancel(forecast->context, status);
    weft_end_turn(forecast->context);
    return status;
}

weft_status weft_graph_forecast(weft_context *context, const weft_graph *graph,
                                const weft_compile_options *options, unsigned flags,
                                weft_forecast **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(context && graph);
    weft_forecast *forecast = NULL;
    WEFT_RETURN_IF(weft_forecast_create(context, flags, &forecast));
    weft_status status = weft_forecast_add(
        forecast, (weft_forecast_phase){.task = "graph", .name = "graph"}, graph, options);
    if (status)
        weft_forecast_destroy(forecast);
    else
        *out = forecast;
    return status;
}

void weft_forecast_repeat(weft_forecast *forecast) {
    forecast->phases.items[forecast->phases.count - 1].about.runs++;
}

int64_t weft_forecast_page_bytes(const weft_forecast *forecast, const char *state) {
    return weft_max(weft_table_get_name(&forecast->page_bytes, state), 0);
}

void weft_forecast_set_state(weft_forecast *forecast, int64_t bytes) {
    for (int rank = 0; rank < forecast->context->ranks; rank++)
        forecast->phases.items[forecast->phases.count - 1].ranks[rank].usage.state_bytes = bytes;
}

void weft_forecast_hold(weft_forecast *forecast, weft_holdings more) {
    forecast->holdings.device_bytes += more.device_bytes;
    forecast->holdings.host_bytes += more.host_bytes;
    forecast->holdings.process_bytes += more.process_bytes;
}

static void raise_to(int64_t *most, int64_t value) {
    *most = weft_max(*most, value);
}

static void add_runs(int64_t *sum, int64_t each, int64_t runs) {
    if (__builtin_mul_overflow(each, runs, &each) || __builtin_add_overflow(*sum, each, sum))
        *sum = INT64_MAX;
}

weft_rank_figures weft_forecast_peak(const weft_forecast *forecast, int rank) {
    weft_rank_figures peak = {0};
    for (size_t i = 0; i < forecast->phases.count; i++) {
        const weft_rank_figures *own = &forecast->phases.items[i].ranks[rank];
        int64_t runs = forecast->phases.items[i].about.runs;
        raise_to(&peak.copied_bytes, own->copied_bytes);
        raise_to(&peak.common_bytes, own->common_bytes);
        raise_to(&peak.usage.weight_bytes, own->usage.weight_bytes);
        raise_to(&peak.usage.state_bytes, own->usage.state_bytes);
        raise_to(&peak.usage.activation_bytes, own->usage.activation_bytes);
        raise_to(&peak.usage.kernels, own->usage.kernels);
        add_runs(&peak.usage.sent_bytes, own->usage.sent_bytes, runs);
        add_runs(&peak.usage.flops, own->usage.flops, runs);
        add_runs(&peak.usage.nodes, own->usage.nodes, runs);
    }
    return peak;
}

static weft_status check_index(const char *noun, int64_t index, size_t count) {
    WEFT_EXPECT((size_t)index < count, WEFT_E_RANGE, "there is no %s %lld of %zu", noun,
                (long long)index, count);
    return WEFT_OK;
}

weft_status weft_forecast_total(const weft_forecast *forecast, int rank, weft_plan_usage *usage) {
    WEFT_NEED(forecast);
    WEFT_RETURN_IF(check_index("rank", rank, (size_t)forecast->context->ranks));
    weft_rank_figures peak = weft_forecast_peak(forecast, rank);
    return weft_struct_write(usage, &peak.usage, sizeof peak.usage);
}

size_t weft_forecast_phase_count(const weft_forecast *forecast) {
    return forecast->phases.count;
}

weft_status weft_forecast_get_phase(const weft_forecast *forecast, size_t phase,
                                    weft_forecast_phase *out) {
    WEFT_NEED(forecast);
    WEFT_RETURN_IF(check_index("phase", (int64_t)phase, forecast->phases.count));
    return weft_struct_write(out, &forecast->phases.items[phase].about, sizeof *out);
}

weft_status weft_forecast_get_part(const weft_forecast *forecast, size_t phase, size_t part,
                                   weft_forecast_part *out) {
    WEFT_NEED(forecast);
    WEFT_RETURN_IF(check_index("phase", (int64_t)phase, forecast->phases.count));
    const weft_phase_figures *figures = &forecast->phases.items[phase];
    WEFT_RETURN_IF(check_index("part", (int64_t)part, figures->about.part_count));
    return weft_struct_write(out, &figures->parts[part], sizeof *out);
}

weft_status weft_forecast_measure(const weft_forecast *forecast, size_t phase, int rank,
                                  weft_plan_usage *usage) {
    WEFT_NEED(forecast);
    WEFT_RETURN_IF(check_index("phase", (int64_t)phase, forecast->phases.count));
    WEFT_RETURN_IF(check_index("rank", rank, (size_t)forecast->context->ranks));
    return weft_struct_write(usage, &forecast->phases.items[phase].ranks[rank].usage,
                             sizeof *usage);
}
