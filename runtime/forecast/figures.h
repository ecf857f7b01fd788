/* The inside of a forecast. */
#ifndef WEFT_RUNTIME_FORECAST_FIGURES_H
#define WEFT_RUNTIME_FORECAST_FIGURES_H

#include "runtime/forecast.h"
#include "runtime/plan.h"

typedef struct weft_rank_figures {
    weft_plan_usage usage;
    int64_t copied_bytes; /* The weights that are not used where they lie. */
    int64_t common_bytes; /* Of those, the ones that are not split: CPU threads have one copy. */
} weft_rank_figures;

typedef struct weft_phase_figures {
    weft_forecast_phase about;
    weft_rank_figures *ranks;
    weft_forecast_part *parts;
    int64_t output_bytes; /* The host memory that rank 0 needs to receive the outputs. */
} weft_phase_figures;

struct weft_forecast {
    weft_context *context; /* Its own stand-in. */
    unsigned flags;
    WEFT_ARRAY(weft_phase_figures) phases;
    weft_table page_bytes;
    weft_holdings holdings;
    weft_arena arena;
};

/* How a stand-in differs from its context. */
typedef struct weft_variant {
    bool expert_parallel, vocab_parallel, shard_weights; /* Switched on, if they were not. */
    int rank_multiple;
    bool quiet; /* It logs, dumps, traces and verifies nothing. */
} weft_variant;

weft_status weft_forecast_create_variant(weft_context *context, weft_variant variant,
                                         unsigned flags, weft_forecast **out);

/* The most that a rank holds in any phase, and the sum of what it does. */
weft_rank_figures weft_forecast_peak(const weft_forecast *forecast, int rank);

/* survey.c: fills in a phase from a plan, whose programs it replaces. */
weft_status weft_survey(weft_forecast *forecast, weft_plan *plan, const weft_weights *weights,
                        weft_phase_figures *phase);

/* parts.c: fills in a phase's parts but for their bytes, and gives each node's part. */
weft_status weft_find_parts(weft_forecast *forecast, const weft_graph *graph,
                            weft_phase_figures *phase, size_t *part_of_node);

#endif
