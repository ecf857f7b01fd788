/* Where a data set's files lie. */
#ifndef WEFT_MODELS_DATA_PATHS_H
#define WEFT_MODELS_DATA_PATHS_H

#include "base/arena.h"
#include "base/status.h"

typedef struct weft_data_paths {
    const char *prefix, *folder;
    const char *name; /* The prefix without the folder. */
    const char *tokens, *index, *marks;
    weft_arena arena;
} weft_data_paths;

/* The prefix may end in .bin or .idx. Release the arena, after a failure too. */
weft_status weft_data_paths_make(const char *prefix, weft_data_paths *out);

#endif
