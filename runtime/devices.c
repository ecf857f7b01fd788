/* Which back end a context gets, and its ranks' devices. */
#include "runtime/context.h"
#include "runtime/world/world.h"

#include <string.h>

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

void weft_context_close_devices(weft_context *context) {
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

weft_status weft_context_choose_devices(weft_context *context) {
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
