#include "runtime/weight_copy.h"

#include "base/parallel.h"
#include "runtime/host.h"
#include "runtime/progress.h"
#include "runtime/weight_rows.h"
#include "runtime/weights.h"

enum { PIECE_ELEMENTS = 2 << 20 };

/* One thread's job. */
typedef struct piece {
    const weft_weight_copy *copy;
    weft_weight_rows rows;
    int64_t to_row, bytes;
} piece;

typedef struct loading {
    const weft_context *context;
    WEFT_ARRAY(piece) pieces;
    weft_progress progress;
} loading;

/* Host memory that stands for a range of a copy: the range itself if the device is the host. */
typedef struct window {
    weft_address address;
    int64_t bytes;
    void *memory;
} window;

static weft_status open_window(const weft_context *context, const weft_weight_copy *copy,
                               int64_t offset, int64_t bytes, window *out) {
    *out = (window){.address = copy->address + (weft_address)offset, .bytes = bytes};
    out->memory = weft_on_host(context) ? weft_host_pointer(out->address) : malloc((size_t)bytes);
    return out->memory ? WEFT_OK : weft_out_of_memory();
}

/* Takes and returns the outcome of filling the window. */
static weft_status close_window(const weft_context *context, const weft_weight_copy *copy,
                                window *w, weft_status status) {
    if (weft_on_host(context) || !w->memory)
        return status;
    if (!status)
        status = context->backend->write(context->rank[copy->rank].device, w->address, w->memory,
                                         w->bytes);
    free(w->memory);
    return status;
}

static weft_status write_plain(const weft_context *context, const piece *p) {
    int64_t row_bytes = p->rows.part->columns * (int64_t)weft_dtype_size(p->copy->form);
    window to;
    WEFT_RETURN_IF(
        open_window(context, p->copy, p->to_row * row_bytes, p->rows.count * row_bytes, &to));
    weft_rows_convert(p->rows, p->copy->form, to.memory);
    return close_window(context, p->copy, &to, WEFT_OK);
}

static weft_status write_quantised(const weft_context *context, const piece *p) {
    weft_status status = WEFT_OK;
    const weft_weight_copy *copy = p->copy;
    weft_quantised_layout layout =
        weft_quantised_layout_of(copy->form, weft_rows(&copy->type), weft_width(&copy->type));
    int64_t scale_pitch = layout.row_scales * layout.scale_bytes;
    window codes = {0}, scales = {0};
    WEFT_TRY(open_window(context, copy, p->to_row * layout.row_bytes,
                         p->rows.count * layout.row_bytes, &codes));
    WEFT_TRY(open_window(context, copy, layout.scales_offset + p->to_row * scale_pitch,
                         p->rows.count * scale_pitch, &scales));
    weft_rows_pack(p->rows, &layout, codes.memory, scales.memory);
done:
    return close_window(context, copy, &scales, close_window(context, copy, &codes, status));
}

/* A parameter may join the matrices of many experts, so the error says which is at fault. */
static weft_status check_rows(const weft_weight_source *source, weft_weight_rows rows) {
    weft_status status = weft_rows_check(rows);
    if (source->parts.count == 1)
        return status;
    return weft_status_wrap(status, "part %td of parts 0 to %zu", rows.part - source->parts.items,
                            source->parts.count - 1);
}

static weft_status write_piece(const weft_context *context, const piece *p) {
    WEFT_RETURN_IF(check_rows(p->copy->source, p->rows));
    if (p->copy->in_place)
        return WEFT_OK;
    return weft_is_quantised(p->copy->form) ? write_quantised(context, p) : write_plain(context, p);
}

static void drop_pages(const piece *p) {
    if (p->copy->source->mapped && !p->copy->in_place)
        weft_rows_drop_pages(p->rows);
}

static weft_status run_piece(void *user, size_t index) {
    loading *job = user;
    const piece *p = &job->pieces.items[index];
    weft_status status = write_piece(job->context, p);
    drop_pages(p);
    WEFT_RETURN_IF(weft_status_wrap(status, "parameter \"%s\"", p->copy->source->name));
    return weft_progress_add(&job->progress, p->bytes);
}

static weft_status cut_into_pieces(loading *job, const weft_weight_copy *copy) {
    int64_t bytes = weft_form_bytes(copy->form, &copy->type);
    int64_t to_row = -copy->first_row; /* Of the part's first. */
    for (size_t i = 0; i < copy->source->parts.count; i++) {
        const weft_weight_part *part = &copy->source->parts.items[i];
        int64_t end = weft_min(part->rows, copy->rows - to_row);
        /* Any rows of a transposed matrix touch all its pages. */
        int64_t step =
            part->column_stride == 1 ? weft_max(PIECE_ELEMENTS / part->columns, 1) : part->rows;
        for (int64_t first = weft_max(-to_row, 0); first < end; first += step) {
            weft_weight_rows rows = {part, first, weft_min(step, end - first)};
            WEFT_RETURN_IF(WEFT_PUSH(&job->pieces, (piece){copy, rows, to_row + first,
                                                           bytes / copy->rows * rows.count}));
        }
        to_row += part->rows;
    }
    return WEFT_OK;
}

static uintptr_t source_address(const piece *p) {
    return (uintptr_t)weft_rows_data(p->rows);
}

static int in_file_order(const void *a, const void *b) {
    uintptr_t first = source_address(a), second = source_address(b);
    return (first > second) - (first < second);
}

weft_status weft_weight_copies_make(const weft_context *context, const weft_weight_copy *copies,
                                    size_t count) {
    weft_status status = WEFT_OK;
    loading job = {.context = context};
    for (size_t i = 0; i < count; i++)
        WEFT_TRY(cut_into_pieces(&job, &copies[i]));
    if (job.pieces.count)
        qsort(job.pieces.items, job.pieces.count, sizeof(piece), in_file_order);
    int64_t total = 0;
    for (size_t i = 0; i < job.pieces.count; i++)
        total += job.pieces.items[i].bytes;
    WEFT_TRY(weft_progress_begin(&job.progress, context, "loading", total));
    WEFT_TRY(weft_parallel_for(job.pieces.count, context->cores, run_piece, &job));
    WEFT_TRY(weft_progress_end(&job.progress));
done:
    free(job.pieces.items);
    return status;
}
