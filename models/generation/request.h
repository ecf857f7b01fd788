/* The arguments of weft_generate, checked and with their defaults. */
#ifndef WEFT_MODELS_GENERATION_REQUEST_H
#define WEFT_MODELS_GENERATION_REQUEST_H

#include "models/generation/transcript.h"
#include "models/model.h"

typedef struct weft_request {
    weft_model *model;
    const weft_tokens *prompts;
    size_t count;
    int64_t max_new_tokens;
    weft_generate_options options; /* An empty prefix has become null. */
    weft_sampling sampling;
} weft_request;

/* Completes a request whose first four members are set, or refuses it. */
weft_status weft_request_read(weft_request *request, const weft_generate_options *options);

static inline int64_t weft_prefix_length(const weft_request *request, size_t row) {
    return request->options.prefix ? (int64_t)weft_cache_tokens(request->options.prefix, row).count
                                   : 0;
}

static inline weft_stop_strings weft_request_stops(const weft_request *request) {
    return (weft_stop_strings){request->options.stop_strings, request->options.stop_string_count};
}

bool weft_ends_row(const weft_request *request, size_t row, int32_t id);

#endif
