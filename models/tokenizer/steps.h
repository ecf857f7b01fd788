/* Reading the sections of tokenizer.json that hold one step or a Sequence of them. */
#ifndef WEFT_MODELS_TOKENIZER_STEPS_H
#define WEFT_MODELS_TOKENIZER_STEPS_H

#include "base/json.h"

typedef struct weft_step_kind {
    const char *type;
    weft_status (*read)(void *user, const json_t *step); /* Null if there is nothing to read. */
} weft_step_kind;

typedef struct weft_step_section {
    const char *key;             /* In the file. */
    const char *sequence_key;    /* Of the list within a Sequence. */
    const weft_step_kind *kinds; /* Ends with a null type. */
} weft_step_section;

/* Reads the section's steps in order. Errors name the section, and a step of any other kind. */
weft_status weft_read_steps(const json_t *file, const weft_step_section *section, void *user);

#endif
