/* A file is the header's length in 8 little-endian bytes, a JSON header, then the tensors' data. */
#include <weft/safetensors.h>

#include "base/arena.h"
#include "base/file.h"
#include "base/json.h"
#include "base/signature.h"
#include "models/host_tensor.h"
#include "models/safetensors_stream.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are used as they are stored");

enum { LENGTH_BYTES = 8, LONGEST_HEADER = 100000000 };
static const char metadata_key[] = "__metadata__";

struct weft_safetensors {
    char *bytes;
    size_t size;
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

static weft_status map_file(const char *path, weft_safetensors *file) {
    weft_status status = WEFT_OK;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A pipe must not block. */
    if (descriptor < 0)
        return weft_file_error(path, "open");
    struct stat info;
    if (fstat(descriptor, &info) != 0)
        WEFT_TRY(weft_file_error(path, "read"));
    WEFT_REQUIRE(S_ISREG(info.st_mode), WEFT_E_INVALID, "%s: not a regular file", path);
    WEFT_REQUIRE(info.st_size >= LENGTH_BYTES, WEFT_E_INVALID,
                 "%s: truncated: %jd bytes cannot hold a safetensors header", path,
                 (intmax_t)info.st_size);
    void *bytes = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED)
        WEFT_TRY(weft_file_error(path, "map"));
    file->bytes = bytes;
    file->size = (size_t)info.st_size;
done:
    close(descriptor);
    return status;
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
    WEFT_EXPECT(data_start + (size_t)end <= file->size, WEFT_E_INVALID,
                "it ends at byte %zu, but the file is truncated at %zu", data_start + (size_t)end,
                file->size);
    tensor->device = (DLDevice){kDLCPU, 0};
    tensor->data = file->bytes + data_start + begin;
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
    const char *next = file->bytes + data_start, *previous = "";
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
    WEFT_EXPECT(next == file->bytes + file->size, WEFT_E_INVALID,
                "%td bytes follow the last tensor", file->bytes + file->size - next);
    return WEFT_OK;
}

static weft_status read_header(weft_safetensors *file) {
    weft_status status = WEFT_OK;
    json_t *header = NULL;
    uint64_t length;
    memcpy(&length, file->bytes, sizeof length);
    if (file->size > LENGTH_BYTES && (length > LONGEST_HEADER || file->bytes[LENGTH_BYTES] != '{'))
        WEFT_RETURN_IF(weft_check_signature(file->bytes, file->size, WEFT_CONTENT_FORMAT));
    WEFT_EXPECT(length <= LONGEST_HEADER, WEFT_E_INVALID, "not a safetensors file but %s",
                file->bytes[0] == '{' ? "JSON" : "something else");
    size_t data_start = LENGTH_BYTES + length;
    WEFT_EXPECT(data_start <= file->size, WEFT_E_INVALID,
                "the header ends at byte %zu, but the file is truncated at %zu", data_start,
                file->size);
    WEFT_TRY_IN(weft_json_parse(file->bytes + LENGTH_BYTES, length, &header), "header");
    WEFT_REQUIRE(json_is_object(header), WEFT_E_INVALID, "header: expected a JSON object");
    WEFT_ALLOC(file->tensors, json_object_size(header));
    const char *name;
    json_t *entry;
    file->metadata = json_incref(json_object_get(header, metadata_key));
    json_object_foreach(header, name, entry) {
        if (strcmp(name, metadata_key) == 0)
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
    WEFT_TRY(map_file(path, file));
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
    if (file->bytes)
        munmap(file->bytes, file->size);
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

/* Wide elements go first, so that all are aligned although the format allows no padding. */
static int by_width(const void *a, const void *b) {
    int difference =
        ((const weft_tensor *)b)->tensor.dtype.bits - ((const weft_tensor *)a)->tensor.dtype.bits;
    return difference ? difference : by_name(a, b);
}

static weft_status add_entry(json_t *header, const weft_tensor *entry, size_t offset) {
    const DLTensor *tensor = &entry->tensor;
    const char *type = weft_stored_type_name(tensor->dtype);
    WEFT_EXPECT(type, WEFT_E_UNSUPPORTED, "safetensors has no such dtype");
    WEFT_EXPECT(!json_object_get(header, entry->name) && strcmp(entry->name, metadata_key) != 0,
                WEFT_E_INVALID, "the name is taken");
    WEFT_EXPECT(weft_json_can_hold(entry->name), WEFT_E_INVALID, "the name is not UTF-8");
    json_t *shape = json_array();
    int failed = 0;
    for (int axis = 0; axis < tensor->ndim; axis++)
        failed |= json_array_append_new(shape, json_integer(tensor->shape[axis]));
    size_t end = offset + weft_tensor_bytes(tensor);
    json_t *fields = json_pack("{s:s, s:o, s:[I,I]}", "dtype", type, "shape", shape, "data_offsets",
                               (json_int_t)offset, (json_int_t)end);
    if (failed || !fields) {
        json_decref(fields);
        return weft_out_of_memory();
    }
    return json_object_set_new(header, entry->name, fields) == 0 ? WEFT_OK : weft_out_of_memory();
}

/* The writer's finish reports a write that failed. */
static weft_status add_notes(json_t *header, const char *const *notes) {
    json_t *metadata = json_object();
    int failed = 0;
    for (; *notes; notes += 2)
        failed |= json_object_set_new(metadata, notes[0], json_string(notes[1]));
    failed |= json_object_set_new(header, metadata_key, metadata);
    return failed ? weft_out_of_memory() : WEFT_OK;
}

const char *weft_safetensors_note(const weft_safetensors *file, const char *key) {
    return json_string_value(json_object_get(file->metadata, key));
}

weft_status weft_safetensors_begin(const char *path, const weft_tensor *tensors, size_t count,
                                   const char *const *notes, weft_file_writer *writer) {
    weft_status status = WEFT_OK;
    char *text = NULL;
    json_t *header = json_object();
    WEFT_REQUIRE(header, WEFT_E_MEMORY, "out of memory");
    if (notes)
        WEFT_TRY(add_notes(header, notes));
    for (size_t i = 0, offset = 0; i < count; i++) {
        WEFT_TRY_IN(add_entry(header, &tensors[i], offset), "%s: tensor \"%s\"", path,
                    tensors[i].name);
        offset += weft_tensor_bytes(&tensors[i].tensor);
    }
    WEFT_TRY(weft_json_format(header, JSON_COMPACT, &text));
    WEFT_TRY(weft_file_begin(path, writer));
    int64_t length = (int64_t)strlen(text), padded = weft_round_up(length, LENGTH_BYTES);
    if (fwrite(&padded, sizeof padded, 1, writer->stream) == 1)
        (void)fprintf(writer->stream, "%s%*s", text, (int)(padded - length), "");
done:
    free(text);
    json_decref(header);
    return status;
}

weft_status weft_safetensors_save(const char *path, const weft_tensor *tensors, size_t count) {
    WEFT_NEED(path && (tensors || !count));
    weft_status status = WEFT_OK;
    weft_file_writer writer = {0};
    weft_tensor *sorted = NULL;
    WEFT_ALLOC(sorted, count);
    for (size_t i = 0; i < count; i++) {
        WEFT_REQUIRE(tensors[i].name, WEFT_E_INVALID, "%s: tensor %zu has no name", path, i);
        WEFT_TRY_IN(weft_check_host_tensor(&tensors[i].tensor), "%s: tensor \"%s\"", path,
                    tensors[i].name);
        sorted[i] = tensors[i];
    }
    qsort(sorted, count, sizeof *sorted, by_width);
    WEFT_TRY(weft_safetensors_begin(path, sorted, count, NULL, &writer));
    for (size_t i = 0; i < count; i++) {
        size_t bytes = weft_tensor_bytes(&sorted[i].tensor);
        if (bytes && fwrite(weft_host_data(&sorted[i].tensor), bytes, 1, writer.stream) != 1)
            break;
    }
done:
    free(sorted);
    return weft_file_finish(&writer, status);
}
