/* Safetensors files with metadata, and whose data is not all in memory at once. */
#ifndef WEFT_MODELS_SAFETENSORS_STREAM_H
#define WEFT_MODELS_SAFETENSORS_STREAM_H

#include "base/file.h"

#include <weft/safetensors.h>

/* Writes the header for tensors of these names, dtypes and shapes. The caller then writes their
 * data in this order, and finishes the zeroed `writer` in any case. `notes` is null, or the
 * keys and values of the metadata in turn, up to a null. */
weft_status weft_safetensors_begin(const char *path, const weft_tensor *tensors, size_t count,
                                   const char *const *notes, weft_file_writer *writer);

/* The text under `key` in a file's metadata, or null. */
const char *weft_safetensors_note(const weft_safetensors *file, const char *key);

#endif
