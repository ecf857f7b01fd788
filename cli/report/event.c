#include "event.h"

#include <limits.h>
#include <math.h>
#include <string.h>

enum { LAST_RANK = 1 << 20 };
static const double largest_count = 0x1p63, longest_us = 1e15;

static const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static weft_status number_at(const json_t *object, const char *key, double most, double *out) {
    const json_t *value = json_object_get(object, key);
    *out = json_number_value(value);
    if (json_is_number(value) && *out >= 0 && *out <= most)
        return WEFT_OK;
    return INVALID("not an event of weft's: \"%s\" must be a number from 0 to %.7g", key, most);
}

static weft_status optional_at(const json_t *object, const char *key, double most, double *out) {
    return json_object_get(object, key) ? number_at(object, key, most, out) : WEFT_OK;
}

static event_kind kind_of(const char *phase, const char *category) {
    static const char *const categories[] = {"kernel", "comm", "io", "pass", "compile"};
    if (strcmp(phase, "M") == 0 || strcmp(category, "tensor") == 0)
        return EVENT_UNUSED;
    if (strcmp(phase, "C") == 0)
        return EVENT_COUNTER;
    if (strcmp(phase, "X") == 0 && strcmp(category, "choice") == 0)
        return EVENT_PASS; /* It too is committed or rolled back. */
    for (size_t i = 0; i < COUNT(categories); i++)
        if (strcmp(phase, "X") == 0 && strcmp(category, categories[i]) == 0)
            return (event_kind)i;
    return EVENT_FOREIGN;
}

static weft_status decode_args(const json_t *args, trace_event *e) {
    weft_status status = WEFT_OK;
    double plan = 0;
    e->begins_run = e->kind == EVENT_IO && strcmp(e->name, "inputs") == 0;
    e->node = text_at(args, "node");
    e->outcome = text_at(args, e->kind == EVENT_PASS ? "status" : "cache");
    e->remark = text_at(args, e->kind == EVENT_PASS ? "reason" : e->begins_run ? "title" : "note");
    TRY(optional_at(args, "bytes", largest_count, &e->bytes));
    if (e->kind == EVENT_KERNEL)
        TRY(number_at(args, "flops", largest_count, &e->flops));
    if (e->kind == EVENT_COMM)
        TRY(number_at(args, "exposed_ns", largest_count, &e->exposed_ns));
    if (e->kind == EVENT_COUNTER && strcmp(e->name, "dropped") == 0)
        TRY(number_at(args, "events", largest_count, &e->dropped));
    if (e->begins_run)
        TRY(optional_at(args, "plan", INT_MAX, &plan));
    e->plan = (int)plan;
done:
    return status;
}

weft_status decode_event(const json_t *json, trace_event *out) {
    weft_status status = WEFT_OK;
    double rank = 0, lane = 0, begin_us = 0, duration_us = 0;
    *out = (trace_event){.category = text_at(json, "cat"), .name = text_at(json, "name")};
    out->kind = kind_of(text_at(json, "ph"), out->category);
    if (out->kind == EVENT_UNUSED || out->kind == EVENT_FOREIGN)
        return WEFT_OK;
    TRY(number_at(json, "pid", LAST_RANK, &rank));
    TRY(optional_at(json, "tid", INT_MAX, &lane));
    TRY(number_at(json, "ts", longest_us, &begin_us));
    if (out->kind != EVENT_COUNTER)
        TRY(number_at(json, "dur", longest_us, &duration_us));
    out->rank = (int)rank;
    out->lane = (int)lane;
    out->begin_ns = round(1000 * begin_us);
    out->duration_ns = round(1000 * duration_us);
    TRY(decode_args(json_object_get(json, "args"), out));
done:
    return status;
}
