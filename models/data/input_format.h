/* Telling JSON Lines from text, and both from what cannot be packed. */
#ifndef WEFT_MODELS_DATA_INPUT_FORMAT_H
#define WEFT_MODELS_DATA_INPUT_FORMAT_H

#include "models/tokenizer/unicode.h"

#include <weft/data.h>

/* Checks the start of a file, and replaces WEFT_INPUT_AUTO with its format. */
weft_status weft_settle_format(const char *path, weft_slice head, weft_input_format *format);

/* Whether a line has only white space. */
bool weft_is_blank(weft_slice line);

#endif
