/* Printing what was generated. The first row is shown as it comes, and the others at the end. */
#ifndef WEFT_CLI_CONTINUATIONS_H
#define WEFT_CLI_CONTINUATIONS_H

#include "command.h"

typedef struct first_row {
    size_t rows; /* Of the batch. */
    size_t tokens;
    bool as_text, is_saved;
} first_row;

/* Sets the options' callbacks. The row is shown as text if they have a tokenizer. */
void stream_first_row(first_row *first, weft_generate_options *options);
void end_first_row(const first_row *first);

void print_other_rows(const weft_generation *result);
weft_status print_rows_as_json(const weft_generation *result, const weft_sampling *sampling);

#endif
