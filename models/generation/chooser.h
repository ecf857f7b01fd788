/* From a row's logits to its next token: the processors, the penalty, and then the choice. */
#ifndef WEFT_MODELS_GENERATION_CHOOSER_H
#define WEFT_MODELS_GENERATION_CHOOSER_H

#include "models/generation/request.h"

typedef struct weft_chooser weft_chooser;

/* The request must outlive it. */
weft_status weft_chooser_create(const weft_request *request, weft_chooser **out);
void weft_chooser_destroy(weft_chooser *chooser);

/* `ids` are the row so far, and only ever grow. `logits` are left as the processors made them. */
weft_status weft_choose(weft_chooser *chooser, size_t row, weft_tokens ids, float *logits,
                        int32_t *out);

#endif
