/* Reads a case's safetensors files and compares results with them. */
#include "runner/runner.h"
#include "support/formats.h"

#include <stdio.h>

char *runner_read_file(const char *folder, const char *name, size_t *bytes) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "rb");
    long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    char *data = size >= 0 && fseek(file, 0, SEEK_SET) == 0 ? sim_alloc((size_t)size + 1) : NULL;
    if (!data || fread(data, 1, (size_t)size, file) != (size_t)size) {
        runner_fail("cannot read %s", path);
        free(data);
        data = NULL;
    }
    if (file)
        fclose(file);
    *bytes = (size_t)size;
    return data;
}

bool runner_read_tensors(const char *folder, const char *name, runner_tensors *tensors) {
    size_t bytes;
    uint64_t header_bytes = UINT64_MAX;
    if (!(tensors->file = runner_read_file(folder, name, &bytes)))
        return false;
    if (bytes >= sizeof header_bytes)
        memcpy(&header_bytes, tensors->file, sizeof header_bytes);
    const char *header = tensors->file + sizeof header_bytes;
    if (bytes < sizeof header_bytes || header_bytes > bytes - sizeof header_bytes ||
        !(tensors->header = json_loadb(header, header_bytes, 0, NULL)))
        return runner_fail("%s has no valid header", name);

    json_int_t data_bytes = (json_int_t)(bytes - sizeof header_bytes - header_bytes);
    const char *key;
    json_t *entry;
    json_object_foreach (tensors->header, key, entry) {
        const char *dtype;
        json_int_t begin;
        json_int_t end;
        if (json_unpack(entry, "{s:s, s:[II]}", "dtype", &dtype, "data_offsets", &begin, &end) ||
            begin < 0 || end <= begin || end > data_bytes)
            return runner_fail("%s: tensor %s is malformed", name, key);
        const uint8_t *data = (const uint8_t *)header + header_bytes + begin;
        *SIM_APPEND(tensors->list) = (runner_tensor){key, dtype, data, (size_t)(end - begin), 0};
    }
    return true;
}

void runner_release_tensors(runner_tensors *tensors) {
    free(tensors->file);
    free(tensors->list.items);
    json_decref(tensors->header);
}

runner_tensor *runner_find_tensor(const runner_tensors *tensors, const char *name) {
    for (size_t i = 0; name && i < tensors->list.count; i++) {
        if (strcmp(tensors->list.items[i].name, name) == 0)
            return &tensors->list.items[i];
    }
    return NULL;
}

typedef struct element_type {
    const char *name;
    size_t bytes;
    const sim_format *format;
} element_type;

static const element_type element_types[] = {
    {"F64", 8, NULL},          {"F32", 4, NULL},       {"I32", 4, NULL},
    {"F16", 2, &sim_f16},      {"BF16", 2, &sim_bf16}, {"F8_E4M3", 1, &sim_e4m3},
    {"F8_E5M2", 1, &sim_e5m2},
};

static double widen(const element_type *type, const uint8_t *data, size_t index) {
    uint64_t bits = 0;
    memcpy(&bits, data + index * type->bytes, type->bytes);
    if (type->format)
        return sim_format_decode(type->format, (uint32_t)bits);
    if (type->name[0] == 'I')
        return (int32_t)bits;
    return type->bytes == 8 ? sim_bits_double(bits) : sim_bits_float((uint32_t)bits);
}

bool runner_compare(const runner_tensor *input, const uint8_t *got, const runner_tensor *expected,
                    const json_t *tolerance) {
    const element_type *type = NULL;
    for (size_t i = 0; i < SIM_COUNT(element_types); i++)
        type = strcmp(element_types[i].name, input->dtype) == 0 ? &element_types[i] : type;
    size_t count = expected->bytes / sizeof(double);
    if (!type || !tolerance || count * type->bytes != input->bytes)
        return runner_fail("%s: the type, size or tolerance is wrong", input->name);
    double absolute = json_number_value(json_object_get(tolerance, "atol"));
    double relative = json_number_value(json_object_get(tolerance, "rtol"));
    for (size_t i = 0; i < count; i++) {
        double value = widen(type, got, i);
        double wanted = widen(&element_types[0], expected->data, i);
        if (value != wanted &&
            !(isfinite(wanted) && fabs(value - wanted) <= absolute + relative * fabs(wanted)))
            return runner_fail("%s[%zu] is %.9g, not %.9g", input->name, i, value, wanted);
    }
    return true;
}
