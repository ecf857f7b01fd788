/* The compile driver: binds the dims, runs the passes, builds the plan, and rolls back. It decides
 * once for all ranks of a process, and processes follow each other's rollbacks. */
#include "base/clock.h"
#include "base/file.h"
#include "passes/layers.h"
#include "passes/phases.h"
#include "runtime/choice/rulings.h"
#include "runtime/dims.h"
#include "runtime/plan.h"
#include "runtime/value_check.h"
#include "runtime/weights.h"
#include "runtime/world/agreement.h"

typedef struct driver {
    weft_context *context;
    weft_pass_target target;
    weft_value_check *value_check;
    bool outlines;
    bool *failed, *rolled_back; /* Per stage. One that has failed may have fallen back instead. */
} driver;

/* Two CPU sockets or two cards of one host, in round figures. They are the same in every process,
 * so that all choose alike. */
weft_rates weft_typical_rates(const weft_context *context) {
    weft_rates rates = weft_on_host(context) ? (weft_rates){1e12, 5e10, 1e10, 2e-5, 64e9}
                                             : (weft_rates){3e14, 2.5e12, 2e11, 1.5e-5, 80e9};
    if (context->options.memory_limit)
        rates.memory_bytes = (double)context->options.memory_limit;
    return rates;
}

static void record(const weft_context *context, const weft_pass *pass, const char *outcome,
                   const char *reason, int64_t begin_ns) {
    weft_trace_record(context->trace, (weft_event){.category = "pass",
                                                   .name = pass->name,
                                                   .lane = WEFT_LANE_PASSES,
                                                   .begin_ns = begin_ns,
                                                   .end_ns = weft_now_ns(),
                                                   .args = {{"status", .text = outcome},
                                                            {"reason", .text = reason}}});
}

static bool is_context_parallel(const weft_pass *pass) {
    return pass->run == weft_pass_context_parallel.run;
}

static weft_status fall_back(driver *d, weft_status reason) {
    const char *mode = weft_cp_mode_names[d->target.cp_mode];
    if (d->context->options.strict)
        return weft_status_wrap(reason, "the CP mode %s failed, and strict mode allows no fallback",
                                mode);
    weft_context_warn(
        d->context, weft_status_wrap(reason, "the CP mode %s was rolled back to all-gather", mode));
    d->target.cp_mode = WEFT_CP_ALL_GATHER;
    d->target.cp_fallback = true;
    return WEFT_OK;
}

/* Takes over `reason`. Compiling goes on without the pass, if that is allowed. */
static weft_status roll_back(driver *d, size_t stage, weft_status reason, int64_t begin_ns) {
    const weft_context *context = d->context;
    const weft_pass *pass = &context->stages.items[stage].pass;
    record(context, pass, "rolled_back", weft_status_message(reason), begin_ns);
    d->failed[stage] = true;
    if (is_context_parallel(pass) && context->ranks > 1 && d->target.cp_mode != WEFT_CP_ALL_GATHER)
        return fall_back(d, reason);
    d->rolled_back[stage] = true;
    if (pass->required && (context->ranks > 1 || !is_context_parallel(pass)))
        return weft_status_wrap(reason, "the pass %s failed, and nothing can replace it",
                                pass->name);
    if (context->options.strict)
        return weft_status_wrap(reason, "the pass %s failed, and strict mode allows no rollback",
                                pass->name);
    weft_context_warn(context, weft_status_wrap(reason, "the pass %s was rolled back", pass->name));
    return WEFT_OK;
}

static weft_status dump(const weft_context *context, const weft_graph *graph, size_t number,
                        const char *name) {
    weft_status status = WEFT_OK;
    const char *folder = context->options.dump_ir;
    weft_arena paths = {0};
    char *text = NULL;
    if (!folder)
        return WEFT_OK;
    WEFT_TRY(weft_make_folders(folder));
    for (weft_dump_format format = WEFT_DUMP_TEXT; format <= WEFT_DUMP_DOT; format++) {
        const char *path =
            weft_arena_format(&paths, "%s/plan%u-%zu-%s.%s", folder, context->compile_count, number,
                              name, format == WEFT_DUMP_DOT ? "dot" : "txt");
        WEFT_REQUIRE(path, WEFT_E_MEMORY, "out of memory");
        WEFT_TRY(weft_graph_dump(graph, format, &text));
        WEFT_TRY(weft_file_write(path, text, strlen(text)));
        free(text);
        text = NULL;
    }
done:
    free(text);
    weft_arena_release(&paths);
    return status;
}

static weft_status run_stage(driver *d, size_t index, weft_graph **graph) {
    const weft_context *context = d->context;
    const weft_stage *stage = &context->stages.items[index];
    weft_transaction transaction = {.target = d->target,
                                    .sabotage = stage->sabotage,
                                    .check_values = d->value_check ? weft_value_check_run : NULL,
                                    .user = d->value_check};
    if (is_context_parallel(&stage->pass) && d->target.cp_fallback)
        transaction.sabotage =
            WEFT_SABOTAGE_NONE; /* WEFT_FAULT strikes the mode that was asked for. */
    int64_t begin = weft_now_ns();
    bool changed = false;
    weft_status failure = weft_pass_run(&stage->pass, &transaction, graph, &changed);
    if (weft_status_code(failure) == WEFT_E_CANCELLED)
        return failure;
    if (failure) {
        WEFT_RETURN_IF(roll_back(d, index, failure, begin));
        return d->rolled_back[index] ? WEFT_OK : run_stage(d, index, graph);
    }
    record(context, &stage->pass, changed ? "committed" : "unchanged", "", begin);
    return WEFT_OK;
}

/* Leaves `*out` null, with no error, if a pass made a bad kernel and has been rolled back. */
static weft_status attempt(driver *d, const weft_graph *bound, weft_weights *weights,
                           weft_plan **out) {
    weft_status status = WEFT_OK;
    weft_context *context = d->context;
    weft_graph *graph = NULL;
    const char *culprit = NULL;
    WEFT_TRY(weft_graph_clone(bound, &graph));
    for (size_t i = 0; i < context->stages.count; i++) {
        if (context->stages.items[i].disabled)
            continue;
        WEFT_TRY(weft_check_cancelled(context));
        if (!d->rolled_back[i])
            WEFT_TRY(run_stage(d, i, &graph));
        WEFT_TRY(dump(context, graph, i + 1, context->stages.items[i].pass.name));
    }
    status = d->outlines ? weft_plan_outline(context, graph, out, &culprit)
                         : weft_plan_build(context, graph, weights, out, &culprit);
    for (size_t i = 0; i < context->stages.count; i++)
        if (context->stages.items[i].pass.name == culprit)
            status = roll_back(d, i, status, weft_now_ns());
done:
    weft_graph_destroy(graph);
    return status;
}

/* Drops the plan if another process has rolled back a pass that went into it. */
static weft_status follow_rollbacks(driver *d, weft_plan **plan, bool *agreed) {
    weft_status status = WEFT_OK;
    int *first_rank = NULL;
    WEFT_ALLOC(first_rank, d->context->stages.count);
    WEFT_TRY(weft_agree_on_rollbacks(d->context, d->failed, first_rank, agreed));
    for (size_t i = 0; i < d->context->stages.count; i++) {
        if (first_rank[i] < 0 || d->failed[i])
            continue;
        weft_plan_destroy(*plan);
        *plan = NULL;
        WEFT_TRY(roll_back(d, i, WEFT_FAIL(WEFT_E_COMPILE, "it failed on rank %d", first_rank[i]),
                           weft_now_ns()));
    }
done:
    free(first_rank);
    return status;
}

/* Drops the plan if the processes have settled on other kernels than it has. */
static weft_status follow_choices(weft_context *context, weft_plan **plan, bool *agreed) {
    bool changed = false;
    if (!context->world || !context->rulings)
        return WEFT_OK;
    WEFT_RETURN_IF(weft_rulings_agree(context, &changed));
    if (changed) {
        weft_plan_destroy(*plan);
        *plan = NULL;
    }
    *agreed = !changed;
    return weft_agree_on_flag(context, "confirming the choices of kernels", agreed);
}

/* Such a plan is valid, but more likely comes from a forgotten mark or a misspelt seed. */
static weft_status why_gradients_are_idle(const weft_graph *graph) {
    bool wanted = false;
    for (size_t i = 0; i < graph->sources.count; i++)
        wanted |= weft_info(graph, graph->sources.items[i])->wants_grad;
    WEFT_EXPECT(wanted, WEFT_E_INVALID,
                "no input of the graph is marked \"grad\": true, so there are no gradients");
    WEFT_EXPECT(
        weft_has_seeds(graph), WEFT_E_INVALID,
        "no float output Y has a seed \"grad.Y\" among the inputs, so all gradients are zero");
    return WEFT_OK;
}

/* The first input with several axes that a node reads. Its shape tells lengths apart. */
static const weft_value_info *leading_input(const weft_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++)
        for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
            weft_value value = graph->nodes.items[i].in[port];
            const weft_value_info *info = weft_info(graph, value);
            if (value && info->origin == WEFT_FROM_INPUT && info->type.rank > 1)
                return info;
        }
    return NULL;
}

static weft_status entitle(weft_plan *plan, const weft_graph *bound, const char *name) {
    const weft_value_info *input = leading_input(bound);
    name = name ? name : "graph";
    plan->number = plan->context->compile_count;
    plan->title = input ? weft_arena_format(&plan->arena, "%s %s", name,
                                            strchr(weft_name_type(&input->type).text, '['))
                        : weft_arena_format(&plan->arena, "%s", name);
    return plan->title ? WEFT_OK : weft_out_of_memory();
}

static weft_status compile(weft_context *context, const weft_graph *graph,
                           const weft_compile_options *options, bool outlines, weft_plan **out) {
    weft_status status = WEFT_OK;
    weft_compile_options given = {0};
    driver d = {.context = context, .outlines = outlines};
    weft_graph *bound = NULL;
    weft_plan *plan = NULL;

    context->compile_count++;
    WEFT_TRY(weft_options_read(&given, sizeof given, options));
    WEFT_REQUIRE(!given.weights || weft_weights_context(given.weights) == context, WEFT_E_INVALID,
                 "the weights belong to another context");
    d.target = (weft_pass_target){.ranks = context->ranks,
                                  .cp_mode = context->cp_mode,
                                  .expert_parallel = context->options.expert_parallel,
                                  .vocab_parallel = context->options.vocab_parallel,
                                  .gradients = given.gradients,
                                  .recompute = given.gradients && given.recompute,
                                  .rates = weft_typical_rates(context)};
    WEFT_ALLOC(d.failed, context->stages.count);
    WEFT_ALLOC(d.rolled_back, context->stages.count);
    WEFT_TRY(weft_bind_dims(graph, &given, &bound));
    WEFT_TRY(dump(context, bound, 0, "input"));
    WEFT_TRY(weft_agree_on_graph(context, bound, &d.target));
    if (given.gradients)
        weft_context_warn(context, why_gradients_are_idle(bound));
    if (d.target.recompute && !weft_has_layers(bound))
        weft_context_warn(context, WEFT_FAIL(WEFT_E_INVALID,
                                             "nothing is recomputed: no node has a label that "
                                             "names a layer, such as \"layers.0.attention\""));
    if (context->options.verify_passes)
        WEFT_TRY(weft_value_check_create(context, bound, &given, &d.value_check));
    for (bool agreed = false; !agreed;) {
        while (!plan)
            WEFT_TRY(attempt(&d, bound, given.weights, &plan));
        WEFT_TRY(follow_rollbacks(&d, &plan, &agreed));
        if (agreed)
            WEFT_TRY(follow_choices(context, &plan, &agreed));
    }
    WEFT_TRY(weft_check_cancelled(context));
    WEFT_TRY(entitle(plan, bound, given.name));
    WEFT_TRY(weft_agree_on_plan(plan));
    *out = plan;
    plan = NULL;
done:
    weft_value_check_destroy(d.value_check);
    weft_plan_destroy(plan);
    weft_graph_destroy(bound);
    free(d.failed);
    free(d.rolled_back);
    return status;
}

weft_status weft_compile_outline(weft_context *context, const weft_graph *graph,
                                 const weft_compile_options *options, weft_plan **out) {
    return compile(context, graph, options, true, out);
}

weft_status weft_compile(weft_context *context, const weft_graph *graph,
                         const weft_compile_options *options, weft_plan **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(context && graph);
    weft_take_turn(context);
    weft_status status = weft_context_begin_call(context);
    if (!status)
        status = weft_context_end_call(context, compile(context, graph, options, false, out));
    weft_end_turn(context);
    return status;
}
