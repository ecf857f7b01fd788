/* Documents that wait to be encoded together, on several threads. */
#ifndef WEFT_MODELS_DATA_RECORDS_H
#define WEFT_MODELS_DATA_RECORDS_H

#include "models/tokenizer/tokenizer.h"

#include <weft/data.h>

typedef struct weft_record {
    const char *origin; /* The file's name. */
    size_t line;
    bool is_json;
    size_t begin, end; /* In the text. */
    /* Once it is encoded. No token is added around them. */
    weft_id_list prompt, body;
    weft_status failure;
} weft_record;

/* Set the first two members. */
typedef struct weft_records {
    const weft_tokenizer *tokenizer;
    const weft_pack_options *options;
    WEFT_ARRAY(char) text;
    WEFT_ARRAY(weft_record) list;
} weft_records;

weft_status weft_records_add(weft_records *records, const char *origin, size_t line, bool is_json,
                             weft_slice text);

/* Adds to the last record's text. */
weft_status weft_records_extend(weft_records *records, weft_slice text);

/* Fails with the first record that does, on any number of threads. */
weft_status weft_records_encode(weft_records *records);

void weft_records_clear(weft_records *records);
void weft_records_release(weft_records *records);

#endif
