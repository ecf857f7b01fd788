#include "tests/support/trace_reader.h"

#include "base/json.h"
#include "base/text.h"

#include <string.h>
#include <unistd.h>

static json_t *select_events(weft_context *context, const char *key, const char *value, int rank) {
    const char *path = scratch_path(text_of("trace-%d.json", (int)getpid()));
    json_t *trace = NULL, *selected = json_array(), *event;
    size_t i;
    assert_ok(weft_context_save_trace(context, path));
    assert_ok(weft_json_read(path, &trace));
    json_array_foreach(json_object_get(trace, "traceEvents"), i, event) {
        const char *its = json_string_value(json_object_get(event, key));
        if (its && strcmp(its, value) == 0 &&
            json_number_value(json_object_get(event, "pid")) == rank)
            json_array_append(selected, event);
    }
    json_decref(trace);
    return selected;
}

const char *trace_list(weft_context *context, const char *category, int rank, const char *arg) {
    json_t *events = select_events(context, "cat", category, rank), *event;
    weft_text text = {0};
    size_t i;
    json_array_foreach(events, i, event) {
        const char *value =
            arg ? json_string_value(json_object_get(json_object_get(event, "args"), arg)) : "";
        require(value);
        weft_text_printf(&text, "%s%s%s ", json_string_value(json_object_get(event, "name")),
                         arg ? ":" : "", value);
    }
    const char *list = text_of("%s", text.items ? text.items : "");
    weft_text_release(&text);
    json_decref(events);
    return list;
}

int64_t trace_total(weft_context *context, const char *category, int rank, const char *arg) {
    json_t *events = select_events(context, "cat", category, rank), *event;
    int64_t total = 0, value = 0;
    size_t i;
    json_array_foreach(events, i, event) {
        require(weft_json_as_int(json_object_get(json_object_get(event, "args"), arg), &value));
        total += value;
    }
    json_decref(events);
    return total;
}

int64_t trace_peak(weft_context *context, const char *counter, int rank) {
    json_t *events = select_events(context, "name", counter, rank), *event;
    int64_t peak = 0, value = 0;
    size_t i;
    json_array_foreach(events, i, event) {
        require(weft_json_as_int(json_object_get(json_object_get(event, "args"), "bytes"), &value));
        peak = value > peak ? value : peak;
    }
    json_decref(events);
    return peak;
}

static bool is_under_way(const json_t *event, double time) {
    double begin = json_number_value(json_object_get(event, "ts"));
    return begin <= time && time < begin + json_number_value(json_object_get(event, "dur"));
}

int trace_most_at_once(weft_context *context, const char *category, int rank) {
    json_t *events = select_events(context, "cat", category, rank), *event, *other;
    int most = 0;
    size_t i, k;
    json_array_foreach(events, i, event) {
        double middle = json_number_value(json_object_get(event, "ts")) +
                        json_number_value(json_object_get(event, "dur")) / 2;
        int count = 0;
        json_array_foreach(events, k, other) count += is_under_way(other, middle);
        most = count > most ? count : most;
    }
    json_decref(events);
    return most;
}
