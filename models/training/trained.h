/* Which of a model's parameters train, and the stored tensors behind them. */
#ifndef WEFT_MODELS_TRAINING_TRAINED_H
#define WEFT_MODELS_TRAINING_TRAINED_H

#include "models/model.h"

#include <weft/train.h>

/* A parameter that trains, and the names of its states. */
typedef struct weft_trained_entry {
    const weft_catalog_entry *entry;
    const char *optimizer; /* The master weights and their moments, which ranks share out. */
    const char *working;   /* What the model computes with, or null if that is the master. */
} weft_trained_entry;

/* A tensor as a checkpoint has it: one part of an entry, or one for each expert. */
typedef struct weft_stored_tensor {
    const char *name;
    const weft_catalog_entry *entry;
    const weft_trained_entry *trained; /* Null if it is frozen. */
    size_t first_part, part_step, part_count;
    int rank;
    int64_t shape[3];
} weft_stored_tensor;

/* A zeroed one can be released. */
typedef struct weft_trained {
    bool *trains; /* For each entry of the catalog, as it was. */
    weft_trained_entry *entries;
    size_t entry_count;
    WEFT_ARRAY(weft_stored_tensor) tensors;
    weft_table by_name; /* Of the tensors. */
    weft_training_state counts;
    weft_arena arena;
} weft_trained;

weft_status weft_trained_choose(const weft_model *model, const weft_training *settings,
                                weft_trained *out);
void weft_trained_release(weft_trained *trained);

/* Null if the model does not use a tensor of that name. */
const weft_stored_tensor *weft_trained_find(const weft_trained *trained, const char *name);

#endif
