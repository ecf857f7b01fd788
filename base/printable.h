/* Names come from users' files. Here they become text that a terminal shows and does not obey. */
#ifndef WEFT_BASE_PRINTABLE_H
#define WEFT_BASE_PRINTABLE_H

#include "base/text.h"

/* Whether `string` is one line of UTF-8, without controls or changes of direction. */
bool weft_is_printable(const char *string);

/* Appends `string`, with \xNN for each byte that is not printable. Doing so twice changes nothing
 * more. */
void weft_append_printable(weft_text *text, const char *string);

#endif
