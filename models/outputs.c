#include "models/outputs.h"

#include "models/host_tensor.h"

weft_status weft_outputs_add(weft_outputs *outputs, weft_tensor like) {
    DLTensor *tensor = &like.tensor;
    like.name = weft_arena_format(&outputs->arena, "%s", like.name);
    tensor->shape =
        weft_arena_copy(&outputs->arena, tensor->shape, (size_t)tensor->ndim * sizeof(int64_t));
    if (!like.name || !tensor->shape)
        return weft_out_of_memory();
    tensor->data = weft_zeroed(weft_tensor_bytes(tensor), 1);
    WEFT_EXPECT(tensor->data, WEFT_E_MEMORY, "out of memory for %s of shape %s", like.name,
                weft_shape_in_words(tensor->shape, tensor->ndim).text);
    weft_status status = WEFT_PUSH(&outputs->tensors, like);
    if (status)
        free(tensor->data);
    return status;
}

const weft_tensor *weft_outputs_tensors(const weft_outputs *outputs, size_t *count) {
    *count = outputs->tensors.count;
    return outputs->tensors.items;
}

void weft_outputs_destroy(weft_outputs *outputs) {
    if (!outputs)
        return;
    for (size_t i = 0; i < outputs->tensors.count; i++)
        free(outputs->tensors.items[i].tensor.data);
    free(outputs->tensors.items);
    weft_arena_release(&outputs->arena);
    free(outputs);
}
