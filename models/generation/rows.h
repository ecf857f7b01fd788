/* Appends each step's tokens to the rows, streams them, and decides which rows have ended. */
#ifndef WEFT_MODELS_GENERATION_ROWS_H
#define WEFT_MODELS_GENERATION_ROWS_H

#include "models/generation/request.h"
#include "models/generation/result.h"

typedef struct weft_rows {
    const weft_request *request;
    weft_generation *result;
    weft_decoder **decoders; /* Null without a tokenizer. */
    weft_tokens *views;      /* What the stopping criteria see. */
    size_t unfinished;
    bool asked_to_stop; /* By a callback. */
} weft_rows;

/* Release the zeroed `out` after an error too. */
weft_status weft_rows_create(const weft_request *request, weft_rows *out);
void weft_rows_release(weft_rows *rows);

/* Gives each unfinished row its entry of `chosen`, and then asks the stopping criteria. */
weft_status weft_rows_append(weft_rows *rows, const int32_t *chosen, const float *logits);

/* Ends the rows that still go on. */
weft_status weft_rows_finish(weft_rows *rows, const char *reason);

#endif
