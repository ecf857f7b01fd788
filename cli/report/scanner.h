/* Cuts a Chrome trace into its events, so that no more than one is in memory. */
#ifndef WEFT_CLI_REPORT_SCANNER_H
#define WEFT_CLI_REPORT_SCANNER_H

#include "command.h"

typedef weft_status (*element_fn)(void *user, const json_t *element);

/* Passes on each element of "traceEvents", or of the file if that is an array. A file that ends
 * among them is no error, but sets `*is_truncated`. */
weft_status scan_trace(const char *path, element_fn take, void *user, bool *is_truncated);

#endif
