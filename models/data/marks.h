/* PREFIX.marks: what Megatron's files cannot say. A header, and then marks in rising order. A mark
 * is a token's position in the .bin, shifted past the flags that hold from that token on. */
#ifndef WEFT_MODELS_DATA_MARKS_H
#define WEFT_MODELS_DATA_MARKS_H

#include "models/data/paths.h"
#include "models/mapping.h"

enum {
    WEFT_MARK_START = 1,    /* This token starts a document. */
    WEFT_MARK_UNSCORED = 2, /* No token is scored from here to the next mark. */
    WEFT_MARK_SHIFT = 2,
};

typedef struct weft_marks_header {
    char magic[8];
    uint64_t version;
    uint64_t fingerprint; /* Of the data set. */
    uint64_t checksum;    /* Of the marks. */
} weft_marks_header;

typedef struct weft_marks {
    weft_mapping file;
    const uint64_t *items;
    size_t count; /* 0 if the data set has none. */
    uint64_t checksum;
} weft_marks;

/* The header for a file that has room for one, and then its marks. */
weft_marks_header weft_marks_header_for(const weft_mapping *file, uint64_t fingerprint);

/* Notes in an extended attribute of the index that it has marks, if the file system keeps those. */
void weft_marks_announce(int index_descriptor, uint64_t fingerprint);

/* Maps and checks the file, if there is one. Unmap it after a failure too. */
weft_status weft_marks_open(const weft_data_paths *paths, uint64_t fingerprint, weft_marks *out);

/* Adds its flags to each of `count` tokens from position `first` on. */
void weft_marks_apply(const weft_marks *marks, int64_t first, int64_t count, uint8_t *flags);

#endif
