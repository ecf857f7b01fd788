/* An accepted file's tensors can be found and read, and come back the same from a saved copy. */
#include "tests/fuzz/mutate.h"

#include <string.h>
#include <weft/safetensors.h>

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    return mutate_safetensors(data, size, capacity, seed);
}

static void demand_same(const DLTensor *a, const DLTensor *b) {
    demand(a->ndim == b->ndim && a->dtype.code == b->dtype.code && a->dtype.bits == b->dtype.bits);
    demand(memcmp(a->shape, b->shape, (size_t)a->ndim * sizeof *a->shape) == 0);
    demand(memcmp(a->data, b->data, weft_tensor_bytes(a)) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    weft_safetensors *file = NULL, *copy = NULL;
    if (!accepted(weft_safetensors_open(write_input("in.safetensors", data, size), &file)))
        return 0;
    size_t count = 0;
    const weft_tensor *tensors = weft_safetensors_tensors(file, &count);
    const char *path = scratch_file("copy.safetensors");
    demand_ok(weft_safetensors_save(path, tensors, count));
    demand_ok(weft_safetensors_open(path, &copy));
    for (size_t i = 0; i < count; i++) {
        demand(weft_safetensors_find(file, tensors[i].name) == &tensors[i]);
        const weft_tensor *saved = weft_safetensors_find(copy, tensors[i].name);
        demand(saved);
        demand_same(&tensors[i].tensor, &saved->tensor);
    }
    weft_safetensors_destroy(copy);
    weft_safetensors_destroy(file);
    return 0;
}
