/* The two-layer network of a dense feed-forward, of an expert, and of the shared experts. */
#ifndef WEFT_MODELS_PARTS_MLP_H
#define WEFT_MODELS_PARTS_MLP_H

#include "models/parts/parts.h"

typedef struct weft_mlp_part {
    int64_t width; /* Of the hidden layer; 0 if the part is absent. */
    size_t activation;
    double alpha, limit;
    weft_linear_part in[2];   /* The optional gate, and up. */
    weft_linear_part gate_up; /* Instead of those. */
    bool interleaved;
    weft_linear_part down;
} weft_mlp_part;

#define WEFT_MLP_FIELDS \
    "width", "activation", "alpha", "limit", "gate", "up", "gate_up", "interleaved", "down"

/* Reads those fields from an object that may have others. `experts` is 0 for a single network. */
weft_status weft_mlp_part_read(const json_t *json, int64_t experts, weft_mlp_part *out);

/* With experts, `x` has its rows sorted by expert, and `counts` says how many each has. */
weft_value weft_mlp_part_build(weft_model_builder *builder, const weft_mlp_part *part, weft_value x,
                               weft_value counts);

#endif
