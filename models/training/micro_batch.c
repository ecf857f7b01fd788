#include "models/training/micro_batch.h"

#include "models/feed.h"
#include "models/host_tensor.h"
#include "runtime/consensus.h"

/* Room for documents grows in large steps, as each calls for a new plan. */
enum { FEWEST_DOCUMENTS = 32, DOCUMENT_GROWTH = 4 };

static int64_t document_start(const weft_example *example, size_t index) {
    return index == 0                              ? 0
           : index > example->document_start_count ? (int64_t)example->count
                                                   : example->document_starts[index - 1];
}

static weft_status check_example(const weft_model *model, const weft_example *example,
                                 weft_step_size *size) {
    WEFT_EXPECT(example->targets || !example->count, WEFT_E_INVALID, "its targets are null");
    WEFT_EXPECT(example->document_starts || !example->document_start_count, WEFT_E_INVALID,
                "its document starts are null");
    WEFT_RETURN_IF(weft_model_check_ids(model, (weft_tokens){example->ids, example->count}));
    for (size_t i = 0; i <= example->document_start_count; i++) {
        int64_t length = document_start(example, i + 1) - document_start(example, i);
        WEFT_EXPECT(length > 0 || !example->document_start_count, WEFT_E_RANGE,
                    "its document starts must rise, and lie between 0 and its length");
        WEFT_RETURN_IF(weft_model_check_length(model, length));
    }
    for (size_t i = 0; i < example->count; i++) {
        if (example->targets[i] == WEFT_UNSCORED)
            continue;
        WEFT_RETURN_IF(
            weft_status_wrap(weft_model_check_id(model, example->targets[i]), "targets"));
        size->scored_tokens++;
    }
    size->tokens += (int64_t)example->count;
    size->shape.length = weft_max(size->shape.length, (int64_t)example->count);
    return WEFT_OK;
}

int64_t weft_micro_rows(const weft_model *model, int64_t micro_batch_size, size_t examples) {
    int64_t groups = weft_context_settings(model->context)->data_groups;
    return groups * weft_min(micro_batch_size, weft_ceil_div((int64_t)examples, groups));
}

int64_t weft_document_room(const weft_model *model, bool must_pack, int64_t documents) {
    if (!must_pack && weft_context_settings(model->context)->data_groups == 1)
        return 0;
    int64_t room = FEWEST_DOCUMENTS;
    while (room < documents)
        room *= DOCUMENT_GROWTH;
    return room;
}

weft_status weft_measure_step(const weft_model *model, const weft_example *examples, size_t count,
                              int64_t micro_batch_size, bool hides_padding, weft_step_size *out) {
    WEFT_EXPECT(examples && count > 0, WEFT_E_INVALID, "there is no example");
    int64_t rows = weft_micro_rows(model, micro_batch_size, count);
    int64_t starts = 0, most_starts = 0;
    bool has_documents = false;
    *out = (weft_step_size){.shape = {rows, .length = 1}};
    for (size_t i = 0; i < count; i++) {
        WEFT_RETURN_IF(
            weft_status_wrap(check_example(model, &examples[i], out), "example %zu", i + 1));
        starts = ((int64_t)i % rows ? starts : 0) + (int64_t)examples[i].document_start_count;
        has_documents |= examples[i].document_starts != NULL;
        most_starts = weft_max(most_starts, starts);
    }
    weft_micro_shape *shape = &out->shape;
    WEFT_EXPECT(shape->length <= INT32_MAX / rows, WEFT_E_RANGE,
                "a micro-batch has too many tokens");
    bool has_padding = out->tokens < weft_round_up((int64_t)count, rows) * shape->length;
    shape->documents = weft_document_room(model, has_documents || (hides_padding && has_padding),
                                          rows + most_starts);
    return WEFT_OK;
}

static void *feed(weft_micro_batch *batch, const char *name, weft_dtype dtype, int64_t *dims,
                  int rank) {
    weft_tensor *tensor = &batch->tensors[batch->count++];
    *tensor = weft_host_tensor_of(name, dtype, NULL, dims, rank);
    return tensor->tensor.data =
               weft_arena_alloc(&batch->arena, weft_tensor_bytes(&tensor->tensor));
}

static void feed_scalar(weft_micro_batch *batch, const char *name, float *value) {
    batch->tensors[batch->count++] = weft_host_tensor_of(name, WEFT_F32, value, NULL, 0);
}

weft_status weft_micro_batch_create(weft_micro_shape shape, weft_micro_batch *out) {
    int64_t rows = shape.documents ? 1 : shape.examples;
    *out = (weft_micro_batch){
        shape, {rows, shape.examples / rows * shape.length, 1}, shape.documents + 1};
    out->ids = feed(out, WEFT_INPUT_IDS, WEFT_I32, out->token_dims, 2);
    out->positions = feed(out, WEFT_INPUT_POSITIONS, WEFT_I32, out->token_dims, 2);
    out->targets = feed(out, WEFT_INPUT_TARGETS, WEFT_I32, out->token_dims, 2);
    out->is_real = feed(out, WEFT_INPUT_IS_REAL, WEFT_F32, out->token_dims, 3);
    out->example_share = feed(out, WEFT_INPUT_EXAMPLE_SHARE, WEFT_F32, out->token_dims, 3);
    out->document_ends = feed(out, WEFT_INPUT_DOCUMENT_ENDS, WEFT_I32, &out->bound_count, 1);
    out->document_rows = feed(out, WEFT_INPUT_DOCUMENT_ROWS, WEFT_I32, &out->bound_count, 1);
    feed_scalar(out, WEFT_INPUT_KEEP, &out->keep);
    for (int part = 0; part < WEFT_LOSS_PARTS; part++)
        feed_scalar(out, weft_arena_format(&out->arena, WEFT_GRAD "%s", weft_loss_names[part]),
                    &out->seeds[part]);
    for (size_t i = 0; i < out->count; i++)
        if (!out->tensors[i].name || !out->tensors[i].tensor.data)
            return weft_out_of_memory();
    return WEFT_OK;
}

void weft_micro_batch_release(weft_micro_batch *batch) {
    weft_arena_release(&batch->arena);
    *batch = (weft_micro_batch){0};
}

/* Padding follows the tokens, so causal attention hides it from them. */
static void fill_row(weft_micro_batch *batch, int64_t first, const weft_example *example) {
    for (int64_t i = 0, document = 0; i < batch->shape.length; i++) {
        bool is_real = i < (int64_t)example->count;
        document += is_real && i == document_start(example, (size_t)document + 1);
        batch->ids[first + i] = is_real ? example->ids[i] : 0;
        batch->targets[first + i] = is_real ? example->targets[i] : WEFT_UNSCORED;
        batch->positions[first + i] =
            is_real ? (int32_t)(i - document_start(example, (size_t)document)) : 0;
        batch->is_real[first + i] = is_real;
        batch->example_share[first + i] = is_real ? 1 / (float)example->count : 0;
    }
}

static void fill_documents(weft_micro_batch *batch, const weft_example *examples, size_t count) {
    int64_t next = 0, before = 0;
    for (size_t row = 0; row < count; before += (int64_t)examples[row++].count)
        for (size_t i = 0; i <= examples[row].document_start_count; i++, next++) {
            int64_t start = document_start(&examples[row], i);
            batch->document_ends[next] = (int32_t)(before + start);
            batch->document_rows[next] = (int32_t)((int64_t)row * batch->shape.length + start);
        }
    for (; next < batch->bound_count; next++) {
        batch->document_ends[next] = (int32_t)before;
        batch->document_rows[next] = (int32_t)batch->token_dims[1];
    }
}

void weft_micro_batch_fill(weft_micro_batch *batch, const weft_example *examples, size_t count) {
    static const weft_example nothing;
    for (size_t row = 0; row < (size_t)batch->shape.examples; row++)
        fill_row(batch, (int64_t)row * batch->shape.length,
                 row < count ? &examples[row] : &nothing);
    if (batch->shape.documents)
        fill_documents(batch, examples, count);
}
