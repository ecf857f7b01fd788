#ifndef WEFT_CLI_REPORT_TEXT_H
#define WEFT_CLI_REPORT_TEXT_H

#include "command.h"

/* Prints the result of summary_to_json for people: the rows that matter most, or `all`. */
weft_status print_report(const json_t *report, bool all);

#endif
