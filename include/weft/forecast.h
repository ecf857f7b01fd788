/* What a job will need, before it has a device or weights. See docs/planning.md.
 *
 * A forecast runs the real passes on the graphs that the job would run, and counts. It allocates no
 * device memory and reads no weights. Any context will do, also one that has only a target. Making
 * one counts as using the model. Destroy a forecast before its context. See also weft.h. */
#ifndef WEFT_FORECAST_H
#define WEFT_FORECAST_H

#include <weft/cache.h>

typedef struct weft_forecast weft_forecast;

typedef enum weft_task {
    WEFT_TASK_GENERATE,      /* weft_generate */
    WEFT_TASK_SCORE,         /* weft_cache_score */
    WEFT_TASK_RUN,           /* weft_model_run */
    WEFT_TASK_DIFFERENTIATE, /* weft_model_differentiate */
} weft_task;

/* The sizes of a model's job. A forecast takes lengths beyond the model's context too. */
typedef struct weft_workload {
    size_t size;
    weft_task task;
    size_t rows;
    int64_t tokens; /* Of each row. */

    /* Only for the tasks that have a cache. */
    const int64_t *lengths;   /* Instead of `tokens`: one for each row. */
    int64_t decode_steps;     /* After the prompts. */
    int64_t chunk_tokens;     /* As in weft_read_options. */
    const weft_cache *prefix; /* What the rows continue. Its memory is not counted again. */
} weft_workload;

#define WEFT_FORECAST_KERNELS 1U /* Also compile the kernels, which is most of the time. */
/* Count CPU ranks as processes, though the context has threads. */
#define WEFT_FORECAST_PROCESSES 2U

WEFT_API weft_status weft_model_forecast(weft_model *model, const weft_workload *workload,
                                         unsigned flags, weft_forecast **out);
WEFT_API weft_status weft_graph_forecast(weft_context *context, const weft_graph *graph,
                                         const weft_compile_options *options, unsigned flags,
                                         weft_forecast **out);
WEFT_API void weft_forecast_destroy(weft_forecast *forecast);

/* A rank over the whole job: the most that it holds, and all that it sends and computes. */
WEFT_API weft_status weft_forecast_total(const weft_forecast *forecast, int rank,
                                         weft_plan_usage *usage);

/* One plan, which the job runs one or more times in a row. Texts live as long as the forecast. */
typedef struct weft_forecast_phase {
    size_t size;
    const char *task; /* "prefill", "decode", "scoring", "gradients" or "graph". */
    const char *name; /* Such as "first chunk". */
    int64_t runs;
    int64_t rows, tokens; /* Of a model's run. */
    /* A roofline estimate of one run on the slowest rank, from the round figures below. */
    double seconds;
    double flops_per_second, memory_bytes_per_second, link_bytes_per_second;
    size_t part_count;
} weft_forecast_phase;

/* The nodes of a phase that have one label. */
typedef struct weft_forecast_part {
    size_t size;
    const char *label;         /* Such as "layers.3.attention". */
    const char *modes;         /* How it is shared out, such as "ring"; perhaps empty. */
    const char *collectives;   /* The kinds that it runs, parted by ", "; perhaps empty. */
    const int64_t *sent_bytes; /* By each rank in one run. */
} weft_forecast_part;

WEFT_API size_t weft_forecast_phase_count(const weft_forecast *forecast);
WEFT_API weft_status weft_forecast_get_phase(const weft_forecast *forecast, size_t phase,
                                             weft_forecast_phase *out);
WEFT_API weft_status weft_forecast_get_part(const weft_forecast *forecast, size_t phase,
                                            size_t part, weft_forecast_part *out);

/* A rank in one run of a phase. Where work or traffic depends on the data, it is the most. */
WEFT_API weft_status weft_forecast_measure(const weft_forecast *forecast, size_t phase, int rank,
                                           weft_plan_usage *usage);

/* These fail with WEFT_E_MEMORY if the job needs more than its GPUs, hosts or cgroups have free, or
 * than the context's `available_memory`. The message has the figures, and the options that would
 * help. Other faults of the job are left for its run to report. Call them before the weights are
 * loaded, and in a world from every process. */
WEFT_API weft_status weft_model_check_fit(weft_model *model, const weft_workload *workload);
WEFT_API weft_status weft_graph_check_fit(weft_context *context, const weft_graph *graph,
                                          const weft_compile_options *options);

#endif
