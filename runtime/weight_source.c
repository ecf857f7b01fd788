#include "runtime/weight_source.h"

#include "base/quantised.h"

#include <inttypes.h>

static const char *data_of(const DLTensor *tensor) {
    return tensor->data ? (const char *)tensor->data + tensor->byte_offset : NULL;
}

static weft_status check_memory(const DLTensor *tensor, const weft_type *type) {
    WEFT_EXPECT(weft_tensor_on_host(tensor), WEFT_E_INVALID, "it must be in host memory");
    WEFT_EXPECT(tensor->data || weft_elements(type) == 0, WEFT_E_INVALID, "it has no data");
    return WEFT_OK;
}

static weft_status describe_plain(const DLTensor *tensor, weft_type *type, weft_weight_part *part) {
    WEFT_RETURN_IF(weft_type_of_tensor(tensor, type));
    WEFT_RETURN_IF(check_memory(tensor, type));
    int64_t columns = type->rank > 1 ? weft_width(type) : 1;
    *part = (weft_weight_part){.data = data_of(tensor),
                               .dtype = type->dtype,
                               .rows = type->rank > 1 ? weft_rows(type) : weft_elements(type),
                               .columns = columns,
                               .row_stride = columns,
                               .column_stride = 1};
    if (weft_tensor_is_contiguous(tensor))
        return WEFT_OK;
    WEFT_EXPECT(type->rank == 2 && tensor->strides[0] >= 0 && tensor->strides[1] >= 0,
                WEFT_E_UNSUPPORTED, "only a matrix may have strides, and no negative ones");
    part->row_stride = tensor->strides[0];
    part->column_stride = tensor->strides[1];
    return WEFT_OK;
}

static bool holds_bytes(const DLTensor *tensor) {
    return tensor->dtype.code == kDLUInt && tensor->dtype.bits == 8 && tensor->dtype.lanes == 1;
}

/* weft has no u8, so bytes get the type of another dtype of their size. */
static weft_status describe_matrix(DLTensor tensor, weft_type *type) {
    if (holds_bytes(&tensor))
        tensor.dtype = weft_dtype_to_dlpack(WEFT_BOOL);
    WEFT_RETURN_IF(weft_type_of_tensor(&tensor, type));
    WEFT_EXPECT(type->rank == 2 && weft_tensor_is_contiguous(&tensor), WEFT_E_SHAPE,
                "it must be a contiguous matrix");
    return check_memory(&tensor, type);
}

static weft_status describe_scaled(const weft_scaled_matrix *matrix, weft_type *type,
                                   weft_weight_part *part) {
    weft_type scales;
    bool nibbles = holds_bytes(&matrix->codes);
    WEFT_RETURN_IF(weft_status_wrap(describe_matrix(matrix->codes, type), "codes"));
    WEFT_RETURN_IF(weft_status_wrap(describe_matrix(matrix->scales, &scales), "scales"));
    WEFT_EXPECT(nibbles ? holds_bytes(&matrix->scales)
                        : type->dtype == WEFT_F8E4M3 && weft_is_float(scales.dtype),
                WEFT_E_INVALID, "u8 codes need u8 scales, and f8e4m3 codes float ones");
    type->dtype = WEFT_F32;
    type->dims[1] *= nibbles ? 2 : 1;
    *part = (weft_weight_part){.data = data_of(&matrix->codes),
                               .dtype = nibbles ? WEFT_MXFP4 : WEFT_F8E4M3,
                               .rows = type->dims[0],
                               .columns = type->dims[1],
                               .row_stride = type->dims[1],
                               .column_stride = 1,
                               .scales = data_of(&matrix->scales),
                               .scale_dtype = scales.dtype,
                               .block_rows = nibbles ? 1 : matrix->block_rows,
                               .block_columns = nibbles ? WEFT_MXFP4_BLOCK : matrix->block_columns};
    WEFT_EXPECT(part->block_rows > 0 && part->block_rows <= INT32_MAX && part->block_columns > 0 &&
                    part->block_columns <= INT32_MAX,
                WEFT_E_INVALID, "a block's sides must be from 1 to %d", INT32_MAX);
    WEFT_EXPECT(!nibbles || part->columns % WEFT_MXFP4_BLOCK == 0, WEFT_E_SHAPE,
                "rows of %" PRId64 " codes are not whole blocks of 32", part->columns);
    int64_t rows = weft_ceil_div(part->rows, part->block_rows);
    int64_t columns = weft_ceil_div(part->columns, part->block_columns);
    WEFT_EXPECT(scales.dims[0] == rows && scales.dims[1] == columns, WEFT_E_SHAPE,
                "it has %" PRId64 " by %" PRId64 " blocks, but %" PRId64 " by %" PRId64 " scales",
                rows, columns, scales.dims[0], scales.dims[1]);
    return weft_type_check_size(type);
}

static bool is_plain(const weft_weight_part *part) {
    return weft_part_is_row_major(part) && !weft_part_is_quantised(part);
}

/* Checkpoints usually store gate and up one after the other, and then joining needs no copy. */
static bool continues(const weft_weight_part *last, const weft_weight_part *next) {
    size_t bytes = (size_t)(last->rows * last->columns) * weft_dtype_size(last->dtype);
    return is_plain(last) && is_plain(next) && last->dtype == next->dtype &&
           (uintptr_t)last->data + bytes == (uintptr_t)next->data;
}

weft_status weft_source_reserve(weft_weight_source *source, size_t count, weft_arena *arena) {
    WEFT_EXPECT(count > 0, WEFT_E_INVALID, "it has no parts");
    source->parts.items = weft_arena_alloc(arena, count * sizeof(weft_weight_part));
    return source->parts.items ? WEFT_OK : weft_out_of_memory();
}

weft_status weft_source_append(weft_weight_source *source, const weft_scaled_matrix *given) {
    weft_type type, due = source->type;
    weft_weight_part part;
    bool scaled =
        given->scales.ndim > 0 && !weft_is_float(weft_dtype_from_dlpack(given->codes.dtype));
    WEFT_RETURN_IF(scaled ? describe_scaled(given, &type, &part)
                          : describe_plain(&given->codes, &type, &part));
    if (source->parts.count == 0) {
        source->type = type;
        source->parts.items[source->parts.count++] = part;
        return WEFT_OK;
    }
    due.dims[0] = type.dims[0];
    WEFT_EXPECT(type.rank > 0 && weft_same_shape(&type, &due) &&
                    weft_can_convert(due.dtype, type.dtype),
                WEFT_E_SHAPE, "it is %s, which cannot be joined to %s", weft_name_type(&type).text,
                weft_name_type(&source->type).text);
    weft_weight_part *last = &source->parts.items[source->parts.count - 1];
    if (continues(last, &part))
        last->rows += part.rows;
    else
        source->parts.items[source->parts.count++] = part;
    source->type.dims[0] += type.dims[0];
    return weft_type_check_size(&source->type);
}

/* Whether `joined` is `type` with some of its first axes merged. */
static bool stacks_into(const weft_type *joined, const weft_type *type) {
    if (joined->rank == 0 || joined->rank >= type->rank)
        return false;
    int merged = type->rank - joined->rank + 1;
    weft_type flat = {.rank = joined->rank, .dims = {weft_dims_product(type, 0, merged)}};
    for (int axis = 1; axis < flat.rank; axis++)
        flat.dims[axis] = type->dims[merged - 1 + axis];
    return weft_same_shape(joined, &flat);
}

static weft_status check_storage(const weft_weight_part *part, weft_dtype storage) {
    if (part->dtype != WEFT_F8E4M3 || !weft_part_is_quantised(part)) {
        WEFT_EXPECT(part->dtype == storage, WEFT_E_SHAPE,
                    "it is given in %s, but its storage is %s", weft_dtype_name(part->dtype),
                    weft_dtype_name(storage));
        return WEFT_OK;
    }
    WEFT_EXPECT(storage >= WEFT_FP8_B16 && storage <= weft_fp8_encoding(part->block_columns),
                WEFT_E_SHAPE, "it is given in FP8 blocks of %" PRId64 ", but its storage is %s",
                part->block_columns, weft_dtype_name(storage));
    return WEFT_OK;
}

weft_status weft_source_check(const weft_weight_source *source, const weft_type *type,
                              weft_dtype storage) {
    WEFT_EXPECT((weft_same_shape(&source->type, type) || stacks_into(&source->type, type)) &&
                    weft_can_convert(type->dtype, source->type.dtype),
                WEFT_E_SHAPE, "it is %s, but the graph needs %s",
                weft_name_type(&source->type).text, weft_name_type(type).text);
    /* A kernel that asks for the storage must see the same values as one that does not. */
    for (size_t i = 0; i < source->parts.count && storage != type->dtype && storage != WEFT_F32;
         i++)
        WEFT_RETURN_IF(check_storage(&source->parts.items[i], storage));
    return WEFT_OK;
}

static bool has_layout(const weft_weight_part *part, weft_quantised_layout layout) {
    return part->block_rows == 1 && part->block_columns == layout.block &&
           (part->dtype == WEFT_MXFP4 ||
            (part->scale_dtype == WEFT_F32 && part->columns == layout.row_bytes)) &&
           (uintptr_t)part->data % WEFT_TENSOR_ALIGNMENT == 0 &&
           (uintptr_t)part->data + (uintptr_t)layout.scales_offset == (uintptr_t)part->scales;
}

const void *weft_source_in_place(const weft_weight_source *source, weft_dtype dtype) {
    const weft_weight_part *part = source->parts.items;
    bool ready = weft_is_quantised(dtype)
                     ? has_layout(part, weft_quantised_layout_of(dtype, part->rows, part->columns))
                     : is_plain(part) && part->dtype == dtype;
    return source->parts.count == 1 && ready ? part->data : NULL;
}
