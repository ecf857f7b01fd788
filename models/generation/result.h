/* The rows of a generation, as they grow and as the caller gets them. */
#ifndef WEFT_MODELS_GENERATION_RESULT_H
#define WEFT_MODELS_GENERATION_RESULT_H

#include "models/generation/transcript.h"

#include <weft/generate.h>

typedef struct weft_row {
    WEFT_ARRAY(int32_t) ids; /* The prompt, and then the new tokens. */
    size_t prompt_length;
    weft_transcript transcript;
    const char *finish_reason; /* Null while it goes on. */
} weft_row;

struct weft_generation {
    weft_row *rows;
    size_t count;
    bool has_text;
    weft_generation_times times;
};

/* Its rows start as copies of the prompts. */
weft_status weft_generation_create(const weft_tokens *prompts, size_t count, weft_generation **out);

#endif
