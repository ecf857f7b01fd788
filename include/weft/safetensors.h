/* Reading and writing safetensors files. Every error names the file. See also weft.h. */
#ifndef WEFT_SAFETENSORS_H
#define WEFT_SAFETENSORS_H

#include <weft/tensor.h>

/* An open file. Any number of threads may read it. */
typedef struct weft_safetensors weft_safetensors;

/* Maps the file read-only and checks its whole header, without touching the data. */
WEFT_API weft_status weft_safetensors_open(const char *path, weft_safetensors **out);
WEFT_API void weft_safetensors_destroy(weft_safetensors *file);

/* The tensors, sorted by name. They live as long as `file`. They are contiguous but may be
 * unaligned, and may have a DLPack type that is no weft_dtype, such as U8 or F64. */
WEFT_API const weft_tensor *weft_safetensors_tensors(const weft_safetensors *file, size_t *count);

/* The tensor of that name, or null. */
WEFT_API const weft_tensor *weft_safetensors_find(const weft_safetensors *file, const char *name);

/* Writes contiguous host tensors. The file appears whole or not at all. */
WEFT_API weft_status weft_safetensors_save(const char *path, const weft_tensor *tensors,
                                           size_t count);

#endif
