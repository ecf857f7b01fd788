#include "forecast_report.h"
#include "terminal.h"

#include <string.h>

typedef struct line {
    char text[256];
} line;

static line range_of(const char *before, long first, long last, const char *after) {
    line out;
    if (first == last)
        snprintf(out.text, sizeof out.text, "%s%ld%s", before, first, after);
    else
        snprintf(out.text, sizeof out.text, "%s%ld-%ld%s", before, first, last, after);
    return out;
}

static quantity format_seconds(double seconds) {
    quantity out;
    if (seconds < 1)
        snprintf(out.text, sizeof out.text, "%.3g ms", 1e3 * seconds);
    else
        snprintf(out.text, sizeof out.text, seconds < 100 ? "%.3g s" : "%.0f s", seconds);
    return out;
}

static weft_status describe_rank(const weft_forecast *forecast, int rank, int64_t program_bytes,
                                 line *out) {
    weft_plan_usage usage = {.size = sizeof usage};
    weft_status status = weft_forecast_total(forecast, rank, &usage);
    snprintf(
        out->text, sizeof out->text, "%10s %10s %12s %10s %10s %12s",
        format_quantity(usage.weight_bytes, "B").text, format_quantity(usage.state_bytes, "B").text,
        format_quantity(usage.activation_bytes, "B").text,
        format_quantity(held_bytes(&usage) + program_bytes, "B").text,
        format_quantity(usage.sent_bytes, "B").text, format_quantity(usage.flops, "FLOP").text);
    return status;
}

/* Neighbours whose rounded figures are the same share a row. */
static weft_status print_ranks(const weft_forecast *forecast, int ranks, int64_t program_bytes,
                               bool all) {
    weft_status status = WEFT_OK;
    line shown, next;
    printf("  %-8s %10s %10s %12s %10s %10s %12s\n", "rank", "weights", "cache", "activations",
           "memory", "sent", "work");
    for (int first = 0, end = 1; first < ranks; first = end++) {
        TRY(describe_rank(forecast, first, program_bytes, &shown));
        for (; !all && end < ranks; end++) {
            TRY(describe_rank(forecast, end, program_bytes, &next));
            if (strcmp(shown.text, next.text) != 0)
                break;
        }
        printf("  %-8s %s\n", range_of("", first, end - 1, "").text, shown.text);
    }
    if (program_bytes)
        printf("  Memory includes about %s for the program.\n",
               format_quantity(program_bytes, "B").text);
done:
    return status;
}

/* One part, or the same part of several layers in a row. */
typedef struct part_row {
    weft_forecast_part part;
    int64_t most_sent;
    int before_layer;         /* The length of what the label has before the layer's number. */
    const char *within_layer; /* Such as ".attention", or null if the label names no layer. */
    long first_layer, last_layer;
} part_row;

static part_row row_of(weft_forecast_part part, int ranks) {
    static const char prefix[] = "layers.";
    part_row row = {part};
    for (int rank = 0; rank < ranks; rank++)
        row.most_sent =
            part.sent_bytes[rank] > row.most_sent ? part.sent_bytes[rank] : row.most_sent;
    const char *number = strstr(part.label, prefix);
    if (!number)
        return row;
    number += strlen(prefix);
    char *end = NULL;
    row.first_layer = row.last_layer = strtol(number, &end, 10);
    row.before_layer = (int)(number - part.label);
    row.within_layer = end > number ? end : NULL;
    return row;
}

/* The backward pass counts down. */
static bool continues(const part_row *row, const part_row *next) {
    return row->within_layer && next->within_layer &&
           (row->last_layer == next->first_layer - 1 ||
            row->first_layer == next->first_layer + 1) &&
           strncmp(row->part.label, next->part.label, (size_t)row->before_layer) == 0 &&
           strcmp(row->within_layer, next->within_layer) == 0 &&
           strcmp(format_quantity(row->most_sent, "B").text,
                  format_quantity(next->most_sent, "B").text) == 0 &&
           strcmp(row->part.modes, next->part.modes) == 0 &&
           strcmp(row->part.collectives, next->part.collectives) == 0;
}

static void print_part_row(const part_row *row) {
    const weft_forecast_part *part = &row->part;
    line before;
    snprintf(before.text, sizeof before.text, "%.*s", row->before_layer, part->label);
    line layers = range_of(before.text, row->first_layer, row->last_layer,
                           row->within_layer ? row->within_layer : "");
    fputs("  ", stdout);
    int used = print_whole(row->within_layer ? layers.text : part->label);
    printf("%*s %10s  %s%s%s\n", used < 26 ? 26 - used : 0, "",
           format_quantity(row->most_sent, "B").text, part->modes,
           *part->modes && *part->collectives ? ": " : "", part->collectives);
}

static weft_status print_parts(const weft_forecast *forecast, size_t phase, size_t part_count,
                               int ranks, bool all) {
    weft_status status = WEFT_OK;
    part_row *rows = NULL;
    size_t count = 0;
    ALLOCATE(rows, part_count);
    for (size_t i = 0; i < part_count; i++) {
        weft_forecast_part part = {.size = sizeof part};
        TRY(weft_forecast_get_part(forecast, phase, i, &part));
        part_row next = row_of(part, ranks);
        size_t at = all ? 0 : count;
        while (at > 0 && !continues(&rows[at - 1], &next))
            at--;
        if (at > 0 && next.first_layer < rows[at - 1].first_layer)
            rows[at - 1].first_layer--;
        else if (at > 0)
            rows[at - 1].last_layer++;
        else if (*part.modes || *part.collectives)
            rows[count++] = next;
    }
    if (count)
        printf("  %-26s %10s  %s\n", "in each of", "most sent", "mode: collectives");
    for (size_t i = 0; i < count; i++)
        print_part_row(&rows[i]);
done:
    free(rows);
    return status;
}

static void print_heading(const weft_forecast_phase *phase, const weft_plan_usage *usage) {
    printf("\n%s", phase->name);
    if (phase->rows)
        printf(" of %lld x %lld tokens", (long long)phase->rows, (long long)phase->tokens);
    if (phase->runs > 1)
        printf(", %lld times", (long long)phase->runs);
    printf(": %lld nodes, %lld kernels, an estimated %s%s\n", (long long)usage->nodes,
           (long long)usage->kernels, format_seconds(phase->seconds).text,
           phase->runs > 1 ? " for the last" : "");
}

weft_status print_forecast(const weft_forecast *forecast, int ranks, int64_t program_bytes,
                           bool all) {
    weft_status status = WEFT_OK;
    weft_forecast_phase phase = {.size = sizeof phase};
    double seconds = 0;
    TRY(print_ranks(forecast, ranks, program_bytes, all));
    for (size_t i = 0; i < weft_forecast_phase_count(forecast); i++) {
        weft_plan_usage usage = {.size = sizeof usage};
        TRY(weft_forecast_get_phase(forecast, i, &phase));
        TRY(weft_forecast_measure(forecast, i, 0, &usage));
        print_heading(&phase, &usage);
        TRY(print_parts(forecast, i, phase.part_count, ranks, all));
        seconds += phase.seconds * (double)phase.runs;
    }
    printf("\nRoofline estimate, not a measurement: %s in all,\nif a rank has %s, %s of memory and "
           "%s of links.\n",
           format_seconds(seconds).text,
           format_quantity((int64_t)phase.flops_per_second, "FLOP/s").text,
           format_quantity((int64_t)phase.memory_bytes_per_second, "B/s").text,
           format_quantity((int64_t)phase.link_bytes_per_second, "B/s").text);
done:
    return status;
}
