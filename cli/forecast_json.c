#include "forecast_report.h"

static weft_status append(json_t *array, json_t *value) {
    return json_array_append_new(array, value) ? out_of_memory() : WEFT_OK;
}

static weft_status set(json_t *object, const char *key, json_t *value) {
    return json_object_set_new(object, key, value) ? out_of_memory() : WEFT_OK;
}

static weft_status append_usage(json_t *array, const weft_plan_usage *usage,
                                int64_t program_bytes) {
    return append(
        array,
        json_pack("{sI sI sI sI sI sI sI sI sI}", "weight_bytes", (json_int_t)usage->weight_bytes,
                  "state_bytes", (json_int_t)usage->state_bytes, "activation_bytes",
                  (json_int_t)usage->activation_bytes, "program_bytes", (json_int_t)program_bytes,
                  "total_bytes", (json_int_t)held_bytes(usage) + program_bytes, "sent_bytes",
                  (json_int_t)usage->sent_bytes, "flops", (json_int_t)usage->flops, "nodes",
                  (json_int_t)usage->nodes, "kernels", (json_int_t)usage->kernels));
}

static weft_status append_part(json_t *parts, const weft_forecast_part *part, int ranks) {
    json_t *sent = json_array();
    weft_status status =
        append(parts, json_pack("{ss ss ss so}", "label", part->label, "modes", part->modes,
                                "collectives", part->collectives, "sent_bytes", sent));
    for (int rank = 0; rank < ranks && !status; rank++)
        status = append(sent, json_integer(part->sent_bytes[rank]));
    return status;
}

static weft_status add_phase(json_t *report, const weft_forecast *forecast, size_t index,
                             int ranks) {
    weft_status status = WEFT_OK;
    weft_forecast_phase phase = {.size = sizeof phase};
    TRY(weft_forecast_get_phase(forecast, index, &phase));
    json_t *usages = json_array(), *parts = json_array();
    TRY(append(json_object_get(report, "phases"),
               json_pack("{ss ss sI sI sI sf so so}", "task", phase.task, "name", phase.name,
                         "runs", (json_int_t)phase.runs, "rows", (json_int_t)phase.rows, "tokens",
                         (json_int_t)phase.tokens, "estimated_seconds", phase.seconds, "ranks",
                         usages, "parts", parts)));
    TRY(set(report, phase.task, json_incref(usages))); /* A task's last phase stands for it. */
    for (int rank = 0; rank < ranks; rank++) {
        weft_plan_usage usage = {.size = sizeof usage};
        TRY(weft_forecast_measure(forecast, index, rank, &usage));
        TRY(append_usage(usages, &usage, 0));
    }
    for (size_t i = 0; i < phase.part_count; i++) {
        weft_forecast_part part = {.size = sizeof part};
        TRY(weft_forecast_get_part(forecast, index, i, &part));
        TRY(append_part(parts, &part, ranks));
    }
done:
    return status;
}

weft_status print_forecast_as_json(const weft_forecast *forecast, int ranks,
                                   int64_t program_bytes) {
    weft_status status = WEFT_OK;
    json_t *report = json_pack("{s[] s[]}", "ranks", "phases");
    for (int rank = 0; rank < ranks; rank++) {
        weft_plan_usage usage = {.size = sizeof usage};
        TRY(weft_forecast_total(forecast, rank, &usage));
        TRY(append_usage(json_object_get(report, "ranks"), &usage, program_bytes));
    }
    for (size_t i = 0; i < weft_forecast_phase_count(forecast); i++)
        TRY(add_phase(report, forecast, i, ranks));
    TRY(print_json(json_incref(report)));
done:
    json_decref(report);
    return status;
}
