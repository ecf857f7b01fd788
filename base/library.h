/* Tables of functions from libraries that are opened at run time. */
#ifndef WEFT_BASE_LIBRARY_H
#define WEFT_BASE_LIBRARY_H

#include "base/status.h"

/* A table is made from a list of names with these. Headers rename some functions by macro, and the
 * old names stay exported with other signatures, so a name is expanded first. */
#define WEFT_SYMBOL_MEMBER(name) __typeof__ (&(name))(name);
#define WEFT_SYMBOL_TEXT(name) #name
#define WEFT_SYMBOL_NAME(name) WEFT_SYMBOL_TEXT(name),

/* Fills `table` with the addresses of the null-terminated `names`. `file` is for the message. */
weft_status weft_library_find(void *library, const char *file, const char *const *names,
                              void *table);

#endif
