/* A caller's padded batch: "input_ids", "attention_mask" and "labels", each [rows, tokens]. */
#ifndef WEFT_MODELS_BATCH_H
#define WEFT_MODELS_BATCH_H

#include "models/model.h"

/* The last two may be null. */
typedef struct weft_batch {
    const DLTensor *ids, *mask, *labels;
} weft_batch;

/* Fills the zeroed `out`, and checks shapes and dtypes. */
weft_status weft_batch_find(const weft_tensor *inputs, size_t count, weft_batch *out);

bool weft_batch_has_padding(const weft_batch *given);

/* A checked id, or -1 for padding. */
weft_status weft_batch_token(const weft_model *model, const weft_batch *given, int64_t row,
                             int64_t column, int32_t *out);

/* A checked id, or WEFT_IGNORED_LABEL. */
weft_status weft_batch_label(const weft_model *model, const weft_batch *given, int64_t row,
                             int64_t column, int32_t *out);

#endif
