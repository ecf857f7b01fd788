#include "models/generation/result.h"

#include "models/host_tensor.h"
#include "models/outputs.h"

#include <string.h>

weft_status weft_generation_create(const weft_tokens *prompts, size_t count,
                                   weft_generation **out) {
    weft_status status = WEFT_OK;
    weft_generation *generation = NULL;
    WEFT_ALLOC(generation, 1);
    WEFT_ALLOC(generation->rows, count);
    generation->count = count;
    for (size_t r = 0; r < count; r++) {
        weft_row *row = &generation->rows[r];
        WEFT_TRY(WEFT_RESERVE(&row->ids, prompts[r].count));
        memcpy(row->ids.items, prompts[r].ids, prompts[r].count * sizeof(int32_t));
        row->ids.count = row->prompt_length = prompts[r].count;
    }
    *out = generation;
    generation = NULL;
done:
    weft_generation_destroy(generation);
    return status;
}

void weft_generation_destroy(weft_generation *generation) {
    if (!generation)
        return;
    for (size_t r = 0; r < generation->count; r++) {
        free(generation->rows[r].ids.items);
        weft_text_release(&generation->rows[r].transcript.text);
    }
    free(generation->rows);
    free(generation);
}

size_t weft_generation_rows(const weft_generation *generation) {
    return generation->count;
}

weft_tokens weft_generation_row(const weft_generation *generation, size_t row) {
    if (row >= generation->count)
        return (weft_tokens){0};
    return (weft_tokens){generation->rows[row].ids.items, generation->rows[row].ids.count};
}

weft_tokens weft_generation_tokens(const weft_generation *generation, size_t row) {
    if (row >= generation->count)
        return (weft_tokens){0};
    const weft_row *whole = &generation->rows[row];
    return (weft_tokens){whole->ids.items + whole->prompt_length,
                         whole->ids.count - whole->prompt_length};
}

const char *weft_generation_text(const weft_generation *generation, size_t row, size_t *size) {
    const weft_text *text = generation->has_text && row < generation->count
                                ? &generation->rows[row].transcript.text
                                : NULL;
    if (size)
        *size = text ? text->count : 0;
    if (!text)
        return NULL;
    return text->items ? text->items : "";
}

const char *weft_generation_finish_reason(const weft_generation *generation, size_t row) {
    return row < generation->count ? generation->rows[row].finish_reason : NULL;
}

weft_status weft_generation_matrix(const weft_generation *generation, int32_t pad_id,
                                   weft_outputs **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(generation);
    weft_status status = WEFT_OK;
    weft_outputs *outputs = NULL;
    int64_t shape[] = {(int64_t)generation->count, 0};
    for (size_t r = 0; r < generation->count; r++)
        shape[1] = weft_max(shape[1], (int64_t)generation->rows[r].ids.count);
    WEFT_ALLOC(outputs, 1);
    WEFT_TRY(weft_outputs_add(outputs, weft_host_tensor_of("input_ids", WEFT_I32, NULL, shape, 2)));
    WEFT_TRY(
        weft_outputs_add(outputs, weft_host_tensor_of("attention_mask", WEFT_I32, NULL, shape, 2)));
    int32_t *ids = outputs->tensors.items[0].tensor.data;
    int32_t *mask = outputs->tensors.items[1].tensor.data;
    for (size_t r = 0; r < generation->count; r++) {
        weft_tokens row = weft_generation_row(generation, r);
        for (size_t i = 0; i < (size_t)shape[1]; i++) {
            *ids++ = i < row.count ? row.ids[i] : pad_id;
            *mask++ = i < row.count;
        }
    }
    *out = outputs;
    outputs = NULL;
done:
    weft_outputs_destroy(outputs);
    return status;
}

weft_status weft_generation_measure(const weft_generation *generation,
                                    weft_generation_times *times) {
    WEFT_NEED(generation);
    return weft_status_wrap(weft_struct_write(times, &generation->times, sizeof *times), "times");
}
