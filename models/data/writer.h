/* Writes a data set as its tokens come, in constant memory. */
#ifndef WEFT_MODELS_DATA_WRITER_H
#define WEFT_MODELS_DATA_WRITER_H

#include "models/data/draft.h"
#include "models/data/megatron.h"
#include "models/data/paths.h"

typedef struct weft_tally {
    int64_t tokens, scored, marks;
    bool needs_marks;
} weft_tally;

typedef struct weft_data_writer {
    const weft_data_paths *paths;
    weft_draft tokens, index, marks;
    weft_draft lengths; /* Of the sequences, until the index is made from them. */
    weft_token_type token_type;
    bool is_packed;
    int64_t longest; /* A sequence ends when it has this many tokens. */
    int64_t sequences, documents;
    weft_tally added, kept; /* All so far, and what is in whole sequences. */
    bool in_document, is_scored;
} weft_data_writer;

/* A `sequence_length` of 0 packs nothing. Release the writer, after a failure too. */
weft_status weft_data_writer_begin(const weft_data_paths *paths, int64_t vocabulary,
                                   int64_t sequence_length, weft_data_writer *out);

weft_status weft_data_writer_add(weft_data_writer *writer, const int32_t *ids, size_t count,
                                 bool is_scored);
weft_status weft_data_writer_end_document(weft_data_writer *writer);

/* Completes the files on the disk. There must be a whole sequence. */
weft_status weft_data_writer_finish(weft_data_writer *writer);

/* Puts them in the place of any data set that has the prefix. */
weft_status weft_data_writer_publish(weft_data_writer *writer);

void weft_data_writer_release(weft_data_writer *writer);

#endif
