#include "runtime/world/agreement.h"

#include "codegen/cache.h"

/* Releases the text. */
static weft_status compare(const weft_context *context, const char *topic, weft_text *text) {
    weft_status status = weft_world_compare(context->world, topic, text);
    weft_text_release(text);
    return status;
}

static weft_status align_traces(const weft_context *context) {
    weft_status status = WEFT_OK;
    int64_t offset = 0, origin = weft_trace_origin(context->trace), *origins = NULL;
    WEFT_ALLOC(origins, (size_t)context->ranks);
    WEFT_TRY(weft_world_find_clock_offset(context->world, &offset));
    WEFT_TRY(weft_world_meet(context->world, "starting a trace", &origin, sizeof origin, origins));
    weft_trace_assign(context->trace, context->first_local, origins[0] - offset);
done:
    free(origins);
    return status;
}

weft_status weft_agree_on_context(weft_context *context) {
    if (!context->world)
        return WEFT_OK;
    weft_text text = {0};
    /* Different processors can work together, but NCCL and the plans need cards of one kind. */
    weft_text_printf(&text, "weft %s\ndevice %s%s%s\nCP mode %s\ntrace %s\n", weft_version(),
                     context->backend->name, weft_on_host(context) ? "" : " ",
                     weft_on_host(context) ? "" : context->target.arch,
                     weft_cp_mode_names[context->cp_mode], context->trace ? "on" : "off");
    const weft_context_options *options = &context->options;
    weft_text_printf(
        &text,
        "data groups %d\nexpert parallelism %s\nvocabulary parallelism %s\nsharded weights %s\n",
        options->data_groups, options->expert_parallel ? "on" : "off",
        options->vocab_parallel ? "on" : "off", options->shard_weights ? "on" : "off");
    weft_text_printf(&text, "kernels %s\n",
                     context->rulings ? "checked" : weft_candidate_name(context->target.candidate));
    for (size_t i = 0; i < context->stages.count; i++)
        weft_text_printf(&text, "pass %s %s\n", context->stages.items[i].pass.name,
                         context->stages.items[i].disabled ? "off" : "on");
    WEFT_RETURN_IF(compare(context, "creating a context", &text));
    return context->trace ? align_traces(context) : WEFT_OK;
}

static weft_status compare_graphs(const weft_context *context, const char *topic,
                                  const weft_graph *graph, const char *heading) {
    char *dump = NULL;
    weft_text text = {0};
    WEFT_RETURN_IF(weft_graph_dump(graph, WEFT_DUMP_TEXT, &dump));
    weft_text_printf(&text, "%s%s", heading, dump);
    free(dump);
    return compare(context, topic, &text);
}

weft_status weft_agree_on_graph(const weft_context *context, const weft_graph *bound,
                                const weft_pass_target *target) {
    if (!context->world)
        return WEFT_OK;
    return compare_graphs(context, "comparing graphs", bound,
                          target->recompute   ? "gradients on, with recomputation\n"
                          : target->gradients ? "gradients on\n"
                                              : "gradients off\n");
}

weft_status weft_agree_on_rollbacks(const weft_context *context, const bool *rolled_back,
                                    int *first_rank, bool *same) {
    weft_status status = WEFT_OK;
    size_t stages = context->stages.count;
    bool *all = NULL;
    *same = true;
    for (size_t stage = 0; stage < stages; stage++)
        first_rank[stage] = -1;
    if (!context->world)
        return WEFT_OK;
    WEFT_ALLOC(all, stages * (size_t)context->ranks);
    WEFT_TRY(weft_world_meet(context->world, "comparing rollbacks", rolled_back,
                             stages * sizeof *all, all));
    for (int rank = context->ranks - 1; rank >= 0; rank--)
        for (size_t stage = 0; stage < stages; stage++) {
            bool theirs = all[(size_t)rank * stages + stage];
            first_rank[stage] = theirs ? rank : first_rank[stage];
            *same &= theirs == rolled_back[stage];
        }
done:
    free(all);
    return status;
}

weft_status weft_agree_on_plan(weft_plan *plan) {
    const weft_context *context = plan->context;
    if (!context->world)
        return WEFT_OK;
    plan->serial = context->world->call;
    return compare_graphs(context, "comparing plans", plan->graph, "");
}

/* Ids, positions and masks are small, and ranks that differ in them have lost their way. */
static void describe_input(const weft_value_info *info, const DLTensor *tensor, weft_text *text) {
    if (!tensor || !tensor->data || !weft_tensor_on_host(tensor) || weft_is_float(info->type.dtype))
        return;
    weft_digest digest = weft_digest_of((const char *)tensor->data + tensor->byte_offset,
                                        (size_t)weft_type_bytes(&info->type));
    weft_text_printf(text, "input %s with the checksum %016llx\n", info->name,
                     (unsigned long long)digest.low);
}

weft_status weft_agree_on_run(const weft_run *run) {
    static const char *const parts[] = {"all of", "the forward call of", "the backward call of"};
    const weft_plan *plan = run->plan;
    if (!plan->context->world)
        return WEFT_OK;
    weft_text text = {0};
    weft_text_printf(&text, "%s the plan from call %llu\n", parts[run->phase],
                     (unsigned long long)plan->serial);
    for (size_t i = 0; i < plan->graph->sources.count; i++)
        describe_input(weft_info(plan->graph, plan->graph->sources.items[i]), run->inputs[i],
                       &text);
    return compare(plan->context, "starting a run", &text);
}

weft_status weft_agree_on_flag(const weft_context *context, const char *topic, bool *flag) {
    weft_status status = WEFT_OK;
    bool *all = NULL;
    if (!context->world)
        return WEFT_OK;
    WEFT_ALLOC(all, (size_t)context->ranks);
    WEFT_TRY(weft_world_meet(context->world, topic, flag, sizeof *flag, all));
    for (int rank = 0; rank < context->ranks; rank++)
        *flag &= all[rank];
done:
    free(all);
    return status;
}
