#include "runtime/weight_source.h"

#include <sys/mman.h>
#include <unistd.h>

static weft_status describe_part(const DLTensor *tensor, weft_type *type,
                                 struct weft_weight_part *part) {
    WEFT_RETURN_IF(weft_type_of_tensor(tensor, type));
    WEFT_EXPECT(weft_tensor_on_host(tensor), WEFT_E_INVALID, "it must be in host memory");
    WEFT_EXPECT(tensor->data || weft_elements(type) == 0, WEFT_E_INVALID, "it has no data");
    *part = (struct weft_weight_part){
        .data = tensor->data ? (const char *)tensor->data + tensor->byte_offset : NULL,
        .dtype = type->dtype,
        .rows = 1,
        .columns = weft_elements(type),
        .column_stride = 1};
    if (weft_tensor_is_contiguous(tensor))
        return WEFT_OK;
    WEFT_EXPECT(type->rank == 2 && tensor->strides[0] >= 0 && tensor->strides[1] >= 0,
                WEFT_E_UNSUPPORTED, "only a matrix may have strides, and no negative ones");
    part->rows = type->dims[0];
    part->columns = type->dims[1];
    part->row_stride = tensor->strides[0];
    part->column_stride = tensor->strides[1];
    return WEFT_OK;
}

static bool is_row_major(const struct weft_weight_part *part) {
    return part->rows == 1 && part->column_stride == 1;
}

/* Checkpoints usually store gate and up one after the other, and then joining needs no copy. */
static void append_part(weft_weight_source *source, struct weft_weight_part part) {
    struct weft_weight_part *last = &source->parts[source->part_count - 1];
    if (is_row_major(last) && is_row_major(&part) && last->dtype == part.dtype &&
        (uintptr_t)last->data + (size_t)last->columns * weft_dtype_size(part.dtype) ==
            (uintptr_t)part.data)
        last->columns += part.columns;
    else
        source->parts[source->part_count++] = part;
}

weft_status weft_source_describe(const DLTensor *parts, size_t count, weft_arena *arena,
                                 weft_weight_source *source) {
    WEFT_EXPECT(count > 0, WEFT_E_INVALID, "it has no parts");
    source->part_count = 1;
    source->parts = weft_arena_alloc(arena, count * sizeof *source->parts);
    if (!source->parts)
        return weft_out_of_memory();
    WEFT_RETURN_IF(describe_part(&parts[0], &source->type, &source->parts[0]));
    for (size_t i = 1; i < count; i++) {
        weft_type part, due = source->type;
        struct weft_weight_part next;
        WEFT_RETURN_IF(describe_part(&parts[i], &part, &next));
        due.dims[0] = part.dims[0];
        WEFT_EXPECT(part.rank > 0 && weft_same_shape(&part, &due) &&
                        weft_can_convert(due.dtype, part.dtype),
                    WEFT_E_SHAPE, "part %zu is %s, which cannot be joined to %s", i,
                    weft_name_type(&part).text, weft_name_type(&source->type).text);
        append_part(source, next);
        source->type.dims[0] += part.dims[0];
        WEFT_RETURN_IF(weft_type_check_size(&source->type));
    }
    return WEFT_OK;
}

const void *weft_source_plain(const weft_weight_source *source, weft_dtype dtype) {
    const struct weft_weight_part *part = source->parts;
    return source->part_count == 1 && part->dtype == dtype && is_row_major(part) ? part->data
                                                                                 : NULL;
}

void weft_source_assemble(const weft_weight_source *source, weft_dtype dtype, void *to) {
    /* A transposed matrix is read in bands of columns, so that each cache line is fetched once. */
    enum { BAND = 64 };
    int64_t size = (int64_t)weft_dtype_size(dtype);
    char *next = to;
    for (size_t i = 0; i < source->part_count; i++) {
        const struct weft_weight_part *part = &source->parts[i];
        int64_t band = part->column_stride == 1 ? part->columns : BAND;
        int64_t part_size = (int64_t)weft_dtype_size(part->dtype);
        for (int64_t column = 0; column < part->columns; column += band)
            for (int64_t row = 0; row < part->rows; row++)
                weft_convert(dtype, next + (row * part->columns + column) * size, part->dtype,
                             part->data + (row * part->row_stride + column * part->column_stride) *
                                              part_size,
                             part->column_stride, weft_min(band, part->columns - column));
        next += part->rows * part->columns * size;
    }
}

void weft_source_drop_pages(const weft_weight_source *source) {
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    for (size_t i = 0; source->mapped && i < source->part_count; i++) {
        const struct weft_weight_part *part = &source->parts[i];
        if (!part->rows || !part->columns)
            continue;
        int64_t last =
            (part->rows - 1) * part->row_stride + (part->columns - 1) * part->column_stride;
        uintptr_t begin = ((uintptr_t)part->data + page - 1) / page * page;
        uintptr_t end =
            ((uintptr_t)part->data + (size_t)(last + 1) * weft_dtype_size(part->dtype)) / page *
            page;
        if (begin < end)
            madvise((void *)begin, end - begin, MADV_DONTNEED);
    }
}
