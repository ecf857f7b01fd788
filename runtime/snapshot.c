#include "runtime/snapshot.h"

#include "base/file.h"
#include "base/json.h"

#include <pthread.h>
#include <string.h>

/* It stands before and behind a rank's line. JSON has no bare control characters. */
enum { FENCE = '\x1e' };

typedef struct record {
    bool noted;
    int64_t most_allocated, most_activations;
    json_t *peak;
} record;

struct weft_snapshot {
    pthread_mutex_t lock;
    int ranks;
    record records[];
};

weft_status weft_snapshot_create(int ranks, weft_snapshot **out) {
    weft_snapshot *snapshot = calloc(1, sizeof *snapshot + (size_t)ranks * sizeof(record));
    if (!snapshot)
        return weft_out_of_memory();
    pthread_mutex_init(&snapshot->lock, NULL);
    snapshot->ranks = ranks;
    *out = snapshot;
    return WEFT_OK;
}

void weft_snapshot_destroy(weft_snapshot *snapshot) {
    if (!snapshot)
        return;
    for (int rank = 0; rank < snapshot->ranks; rank++)
        json_decref(snapshot->records[rank].peak);
    pthread_mutex_destroy(&snapshot->lock);
    free(snapshot);
}

void weft_snapshot_note_allocated(weft_snapshot *snapshot, int rank, int64_t bytes) {
    record *r = &snapshot->records[rank];
    pthread_mutex_lock(&snapshot->lock);
    r->noted = true;
    r->most_allocated = weft_max(r->most_allocated, bytes);
    pthread_mutex_unlock(&snapshot->lock);
}

static int largest_first(const void *left, const void *right) {
    const weft_allocation *a = left, *b = right;
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes ? 1 : -1;
    return (a->first > b->first) - (a->first < b->first);
}

/* Null if memory runs out. */
static json_t *describe_peak(weft_peak peak, const weft_allocation *allocations, size_t count) {
    weft_allocation *alive = weft_zeroed(count, sizeof *alive);
    if (!alive)
        return NULL;
    size_t alive_count = 0;
    for (size_t i = 0; i < count; i++)
        if (allocations[i].first <= peak.node && peak.node <= allocations[i].last)
            alive[alive_count++] = allocations[i];
    qsort(alive, alive_count, sizeof *alive, largest_first);
    json_t *tensors = json_array();
    for (const weft_allocation *a = alive; a < alive + alive_count; a++)
        json_array_append_new(tensors,
                              json_pack("{so ss ss sI sI}", "node", weft_json_label(a->node), "op",
                                        a->op, "shape", a->shape.text, "bytes",
                                        (json_int_t)a->bytes, "offset", (json_int_t)a->offset));
    free(alive);
    if (json_array_size(tensors) != alive_count) {
        json_decref(tensors);
        return NULL;
    }
    return json_pack("{so sI sI so}", "node", weft_json_label(peak.label), "allocated_bytes",
                     (json_int_t)peak.allocated_bytes, "activation_bytes",
                     (json_int_t)peak.activation_bytes, "tensors", tensors);
}

weft_status weft_snapshot_offer(weft_snapshot *snapshot, int rank, weft_peak peak,
                                const weft_allocation *allocations, size_t count) {
    record *r = &snapshot->records[rank];
    bool whole = true;
    pthread_mutex_lock(&snapshot->lock);
    if (peak.activation_bytes > r->most_activations) {
        json_decref(r->peak);
        r->peak = describe_peak(peak, allocations, count);
        r->most_activations = r->peak ? peak.activation_bytes : 0;
        whole = r->peak != NULL;
    }
    pthread_mutex_unlock(&snapshot->lock);
    return whole ? WEFT_OK : weft_out_of_memory();
}

static weft_status format_record(const record *r, int rank, weft_text *out) {
    char *text = NULL;
    json_t *json = json_pack("{si sI sO?}", "rank", rank, "peak_allocated_bytes",
                             (json_int_t)r->most_allocated, "peak", r->peak);
    weft_status status = json ? weft_json_format(json, 0, &text) : weft_out_of_memory();
    if (!status)
        weft_text_printf(out, "%c%s%c", FENCE, text, FENCE);
    json_decref(json);
    free(text);
    return status;
}

weft_status weft_snapshot_format(weft_snapshot *snapshot, weft_text *out) {
    weft_status status = WEFT_OK;
    pthread_mutex_lock(&snapshot->lock);
    for (int rank = 0; rank < snapshot->ranks && !status; rank++)
        if (snapshot->records[rank].noted)
            status = format_record(&snapshot->records[rank], rank, out);
    pthread_mutex_unlock(&snapshot->lock);
    return status;
}

void weft_snapshot_separate(weft_text *mixed, weft_text *lines) {
    size_t kept = 0;
    bool inside = false;
    for (size_t at = 0; at < mixed->count; at++) {
        char c = mixed->items[at];
        if (c == FENCE && !inside && lines->count)
            weft_text_append(lines, ",\n", 2);
        if (c == FENCE)
            inside = !inside;
        else if (inside)
            weft_text_append(lines, &c, 1);
        else
            mixed->items[kept++] = c;
    }
    if (mixed->items)
        mixed->items[mixed->count = kept] = '\0';
}

weft_status weft_snapshot_write(const weft_text *lines, const char *trace_path) {
    static const char suffix[] = ".json";
    if (!lines->count && !lines->failed)
        return WEFT_OK;
    size_t length = strlen(trace_path), cut = strlen(suffix);
    if (length >= cut && strcmp(trace_path + length - cut, suffix) == 0)
        length -= cut;
    weft_text path = {0}, content = {0};
    weft_text_printf(&path, "%.*s.memory.json", (int)length, trace_path);
    if (!lines->failed)
        weft_text_printf(&content, "{\"ranks\": [\n%s\n]}\n", lines->items);
    weft_status status = lines->failed || path.failed || content.failed
                             ? weft_out_of_memory()
                             : weft_file_write(path.items, content.items, content.count);
    weft_text_release(&path);
    weft_text_release(&content);
    return status;
}
