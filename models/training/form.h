/* What training adds to a model's graph. */
#ifndef WEFT_MODELS_TRAINING_FORM_H
#define WEFT_MODELS_TRAINING_FORM_H

#include "models/catalog.h"
#include "models/parts/parts.h"
#include "runtime/state.h"

#define WEFT_INPUT_KEEP "keep_gradients"         /* f32 []: 0 in a step's first micro-batch. */
#define WEFT_INPUT_DOCUMENT_ENDS "document_ends" /* As cu_seqlens. */
#define WEFT_INPUT_DOCUMENT_ROWS "document_rows" /* As cu_seqlens_padded. */
#define WEFT_INPUT_IS_REAL "is_real"             /* f32 [B,S,1]: 0 at padding, else 1. */
#define WEFT_INPUT_EXAMPLE_SHARE "example_share" /* The same over the example's length. */
#define WEFT_GRADIENT_STATE "gradient.%s"

/* The graph has an output for each that it computes: the sum over tokens, and mean over layers. */
typedef enum weft_loss_part {
    WEFT_TOKEN_LOSS,
    WEFT_BALANCE_LOSS,
    WEFT_INDEXER_LOSS,
    WEFT_LOSS_PARTS,
} weft_loss_part;

extern const char *const weft_loss_names[WEFT_LOSS_PARTS];

typedef struct weft_training_form {
    const bool *trains; /* For each stored entry of the catalog. */
    bool has_part[WEFT_LOSS_PARTS];
    int64_t examples;
    /* If not 0, the examples lie end to end in a batch of one, in at most so many documents. */
    int64_t documents;
    int data_groups; /* If above 1, there are documents, and each group gets as many examples. */
} weft_training_form;

/* All absent in other graphs. */
typedef struct weft_training_values {
    weft_value keep, document_ends, document_rows, is_real, example_share;
    weft_value totals[WEFT_LOSS_PARTS];
    int64_t layers[WEFT_LOSS_PARTS]; /* That have added to each. */
} weft_training_values;

void weft_build_training_inputs(weft_model_builder *builder);

/* A rank's f32 share of an entry. A weight that ranks share out keeps its shape, and any other is a
 * vector, which splits evenly. */
weft_state_type weft_share_of_entry(const weft_catalog_entry *entry);

/* The state in which a step's gradient adds up. */
weft_value weft_gradient_state(weft_graph *graph, const char *name, const weft_catalog_entry *entry,
                               int data_groups);

/* Sends a parameter's gradient to its state. */
void weft_build_gradient_sum(weft_model_builder *builder, const weft_catalog_entry *entry,
                             weft_value parameter);

bool weft_build_wants(const weft_model_builder *builder, weft_loss_part part);

/* Adds the current layer's term, and makes outputs of the totals. */
void weft_build_side_loss(weft_model_builder *builder, weft_loss_part part, weft_value term);
void weft_build_side_losses(weft_model_builder *builder);

typedef struct weft_router {
    weft_value logits, chosen;
    const int64_t *experts; /* In the description, which outlives the graph. */
    int64_t top_k;
    bool is_sigmoid;
} weft_router;

void weft_build_balance_loss(weft_model_builder *builder, const weft_router *router);

#endif
