/* Writing sources into devices' memory, in parallel and a few megabytes at a time, so that a
 * parameter is never resident twice. */
#ifndef WEFT_RUNTIME_WEIGHT_COPY_H
#define WEFT_RUNTIME_WEIGHT_COPY_H

#include "runtime/context.h"
#include "runtime/weight_source.h"

typedef struct weft_weight_copy {
    const weft_weight_source *source;
    weft_type type;          /* Of what the rank holds of the parameter. */
    int64_t first_row, rows; /* The same, among the rows of the source's parts. */
    weft_form form;
    int rank;
    weft_address address;
    bool in_place; /* The address is the source's own, so it is only checked. */
} weft_weight_copy;

weft_status weft_weight_copies_make(const weft_context *context, const weft_weight_copy *copies,
                                    size_t count);

#endif
