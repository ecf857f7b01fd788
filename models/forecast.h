/* Forecasts of a model's jobs, made on a stand-in for the model. */
#ifndef WEFT_MODELS_FORECAST_H
#define WEFT_MODELS_FORECAST_H

#include "models/model.h"
#include "runtime/forecast.h"

/* Adds one of a stand-in's graphs to its forecast. The options need no weights. */
weft_status weft_model_foresee(weft_model *stand_in, weft_forecast_phase about,
                               const weft_graph_form *form, weft_compile_options options);

/* weft_model_check_fit for a job that runs one graph, with the dims that `options` give. It also
 * holds `extra_bytes` in all, which the ranks share out evenly and the graph does not declare. */
weft_status weft_model_check_form_fit(weft_model *model, const weft_graph_form *form,
                                      const weft_compile_options *options, int64_t extra_bytes);

#endif
