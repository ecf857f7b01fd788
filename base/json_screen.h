/* One quick pass over JSON text before Jansson parses it. The command compiles this too, for
 * traces, so it calls only the public API. */
#ifndef WEFT_BASE_JSON_SCREEN_H
#define WEFT_BASE_JSON_SCREEN_H

#include <weft/status.h>

/* Refuses a text that is past the limits of base/limits.h, or has a list of more than
 * `longest_list` entries. Syntax is left to the parser.
 *
 * If the text has words that Python writes but JSON lacks, `*respelt` is a copy to parse instead,
 * and to free, and `*size` becomes its size. Otherwise it is null. */
weft_status weft_json_screen(const char *text, size_t *size, size_t longest_list, char **respelt);

#endif
