/* One model's part of the cache:
 *
 *   refs/REVISION           holds a commit
 *   snapshots/COMMIT/NAME   links to a blob
 *   .no_exist/COMMIT/NAME   says that the model has no such file
 *   blobs/BLOB              holds the contents */
#ifndef WEFT_MODELS_HUB_CACHE_H
#define WEFT_MODELS_HUB_CACHE_H

#include "models/hub/session.h"

/* The commit that the revision stood for when it was last fetched, or null. */
weft_status weft_hub_read_ref(weft_hub_session *session, const char **commit);
weft_status weft_hub_write_ref(weft_hub_session *session, const char *commit);

weft_status weft_hub_snapshot(weft_hub_session *session, const char *commit, const char **folder);

typedef enum weft_hub_entry { WEFT_HUB_UNKNOWN, WEFT_HUB_PRESENT, WEFT_HUB_ABSENT } weft_hub_entry;

weft_status weft_hub_find(weft_hub_session *session, const char *commit, const char *name,
                          weft_hub_entry *out);

/* Puts a file that was looked up into the snapshot, or notes that it does not exist. */
weft_status weft_hub_store(weft_hub_session *session, const char *commit,
                           const weft_hub_file *file);

#endif
