/* One fetch of one model: its settings, and the steps that it is made of. */
#ifndef WEFT_MODELS_HUB_SESSION_H
#define WEFT_MODELS_HUB_SESSION_H

#include "base/arena.h"
#include "base/status.h"

#include <weft/hub.h>

typedef struct weft_hub_session {
    weft_hub_options options;
    weft_arena strings;
    const char *endpoint; /* Without a final slash. */
    const char *cache;
    const char *token;                    /* Or null. */
    const char *offline;                  /* Why no request may be made, or null. */
    long reply_timeout, download_timeout; /* Seconds of silence to put up with. */

    const char *id;
    const char *repository; /* "models--ORGANISATION--NAME" */
    void *connection;       /* libcurl's handle, from the first request on. */
} weft_hub_session;

/* Points `text` at a formatted string that lives as long as the session. */
#define WEFT_HUB_FORMAT(session, text, ...)                                             \
    WEFT_EXPECT(((text) = weft_arena_format(&(session)->strings, __VA_ARGS__)) != NULL, \
                WEFT_E_MEMORY, "out of memory")

/* Fills in the settings from the options and the environment. */
weft_status weft_hub_configure(weft_hub_session *session);

/* The variable's value, or null if it is unset or empty. */
const char *weft_hub_variable(const char *name);

/* Passes progress on, and turns the caller's refusal into WEFT_E_CANCELLED. */
weft_status weft_hub_report(const weft_hub_session *session, const char *task, int64_t done,
                            int64_t total);

/* Whether `text` is `least` to `most` hex digits, and so is safe in a path. */
bool weft_hub_is_hex(const char *text, size_t least, size_t most);

/* What the hub says about one file. */
typedef struct weft_hub_file {
    const char *name;
    bool exists; /* If not, the rest is unset, but for a commit that the hub vouches lacks it. */
    const char *commit;
    const char *blob;    /* Its name in the cache, which is a hash of the contents. */
    const char *url;     /* Where the hub sends requests for it now. Such a link expires. */
    const char *hub_url; /* Where to ask again. */
    int64_t size;        /* Or -1. */
} weft_hub_file;

/* Asks about `file->name`. It is no error if the model lacks that file. */
weft_status weft_hub_look_up(weft_hub_session *session, const char *revision, weft_hub_file *file);

/* Makes `path` the checked contents of the file, continuing an earlier attempt if there is one.
 * The caller holds the blob's lock. */
weft_status weft_hub_download(weft_hub_session *session, const weft_hub_file *file,
                              const char *path);

void weft_hub_disconnect(weft_hub_session *session);

#endif
