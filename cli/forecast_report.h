/* A forecast as `weft compile` prints it. docs/planning.md describes both forms. */
#ifndef WEFT_CLI_FORECAST_REPORT_H
#define WEFT_CLI_FORECAST_REPORT_H

#include "command.h"

#include <weft/forecast.h>

static inline int64_t held_bytes(const weft_plan_usage *usage) {
    return usage->weight_bytes + usage->state_bytes + usage->activation_bytes;
}

/* `program_bytes` is what each rank holds beyond the forecast.
 * With `all`, it lists even ranks and layers that look alike one by one. */
weft_status print_forecast(const weft_forecast *forecast, int ranks, int64_t program_bytes,
                           bool all);
weft_status print_forecast_as_json(const weft_forecast *forecast, int ranks, int64_t program_bytes);

#endif
