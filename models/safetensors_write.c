#include <weft/safetensors.h>

#include "base/json.h"
#include "base/json_screen.h"
#include "models/host_tensor.h"
#include "models/safetensors_format.h"
#include "models/safetensors_stream.h"

#include <string.h>

int weft_widest_tensor_first(const void *a, const void *b) {
    const weft_tensor *x = a, *y = b;
    int difference = y->tensor.dtype.bits - x->tensor.dtype.bits;
    return difference ? difference : strcmp(x->name, y->name);
}

static weft_status add_entry(json_t *header, const weft_tensor *entry, size_t offset) {
    const DLTensor *tensor = &entry->tensor;
    const char *type = weft_stored_type_name(tensor->dtype);
    WEFT_EXPECT(type, WEFT_E_UNSUPPORTED, "safetensors has no such dtype");
    WEFT_EXPECT(!json_object_get(header, entry->name) &&
                    strcmp(entry->name, WEFT_METADATA_KEY) != 0,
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

static weft_status add_notes(json_t *header, const char *const *notes) {
    json_t *metadata = json_object();
    int failed = 0;
    for (; *notes; notes += 2)
        failed |= json_object_set_new(metadata, notes[0], json_string(notes[1]));
    failed |= json_object_set_new(header, WEFT_METADATA_KEY, metadata);
    return failed ? weft_out_of_memory() : WEFT_OK;
}

/* Nothing is written that could not be opened again. */
static weft_status check_readable(const char *header) {
    size_t size = strlen(header);
    WEFT_EXPECT(size <= WEFT_LONGEST_HEADER, WEFT_E_RANGE,
                "it is longer than the limit of %d bytes", WEFT_LONGEST_HEADER);
    char *respelt = NULL;
    weft_status status = weft_json_screen(header, &size, SIZE_MAX, &respelt);
    free(respelt);
    return status;
}

weft_status weft_safetensors_header(const weft_tensor *tensors, size_t count,
                                    const char *const *notes, char **out) {
    weft_status status = WEFT_OK;
    char *text = NULL;
    json_t *header = json_object();
    WEFT_REQUIRE(header, WEFT_E_MEMORY, "out of memory");
    if (notes)
        WEFT_TRY(add_notes(header, notes));
    for (size_t i = 0, offset = 0; i < count; i++) {
        WEFT_TRY_IN(add_entry(header, &tensors[i], offset), "tensor \"%s\"", tensors[i].name);
        offset += weft_tensor_bytes(&tensors[i].tensor);
    }
    WEFT_TRY(weft_json_format(header, JSON_COMPACT, &text));
    WEFT_TRY_IN(check_readable(text), "the header for %zu tensors", count);
    *out = text;
    text = NULL;
done:
    free(text);
    json_decref(header);
    return status;
}

/* The writer's finish reports a write that failed. */
weft_status weft_safetensors_begin(const char *path, const char *header, weft_file_writer *writer) {
    WEFT_RETURN_IF(weft_file_begin(path, writer));
    int64_t length = (int64_t)strlen(header), padded = weft_round_up(length, WEFT_LENGTH_BYTES);
    if (fwrite(&padded, sizeof padded, 1, writer->stream) == 1)
        (void)fprintf(writer->stream, "%s%*s", header, (int)(padded - length), "");
    return WEFT_OK;
}

weft_status weft_safetensors_save(const char *path, const weft_tensor *tensors, size_t count) {
    WEFT_NEED(path && (tensors || !count));
    weft_status status = WEFT_OK;
    weft_file_writer writer = {0};
    weft_tensor *sorted = NULL;
    char *header = NULL;
    WEFT_ALLOC(sorted, count);
    for (size_t i = 0; i < count; i++) {
        WEFT_REQUIRE(tensors[i].name, WEFT_E_INVALID, "%s: tensor %zu has no name", path, i);
        WEFT_TRY_IN(weft_check_host_tensor(&tensors[i].tensor), "%s: tensor \"%s\"", path,
                    tensors[i].name);
        sorted[i] = tensors[i];
    }
    qsort(sorted, count, sizeof *sorted, weft_widest_tensor_first);
    WEFT_TRY_IN(weft_safetensors_header(sorted, count, NULL, &header), "%s", path);
    WEFT_TRY(weft_safetensors_begin(path, header, &writer));
    for (size_t i = 0; i < count; i++) {
        size_t bytes = weft_tensor_bytes(&sorted[i].tensor);
        if (bytes && fwrite(weft_host_data(&sorted[i].tensor), bytes, 1, writer.stream) != 1)
            break;
    }
done:
    free(header);
    free(sorted);
    return weft_file_finish(&writer, status);
}
