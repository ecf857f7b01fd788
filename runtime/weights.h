/* Parameters: their sources on the host, and the forms in which devices hold them. */
#ifndef WEFT_RUNTIME_WEIGHTS_H
#define WEFT_RUNTIME_WEIGHTS_H

#include "runtime/context.h"

/* A parameter as a kernel on one rank wants it. */
typedef struct weft_weight_request {
    const weft_value_info *parameter;
    weft_form form;
    int rank;
    weft_address *address; /* Receives where it lies. */
} weft_weight_request;
typedef WEFT_ARRAY(weft_weight_request) weft_weight_requests;

int64_t weft_form_bytes(weft_form form, const weft_type *type);

/* Loads, in parallel, whatever is not yet resident. Ranks in host memory share one copy. */
weft_status weft_weights_load(weft_weights *weights, const weft_weight_request *requests,
                              size_t count);

/* Whether a rank of `context`, which need not be the weights', would use the source's memory. */
bool weft_weights_in_place(const weft_weights *weights, const weft_context *context,
                           const weft_weight_request *request);

/* Gives `to`, which may belong to another context, the same sources. */
weft_status weft_weights_copy_sources(weft_weights *to, const weft_weights *from);

const weft_context *weft_weights_context(const weft_weights *weights);

#endif
