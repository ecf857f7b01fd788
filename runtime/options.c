/* Checks a context's options, and fills in their defaults. */
#include "base/parallel.h"
#include "codegen/cache.h"
#include "runtime/choice/rulings.h"
#include "runtime/context.h"
#include "runtime/world/world.h"

#include <string.h>

enum { MOST_RANKS = 1024, MOST_THREADS = 1024 };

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
weft_status weft_context_settle_candidates(weft_context *context) {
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

weft_status weft_context_settle_options(weft_context *context) {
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
