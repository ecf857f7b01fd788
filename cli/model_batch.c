#include "model_batch.h"

weft_status make_batch(const cli_job *job, int64_t rows, int64_t tokens, model_batch *out) {
    weft_status status = WEFT_OK;
    *out = (model_batch){.shape = {rows, tokens}};
    ALLOCATE(out->ids, (size_t)(rows * tokens));
    unsigned short random[3] = {0x330E, 1, 0};
    for (int64_t i = 0; i < rows * tokens; i++)
        out->ids[i] = (int32_t)(nrand48(random) % weft_model_vocabulary_size(job->model));
    DLTensor ids = {.data = out->ids,
                    .device = {kDLCPU, 0},
                    .ndim = 2,
                    .dtype = weft_dtype_to_dlpack(WEFT_I32),
                    .shape = out->shape};
    out->tensors[0] = (weft_tensor){"input_ids", ids};
    out->tensors[1] = (weft_tensor){"labels", ids};
done:
    return status;
}
