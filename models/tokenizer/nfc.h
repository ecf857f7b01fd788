/* Unicode's normalization form C, from utf8proc's tables. */
#ifndef WEFT_MODELS_TOKENIZER_NFC_H
#define WEFT_MODELS_TOKENIZER_NFC_H

#include "models/tokenizer/unicode.h"

/* Appends the composed form of valid UTF-8. Takes n log n time, where utf8proc_map is quadratic in
 * a run of combining marks. */
weft_status weft_append_nfc(weft_text *out, weft_slice text);

#endif
