/* Making forecasts, and refusing what cannot fit. Models use this header; it is not installed. */
#ifndef WEFT_RUNTIME_FORECAST_H
#define WEFT_RUNTIME_FORECAST_H

#include <weft/forecast.h>

/* An empty forecast for a job on `context`, which gets its warnings, dumps and trace events. */
weft_status weft_forecast_create(weft_context *context, unsigned flags, weft_forecast **out);

/* The stand-in without devices that it plans for. Its ranks and options may be a remedy's. */
weft_context *weft_forecast_context(const weft_forecast *forecast);

/* Adds a phase with one run, of which `about` gives the names and sizes. The options' weights, of
 * any context, only tell which parameters would be used in place. */
weft_status weft_forecast_add(weft_forecast *forecast, weft_forecast_phase about,
                              const weft_graph *graph, const weft_compile_options *options);

/* Gives the latest phase one more run. */
void weft_forecast_repeat(weft_forecast *forecast);

/* What a rank holds of one page of a paged state that a phase has, or else 0. */
int64_t weft_forecast_page_bytes(const weft_forecast *forecast, const char *state);

/* A paged state's plan declares only a bound. This gives each rank's real bytes, for the latest
 * phase. */
void weft_forecast_set_state(weft_forecast *forecast, int64_t bytes);

/* Memory that a job holds beside its plans'. */
typedef struct weft_holdings {
    int64_t device_bytes;  /* In all. The ranks share them out evenly. */
    int64_t host_bytes;    /* Likewise. */
    int64_t process_bytes; /* On the host, in every process. */
} weft_holdings;
void weft_forecast_hold(weft_forecast *forecast, weft_holdings more);

enum { WEFT_MOST_JOB_REMEDIES = 4 };

typedef struct weft_job {
    /* Adds the job's phases, with remedies[i] applied if bit i of `applied` is set. */
    weft_status (*foresee)(const void *user, unsigned applied, weft_forecast *forecast);
    const void *user;
    const char *remedies[WEFT_MOST_JOB_REMEDIES]; /* Options of the command; some may be null. */
    bool is_model;
} weft_job;

/* What weft_model_check_fit does, for any job. It tries the sharing options and more ranks itself.
 */
weft_status weft_check_fit(weft_context *context, const weft_job *job);

#endif
