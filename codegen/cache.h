/* The disk cache of compiled kernels and of choices among them. It takes no locks: an entry appears
 * by rename and carries a checksum, so processes may race, die or find damage, and the worst result
 * is one more compile. It uses only a folder and entries that this user alone can write. */
#ifndef WEFT_CODEGEN_CACHE_H
#define WEFT_CODEGEN_CACHE_H

#include "base/array.h"

typedef struct weft_digest {
    uint64_t low, high;
} weft_digest;

weft_digest weft_digest_of(const void *data, size_t size);

/* WEFT_CACHE_DIR, else weft in the user's cache folder, else null. Free it. */
char *weft_cache_default_folder(void);

/* False unless the folder has a whole entry for this key. */
bool weft_cache_fetch(const char *folder, weft_digest key, weft_bytes *image);

weft_status weft_cache_store(const char *folder, weft_digest key, const weft_bytes *image);

/* Leaves a whole entry that is already there, so that processes that race all find the same. */
weft_status weft_cache_store_once(const char *folder, weft_digest key, const weft_bytes *image);

#endif
