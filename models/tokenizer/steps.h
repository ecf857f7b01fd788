/* Reading the sections of tokenizer.json that hold one step or a Sequence of them. */
#ifndef WEFT_MODELS_TOKENIZER_STEPS_H
#define WEFT_MODELS_TOKENIZER_STEPS_H

#include "base/arena.h"
#include "base/json.h"
#include "models/tokenizer/unicode.h"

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

/* What the steps of a section could do at worst. A zeroed one stands for none. */
typedef struct weft_growth {
    size_t steps;
    double factor;
} weft_growth;

/* Counts a step that may turn `from` bytes into `to`. It fails past the limits, which keep a few
 * steps from multiplying a short text into gigabytes. */
weft_status weft_note_growth(weft_growth *growth, size_t from, size_t to);

/* Members and steps that several sections have. Their text is copied to `strings`, terminated. */
weft_status weft_step_string(const json_t *step, const char *key, weft_arena *strings,
                             weft_slice *out);
weft_status weft_step_character(const json_t *step, const char *key, weft_arena *strings,
                                weft_slice *out);
weft_status weft_replacement_read(const json_t *step, weft_arena *strings, weft_replacement *out);

typedef enum weft_prepend_scheme {
    WEFT_PREPEND_ALWAYS,
    WEFT_PREPEND_FIRST, /* Only at the very start of the text, so not after an added token. */
    WEFT_PREPEND_NEVER,
} weft_prepend_scheme;

typedef struct weft_metaspace {
    weft_slice mark; /* Stands for a space. */
    weft_prepend_scheme prepend;
    bool split;
} weft_metaspace;

weft_status weft_metaspace_read(const json_t *step, weft_arena *strings, weft_metaspace *out);

#endif
