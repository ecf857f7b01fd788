/* A whole file, mapped for reading. It holds no file handle. */
#ifndef WEFT_MODELS_MAPPING_H
#define WEFT_MODELS_MAPPING_H

#include "base/status.h"

#include <sys/types.h>

typedef struct weft_mapping {
    const char *data; /* Null for an empty file. */
    size_t size;
    ino_t inode;
} weft_mapping;

weft_status weft_map_path(const char *path, weft_mapping *out);

/* The path is for messages. */
weft_status weft_map_descriptor(int descriptor, const char *path, weft_mapping *out);

void weft_unmap(weft_mapping *mapping);

#endif
