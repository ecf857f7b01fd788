/* Writing a safetensors file whose data is not all in memory at once. */
#ifndef WEFT_MODELS_SAFETENSORS_STREAM_H
#define WEFT_MODELS_SAFETENSORS_STREAM_H

#include "base/file.h"

#include <weft/tensor.h>

/* Writes the header for tensors of these names, dtypes and shapes. The caller then writes their
 * data in this order, and finishes the zeroed `writer` in any case. */
weft_status weft_safetensors_begin(const char *path, const weft_tensor *tensors, size_t count,
                                   weft_file_writer *writer);

#endif
