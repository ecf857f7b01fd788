/* Safetensors files with metadata, and whose data is not all in memory at once. */
#ifndef WEFT_MODELS_SAFETENSORS_STREAM_H
#define WEFT_MODELS_SAFETENSORS_STREAM_H

#include "base/file.h"

#include <weft/safetensors.h>

/* The header for tensors of these names, dtypes and shapes, unless it is past the reader's limits.
 * `notes` is null, or the keys and values of the metadata in turn, up to a null. Free the text. */
weft_status weft_safetensors_header(const weft_tensor *tensors, size_t count,
                                    const char *const *notes, char **out);

/* Writes that header. The caller then writes the tensors' data in its order, and finishes the
 * zeroed `writer` in any case. */
weft_status weft_safetensors_begin(const char *path, const char *header, weft_file_writer *writer);

/* Orders weft_tensors for qsort, so that all are aligned although the format allows no padding. */
int weft_widest_tensor_first(const void *a, const void *b);

/* The text under `key` in a file's metadata, or null. */
const char *weft_safetensors_note(const weft_safetensors *file, const char *key);

#endif
