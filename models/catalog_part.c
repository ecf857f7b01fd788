#include "models/catalog_part.h"

#include "models/host_tensor.h"

#include <inttypes.h>

/* A stored tensor as one part needs it. */
typedef struct wanted {
    const char *name;
    int64_t stack, place; /* As in weft_part_origin. */
    int rank;             /* These two leave out the axis of experts. */
    int64_t shape[3];
} wanted;

static bool is_float(DLDataType type) {
    return weft_is_float(weft_dtype_from_dlpack(type));
}

static bool is_fp8(DLDataType type) {
    return weft_dtype_from_dlpack(type) == WEFT_F8E4M3;
}

static bool is_byte(DLDataType type) {
    return type.code == kDLUInt && type.bits == 8;
}

typedef struct dtype_rule {
    bool (*allows)(DLDataType type);
    const char *words;
} dtype_rule;

static const dtype_rule weight_rule = {is_float, "a weight must be F32, F16 or BF16"},
                        fp8_code_rule = {is_fp8, "a weight with scales must be F8_E4M3"},
                        fp8_scale_rule = {is_float, "FP8 scales must be F32, F16 or BF16"},
                        mxfp4_rule = {is_byte, "MXFP4 blocks and scales must be U8"};

/* Sets the data and the dtype of `out`. */
static weft_status map_tensor(weft_catalog *catalog, const wanted *want, const dtype_rule *rule,
                              DLTensor *out) {
    const char *file = NULL;
    const DLTensor *stored = weft_checkpoint_find(catalog->checkpoint, want->name, &file);
    WEFT_EXPECT(stored, WEFT_E_NOT_FOUND, "%s: tensor \"%s\" is missing", file, want->name);
    WEFT_EXPECT(rule->allows(stored->dtype), WEFT_E_UNSUPPORTED, "%s: tensor \"%s\" is %s, but %s",
                file, want->name, weft_stored_type_name(stored->dtype), rule->words);
    int64_t stacked[] = {want->stack, want->shape[0], want->shape[1], want->shape[2]};
    const int64_t *shape = want->stack ? stacked : want->shape;
    int rank = want->rank + (want->stack > 0);
    WEFT_EXPECT(stored->ndim == rank &&
                    memcmp(stored->shape, shape, (size_t)rank * sizeof *shape) == 0,
                WEFT_E_SHAPE, "%s: tensor \"%s\" has shape %s instead of %s", file, want->name,
                weft_shape_in_words(stored->shape, stored->ndim).text,
                weft_shape_in_words(shape, rank).text);
    out->data = stored->data;
    out->byte_offset =
        want->stack ? weft_tensor_bytes(stored) / (size_t)want->stack * (size_t)want->place : 0;
    out->dtype = stored->dtype;
    return weft_table_put_name(&catalog->used_tensors, want->name, 1);
}

static DLTensor matrix_of(int64_t *shape) {
    return weft_host_tensor_of(NULL, WEFT_F32, NULL, shape, 2).tensor;
}

/* The tensors that stand beside a quantised one, or for it. */
typedef struct companions {
    const char *blocks, *scales, *scale_inv;
} companions;

/* Blocks are output-major even where the plain tensor is not. */
static weft_status map_mxfp4(weft_catalog *catalog, weft_catalog_entry *entry, wanted want,
                             const companions *names, weft_scaled_matrix *part) {
    int64_t rows = entry->part_shape[0], columns = entry->part_shape[1];
    WEFT_EXPECT(columns % WEFT_MXFP4_BLOCK == 0, WEFT_E_SHAPE,
                "tensor \"%s\" cannot hold rows of %" PRId64 ", which are not whole blocks of 32",
                names->blocks, columns);
    entry->code_shape[0] = entry->scale_shape[0] = rows;
    entry->code_shape[1] = columns / 2;
    entry->scale_shape[1] = columns / WEFT_MXFP4_BLOCK;
    *part = (weft_scaled_matrix){matrix_of(entry->code_shape), matrix_of(entry->scale_shape)};
    want = (wanted){names->blocks,
                    want.stack,
                    want.place,
                    3,
                    {rows, entry->scale_shape[1], WEFT_MXFP4_BLOCK / 2}};
    WEFT_RETURN_IF(map_tensor(catalog, &want, &mxfp4_rule, &part->codes));
    want.name = names->scales;
    want.rank = 2;
    return map_tensor(catalog, &want, &mxfp4_rule, &part->scales);
}

static weft_status map_fp8(weft_catalog *catalog, weft_catalog_entry *entry, wanted want,
                           const companions *names, weft_scaled_matrix *part) {
    const int64_t *block = catalog->quantisation.block;
    WEFT_EXPECT(!entry->transposed, WEFT_E_UNSUPPORTED,
                "tensor \"%s\" is input-major, which an FP8 matrix cannot be", want.name);
    WEFT_RETURN_IF(map_tensor(catalog, &want, &fp8_code_rule, &part->codes));
    want.name = names->scale_inv;
    for (int axis = 0; axis < 2; axis++)
        want.shape[axis] = entry->scale_shape[axis] =
            weft_ceil_div(entry->part_shape[axis], block[axis]);
    *part = (weft_scaled_matrix){part->codes, matrix_of(entry->scale_shape), block[0], block[1]};
    return map_tensor(catalog, &want, &fp8_scale_rule, &part->scales);
}

/* The encoding that the checkpoint's tensors show. */
static weft_quantisation_kind kind_stored(const weft_checkpoint *checkpoint, const char *name,
                                          const companions *names) {
    const DLTensor *stored = weft_checkpoint_find(checkpoint, name, NULL);
    if (!stored && (weft_checkpoint_find(checkpoint, names->blocks, NULL) ||
                    weft_checkpoint_find(checkpoint, names->scales, NULL)))
        return WEFT_QUANTISED_MXFP4;
    return (stored && is_fp8(stored->dtype)) ||
                   weft_checkpoint_find(checkpoint, names->scale_inv, NULL)
               ? WEFT_QUANTISED_FP8
               : WEFT_UNQUANTISED;
}

static weft_status map_matrix(weft_catalog *catalog, weft_catalog_entry *entry, wanted want,
                              weft_scaled_matrix *part, weft_dtype *storage) {
    companions names = {weft_arena_format(&catalog->arena, "%s_blocks", want.name),
                        weft_arena_format(&catalog->arena, "%s_scales", want.name),
                        weft_arena_format(&catalog->arena, "%s_scale_inv", want.name)};
    if (!names.blocks || !names.scales || !names.scale_inv)
        return weft_out_of_memory();
    weft_quantisation_kind kind = kind_stored(catalog->checkpoint, want.name, &names);
    if (kind == WEFT_UNQUANTISED)
        return map_tensor(catalog, &want, &weight_rule, &part->codes);
    WEFT_EXPECT(kind == catalog->quantisation.kind, WEFT_E_UNSUPPORTED,
                "tensor \"%s\" is stored in %s, but the model does not name that quantisation",
                want.name, kind == WEFT_QUANTISED_FP8 ? "fp8" : "mxfp4");
    weft_dtype encoding = weft_quantisation_encoding(&catalog->quantisation);
    *storage = encoding ? encoding : WEFT_F32;
    return (kind == WEFT_QUANTISED_FP8 ? map_fp8 : map_mxfp4)(catalog, entry, want, &names, part);
}

weft_status weft_catalog_map_part(weft_catalog *catalog, weft_catalog_entry *entry, size_t index,
                                  weft_dtype *storage) {
    weft_scaled_matrix *part = &entry->parts[index];
    const weft_part_origin *origin = &entry->origins[index];
    wanted want = {origin->name,
                   origin->stack,
                   origin->place,
                   part->codes.ndim,
                   {entry->part_shape[entry->transposed], entry->part_shape[!entry->transposed]}};
    WEFT_RETURN_IF(entry->role == WEFT_ROLE_MATRIX
                       ? map_matrix(catalog, entry, want, part, storage)
                       : map_tensor(catalog, &want, &weight_rule, &part->codes));
    if (!weft_has_scales(part))
        *storage = weft_dtype_from_dlpack(part->codes.dtype);
    return WEFT_OK;
}
