/* A weft-model/1 description, checked and ready to build. See docs/descriptions.md. */
#ifndef WEFT_MODELS_DESCRIPTION_H
#define WEFT_MODELS_DESCRIPTION_H

#include "models/catalog.h"
#include "models/parts/parts.h"

#define WEFT_MODEL_FORMAT "weft-model/1"

/* The parts that a group of layers has in common. */
typedef struct weft_layer_parts {
    weft_block attention, feed_forward;
} weft_layer_parts;

typedef struct weft_description {
    json_t *json;               /* The names below point into it. */
    const char *checkpoint;     /* As written, or null. */
    const json_t *allow_unused; /* Null, a flag, or a list of the starts of names. */
    weft_dtype storage;         /* Of the weights, when no checkpoint says. */
    weft_quantisation quantisation;
    int64_t vocabulary, width, context;
    double embedding_scale, residual_scale, logit_scale;
    int32_t *eos;
    size_t eos_count;
    const char *token_table, *position_table; /* Positions are null unless they are learned. */
    int64_t layer_count;
    const weft_layer_parts **layers;
    weft_norm_part final_norm;
    weft_linear_part head;
    const char *fp8; /* These two come from the model's options. The first is a literal, or null. */
    bool fp8_forward_only;
    weft_arena arena;
} weft_description;

/* Keeps a reference to `json`. Release the zeroed `out` even after an error. */
weft_status weft_description_read(json_t *json, weft_description *out);
void weft_description_release(weft_description *description);

/* How many layers attend without an indexer. */
int64_t weft_dense_layers(const weft_description *description);

bool weft_delays_scales(const weft_description *description);

/* JSON text that reads back to the same values. `checkpoint` replaces its own; null omits it. */
weft_status weft_description_format(const weft_description *description, const char *checkpoint,
                                    char **out);

#endif
