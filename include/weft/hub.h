/* Models from the Hugging Face hub, kept in the cache that its own tools use. docs/hub.md lists the
 * environment variables that apply. Threads and processes may share a cache. See also weft.h. */
#ifndef WEFT_HUB_H
#define WEFT_HUB_H

#include <weft/status.h>

/* Whether `text` has the form of a model's id: "organisation/name" or "name". */
WEFT_API bool weft_hub_is_id(const char *text);

typedef struct weft_hub_options {
    size_t size;
    const char *revision;  /* A branch, tag or commit. Default "main". */
    const char *cache_dir; /* Default: as the environment says. */
    bool skip_weights;     /* Fetch only the configuration and the tokenizer. */
    bool refresh;          /* Ask where the revision points now, even if it is cached. */
    /* Also fetch the tokenizer's settings and chat template, which a checkpoint passes on. */
    bool with_chat_files;

    weft_log_fn log;
    weft_progress_fn progress; /* The task is a file's name, and the unit is a byte. */
    void *user;
} weft_hub_options;

/* Downloads what the cache lacks, and gives the folder for weft_model_open and weft_tokenizer_load.
 * Free it with weft_free. A model that is cached whole causes no request. */
WEFT_API weft_status weft_hub_fetch(const char *id, const weft_hub_options *options, char **folder);

/* Says which hub and cache weft would use, and asks neither. Free the text with weft_free. */
WEFT_API weft_status weft_hub_describe(char **out);

#endif
