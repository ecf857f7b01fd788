#include "models/training/tensors.h"

#include "base/dtype.h"
#include "base/file.h"
#include "models/host_tensor.h"

enum { PIECE_ELEMENTS = 1 << 21 };

/* One part of an entry on its way, in one row of the state. */
typedef struct move {
    weft_trainer *trainer;
    const weft_trained_entry *trained;
    weft_optimizer_row row;
    bool transposed;      /* The stored side is. */
    int64_t count, piece; /* Of a part; and of it at a time, which is all if it is transposed. */
    float *values, *converted; /* Each has room for a piece. */
} move;

static weft_status begin_move(move *m) {
    const weft_catalog_entry *entry = m->trained->entry;
    m->count = weft_entry_elements(entry) / (int64_t)entry->part_count;
    m->piece = m->transposed ? m->count : weft_min(m->count, PIECE_ELEMENTS);
    m->values = malloc(2 * (size_t)m->piece * sizeof(float));
    m->converted = m->values ? m->values + m->piece : NULL;
    return m->values ? WEFT_OK : weft_out_of_memory();
}

static weft_state_span span_of(const move *m, size_t part, int64_t first) {
    return (weft_state_span){m->trained->optimizer, m->row, (int64_t)part * m->count + first,
                             weft_min(m->piece, m->count - first)};
}

static weft_status load_piece(const move *m, weft_state_span span, weft_dtype dtype,
                              const char *data) {
    const weft_catalog_entry *entry = m->trained->entry;
    weft_state *state = m->trainer->state;
    weft_state_span working = span;
    working.name = m->row == WEFT_MASTER ? m->trained->working : NULL;
    if (weft_state_holds(state, working.name ? working : span)) {
        weft_convert(WEFT_F32, m->transposed ? m->converted : m->values, dtype, data, 1,
                     span.count);
        if (m->transposed)
            weft_transpose(m->values, m->converted, entry->part_shape[1], entry->part_shape[0]);
        if (working.name)
            weft_convert(entry->dtype, m->converted, WEFT_F32, m->values, 1, span.count);
    }
    WEFT_RETURN_IF(weft_state_write(state, span, m->values));
    return working.name ? weft_state_write(state, working, m->converted) : WEFT_OK;
}

static weft_status load_part(const move *m, size_t part, weft_dtype dtype, const char *data) {
    for (int64_t first = 0; first < m->count; first += m->piece)
        WEFT_RETURN_IF(load_piece(m, span_of(m, part, first), dtype,
                                  data + (size_t)first * weft_dtype_size(dtype)));
    return WEFT_OK;
}

static weft_status load_entry(weft_trainer *trainer, const weft_trained_entry *trained) {
    const weft_catalog_entry *entry = trained->entry;
    move m = {trainer, trained, WEFT_MASTER, .transposed = entry->parts[0].codes.strides != NULL};
    weft_status status = begin_move(&m);
    for (size_t part = 0; part < entry->part_count && !status; part++) {
        const DLTensor *from = &entry->parts[part].codes;
        status = load_part(&m, part, weft_dtype_from_dlpack(from->dtype), weft_host_data(from));
        if (trainer->model->checkpoint)
            weft_drop_mapped_pages(weft_host_data(from), (int64_t)weft_tensor_bytes(from));
    }
    free(m.values);
    return status;
}

weft_status weft_load_model_weights(weft_trainer *trainer) {
    for (size_t i = 0; i < trainer->trained.entry_count; i++)
        WEFT_RETURN_IF(load_entry(trainer, &trainer->trained.entries[i]));
    return WEFT_OK;
}

weft_status weft_load_stored(weft_trainer *trainer, const weft_stored_tensor *tensor,
                             weft_optimizer_row row, const DLTensor *from) {
    move m = {trainer, tensor->trained, row, tensor->entry->transposed};
    size_t bytes = weft_tensor_bytes(from) / tensor->part_count;
    weft_status status = begin_move(&m);
    for (size_t i = 0; i < tensor->part_count && !status; i++) {
        const char *data = weft_host_data(from) + i * bytes;
        status = load_part(&m, tensor->first_part + i * tensor->part_step,
                           weft_dtype_from_dlpack(from->dtype), data);
        weft_drop_mapped_pages(data, (int64_t)bytes);
    }
    free(m.values);
    return status;
}

static weft_status write_part(const move *m, size_t part, weft_dtype dtype, FILE *stream) {
    const int64_t *shape = m->trained->entry->part_shape;
    for (int64_t first = 0; first < m->count; first += m->piece) {
        weft_state_span span = span_of(m, part, first);
        WEFT_RETURN_IF(
            weft_state_read(m->trainer->state, span, m->transposed ? m->converted : m->values));
        if (!stream)
            continue;
        if (m->transposed)
            weft_transpose(m->values, m->converted, shape[0], shape[1]);
        weft_convert(dtype, m->converted, WEFT_F32, m->values, 1, span.count);
        (void)fwrite(m->converted, weft_dtype_size(dtype), (size_t)span.count, stream);
    }
    return WEFT_OK;
}

weft_status weft_write_stored(weft_trainer *trainer, const weft_stored_tensor *tensor,
                              weft_optimizer_row row, weft_dtype dtype, FILE *stream) {
    move m = {trainer, tensor->trained, row, tensor->entry->transposed};
    weft_status status = begin_move(&m);
    for (size_t i = 0; i < tensor->part_count && !status; i++)
        status = write_part(&m, tensor->first_part + i * tensor->part_step, dtype, stream);
    free(m.values);
    return status;
}
