/* Checksums of named tensors. They are sums, so neither order nor sharding matters. Saved caches
 * hold them, so the method must never change. */
#ifndef WEFT_MODELS_FINGERPRINT_H
#define WEFT_MODELS_FINGERPRINT_H

#include "models/model.h"

/* One tensor's term is XXH3-64 of its bytes, with this seed. */
uint64_t weft_fingerprint_seed(const char *name);
uint64_t weft_fingerprint_tensor(const weft_tensor *tensor);

/* The same for a tensor of an open file, whose pages it does not keep. */
uint64_t weft_fingerprint_mapped(const weft_tensor *tensor);

/* Of all the checkpoint's tensors, which it reads the first time; or else the random seed. */
weft_status weft_fingerprint_weights(weft_model *model, uint64_t *out);

#endif
