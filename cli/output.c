/* Results, which go to standard output. */
#include "command.h"

#include <errno.h>
#include <string.h>

static int output_error;

void discard_output(void) {
    if (!freopen("/dev/null", "w", stdout))
        output_error = errno;
}

quantity format_quantity(int64_t count, const char *unit) {
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
    double value = (double)count;
    size_t power = 0;
    for (; value >= 999.95 && power + 1 < COUNT(prefixes); power++)
        value /= 1000;
    quantity result;
    snprintf(result.text, sizeof result.text, "%.*f %s%s", power > 0, value, prefixes[power], unit);
    return result;
}

bool flush_output(void) {
    if (!output_error && (fflush(stdout) != 0 || ferror(stdout)))
        output_error = errno ? errno : EIO;
    return !output_error;
}

weft_status finish_output(void) {
    if (flush_output() || output_error == EPIPE)
        return WEFT_OK;
    return weft_status_new(WEFT_E_IO, "cannot write to standard output: %s",
                           strerror(output_error));
}

weft_status print_json(json_t *json) {
    char *text = json_dumps(json, JSON_REAL_PRECISION(9));
    json_decref(json);
    if (!text)
        return out_of_memory();
    puts(text);
    flush_output();
    free(text);
    return WEFT_OK;
}
