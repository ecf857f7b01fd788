/* The stored tensors of a folder: model.safetensors, or the shards that its index names. */
#ifndef WEFT_MODELS_CHECKPOINT_H
#define WEFT_MODELS_CHECKPOINT_H

#include <weft/safetensors.h>

#define WEFT_WEIGHTS_FILE "model.safetensors"
#define WEFT_SHARD_INDEX_FILE WEFT_WEIGHTS_FILE ".index.json"

typedef struct weft_checkpoint weft_checkpoint;

/* WEFT_OK if the folder holds weights, whole or not. WEFT_E_NOT_FOUND says what is missing. After
 * any other error, nothing is known. */
weft_status weft_checkpoint_probe(const char *folder);

/* Fails, with advice, if a file in the folder is named as a pickle or a GGUF checkpoint. */
weft_status weft_checkpoint_explain_foreign(const char *folder);

weft_status weft_checkpoint_open(const char *folder, weft_checkpoint **out);
void weft_checkpoint_close(weft_checkpoint *checkpoint);

/* The tensor, or null; a null checkpoint has none. `file`, if given, receives the path that holds
 * the tensor or should have listed it. */
const DLTensor *weft_checkpoint_find(const weft_checkpoint *checkpoint, const char *name,
                                     const char **file);

/* The tensors of the index-th file, or null past the last. */
const weft_safetensors *weft_checkpoint_shard(const weft_checkpoint *checkpoint, size_t index);

#endif
