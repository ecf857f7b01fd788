/* The inside of a state. */
#ifndef WEFT_RUNTIME_STATE_TENSOR_H
#define WEFT_RUNTIME_STATE_TENSOR_H

#include "base/table.h"
#include "runtime/context.h"
#include "runtime/state.h"

typedef struct weft_state_tensor {
    weft_type type;
    weft_memory *shares; /* Per rank. */
    bool is_paged;       /* A plan may then declare any number of pages. */
} weft_state_tensor;

struct weft_state {
    weft_context *context;
    WEFT_ARRAY(weft_state_tensor) tensors;
    weft_table index;
};

/* The tensor of that name, or null. */
weft_state_tensor *weft_state_named(const weft_state *state, const char *name);

/* Adds a tensor of zeros. It is `*out` until the next is added. */
weft_status weft_state_add(weft_state *state, const char *name, weft_type type,
                           weft_state_tensor **out);

/* Notes a change in the bytes of a rank's paged tensors, for the trace. */
void weft_count_cache(weft_context *context, int rank, int64_t change);

#endif
