#include "runtime/trace.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "base/table.h"

#include <pthread.h>
#include <stdatomic.h>

struct weft_trace {
    pthread_mutex_t lock;
    _Atomic weft_recording recording;
    int ranks;
    int sole_rank; /* Or -1 if the ranks are threads. */
    int64_t origin_ns;
    WEFT_ARRAY(weft_event) events;
    /* Every decode step repeats the same names, so each is kept once, as JSON. */
    weft_table text_index;
    WEFT_ARRAY(char *) texts;
    weft_status failure;
};

weft_status weft_trace_create(int ranks, weft_trace **out) {
    weft_trace *trace = calloc(1, sizeof *trace);
    if (!trace)
        return weft_out_of_memory();
    pthread_mutex_init(&trace->lock, NULL);
    trace->recording = WEFT_RECORD_EVENTS;
    trace->ranks = ranks;
    trace->sole_rank = -1;
    trace->origin_ns = weft_now_ns();
    *out = trace;
    return WEFT_OK;
}

void weft_trace_destroy(weft_trace *trace) {
    if (!trace)
        return;
    for (size_t i = 0; i < trace->texts.count; i++)
        free(trace->texts.items[i]);
    free(trace->texts.items);
    free(trace->events.items);
    weft_table_release(&trace->text_index);
    weft_status_free(trace->failure);
    pthread_mutex_destroy(&trace->lock);
    free(trace);
}

void weft_trace_assign(weft_trace *trace, int rank, int64_t origin_ns) {
    trace->sole_rank = rank;
    trace->origin_ns = origin_ns;
}

int64_t weft_trace_origin(const weft_trace *trace) {
    return trace->origin_ns;
}

/* Replaces `*text` by its quoted form, which the trace owns. */
static weft_status quote(weft_trace *trace, const char **text) {
    int64_t index = weft_table_get_name(&trace->text_index, *text);
    if (index < 0) {
        WEFT_RETURN_IF(WEFT_RESERVE(&trace->texts, trace->texts.count + 1));
        json_t *json = weft_json_label(*text);
        index = (int64_t)trace->texts.count;
        weft_status status = weft_json_format(json, 0, &trace->texts.items[index]);
        json_decref(json);
        WEFT_RETURN_IF(status);
        trace->texts.count++;
        WEFT_RETURN_IF(weft_table_put_name(&trace->text_index, *text, index));
    }
    *text = trace->texts.items[index];
    return WEFT_OK;
}

static weft_status keep(weft_trace *trace, weft_event event) {
    event.rank = trace->sole_rank < 0 ? event.rank : trace->sole_rank;
    WEFT_RETURN_IF(quote(trace, &event.name));
    for (size_t i = 0; i < WEFT_COUNT(event.args); i++)
        if (event.args[i].text)
            WEFT_RETURN_IF(quote(trace, &event.args[i].text));
    return WEFT_PUSH(&trace->events, event);
}

weft_recording weft_trace_recording(const weft_trace *trace) {
    return trace ? trace->recording : WEFT_RECORD_NOTHING;
}

void weft_trace_set_recording(weft_trace *trace, weft_recording what) {
    trace->recording = what;
}

void weft_trace_record(weft_trace *trace, weft_event event) {
    if (weft_trace_recording(trace) == WEFT_RECORD_NOTHING)
        return;
    pthread_mutex_lock(&trace->lock);
    trace->failure = weft_status_first(trace->failure, keep(trace, event));
    pthread_mutex_unlock(&trace->lock);
}

void weft_trace_keep_newest(weft_trace *trace, size_t count) {
    if (!trace)
        return;
    pthread_mutex_lock(&trace->lock);
    size_t kept = 0, total = trace->events.count;
    for (size_t i = 0; i < total; i++) {
        const weft_event *event = &trace->events.items[i];
        if (i + count >= total || !event->category || event->lane >= WEFT_LANE_PASSES)
            trace->events.items[kept++] = *event;
    }
    trace->events.count = kept;
    pthread_mutex_unlock(&trace->lock);
    if (kept < total)
        weft_trace_record(trace,
                          (weft_event){.name = "dropped",
                                       .begin_ns = weft_now_ns(),
                                       .args = {{"events", .number = (int64_t)(total - kept)}}});
}

void weft_trace_count(weft_trace *trace, const char *name, int rank, int64_t at_ns, int64_t bytes) {
    weft_trace_record(trace, (weft_event){.name = name,
                                          .rank = rank,
                                          .begin_ns = at_ns,
                                          .args = {{"bytes", .number = bytes}}});
}

/* In microseconds, without the locale's decimal point. */
static void write_time(FILE *file, const char *key, int64_t ns) {
    ns = weft_max(ns, 0);
    fprintf(file, ",\"%s\":%lld.%03d", key, (long long)(ns / 1000), (int)(ns % 1000));
}

/* Leaves the object open. */
static void write_head(FILE *file, const weft_event *event, char phase, int64_t ns) {
    fprintf(file, ",\n{\"name\":%s,\"ph\":\"%c\",\"pid\":%d,\"tid\":%d", event->name, phase,
            event->rank, event->lane);
    write_time(file, "ts", ns);
    if (event->category)
        fprintf(file, ",\"cat\":\"%s\"", event->category);
}

static void write_args(FILE *file, const weft_event *event) {
    fputs(",\"args\":{", file);
    for (size_t i = 0; i < WEFT_COUNT(event->args) && event->args[i].name; i++) {
        fprintf(file, "%s\"%s\":", i ? "," : "", event->args[i].name);
        if (event->args[i].text)
            fputs(event->args[i].text, file);
        else
            fprintf(file, "%lld", (long long)event->args[i].number);
    }
    fputs("}", file);
}

/* An event that overlaps others is a pair, which `id` ties together within its rank. */
static void write_event(FILE *file, const weft_event *event, size_t id, int64_t origin_ns) {
    const char *phases = event->overlaps ? "be" : event->category ? "X" : "C";
    for (const char *phase = phases; *phase; phase++) {
        write_head(file, event, *phase,
                   (*phase == 'e' ? event->end_ns : event->begin_ns) - origin_ns);
        if (*phase == 'X')
            write_time(file, "dur", event->end_ns - event->begin_ns);
        if (event->overlaps)
            fprintf(file, ",\"id2\":{\"local\":\"0x%zx\"}", id);
        if (*phase != 'e')
            write_args(file, event);
        fputs("}", file);
    }
}

static void write_names(FILE *file, const weft_trace *trace) {
    static const char *const lanes[] = {"compute", "transfers", "passes", "compile"};
    for (int rank = 0; rank < trace->ranks; rank++) {
        bool compiles = rank == 0 || trace->sole_rank >= 0;
        fprintf(file,
                "%s\n{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":%d,\"args\":{\"name\":\"rank "
                "%d\"}}",
                rank ? "," : "", rank, rank);
        for (int lane = 0; lane <= (compiles ? WEFT_LANE_COMPILE : WEFT_LANE_TRANSFERS); lane++)
            fprintf(file,
                    ",\n{\"name\":\"thread_name\",\"ph\":\"M\",\"pid\":%d,\"tid\":%d,\"args\":{"
                    "\"name\":\"%s\"}}",
                    rank, lane, lanes[lane]);
    }
}

static void write_events(FILE *file, const weft_trace *trace) {
    for (size_t i = 0; i < trace->events.count; i++)
        write_event(file, &trace->events.items[i], i, trace->origin_ns);
}

weft_status weft_trace_format(weft_trace *trace, weft_text *out) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return weft_out_of_memory();
    pthread_mutex_lock(&trace->lock);
    write_events(stream, trace);
    weft_status status = weft_status_wrap(weft_status_copy(trace->failure), "events were lost");
    pthread_mutex_unlock(&trace->lock);
    bool whole = !ferror(stream);
    whole &= fclose(stream) == 0;
    if (whole)
        weft_text_append(out, text, size);
    free(text);
    return weft_status_first(status, whole && !out->failed ? WEFT_OK : weft_out_of_memory());
}

weft_status weft_trace_write(weft_trace *trace, const weft_text *of_others, const char *path) {
    weft_status status = WEFT_OK;
    weft_file_writer writer = {0};
    pthread_mutex_lock(&trace->lock);
    WEFT_TRY_IN(weft_status_copy(trace->failure), "%s: events were lost", path);
    WEFT_REQUIRE(!of_others->failed, WEFT_E_MEMORY, "%s: events were lost: out of memory", path);
    WEFT_TRY(weft_file_begin(path, &writer));
    fputs("{\"traceEvents\":[", writer.stream);
    write_names(writer.stream, trace);
    write_events(writer.stream, trace);
    if (of_others->count)
        fwrite(of_others->items, 1, of_others->count, writer.stream);
    fputs("\n]}\n", writer.stream);
done:
    pthread_mutex_unlock(&trace->lock);
    return weft_file_finish(&writer, status);
}
