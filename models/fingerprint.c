#include "models/fingerprint.h"

#include "base/file.h"
#include "base/parallel.h"
#include "models/host_tensor.h"

#include <stdatomic.h>
#include <xxhash.h>

uint64_t weft_fingerprint_seed(const char *name) {
    return XXH3_64bits(name, strlen(name));
}

uint64_t weft_fingerprint_tensor(const weft_tensor *tensor) {
    return XXH3_64bits_withSeed(weft_host_data(&tensor->tensor), weft_tensor_bytes(&tensor->tensor),
                                weft_fingerprint_seed(tensor->name));
}

uint64_t weft_fingerprint_mapped(const weft_tensor *tensor) {
    uint64_t term = weft_fingerprint_tensor(tensor);
    weft_drop_mapped_pages(tensor->tensor.data, (int64_t)weft_tensor_bytes(&tensor->tensor));
    return term;
}

typedef struct summing {
    const weft_tensor *tensors;
    _Atomic uint64_t sum;
} summing;

static weft_status add_tensor(void *user, size_t index) {
    summing *s = user;
    s->sum += weft_fingerprint_mapped(&s->tensors[index]);
    return WEFT_OK;
}

weft_status weft_fingerprint_weights(weft_model *model, uint64_t *out) {
    WEFT_RETURN_IF(weft_status_wrap(weft_status_copy(model->no_weights), "%s", model->path));
    if (!model->has_fingerprint) {
        summing s = {.sum = model->random_weights ? model->seed : 0};
        const weft_safetensors *shard;
        for (size_t i = 0, count; (shard = weft_checkpoint_shard(model->checkpoint, i)); i++) {
            s.tensors = weft_safetensors_tensors(shard, &count);
            WEFT_RETURN_IF(weft_parallel_for(count, weft_core_count(), add_tensor, &s));
        }
        model->fingerprint = s.sum;
        model->has_fingerprint = true;
    }
    *out = model->fingerprint;
    return WEFT_OK;
}
