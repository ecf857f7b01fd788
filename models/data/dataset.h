/* An open data set. A position counts tokens from the start of the .bin. */
#ifndef WEFT_MODELS_DATA_DATASET_H
#define WEFT_MODELS_DATA_DATASET_H

#include "models/data/marks.h"
#include "models/data/megatron.h"

#include <weft/data.h>

struct weft_dataset {
    weft_data_paths paths;
    weft_mapping index, tokens;
    weft_marks marks;
    weft_token_type token_type;
    int64_t token_size; /* In bytes. */
    int64_t token_count, sequence_count, document_count;
    const char *lengths, *offsets, *document_bounds; /* The index's arrays. */
    int64_t packed_length;
    uint64_t fingerprint; /* Without the marks. */
};

/* The position of its first token. The document after the last gives the end. */
int64_t weft_dataset_document_start(const weft_dataset *dataset, int64_t document);

weft_status weft_dataset_read(const weft_dataset *dataset, int64_t position, int64_t count,
                              int32_t *ids);

#endif
