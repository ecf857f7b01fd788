/* The rulings that a context knows, their entries in the disk cache, and agreeing on them. */
#ifndef WEFT_RUNTIME_CHOICE_RULINGS_H
#define WEFT_RUNTIME_CHOICE_RULINGS_H

#include "base/table.h"
#include "runtime/choice/ruling.h"
#include "runtime/context.h"

typedef struct weft_known_ruling {
    weft_digest key;      /* The contest's. */
    weft_digest disk_key; /* Also of the card and the compiler. */
    weft_ruling ruling;
    bool is_settled;   /* Otherwise its survivors await their trials. */
    bool is_announced; /* In the trace. */
    unsigned reported; /* The rejections that have had their warning. */
} weft_known_ruling;

typedef struct weft_rulings {
    WEFT_ARRAY(weft_known_ruling) known;
    weft_table by_key;
    char *folder;        /* In the cache's; null without one. */
    int64_t patience_ns; /* See weft_judge. */
} weft_rulings;

weft_status weft_rulings_create(const char *cache_folder, weft_rulings **out);
void weft_rulings_destroy(weft_rulings *rulings);

/* The place of a contest's ruling in `known`. A new one comes from the disk, or is unsettled. */
weft_status weft_rulings_find(weft_context *context, const weft_contest *contest, size_t *out);

/* Stores a ruling. If another process has been first, this takes that one's. */
void weft_rulings_publish(weft_context *context, weft_known_ruling *known);

/* Stores the rejections of trials that could not go on, for the next process to start from. */
void weft_rulings_note_crash(weft_context *context, const weft_known_ruling *known,
                             const weft_ruling *so_far);

/* A step of a call in a world. Every process takes the lowest rank's winner, and all that any has
 * rejected. `*changed` says whether that is news here. */
weft_status weft_rulings_agree(weft_context *context, bool *changed);

#endif
