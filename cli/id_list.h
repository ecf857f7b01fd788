/* Token ids as text and as JSON. */
#ifndef WEFT_CLI_ID_LIST_H
#define WEFT_CLI_ID_LIST_H

#include "command.h"

/* Commas or white space part the ids, and brackets may surround them. A zero byte follows `text`,
 * and `*count` starts at 0. Free `*ids`, after a failure too. */
weft_status parse_ids(const char *text, size_t size, int32_t **ids, size_t *count);

/* Null if memory runs out. */
json_t *ids_to_json(weft_tokens tokens);

#endif
