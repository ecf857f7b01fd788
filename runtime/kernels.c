#include "runtime/kernels.h"

#include "base/clock.h"
#include "base/parallel.h"
#include "base/table.h"
#include "runtime/progress.h"

/* Compiles in flight, each with a row of the trace. Each one can take hundreds of megabytes. */
enum { MOST_COMPILES = 8 };

typedef struct entry {
    weft_recipe recipe;
    bool queued, ready;
    weft_status failure;
    weft_kernel **loaded; /* Per rank. */
} entry;

struct weft_kernels {
    weft_context *context;
    weft_table ids;
    weft_arena arena;
    WEFT_ARRAY(entry) entries;
    WEFT_ARRAY(size_t) queue;
    atomic_size_t next;
    weft_progress progress;
    bool has_fingerprint;
    weft_digest fingerprint;
    _Atomic(weft_status) store_failure; /* The first of a build. */
};

weft_status weft_kernels_create(weft_context *context, weft_kernels **out) {
    *out = calloc(1, sizeof **out);
    if (!*out)
        return weft_out_of_memory();
    (*out)->context = context;
    return WEFT_OK;
}

void weft_kernels_destroy(weft_kernels *kernels) {
    if (!kernels)
        return;
    for (size_t i = 0; i < kernels->entries.count; i++)
        weft_status_free(kernels->entries.items[i].failure);
    weft_table_release(&kernels->ids);
    weft_arena_release(&kernels->arena);
    free(kernels->entries.items);
    free(kernels->queue.items);
    free(kernels);
}

/* `machine` covers the compiler and the target, where the key must outlive the process. */
static weft_digest key_of(const weft_recipe *recipe, weft_digest machine) {
    weft_digest parts[] = {machine,
                           weft_digest_of(recipe->name, strlen(recipe->name)),
                           weft_digest_of(recipe->data, recipe->size),
                           {recipe->broken, 0}};
    return weft_digest_of(parts, sizeof parts);
}

weft_digest weft_recipe_digest(const weft_recipe *recipe) {
    return key_of(recipe, (weft_digest){0});
}

weft_status weft_kernels_request(weft_kernels *kernels, const weft_recipe *recipe, size_t *id) {
    weft_digest key = weft_recipe_digest(recipe);
    int64_t known = weft_table_get(&kernels->ids, &key, sizeof key);
    *id = known < 0 ? kernels->entries.count : (size_t)known;
    if (known < 0) {
        entry fresh = {.recipe = *recipe};
        fresh.recipe.data = weft_arena_copy(&kernels->arena, recipe->data, recipe->size);
        fresh.loaded =
            weft_arena_alloc(&kernels->arena, (size_t)kernels->context->ranks * sizeof(void *));
        if (!fresh.recipe.data || !fresh.loaded)
            return weft_out_of_memory();
        WEFT_RETURN_IF(WEFT_PUSH(&kernels->entries, fresh));
        WEFT_RETURN_IF(weft_table_put(&kernels->ids, &key, sizeof key, (int64_t)*id));
    }
    entry *wanted = &kernels->entries.items[*id];
    if (wanted->ready || wanted->queued)
        return WEFT_OK;
    WEFT_RETURN_IF(WEFT_PUSH(&kernels->queue, *id));
    wanted->queued = true;
    return WEFT_OK;
}

static weft_status build_one(weft_kernels *kernels, entry *kernel, bool *hit) {
    weft_status status = WEFT_OK;
    const weft_context *context = kernels->context;
    const char *folder = context->options.cache_dir;
    weft_digest key = key_of(&kernel->recipe, kernels->fingerprint);
    weft_bytes image = {0};
    *hit = folder && weft_cache_fetch(folder, key, &image);
    if (!*hit) {
        WEFT_TRY_IN(context->backend->compiler->compile(&context->target, &kernel->recipe, &image),
                    "kernel %s did not compile", kernel->recipe.name);
        weft_status none = WEFT_OK,
                    stored = folder ? weft_cache_store(folder, key, &image) : WEFT_OK;
        if (stored && !atomic_compare_exchange_strong(&kernels->store_failure, &none, stored))
            weft_status_free(stored);
    }
    for (int rank = 0; context->has_devices && rank < context->ranks; rank++)
        if (weft_is_local(context, rank) && !kernel->loaded[rank])
            WEFT_TRY_IN(
                context->backend->load(context->rank[rank].device, &image, &kernel->loaded[rank]),
                "kernel %s did not load", kernel->recipe.name);
done:
    free(image.data);
    return status;
}

static weft_status build_in_lane(void *user, size_t lane) {
    weft_kernels *kernels = user;
    for (size_t at; (at = kernels->next++) < kernels->queue.count;) {
        entry *kernel = &kernels->entries.items[kernels->queue.items[at]];
        int64_t begin = weft_now_ns();
        bool hit = false;
        weft_status_free(kernel->failure);
        kernel->failure = build_one(kernels, kernel, &hit);
        kernel->ready = !kernel->failure;
        weft_trace_record(kernels->context->trace,
                          (weft_event){.category = "compile",
                                       .name = kernel->recipe.name,
                                       .lane = WEFT_LANE_COMPILE + (int)lane,
                                       .begin_ns = begin,
                                       .end_ns = weft_now_ns(),
                                       .args = {{"cache", .text = hit ? "hit" : "miss"}}});
        WEFT_RETURN_IF(weft_progress_add(&kernels->progress, 1));
    }
    return WEFT_OK;
}

static weft_status take_fingerprint(weft_kernels *kernels) {
    weft_status status = WEFT_OK;
    const weft_context *context = kernels->context;
    weft_text text = {0};
    weft_text_printf(&text, "weft %s %s %s\n", weft_version(), context->backend->name,
                     context->target.arch);
    WEFT_TRY(context->backend->compiler->fingerprint(&context->target, &text));
    WEFT_REQUIRE(!text.failed, WEFT_E_MEMORY, "out of memory");
    kernels->fingerprint = weft_digest_of(text.items, text.count);
    kernels->has_fingerprint = true;
done:
    weft_text_release(&text);
    return status;
}

weft_status weft_kernels_fingerprint(weft_kernels *kernels, weft_digest *out) {
    if (!kernels->has_fingerprint)
        WEFT_RETURN_IF(take_fingerprint(kernels));
    *out = kernels->fingerprint;
    return WEFT_OK;
}

static weft_status build_queue(weft_kernels *kernels) {
    if (!kernels->has_fingerprint)
        WEFT_RETURN_IF(take_fingerprint(kernels));
    int lanes = (int)weft_min(weft_min(kernels->context->cores, MOST_COMPILES),
                              (int64_t)kernels->queue.count);
    kernels->next = 0;
    WEFT_RETURN_IF(weft_progress_begin(&kernels->progress, kernels->context, "compiling",
                                       (int64_t)kernels->queue.count));
    WEFT_RETURN_IF(weft_parallel_for((size_t)lanes, lanes, build_in_lane, kernels));
    return weft_progress_end(&kernels->progress);
}

weft_status weft_kernels_build(weft_kernels *kernels) {
    if (kernels->queue.count == 0)
        return WEFT_OK;
    weft_status status = build_queue(kernels);
    for (size_t i = 0; i < kernels->queue.count; i++)
        kernels->entries.items[kernels->queue.items[i]].queued = false;
    kernels->queue.count = 0;
    weft_context_warn_of_cache(kernels->context, atomic_exchange(&kernels->store_failure, WEFT_OK));
    return status;
}

weft_status weft_kernels_get(const weft_kernels *kernels, size_t id, int rank, weft_kernel **out) {
    *out = kernels->entries.items[id].loaded[rank];
    return weft_status_copy(kernels->entries.items[id].failure);
}

weft_status weft_kernels_failure(weft_kernels *kernels, const weft_lowering *lowering,
                                 weft_status *failure) {
    *failure = WEFT_OK;
    for (size_t i = 0; i < lowering->launches.count && !*failure; i++) {
        const weft_recipe *recipe = &lowering->launches.items[i].recipe;
        weft_digest key = weft_recipe_digest(recipe);
        int64_t known = weft_table_get(&kernels->ids, &key, sizeof key);
        size_t id = (size_t)known;
        if (known < 0 || !kernels->entries.items[id].failure)
            WEFT_RETURN_IF(weft_kernels_request(kernels, recipe, &id));
        WEFT_RETURN_IF(weft_kernels_build(kernels));
        *failure = weft_status_copy(kernels->entries.items[id].failure);
    }
    return WEFT_OK;
}
