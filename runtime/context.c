#include "runtime/context.h"

#include "base/clock.h"
#include "base/parallel.h"
#include "codegen/cache.h"
#include "runtime/choice/rulings.h"
#include "runtime/courier.h"
#include "runtime/host.h"
#include "runtime/kernels.h"
#include "runtime/world/agreement.h"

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
    WEFT_EXPECT(strcmp(name, "cpu") != 0, WEFT_E_UNAVAILABLE,
                "this weft was built without the cpu back end, which needs LLVM 19 and "
                "-DWEFT_WITH_LLVM=ON; the slow device \"reference\" needs neither");
    WEFT_EXPECT(strcmp(name, "cuda") != 0, WEFT_E_UNAVAILABLE,
                "this weft was built without the cuda back end, which needs the headers of CUDA 13 "
                "and NCCL, and -DWEFT_WITH_CUDA=ON");
    return WEFT_FAIL(WEFT_E_INVALID, "unknown device \"%s\": choose auto, cpu, cuda or reference",
                     name);
}

weft_status weft_device_describe(const char *device, char **out) {
    WEFT_NEED_OUT(out);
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

/* A process that is not the first on its host finds its GPU missing even where others are there. */
static bool has_no_device(const weft_backend *backend) {
    weft_text offer = {0};
    weft_status missing = backend->describe(&offer);
    bool none = missing != WEFT_OK;
    weft_status_free(missing);
    weft_text_release(&offer);
    return none;
}

static bool is_oversubscribed(const weft_context *context) {
    int cores = context->world ? context->world->cores : context->cores;
    return context->options.threads * context->local_ranks > cores;
}

/* On failure, `*none` says whether not even the first rank's device was there. */
static weft_status open_devices(weft_context *context, const char *name, bool *none) {
    const weft_context_options *options = &context->options;
    *none = true;
    WEFT_RETURN_IF(find_backend(name, &context->backend));
    const weft_backend *backend = context->backend;
    for (int index = 0; backend->open && index < context->local_ranks; index++) {
        int r = context->first_local + index;
        weft_rank *rank = &context->rank[r];
        weft_target target = {0};
        weft_device_options wanted = {.ordinal = options->first_ordinal + index,
                                      .threads = options->threads,
                                      .oversubscribed = is_oversubscribed(context)};
        weft_status status = backend->open(&wanted, &rank->device, &target);
        *none = status && index == 0 && (r == 0 || has_no_device(backend));
        WEFT_RETURN_IF(r ? weft_status_wrap(status, "rank %d of %d", r, context->ranks) : status);
        context->target = index ? context->target : target;
        WEFT_EXPECT(strcmp(target.arch, context->target.arch) == 0, WEFT_E_UNSUPPORTED,
                    "rank %d has an %s card, but rank 0 has an %s", r, target.arch,
                    context->target.arch);
        WEFT_RETURN_IF(backend->open_queue(rank->device, options->cuda_stream, &rank->queue));
    }
    context->has_devices = true;
    return weft_team_create(context->local_ranks, &context->team);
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
        options->log(options->user, WEFT_LOG_INFO, weft_status_message(status));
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

/* Only CUDA has candidates, and only a card can try them. */
static weft_status settle_candidates(weft_context *context) {
    const char *name = context->options.cuda_kernels;
    name = name ? name : getenv("WEFT_CUDA_KERNELS");
    if (!name || !name[0] || strcmp(name, "checked") == 0)
        return context->has_devices && !weft_on_host(context)
                   ? weft_rulings_create(context->options.cache_dir, &context->rulings)
                   : WEFT_OK;
    for (weft_candidate kind = WEFT_NEWEST; kind <= WEFT_PLAIN; kind++)
        if (strcmp(name, weft_candidate_name(kind)) == 0) {
            context->target.candidate = weft_on_host(context) ? WEFT_NEWEST : kind;
            return WEFT_OK;
        }
    return WEFT_FAIL(WEFT_E_INVALID,
                     "unknown kind of CUDA kernels \"%s\": choose checked, newest, other-tiles, "
                     "portable or plain",
                     name);
}

static weft_status settle_ranks(weft_context *context) {
    weft_context_options *options = &context->options;
    const weft_world *world = options->world;
    WEFT_RETURN_IF(
        weft_settle_timeout(&options->timeout, world ? world->timeout : WEFT_DEFAULT_TIMEOUT));
    context->local_ranks = context->ranks = (int)weft_max(options->ranks, 1) * options->data_groups;
    context->cores = weft_core_count();
    if (!context->world) {
        WEFT_EXPECT(!options->cuda_stream || context->ranks == 1, WEFT_E_INVALID,
                    "a caller's CUDA stream serves only one rank");
        return WEFT_OK;
    }
    WEFT_EXPECT(!options->ranks || context->ranks == world->size, WEFT_E_INVALID,
                "%d ranks were asked for, but there are %d processes", context->ranks, world->size);
    WEFT_EXPECT(world->size % options->data_groups == 0, WEFT_E_INVALID,
                "%d processes cannot form %d equal data groups", world->size, options->data_groups);
    WEFT_EXPECT(!options->target, WEFT_E_INVALID, "compiling for a target takes one process");
    context->ranks = world->size;
    context->first_local = world->rank;
    context->local_ranks = 1;
    context->cores = (int)weft_max(world->cores, 1);
    context->funneled = world->funneled;
    options->first_ordinal += world->place;
    options->dump_ir = world->rank == 0 ? options->dump_ir : NULL;
    return WEFT_OK;
}

static weft_status settle_options(weft_context *context) {
    weft_context_options *options = &context->options;
    WEFT_EXPECT(options->ranks >= 0 && options->ranks <= MOST_RANKS, WEFT_E_INVALID,
                "the number of ranks is %d, but must be from 1 to %d", options->ranks, MOST_RANKS);
    int most_groups = MOST_RANKS / (int)weft_max(options->ranks, 1);
    WEFT_EXPECT(
        options->data_groups >= 0 && options->data_groups <= most_groups, WEFT_E_INVALID,
        "the number of data groups is %d, but must be from 1 to %d, for at most %d ranks in all",
        options->data_groups, most_groups, MOST_RANKS);
    options->data_groups = (int)weft_max(options->data_groups, 1);
    WEFT_EXPECT(options->threads >= 0 && options->threads <= MOST_THREADS, WEFT_E_INVALID,
                "the number of threads is %d, but must be from 1 to %d", options->threads,
                MOST_THREADS);
    WEFT_EXPECT(options->available_memory >= 0 && options->memory_limit >= 0, WEFT_E_INVALID,
                "neither the available memory nor the memory limit may be negative");
    WEFT_EXPECT((unsigned)options->recording <= WEFT_RECORD_NOTHING, WEFT_E_INVALID,
                "%d is not a weft_recording", (int)options->recording);
    WEFT_EXPECT(options->first_ordinal >= 0 && options->first_ordinal < MOST_RANKS, WEFT_E_INVALID,
                "there is no GPU %d", options->first_ordinal);
    WEFT_RETURN_IF(read_cp_mode(options->cp_mode ? options->cp_mode : "auto", &context->cp_mode));
    WEFT_RETURN_IF(settle_ranks(context));
    if (!options->threads)
        options->threads = (int)weft_max(context->cores / context->local_ranks, 1);
    options->device = options->device ? options->device : "auto";

    char *folder = options->cache_dir ? NULL : weft_cache_default_folder();
    options->cache_dir = folder ? folder : options->cache_dir;
    const char **texts[] = {&options->device,       &options->target,  &options->cache_dir,
                            &options->cuda_kernels, &options->cp_mode, &options->dump_ir};
    weft_status status = WEFT_OK;
    for (size_t i = 0; i < WEFT_COUNT(texts) && !status; i++)
        status = keep_text(context, texts[i]);
    free(folder);
    return status;
}

static weft_status fill_in(weft_context *context, bool with_passes) {
    WEFT_RETURN_IF(settle_options(context));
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
    WEFT_RETURN_IF(choose_devices(context));
    WEFT_EXPECT(!context->options.cuda_stream || !weft_on_host(context), WEFT_E_INVALID,
                "a CUDA stream was given, but the device is %s", context->backend->name);
    WEFT_RETURN_IF(settle_candidates(context));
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
    close_devices(context);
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

static void count_memory(weft_context *context, int rank, int64_t change) {
    int64_t used = context->rank[rank].used_bytes += change;
    weft_trace_count(context->trace, "memory", rank, weft_now_ns(), used);
    if (weft_trace_recording(context->trace) == WEFT_RECORD_MEMORY)
        weft_snapshot_note_allocated(context->snapshot, rank, used);
}

weft_status weft_memory_alloc(weft_context *context, int rank, int64_t bytes, weft_memory *out) {
    *out = (weft_memory){0};
    if (bytes == 0)
        return WEFT_OK;
    int64_t limit = context->options.memory_limit;
    int64_t used = context->rank[rank].used_bytes;
    WEFT_EXPECT(!limit || used + bytes <= limit, WEFT_E_MEMORY,
                "rank %d needs %lld bytes beside the %lld that it holds, and its limit is %lld",
                rank, (long long)bytes, (long long)used, (long long)limit);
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
