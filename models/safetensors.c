/* Reads safetensors files. */
#include <weft/safetensors.h>

#include "base/arena.h"
#include "base/json.h"
#include "base/signature.h"
#include "models/host_tensor.h"
#include "models/mapping.h"
#include "models/safetensors_format.h"
#include "models/safetensors_stream.h"

#include <inttypes.h>
#include <string.h>

#define FETCH_AGAIN "; save or download it again"

struct weft_safetensors {
    weft_mapping mapped;
    weft_tensor *tensors;
    size_t count;
    json_t *metadata;
    weft_arena arena;
};

/* DLPack 0.6 has no names for the later codes. */
static const struct {
    const char *name;
    DLDataType type;
} types[] = {
    {"F32", {kDLFloat, 32, 1}}, {"F16", {kDLFloat, 16, 1}}, {"BF16", {kDLBfloat, 16, 1}},
    {"F64", {kDLFloat, 64, 1}}, {"I8", {kDLInt, 8, 1}},     {"I16", {kDLInt, 16, 1}},
    {"I32", {kDLInt, 32, 1}},   {"I64", {kDLInt, 64, 1}},   {"U8", {kDLUInt, 8, 1}},
    {"U16", {kDLUInt, 16, 1}},  {"U32", {kDLUInt, 32, 1}},  {"U64", {kDLUInt, 64, 1}},
    {"BOOL", {6, 8, 1}},        {"F8_E4M3", {10, 8, 1}},    {"F8_E5M2", {12, 8, 1}},
    {"F8_E8M0", {14, 8, 1}},    {"C64", {5, 64, 1}},
};

const char *weft_stored_type_name(DLDataType type) {
    for (size_t i = 0; type.lanes == 1 && i < WEFT_COUNT(types); i++)
        if (types[i].type.code == type.code && types[i].type.bits == type.bits)
            return types[i].name;
    return NULL;
}

static weft_status read_type(const json_t *entry, DLDataType *out) {
    const char *name = "";
    WEFT_RETURN_IF(weft_json_string(entry, "dtype", WEFT_REQUIRED, &name));
    for (size_t i = 0; i < WEFT_COUNT(types); i++) {
        if (strcmp(types[i].name, name) == 0) {
            *out = types[i].type;
            return WEFT_OK;
        }
    }
    return WEFT_FAIL(WEFT_E_UNSUPPORTED, "unknown \"dtype\" \"%s\"", name);
}

static weft_status read_shape(const json_t *entry, weft_arena *arena, DLTensor *tensor) {
    json_t *shape = NULL;
    WEFT_RETURN_IF(weft_json_array(entry, "shape", WEFT_REQUIRED, &shape));
    size_t rank = json_array_size(shape);
    WEFT_EXPECT(rank <= WEFT_MAX_RANK, WEFT_E_UNSUPPORTED, "\"shape\" has more than %d axes",
                WEFT_MAX_RANK);
    tensor->shape = weft_arena_alloc(arena, (rank + 1) * sizeof(int64_t));
    if (!tensor->shape)
        return weft_out_of_memory();
    tensor->ndim = (int)rank;
    int64_t bytes = tensor->dtype.bits / 8;
    for (size_t axis = 0; axis < rank; axis++) {
        int64_t *size = &tensor->shape[axis];
        WEFT_EXPECT(weft_json_as_int(json_array_get(shape, axis), size) && *size >= 0,
                    WEFT_E_INVALID, "\"shape\" must list integers that are not negative");
        WEFT_EXPECT(!__builtin_mul_overflow(bytes, weft_max(*size, 1), &bytes), WEFT_E_RANGE,
                    "\"shape\" is too large");
    }
    return WEFT_OK;
}

static weft_status read_entry(weft_safetensors *file, const json_t *entry, size_t data_start,
                              DLTensor *tensor) {
    WEFT_EXPECT(json_is_object(entry), WEFT_E_INVALID, "expected an object");
    WEFT_RETURN_IF(read_type(entry, &tensor->dtype));
    WEFT_RETURN_IF(read_shape(entry, &file->arena, tensor));
    json_t *offsets = NULL;
    int64_t begin = 0, end = 0;
    WEFT_RETURN_IF(weft_json_array(entry, "data_offsets", WEFT_REQUIRED, &offsets));
    WEFT_EXPECT(
        json_array_size(offsets) == 2 && weft_json_as_int(json_array_get(offsets, 0), &begin) &&
            weft_json_as_int(json_array_get(offsets, 1), &end) && begin >= 0 && end >= begin,
        WEFT_E_INVALID, "\"data_offsets\" must be a start and an end, in that order");
    WEFT_EXPECT((size_t)(end - begin) == weft_tensor_bytes(tensor), WEFT_E_INVALID,
                "\"data_offsets\" span %" PRId64 " bytes, but its shape and dtype need %zu",
                end - begin, weft_tensor_bytes(tensor));
    WEFT_EXPECT(data_start + (size_t)end <= file->mapped.size, WEFT_E_INVALID,
                "it ends at byte %zu, but the file is truncated at %zu" FETCH_AGAIN,
                data_start + (size_t)end, file->mapped.size);
    tensor->device = (DLDevice){kDLCPU, 0};
    tensor->data = (char *)file->mapped.data + data_start + begin;
    return WEFT_OK;
}

static int by_place(const void *a, const void *b) {
    const DLTensor *x = &((const weft_tensor *)a)->tensor, *y = &((const weft_tensor *)b)->tensor;
    if (x->data != y->data)
        return (char *)x->data < (char *)y->data ? -1 : 1;
    return (weft_tensor_bytes(x) > 0) - (weft_tensor_bytes(y) > 0);
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const weft_tensor *)a)->name, ((const weft_tensor *)b)->name);
}

/* The format demands that each byte of data belongs to exactly one tensor. */
static weft_status check_coverage(weft_safetensors *file, size_t data_start) {
    qsort(file->tensors, file->count, sizeof *file->tensors, by_place);
    const char *next = file->mapped.data + data_start, *previous = "";
    for (size_t i = 0; i < file->count; i++) {
        const weft_tensor *entry = &file->tensors[i];
        const char *data = entry->tensor.data;
        WEFT_EXPECT(data >= next, WEFT_E_INVALID, "tensors \"%s\" and \"%s\" overlap", previous,
                    entry->name);
        WEFT_EXPECT(data == next, WEFT_E_INVALID, "%td bytes before tensor \"%s\" belong to none",
                    data - next, entry->name);
        next += weft_tensor_bytes(&entry->tensor);
        previous = entry->name;
    }
    WEFT_EXPECT(next == file->mapped.data + file->mapped.size, WEFT_E_INVALID,
                "%td bytes follow the last tensor", file->mapped.data + file->mapped.size - next);
    return WEFT_OK;
}

static weft_status read_header(weft_safetensors *file) {
    weft_status status = WEFT_OK;
    json_t *header = NULL;
    WEFT_EXPECT(file->mapped.size >= WEFT_LENGTH_BYTES, WEFT_E_INVALID,
                "truncated: %zu bytes cannot hold a safetensors header" FETCH_AGAIN,
                file->mapped.size);
    uint64_t length;
    memcpy(&length, file->mapped.data, sizeof length);
    if (file->mapped.size > WEFT_LENGTH_BYTES &&
        (length > WEFT_LONGEST_HEADER || file->mapped.data[WEFT_LENGTH_BYTES] != '{'))
        WEFT_RETURN_IF(
            weft_check_signature(file->mapped.data, file->mapped.size, WEFT_CONTENT_FORMAT));
    WEFT_EXPECT(length <= WEFT_LONGEST_HEADER, WEFT_E_INVALID, "not a safetensors file but %s",
                file->mapped.data[0] == '{' ? "JSON" : "something else");
    size_t data_start = WEFT_LENGTH_BYTES + length;
    WEFT_EXPECT(data_start <= file->mapped.size, WEFT_E_INVALID,
                "the header ends at byte %zu, but the file is truncated at %zu" FETCH_AGAIN,
                data_start, file->mapped.size);
    WEFT_TRY_IN(weft_json_parse(file->mapped.data + WEFT_LENGTH_BYTES, length, &header), "header");
    WEFT_REQUIRE(json_is_object(header), WEFT_E_INVALID, "header: expected a JSON object");
    WEFT_ALLOC(file->tensors, json_object_size(header));
    const char *name;
    json_t *entry;
    file->metadata = json_incref(json_object_get(header, WEFT_METADATA_KEY));
    json_object_foreach(header, name, entry) {
        if (strcmp(name, WEFT_METADATA_KEY) == 0)
            continue;
        weft_tensor *tensor = &file->tensors[file->count++];
        tensor->name = weft_arena_copy(&file->arena, name, strlen(name) + 1);
        WEFT_REQUIRE(tensor->name, WEFT_E_MEMORY, "out of memory");
        WEFT_TRY_IN(read_entry(file, entry, data_start, &tensor->tensor), "tensor \"%s\"", name);
    }
    WEFT_TRY(check_coverage(file, data_start));
    qsort(file->tensors, file->count, sizeof *file->tensors, by_name);
done:
    json_decref(header);
    return status;
}

weft_status weft_safetensors_open(const char *path, weft_safetensors **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(path);
    weft_status status = WEFT_OK;
    weft_safetensors *file = NULL;
    WEFT_ALLOC(file, 1);
    WEFT_TRY(weft_map_path(path, &file->mapped));
    WEFT_TRY_IN(read_header(file), "%s", path);
    *out = file;
    file = NULL;
done:
    weft_safetensors_destroy(file);
    return status;
}

void weft_safetensors_destroy(weft_safetensors *file) {
    if (!file)
        return;
    weft_unmap(&file->mapped);
    free(file->tensors);
    json_decref(file->metadata);
    weft_arena_release(&file->arena);
    free(file);
}

const weft_tensor *weft_safetensors_tensors(const weft_safetensors *file, size_t *count) {
    *count = file->count;
    return file->tensors;
}

const weft_tensor *weft_safetensors_find(const weft_safetensors *file, const char *name) {
    weft_tensor key = {.name = name};
    return bsearch(&key, file->tensors, file->count, sizeof key, by_name);
}

const char *weft_safetensors_note(const weft_safetensors *file, const char *key) {
    return json_string_value(json_object_get(file->metadata, key));
}
