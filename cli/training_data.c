#include "training_data.h"

enum { VALIDATION_EXAMPLES = 100 };

static int64_t lesser(int64_t a, int64_t b) {
    return a < b ? a : b;
}

weft_status open_training_data(const arguments *args, training_data *data) {
    weft_status status = WEFT_OK;
    TRY(args->batch ? weft_safetensors_open(args->batch, &data->batch)
                    : weft_dataset_open(args->data, &data->training.dataset));
    if (args->validation)
        TRY(weft_dataset_open(args->validation, &data->validation.dataset));
done:
    return status;
}

static weft_status create_loader(cli_job *job, example_source *source, const char *prefix,
                                 int64_t length, bool in_order) {
    const arguments *args = &job->args;
    int64_t packed = weft_dataset_packed_length(source->dataset);
    int64_t context = weft_model_context_length(job->model);
    if (!length && (!packed || packed > context))
        return MISUSE(job, "%s is not packed to a length that fits the model, so give --seq-len",
                      prefix);
    if (length > context)
        return MISUSE(job, "--seq-len: the model's context holds at most %lld", (long long)context);
    weft_tokens ends = weft_model_end_ids(job->model);
    weft_loader_options options = {.size = sizeof options,
                                   .sequence_length = length,
                                   .seed = args->seed > 0 ? (uint64_t)args->seed : 0,
                                   .in_order = in_order,
                                   .mask_documents = args->mask_documents,
                                   .end_ids = ends.ids,
                                   .end_id_count = ends.count};
    return weft_loader_create(job->context, source->dataset, &options, &source->loader);
}

/* FNV-1a, over the tensors that a step reads. */
static uint64_t hash_of_batch(const weft_safetensors *batch) {
    static const char *const names[] = {"input_ids", "attention_mask", "labels"};
    uint64_t hash = 0xCBF29CE484222325;
    for (size_t i = 0; i < COUNT(names); i++) {
        const weft_tensor *found = weft_safetensors_find(batch, names[i]);
        for (size_t at = 0, size = found ? weft_tensor_bytes(&found->tensor) : 0; at < size; at++)
            hash = (hash ^ ((const unsigned char *)found->tensor.data)[at]) * 0x100000001B3;
    }
    return hash;
}

weft_status order_training_data(cli_job *job, training_data *data) {
    weft_status status = WEFT_OK;
    const arguments *args = &job->args;
    int64_t epoch_size = 1, length = args->seq_len;
    data->batch_size = args->batch_size ? args->batch_size : 1;
    if (args->data && data->batch_size < args->data_groups)
        say("warning: --batch-size is below --dp, so some ranks get no example");
    if (args->data) {
        TRY(create_loader(job, &data->training, args->data, length, false));
        epoch_size = weft_loader_epoch_size(data->training.loader);
        length = length ? length : weft_dataset_packed_length(data->training.dataset);
    }
    data->length = length;
    uint64_t id =
        data->batch ? hash_of_batch(data->batch) : weft_loader_fingerprint(data->training.loader);
    snprintf(data->id, sizeof data->id, "%016llx", (unsigned long long)id);
    if (args->validation)
        TRY(create_loader(job, &data->validation, args->validation, length, true));
    if (__builtin_mul_overflow(args->epochs ? args->epochs : 1, epoch_size, &data->examples))
        TRY(MISUSE(job, "--epochs: that is too many examples to count"));
    data->steps = args->steps ? args->steps : (data->examples - 1) / data->batch_size + 1;
    data->examples = args->steps ? INT64_MAX : data->examples;
done:
    return status;
}

void close_training_data(training_data *data) {
    weft_safetensors_destroy(data->batch);
    example_source *sources[] = {&data->training, &data->validation};
    for (size_t i = 0; i < COUNT(sources); i++) {
        weft_loader_destroy(sources[i]->loader);
        weft_dataset_destroy(sources[i]->dataset);
    }
}

/* The library knows an example only by its place in the step. */
static weft_status naming(weft_status status, const char *source) {
    weft_code code = weft_status_code(status);
    return code == WEFT_E_RANGE || code == WEFT_E_SHAPE || code == WEFT_E_NOT_FOUND
               ? weft_status_wrap(status, "%s", source)
               : status;
}

weft_status train_on_next(const cli_job *job, const training_data *data, weft_trainer *trainer,
                          int64_t examples_seen, weft_step_report *report) {
    size_t count = 0;
    if (data->batch) {
        const weft_tensor *tensors = weft_safetensors_tensors(data->batch, &count);
        return naming(weft_trainer_step_padded(trainer, tensors, count, report), job->args.batch);
    }
    const weft_example *examples = NULL;
    count = (size_t)lesser(data->batch_size, data->examples - examples_seen);
    weft_status status = weft_loader_read(data->training.loader, examples_seen, count, &examples);
    return status ? status
                  : naming(weft_trainer_step(trainer, examples, count, report), job->args.data);
}

weft_status validate_on(const cli_job *job, const training_data *data, weft_trainer *trainer,
                        weft_step_report *report) {
    const arguments *args = &job->args;
    const weft_example *examples = NULL;
    size_t count =
        (size_t)lesser(weft_loader_epoch_size(data->validation.loader),
                       args->validation_examples ? args->validation_examples : VALIDATION_EXAMPLES);
    weft_status status = weft_loader_read(data->validation.loader, 0, count, &examples);
    return status
               ? status
               : naming(weft_trainer_evaluate(trainer, examples, count, report), args->validation);
}
