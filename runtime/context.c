#include "runtime/context.h"

#include "runtime/choice/rulings.h"
#include "runtime/courier.h"
#include "runtime/host.h"
#include "runtime/kernels.h"
#include "runtime/world/agreement.h"

static weft_status fill_in(weft_context *context, bool with_passes) {
    WEFT_RETURN_IF(weft_context_settle_options(context));
    if (with_passes)
        WEFT_RETURN_IF(weft_context_set_stages(context));
    context->rank = calloc((size_t)context->ranks, sizeof *context->rank);
    if (!context->rank)
        return weft_out_of_memory();
    if (context->options.trace) {
        WEFT_RETURN_IF(weft_trace_create(context->ranks, &context->trace));
        WEFT_RETURN_IF(weft_snapshot_create(context->ranks, &context->snapshot));
        weft_trace_set_recording(context->trace, context->options.recording);
    }
    WEFT_RETURN_IF(weft_context_choose_devices(context));
    WEFT_EXPECT(!context->options.cuda_stream || !weft_on_host(context), WEFT_E_INVALID,
                "a CUDA stream was given, but the device is %s", context->backend->name);
    WEFT_RETURN_IF(weft_context_settle_candidates(context));
    context->collectives = context->world && weft_on_host(context) ? &weft_process_collectives
                                                                   : context->backend->collectives;
    WEFT_RETURN_IF(weft_kernels_create(context, &context->kernels));
    if (context->world)
        context->world->call_timeout = context->options.timeout;
    return weft_agree_on_context(context);
}

static weft_status create(const weft_context_options *options, bool with_passes,
                          weft_context **out) {
    weft_status status = WEFT_OK;
    weft_context *context = NULL;
    WEFT_ALLOC(context, 1);
    context->own_turn = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    context->turn = &context->own_turn;
    context->cancelled = &context->own_cancel;
    WEFT_TRY(weft_options_read(&context->options, sizeof context->options, options));
    context->world = weft_world_size(context->options.world) > 1 ? context->options.world : NULL;
    WEFT_TRY(weft_context_begin_call(context));
    WEFT_TRY(weft_context_end_call(context, fill_in(context, with_passes)));
    *out = context;
    context = NULL;
done:
    weft_context_destroy(context);
    return status;
}

weft_status weft_context_create(const weft_context_options *options, weft_context **out) {
    WEFT_NEED_OUT(out);
    return create(options, true, out);
}

weft_status weft_context_create_reference(const weft_context *original, int ranks,
                                          weft_context **out) {
    weft_context_options options = {.size = sizeof options,
                                    .device = "reference",
                                    .ranks = ranks,
                                    .timeout = original->options.timeout};
    WEFT_RETURN_IF(create(&options, false, out));
    (*out)->cancelled = original->cancelled;
    return WEFT_OK;
}

void weft_context_destroy(weft_context *context) {
    if (!context)
        return;
    weft_team_destroy(context->team);
    for (int r = 0; context->rank && r < context->ranks; r++)
        weft_courier_destroy(context->rank[r].courier);
    if (context->group)
        context->collectives->close(context->group);
    weft_rulings_destroy(context->rulings);
    weft_kernels_destroy(context->kernels);
    weft_context_close_devices(context);
    weft_trace_destroy(context->trace);
    weft_snapshot_destroy(context->snapshot);
    weft_arena_release(&context->arena);
    if (context->turn == &context->own_turn)
        pthread_mutex_destroy(&context->own_turn);
    free(context->stages.items);
    free(context->rank);
    free(context);
}

const char *weft_context_device(const weft_context *context) {
    return context->backend->name;
}

int weft_context_ranks(const weft_context *context) {
    return context->ranks;
}

void weft_context_cancel(weft_context *context) {
    *context->cancelled = true;
}

weft_status weft_context_begin_call(const weft_context *context) {
    return weft_world_begin(context->world, context->options.timeout, context->cancelled);
}

weft_status weft_answer_cancel(const weft_context *context, weft_status status) {
    if (weft_status_code(status) == WEFT_E_CANCELLED)
        *context->cancelled = false;
    return status;
}

weft_status weft_context_end_call(const weft_context *context, weft_status status) {
    status = weft_world_end(context->world, weft_answer_cancel(context, status));
    /* A launcher allows about a second between its interrupt and its kill. */
    enum { EVENTS_WRITTEN_IN_TIME = 50000 };
    if (context->world && weft_status_code(status) == WEFT_E_CANCELLED)
        weft_trace_keep_newest(context->trace, EVENTS_WRITTEN_IN_TIME / (size_t)context->ranks);
    return status;
}

void weft_context_warn(const weft_context *context, weft_status status) {
    if (status && context->options.log)
        context->options.log(context->options.user, WEFT_LOG_WARNING, weft_status_message(status));
    weft_status_free(status);
}

void weft_context_warn_of_cache(weft_context *context, weft_status status) {
    if (status && !context->has_warned_of_cache) {
        context->has_warned_of_cache = true;
        weft_context_warn(context,
                          weft_status_wrap(status, "kernels will not be kept for next time"));
    } else {
        weft_status_free(status);
    }
}
