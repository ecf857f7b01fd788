/* Changed copies of the fixtures, and comparisons between them. */
#ifndef WEFT_TESTS_MODELS_EDIT_H
#define WEFT_TESTS_MODELS_EDIT_H

#include "tests/models/fixture.h"

/* JSON may be written with ' for ". In a patch, an object merges with one that is there, also with
 * the first of a list's, and the value '-' removes a member. */
const char *with_double_quotes(const char *text);
void patch_json(const char *path, const char *patch);

/* Patches for the first group of a description. */
#define ATTENTION(members) "{'layers':{'attention':{" members "}}}"
#define FEED_FORWARD(members) "{'layers':{'feed_forward':{" members "}}}"

/* A new scratch folder with the files of the fixture's model, after patching its config.json. */
const char *copy_model(const char *fixture, const char *config_patch);

/* Saves the description of the model at `path` in a new scratch folder, and patches it. */
const char *save_description(const char *path, const char *patch);

/* Changes one tensor of a folder's model.safetensors, or adds it. A null `tensor` removes it. */
void replace_tensor(const char *folder, const char *name, const DLTensor *tensor);

/* The logits of `length` fixed tokens on the reference device. */
weft_outputs *score_tokens(const char *path, weft_model_options options, int64_t length);

/* Whether the logits are equal bit for bit. It destroys `second`. */
bool same_logits(const weft_outputs *first, weft_outputs *second);

/* The error of opening a model without a context. */
weft_status try_to_open(const char *path);

#endif
