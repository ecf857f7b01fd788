#include "runtime/context.h"

#include "base/clock.h"
#include "base/parallel.h"
#include "codegen/cache.h"
#include "runtime/kernels.h"

#include <string.h>

enum { MOST_RANKS = 1024, MOST_THREADS = 1024 };

static weft_status find_backend(const char *name, const weft_backend **out) {
    static const weft_backend *const built[] = {
        &weft_backend_reference,
#if WEFT_WITH_LLVM
        &weft_backend_cpu,
#endif
#if WEFT_WITH_CUDA
        &weft_backend_cuda,
#endif
    };
    for (size_t i = 0; i < WEFT_COUNT(built); i++)
        if (strcmp(built[i]->name, name) == 0) {
            *out = built[i];
            return WEFT_OK;
        }
    if (strcmp(name, "cpu") == 0 || strcmp(name, "cuda") == 0)
        return WEFT_FAIL(WEFT_E_UNAVAILABLE, "this weft was built without the %s back end", name);
    return WEFT_FAIL(WEFT_E_INVALID, "unknown device \"%s\": choose auto, cpu, cuda or reference",
                     name);
}

weft_status weft_device_describe(const char *device, char **out) {
    weft_status status = WEFT_OK;
    const weft_backend *backend = NULL;
    weft_text text = {0};
    WEFT_TRY(find_backend(device ? device : "", &backend));
    WEFT_TRY(backend->describe(&text));
    WEFT_TRY(weft_text_take(&text, out));
done:
    weft_text_release(&text);
    return status;
}

static void close_devices(weft_context *context) {
    for (int r = 0; context->rank && r < context->ranks; r++) {
        if (context->rank[r].queue)
            context->backend->close_queue(context->rank[r].queue);
        if (context->rank[r].device)
            context->backend->close(context->rank[r].device);
        context->rank[r].queue = NULL;
        context->rank[r].device = NULL;
    }
}

/* On failure, `*none` says whether not even the first rank's device was there. */
static weft_status open_devices(weft_context *context, const char *name, bool *none) {
    const weft_context_options *options = &context->options;
    *none = true;
    WEFT_RETURN_IF(find_backend(name, &context->backend));
    const weft_backend *backend = context->backend;
    for (int r = 0; backend->open && r < context->ranks; r++) {
        weft_rank *rank = &context->rank[r];
        weft_target target = {0};
        weft_device_options wanted = {.ordinal = options->first_ordinal + r,
                                      .threads = options->threads,
                                      .oversubscribed =
                                          options->threads * context->ranks > weft_core_count()};
        weft_status status = backend->open(&wanted, &rank->device, &target);
        WEFT_RETURN_IF(r ? weft_status_wrap(status, "rank %d of %d", r, context->ranks) : status);
        *none = false;
        context->target = r ? context->target : target;
        WEFT_EXPECT(strcmp(target.arch, context->target.arch) == 0, WEFT_E_UNSUPPORTED,
                    "rank %d has an %s card, but rank 0 has an %s", r, target.arch,
                    context->target.arch);
        WEFT_RETURN_IF(backend->open_queue(rank->device, options->cuda_stream, &rank->queue));
    }
    context->has_devices = true;
    context->collectives = backend->collectives;
    return weft_team_create(context->ranks, &context->team);
}

static weft_status choose_devices(weft_context *context) {
    const weft_context_options *options = &context->options;
    bool automatic = strcmp(options->device, "auto") == 0, none = false;
    if (options->target) {
        const char *name = strcmp(options->target, "host") == 0 ? "cpu" : "cuda";
        WEFT_EXPECT(automatic || strcmp(options->device, name) == 0, WEFT_E_INVALID,
                    "the target \"%s\" is not one of the device \"%s\"", options->target,
                    options->device);
        WEFT_RETURN_IF(find_backend(name, &context->backend));
        return context->backend->compiler->name_target(options->target, &context->target);
    }
    if (!automatic)
        return open_devices(context, options->device, &none);
    weft_status status = open_devices(context, "cuda", &none);
    if (!none || weft_status_code(status) != WEFT_E_UNAVAILABLE || options->cuda_stream)
        return status;
    status = weft_status_wrap(status, "using the CPU");
    if (options->log)
        options->log(options->log_user, WEFT_LOG_INFO, weft_status_message(status));
    weft_status_free(status);
    return open_devices(context, "cpu", &none);
}

static weft_status keep_text(weft_context *context, const char **text) {
    if (*text && !(*text = weft_arena_format(&context->arena, "%s", *text)))
        return weft_out_of_memory();
    return WEFT_OK;
}

static weft_status read_cp_mode(const char *name, weft_cp_mode *out) {
    for (*out = WEFT_CP_AUTO; *out <= WEFT_CP_A2A_RING; ++*out)
        if (strcmp(weft_cp_mode_names[*out], name) == 0)
            return WEFT_OK;
    return WEFT_FAIL(
        WEFT_E_INVALID,
        "unknown CP mode \"%s\": choose auto, all-gather, head-tail, ring, a2a or a2a+ring", name);
}

static weft_status settle_options(weft_context *context) {
    weft_context_options *options = &context->options;
    WEFT_EXPECT(options->ranks >= 0 && options->ranks <= MOST_RANKS, WEFT_E_INVALID,
                "the number of ranks is %d, but must be from 1 to %d", options->ranks, MOST_RANKS);
    WEFT_EXPECT(options->threads >= 0 && options->threads <= MOST_THREADS, WEFT_E_INVALID,
                "the number of threads is %d, but must be from 1 to %d", options->threads,
                MOST_THREADS);
    WEFT_EXPECT(options->first_ordinal >= 0 && options->first_ordinal < MOST_RANKS, WEFT_E_INVALID,
                "there is no GPU %d", options->first_ordinal);
    WEFT_EXPECT(!options->cuda_stream || options->ranks <= 1, WEFT_E_INVALID,
                "a caller's CUDA stream serves only one rank");
    WEFT_RETURN_IF(read_cp_mode(options->cp_mode ? options->cp_mode : "auto", &context->cp_mode));
    context->ranks = (int)weft_max(options->ranks, 1);
    context->local_ranks = context->ranks;
    if (!options->threads)
        options->threads = (int)weft_max(weft_core_count() / context->ranks, 1);
    options->device = options->device ? options->device : "auto";

    char *folder = options->cache_dir ? NULL : weft_cache_default_folder();
    options->cache_dir = folder ? folder : options->cache_dir;
    weft_status status = keep_text(context, &options->cache_dir);
    free(folder);
    return weft_status_first(status, keep_text(context, &options->dump_ir));
}

static weft_status create(const weft_context_options *options, bool with_passes,
                          weft_context **out) {
    weft_status status = WEFT_OK;
    weft_context *context = NULL;
    WEFT_ALLOC(context, 1);
    pthread_mutex_init(&context->turn, NULL);
    context->cancelled = &context->own_cancel;
    WEFT_TRY(weft_options_read(&context->options, sizeof context->options, options));
    WEFT_TRY(settle_options(context));
    if (with_passes)
        WEFT_TRY(weft_context_set_stages(context));
    WEFT_ALLOC(context->rank, (size_t)context->ranks);
    if (context->options.trace)
        WEFT_TRY(weft_trace_create(context->ranks, &context->trace));
    WEFT_TRY(choose_devices(context));
    WEFT_TRY(weft_kernels_create(context, &context->kernels));
    *out = context;
    context = NULL;
done:
    weft_context_destroy(context);
    return status;
}

weft_status weft_context_create(const weft_context_options *options, weft_context **out) {
    return create(options, true, out);
}

weft_status weft_context_create_reference(const weft_context *original, weft_context **out) {
    weft_context_options options = {
        .size = sizeof options, .device = "reference", .ranks = original->ranks};
    WEFT_RETURN_IF(create(&options, false, out));
    (*out)->cancelled = original->cancelled;
    return WEFT_OK;
}

void weft_context_destroy(weft_context *context) {
    if (!context)
        return;
    weft_team_destroy(context->team);
    if (context->group)
        context->collectives->close(context->group);
    weft_kernels_destroy(context->kernels);
    close_devices(context);
    weft_trace_destroy(context->trace);
    weft_arena_release(&context->arena);
    pthread_mutex_destroy(&context->turn);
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

weft_status weft_context_write_trace(weft_context *context, const char *path) {
    WEFT_EXPECT(context->trace, WEFT_E_INVALID, "%s: the context was created without a trace",
                path);
    return weft_trace_write(context->trace, path);
}

void weft_context_warn(const weft_context *context, weft_status status) {
    if (status && context->options.log)
        context->options.log(context->options.log_user, WEFT_LOG_WARNING,
                             weft_status_message(status));
    weft_status_free(status);
}

static void count_memory(weft_context *context, int rank, int64_t change) {
    int64_t used = context->rank[rank].used_bytes += change;
    weft_trace_record(context->trace, (weft_event){.name = "memory",
                                                   .rank = rank,
                                                   .begin_ns = weft_now_ns(),
                                                   .args = {{"bytes", .number = used}}});
}

weft_status weft_memory_alloc(weft_context *context, int rank, int64_t bytes, weft_memory *out) {
    *out = (weft_memory){0};
    if (bytes == 0)
        return WEFT_OK;
    size_t limit = context->options.memory_limit;
    int64_t used = context->rank[rank].used_bytes;
    WEFT_EXPECT(!limit || (size_t)(used + bytes) <= limit, WEFT_E_MEMORY,
                "rank %d needs %lld bytes beside the %lld that it holds, and its limit is %zu",
                rank, (long long)bytes, (long long)used, limit);
    weft_address address = 0;
    WEFT_RETURN_IF(context->backend->alloc(context->rank[rank].device, bytes, &address));
    *out = (weft_memory){address, bytes, rank};
    count_memory(context, rank, bytes);
    return WEFT_OK;
}

void weft_memory_release(weft_context *context, weft_memory *memory) {
    if (memory->bytes) {
        context->backend->release(context->rank[memory->rank].device, memory->address,
                                  memory->bytes);
        count_memory(context, memory->rank, -memory->bytes);
    }
    *memory = (weft_memory){0};
}
