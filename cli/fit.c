#include "fit.h"

weft_status check_fit(const cli_job *job, weft_workload workload) {
    workload.size = sizeof workload;
    workload.chunk_tokens = job->args.chunk_size;
    return weft_model_check_fit(job->model, &workload);
}

/* Null unless it is a matrix with elements. */
static const DLTensor *find_matrix(const weft_safetensors *file, const char *name) {
    const weft_tensor *found = weft_safetensors_find(file, name);
    return found && found->tensor.ndim == 2 && weft_tensor_bytes(&found->tensor) ? &found->tensor
                                                                                 : NULL;
}

weft_status check_batch_fits(const cli_job *job, const weft_safetensors *file) {
    const DLTensor *ids = find_matrix(file, "input_ids");
    if (!ids)
        return WEFT_OK;
    return check_fit(
        job, (weft_workload){.task = job->args.grad ? WEFT_TASK_DIFFERENTIATE : WEFT_TASK_RUN,
                             .rows = (size_t)ids->shape[0],
                             .tokens = ids->shape[1]});
}

weft_status check_training_fits(const cli_job *job, const weft_training *settings,
                                const weft_safetensors *file, int64_t examples, int64_t length) {
    const DLTensor *ids = file ? find_matrix(file, "input_ids") : NULL;
    if (file && !ids)
        return WEFT_OK;
    return weft_training_check_fit(job->model, settings, (size_t)(ids ? ids->shape[0] : examples),
                                   ids ? ids->shape[1] : length);
}

static int64_t unmasked_tokens(const DLTensor *ids, const DLTensor *mask, size_t row) {
    if (!mask || mask->shape[0] != ids->shape[0] || mask->shape[1] != ids->shape[1])
        return ids->shape[1];
    size_t columns = (size_t)mask->shape[1], size = mask->dtype.bits / 8U;
    const char *next = (const char *)mask->data + mask->byte_offset + row * columns * size;
    int64_t count = 0;
    for (size_t column = 0; column < columns; column++) {
        bool is_set = false;
        for (size_t byte = 0; byte < size; byte++)
            is_set |= *next++ != 0;
        count += is_set;
    }
    return count;
}

weft_status check_generation_fits(const cli_job *job, const prompts *given,
                                  const weft_safetensors *matrix, const weft_cache *prefix) {
    weft_status status = WEFT_OK;
    const arguments *args = &job->args;
    const DLTensor *ids = matrix ? find_matrix(matrix, "input_ids") : NULL;
    size_t rows = ids ? (size_t)ids->shape[0] : given->count;
    int64_t *lengths = NULL;
    /* Only the steps that are sure to come count, since a row may end with any token. */
    int64_t steps = args->max_new_tokens - 1;
    if (steps > 1 && (!args->ignore_eos || args->stops.count))
        steps = 1;
    bool has_work = rows > 0 && (steps >= 0 || args->save_cache);
    ALLOCATE(lengths, rows);
    for (size_t row = 0; row < rows; row++) {
        lengths[row] = ids ? unmasked_tokens(ids, find_matrix(matrix, "attention_mask"), row)
                           : (int64_t)given->items[row].count;
        int64_t room = weft_model_context_length(job->model) - lengths[row] -
                       (prefix ? (int64_t)weft_cache_tokens(prefix, row).count : 0);
        has_work &= lengths[row] > 0 && room >= 0;
        steps = steps < room ? steps : room;
    }
    if (has_work)
        TRY(check_fit(job, (weft_workload){.rows = rows,
                                           .lengths = lengths,
                                           .decode_steps = steps > 0 ? steps : 0,
                                           .prefix = prefix}));
done:
    free(lengths);
    return status;
}
