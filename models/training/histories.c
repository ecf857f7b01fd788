#include "models/training/histories.h"

#include "base/amax_history.h"
#include "models/host_tensor.h"

enum { ROWS = WEFT_FORWARD_HISTORIES + WEFT_BACKWARD_HISTORIES };

static int64_t count_layers(const weft_trainer *trainer) {
    const weft_description *description = &trainer->model->description;
    return weft_delays_scales(description) ? weft_dense_layers(description) : 0;
}

/* Where a row of the tensor lies. The span points at `name`. */
static weft_state_span span_of(int64_t row, weft_history_name *name) {
    bool backward = row % ROWS >= WEFT_FORWARD_HISTORIES;
    *name = weft_name_history((int)(row / ROWS), backward);
    return (weft_state_span){name->text, backward ? 0 : row % ROWS, 0, WEFT_AMAX_HISTORY};
}

weft_status weft_histories_declare(weft_trainer *trainer) {
    for (int layer = 0; layer < count_layers(trainer); layer++)
        for (int backward = 0; backward < 2; backward++) {
            int64_t rows = backward ? WEFT_BACKWARD_HISTORIES : WEFT_FORWARD_HISTORIES;
            weft_state_type type = {WEFT_F32, 2, {rows, WEFT_AMAX_HISTORY}, .split_axis = -1};
            WEFT_RETURN_IF(
                weft_state_declare(trainer->state, weft_name_history(layer, backward).text, type));
        }
    return WEFT_OK;
}

weft_status weft_histories_fetch(weft_trainer *trainer, weft_arena *arena, weft_tensor *out) {
    const int64_t dims[] = {count_layers(trainer), ROWS, WEFT_AMAX_HISTORY};
    if (dims[0] == 0)
        return WEFT_OK;
    int64_t *shape = weft_arena_copy(arena, dims, sizeof dims);
    float *data =
        weft_arena_alloc(arena, (size_t)dims[0] * ROWS * WEFT_AMAX_HISTORY * sizeof *data);
    if (!shape || !data)
        return weft_out_of_memory();
    weft_history_name name;
    for (int64_t row = 0; row < dims[0] * ROWS; row++)
        WEFT_RETURN_IF(
            weft_state_read(trainer->state, span_of(row, &name), data + row * WEFT_AMAX_HISTORY));
    *out = weft_host_tensor_of(WEFT_HISTORIES_TENSOR, WEFT_F32, data, shape, WEFT_COUNT(dims));
    return WEFT_OK;
}

weft_status weft_histories_load(weft_trainer *trainer, const DLTensor *saved) {
    const int64_t rows = count_layers(trainer) * ROWS, bytes = WEFT_AMAX_HISTORY * sizeof(float);
    WEFT_EXPECT(!rows || (weft_dtype_from_dlpack(saved->dtype) == WEFT_F32 &&
                          weft_tensor_bytes(saved) == (size_t)(rows * bytes)),
                WEFT_E_SHAPE, "the checkpoint's \"" WEFT_HISTORIES_TENSOR "\" is of another model");
    weft_history_name name;
    for (int64_t row = 0; row < rows; row++)
        WEFT_RETURN_IF(weft_state_write(trainer->state, span_of(row, &name),
                                        weft_host_data(saved) + row * bytes));
    return WEFT_OK;
}
