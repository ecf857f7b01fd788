/* What saving and resuming share. docs/training.md gives the format. */
#ifndef WEFT_MODELS_TRAINING_CHECKPOINT_H
#define WEFT_MODELS_TRAINING_CHECKPOINT_H

#include "models/training/trainer.h"

#include <inttypes.h>

#define WEFT_TRAINING_FORMAT "weft-training/1"
#define WEFT_TRAINING_NOTE "weft_training" /* In the metadata of both files. */
#define WEFT_OPTIMIZER_FILE "optimizer-%" PRId64 ".safetensors"

/* What precedes a tensor's name in the optimizer's file, for each weft_optimizer_row. */
extern const char *const weft_optimizer_prefixes[];

/* The seed of a model's random weights, or "". */
typedef struct weft_seed_text {
    char text[24];
} weft_seed_text;
weft_seed_text weft_drawn_weights(const weft_model *model);

/* A zeroed one is no checkpoint. */
typedef struct weft_resumable {
    weft_safetensors *weights, *optimizer;
    weft_training_progress progress;
    bool is_drawn_alike; /* It began with the model's random weights. */
} weft_resumable;

/* Makes sure that the trainer's folder can take its checkpoints, and opens any that it is to go
 * on from. */
weft_status weft_open_training_folder(weft_trainer *trainer, weft_resumable *out);
weft_status weft_resume(weft_trainer *trainer, const weft_resumable *saved);
void weft_resumable_release(weft_resumable *saved);

/* Refuses a model with more tensors than a file may hold, before any step is spent on it. */
weft_status weft_check_checkpoint_size(weft_trainer *trainer);

/* Removes what earlier checkpoints and killed writers left. */
void weft_sweep_training_folder(const weft_trainer *trainer);

/* Refuses a folder with a config.json that saving would change. */
weft_status weft_check_companions(const weft_model *model, const char *folder);

/* Writes the folder's config.json, and copies the tokenizer's files and the like. */
weft_status weft_save_companions(const weft_model *model, const char *folder);

#endif
