/* Questions to a trace, through the file that users get. */
#ifndef WEFT_TESTS_TRACE_READER_H
#define WEFT_TESTS_TRACE_READER_H

#include "tests/support/testing.h"

#include <weft/runtime.h>

/* The events of a category on a rank, in order, as "name:ARG name:ARG ". With a null `arg`, names
 * only. */
const char *trace_list(weft_context *context, const char *category, int rank, const char *arg);

/* The sum of a numeric argument over those events. */
int64_t trace_total(weft_context *context, const char *category, int rank, const char *arg);

/* The most of those events that were under way at one time. */
int trace_most_at_once(weft_context *context, const char *category, int rank);

/* The most bytes that the counter with this name showed on a rank. */
int64_t trace_peak(weft_context *context, const char *counter, int rank);

#endif
