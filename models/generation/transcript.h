/* The text of one row. It ends before the first stop string, and holds back what may become one. */
#ifndef WEFT_MODELS_GENERATION_TRANSCRIPT_H
#define WEFT_MODELS_GENERATION_TRANSCRIPT_H

#include "base/text.h"

typedef struct weft_stop_strings {
    const char *const *items;
    size_t count;
} weft_stop_strings;

/* A zeroed one is empty. Release its `text`. */
typedef struct weft_transcript {
    weft_text text;
    size_t settled; /* No stop string can start within these bytes. */
    bool stopped;
} weft_transcript;

/* Each must be UTF-8 and not empty, so that text is only ever cut between characters. */
weft_status weft_check_stop_strings(weft_stop_strings stops);

/* Appends whole characters, unless it has stopped. */
weft_status weft_transcript_add(weft_transcript *transcript, weft_stop_strings stops,
                                const char *text, size_t size);

#endif
