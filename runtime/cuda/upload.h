/* Copies from pageable memory to a device, through pinned buffers. */
#ifndef WEFT_RUNTIME_CUDA_UPLOAD_H
#define WEFT_RUNTIME_CUDA_UPLOAD_H

#include "runtime/cuda/driver.h"

enum { WEFT_UPLOAD_BUFFER_BYTES = 1 << 20, WEFT_UPLOAD_LANES = 8 };

typedef struct weft_uploader weft_uploader;

/* The device's context must be current for these. */
weft_status weft_uploader_create(weft_uploader **out);
void weft_uploader_destroy(weft_uploader *uploader);

/* Returns when the data is on the device. Threads may call it at once. */
weft_status weft_upload(weft_uploader *uploader, weft_address to, const void *from, int64_t bytes);

#endif
