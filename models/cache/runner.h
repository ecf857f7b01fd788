/* Runs one chunk against a cache. It keeps the plan, and replays it for as long as chunks fit. */
#ifndef WEFT_MODELS_CACHE_RUNNER_H
#define WEFT_MODELS_CACHE_RUNNER_H

#include "models/cache/chunks.h"
#include "models/feed.h"

#include <weft/cache.h>

/* One call that reads. At most one of the results is wanted. */
typedef struct weft_reading {
    weft_cache *cache;
    const weft_tokens *tokens; /* For each row. */
    float *logits;
    float *const *losses;
    int64_t longest; /* Of the rows, once they are read. */
} weft_reading;

/* It holds one plan at a time, and must stay where it is. A zeroed one is empty. */
typedef struct weft_runner {
    weft_plan *plan;
    weft_graph_form form;
    WEFT_ARRAY(int64_t) pages; /* The form's. */
    weft_feed feed;
    WEFT_ARRAY(float) results;
    double planning_seconds;

    /* A stand-in's plans go into its forecast; see models/forecast.c. */
    const char *task;
    bool has_foreseen; /* As if it had a plan. */
    int64_t foreseen_pages;
} weft_runner;

/* The cache is open for the chunk's tokens. */
weft_status weft_runner_run(weft_runner *runner, const weft_reading *reading,
                            const weft_chunk *chunk);

/* Frees the activations of a prompt. A decode step's are small, and its plan stays. */
void weft_runner_rest(weft_runner *runner);
void weft_runner_forget(weft_runner *runner); /* Frees any plan. */
void weft_runner_release(weft_runner *runner);

#endif
