/* The host arrays that feed some examples to a training graph. */
#ifndef WEFT_MODELS_TRAINING_MICRO_BATCH_H
#define WEFT_MODELS_TRAINING_MICRO_BATCH_H

#include "models/model.h"

#include <weft/data.h>

/* What serves all micro-batches of a step. It follows from the step alone, so a resumed run has
 * the plans of an unbroken one. */
typedef struct weft_micro_shape {
    int64_t examples, length;
    int64_t documents; /* As in weft_training_form. */
} weft_micro_shape;

typedef struct weft_step_size {
    weft_micro_shape shape;
    int64_t tokens, scored_tokens;
} weft_step_size;

/* A shape's `examples`. Each data group takes up to `micro_batch_size` of a step's. */
int64_t weft_micro_rows(const weft_model *model, int64_t micro_batch_size, size_t examples);

/* A shape's `documents`. Data groups always need them. */
int64_t weft_document_room(const weft_model *model, bool must_pack, int64_t documents);

/* Checks the examples too. With `hides_padding`, attention is told of any. */
weft_status weft_measure_step(const weft_model *model, const weft_example *examples, size_t count,
                              int64_t micro_batch_size, bool hides_padding, weft_step_size *out);

enum { WEFT_MOST_FED_TENSORS = 8 + WEFT_LOSS_PARTS };

/* It points into itself, so it must stay where it is. A zeroed one can be released. */
typedef struct weft_micro_batch {
    weft_micro_shape shape;
    int64_t token_dims[3], bound_count;
    int32_t *ids, *positions, *targets, *document_ends, *document_rows;
    float *is_real, *example_share;
    float keep, seeds[WEFT_LOSS_PARTS];
    weft_tensor tensors[WEFT_MOST_FED_TENSORS];
    size_t count;
    weft_arena arena;
} weft_micro_batch;

weft_status weft_micro_batch_create(weft_micro_shape shape, weft_micro_batch *out);
void weft_micro_batch_release(weft_micro_batch *batch);

/* Rows past `count` are all padding. */
void weft_micro_batch_fill(weft_micro_batch *batch, const weft_example *examples, size_t count);

#endif
