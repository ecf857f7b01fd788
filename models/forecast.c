/* A stand-in has the model's description and checkpoint, and a context without devices. Its cache
 * does all its bookkeeping, but each plan that it would run goes into the forecast instead. */
#include "models/forecast.h"

#include "models/cache/cache.h"

#include <inttypes.h>

enum { SMALL_CHUNKS, HALF_WIDTH, FIRST_CUSTOM }; /* The remedies. */
enum { SMALL_CHUNK_TOKENS = 256 };

typedef struct model_job {
    weft_model *model;
    weft_workload workload;
    const weft_custom_job *custom; /* Instead of a workload. */
} model_job;

static void dismiss(weft_model *stand_in) {
    weft_weights_destroy(stand_in->weights);
    weft_catalog_release(&stand_in->catalog);
}

/* Binding the weights reads none of them, but tells which would be used in place. */
static weft_status stand_in_for(const weft_model *model, weft_forecast *forecast, weft_dtype dtype,
                                int64_t longest, weft_model *out) {
    *out = (weft_model){.context = weft_forecast_context(forecast),
                        .dtype = dtype,
                        .path = model->path,
                        .checkpoint = model->checkpoint,
                        .description = model->description,
                        .forecast = forecast};
    out->description.context = weft_max(model->description.context, longest);
    WEFT_RETURN_IF(weft_model_fill_catalog(out));
    if (model->random_weights) {
        weft_drawn_bytes drawn = weft_catalog_drawn_bytes(&out->catalog);
        WEFT_EXPECT(drawn.shared + drawn.common < 0x1p62, WEFT_E_RANGE, "the weights are too many");
        weft_forecast_hold(forecast, (weft_holdings){.host_bytes = (int64_t)drawn.shared,
                                                     .process_bytes = (int64_t)drawn.common});
        WEFT_RETURN_IF(weft_catalog_place_random(&out->catalog));
    } else if (!model->checkpoint) {
        return WEFT_OK;
    }
    WEFT_RETURN_IF(weft_weights_create(out->context, &out->weights));
    return weft_catalog_bind(&out->catalog, out->weights);
}

weft_status weft_model_foresee(weft_model *stand_in, weft_forecast_phase about,
                               const weft_graph_form *form, weft_compile_options options) {
    weft_graph *graph = NULL;
    WEFT_RETURN_IF(weft_build_model(&stand_in->description, &stand_in->catalog, form, &graph));
    options.size = sizeof options;
    options.weights = stand_in->weights;
    options.gradients = form->has_gradients;
    about.rows = form->batch;
    weft_status status = weft_forecast_add(stand_in->forecast, about, graph, &options);
    weft_graph_destroy(graph);
    return status;
}

static int64_t length_of(const weft_workload *w, size_t row) {
    return w->lengths ? w->lengths[row] : w->tokens;
}

static weft_status foresee_whole(weft_model *stand_in, const weft_workload *w) {
    bool gradients = w->task == WEFT_TASK_DIFFERENTIATE;
    const char *name = gradients ? "gradients" : "scoring";
    weft_graph_form form = weft_scoring_form(stand_in, (int64_t)w->rows, gradients);
    weft_tensor seed = weft_loss_seed();
    return weft_model_foresee(
        stand_in, (weft_forecast_phase){.task = name, .name = name, .tokens = w->tokens}, &form,
        (weft_compile_options){.dims = &(weft_dim_size){WEFT_DIM_TOKENS, w->tokens},
                               .dim_count = 1,
                               .inputs = &seed,
                               .input_count = gradients});
}

static weft_status foresee_reading(weft_model *stand_in, const weft_workload *w, int64_t longest) {
    weft_status status = WEFT_OK;
    weft_cache *cache = NULL;
    weft_tokens *rows = NULL;
    int32_t *ids = NULL;
    float **losses = NULL, unwritten = 0;
    weft_read_options options = {.size = sizeof options, .chunk_tokens = w->chunk_tokens};
    WEFT_ALLOC(rows, w->rows);
    WEFT_ALLOC(losses, w->rows);
    WEFT_ALLOC(ids, (size_t)longest);
    WEFT_TRY(weft_cache_create(stand_in, w->rows, &cache));
    if (w->prefix)
        WEFT_TRY(weft_cache_allot(cache, w->prefix->lengths));
    for (size_t pool = 0; pool < cache->store->pool_count; pool++)
        cache->store->pools[pool].uncounted_pages = weft_pool_pages(&cache->store->pools[pool]);
    cache->foreseen = w->decode_steps + 1;
    for (size_t row = 0; row < w->rows; row++) {
        rows[row] = (weft_tokens){ids, (size_t)length_of(w, row)};
        losses[row] = &unwritten;
    }
    cache->store->runner.task = w->task == WEFT_TASK_SCORE ? "scoring" : "prefill";
    WEFT_TRY(w->task == WEFT_TASK_SCORE ? weft_cache_score(cache, rows, w->rows, &options, losses)
                                        : weft_cache_read(cache, rows, w->rows, &options, NULL));
    weft_runner_forget(&cache->store->runner);
    cache->store->runner.task = "decode";
    for (size_t row = 0; row < w->rows; row++)
        rows[row].count = 1;
    for (int64_t step = 0; step < w->decode_steps; step++)
        WEFT_TRY(weft_cache_read(cache, rows, w->rows, &options, NULL));
done:
    weft_cache_destroy(cache);
    free(ids);
    free((void *)losses);
    free(rows);
    return status;
}

static int64_t longest_of(const weft_workload *w) {
    int64_t longest = 0;
    for (size_t row = 0; row < w->rows; row++)
        longest = weft_max(longest,
                           length_of(w, row) + w->decode_steps +
                               (w->prefix ? (int64_t)weft_cache_tokens(w->prefix, row).count : 0));
    return longest;
}

static weft_status foresee(const void *user, unsigned applied, weft_forecast *forecast) {
    weft_status status = WEFT_OK;
    const model_job *job = user;
    weft_workload w = job->workload;
    weft_model stand_in = {0};
    int64_t longest = longest_of(&w);
    w.chunk_tokens = applied >> SMALL_CHUNKS & 1 ? SMALL_CHUNK_TOKENS : w.chunk_tokens;
    WEFT_TRY(stand_in_for(job->model, forecast,
                          applied >> HALF_WIDTH & 1 ? WEFT_BF16 : job->model->dtype, longest,
                          &stand_in));
    if (job->custom)
        WEFT_TRY(job->custom->foresee(job->custom->user, applied >> FIRST_CUSTOM, &stand_in));
    else
        WEFT_TRY(w.task <= WEFT_TASK_SCORE ? foresee_reading(&stand_in, &w, longest)
                                           : foresee_whole(&stand_in, &w));
done:
    dismiss(&stand_in);
    return status;
}

static weft_status read_workload(const weft_workload *given, model_job *job) {
    weft_workload *w = &job->workload;
    WEFT_RETURN_IF(weft_model_check_context(job->model));
    WEFT_RETURN_IF(weft_options_read(w, sizeof *w, given));
    WEFT_EXPECT((unsigned)w->task <= WEFT_TASK_DIFFERENTIATE, WEFT_E_INVALID, "%d is no weft_task",
                (int)w->task);
    WEFT_EXPECT(w->task <= WEFT_TASK_SCORE ||
                    (!w->lengths && !w->decode_steps && !w->chunk_tokens && !w->prefix),
                WEFT_E_INVALID, "a task without a cache takes only rows and tokens");
    WEFT_EXPECT(w->rows > 0 && w->rows <= INT32_MAX, WEFT_E_RANGE, "a job cannot have %zu rows",
                w->rows);
    WEFT_EXPECT(!w->prefix || weft_cache_rows(w->prefix) == w->rows, WEFT_E_SHAPE,
                "the prefix has other rows than the job");
    WEFT_EXPECT(w->decode_steps >= 0 && w->decode_steps <= INT32_MAX, WEFT_E_RANGE,
                "a job cannot have %" PRId64 " decode steps", w->decode_steps);
    for (size_t row = 0; row < w->rows; row++)
        WEFT_EXPECT(length_of(w, row) > 0 && length_of(w, row) <= INT32_MAX - w->decode_steps,
                    WEFT_E_RANGE, "a row needs from 1 to %d tokens, with those that are decoded",
                    INT32_MAX);
    return WEFT_OK;
}

weft_status weft_model_forecast(weft_model *model, const weft_workload *workload, unsigned flags,
                                weft_forecast **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(model && workload);
    model_job job = {model};
    weft_forecast *forecast = NULL;
    WEFT_RETURN_IF(read_workload(workload, &job));
    WEFT_RETURN_IF(weft_forecast_create(model->context, flags, &forecast));
    weft_status status = foresee(&job, 0, forecast);
    if (status)
        weft_forecast_destroy(forecast);
    else
        *out = forecast;
    return status;
}

/* A saved cache fixes the dtype. */
static weft_job job_of(const model_job *own) {
    bool can_narrow = own->model->dtype == WEFT_F32 && !own->workload.prefix;
    return (weft_job){foresee, own, {[HALF_WIDTH] = can_narrow ? "--dtype bf16" : NULL}, true};
}

weft_status weft_model_check_fit(weft_model *model, const weft_workload *workload) {
    WEFT_NEED(model && workload);
    model_job own = {model};
    WEFT_RETURN_IF(read_workload(workload, &own));
    if (model->no_weights && !weft_context_settings(model->context)->target) /* The worse news. */
        return weft_fail_together(
            model->context,
            weft_status_wrap(weft_status_copy(model->no_weights), "%s", model->path));
    weft_job job = job_of(&own);
    int64_t chunk = own.workload.chunk_tokens;
    if (own.workload.task <= WEFT_TASK_SCORE && (!chunk || chunk > SMALL_CHUNK_TOKENS))
        job.remedies[SMALL_CHUNKS] = "--chunk-size 256";
    return weft_check_fit(model->context, &job);
}

weft_status weft_model_check_custom_fit(weft_model *model, const weft_custom_job *custom) {
    model_job own = {model, .custom = custom};
    weft_job job = job_of(&own);
    for (size_t i = 0; i < WEFT_COUNT(custom->remedies); i++)
        job.remedies[FIRST_CUSTOM + i] = custom->remedies[i];
    return weft_check_fit(model->context, &job);
}
