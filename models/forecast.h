/* Forecasts of a model's jobs, made on a stand-in for the model. */
#ifndef WEFT_MODELS_FORECAST_H
#define WEFT_MODELS_FORECAST_H

#include "models/model.h"
#include "runtime/forecast.h"

/* Adds one of a stand-in's graphs to its forecast. The options need no weights. */
weft_status weft_model_foresee(weft_model *stand_in, weft_forecast_phase about,
                               const weft_graph_form *form, weft_compile_options options);

/* A job that is no weft_workload. */
typedef struct weft_custom_job {
    /* Adds to the stand-in's forecast, with remedies[i] applied if bit i of `applied` is set. */
    weft_status (*foresee)(const void *user, unsigned applied, weft_model *stand_in);
    const void *user;
    const char *remedies[2]; /* Options of the command; some may be null. */
} weft_custom_job;

weft_status weft_model_check_custom_fit(weft_model *model, const weft_custom_job *custom);

#endif
