#include "tests/fuzz/mutate.h"

#include <string.h>

enum { LENGTH_BYTES = 8 };

typedef struct span {
    uint8_t *data;
    size_t size;
} span;

static size_t integer_at(const json_t *array, size_t index) {
    return (size_t)json_integer_value(json_array_get(array, index));
}

/* What a header's entry points at, as far as that exists. */
static span data_of(const json_t *entry, span body) {
    const json_t *offsets = json_object_get(entry, "data_offsets");
    size_t begin = integer_at(offsets, 0), end = integer_at(offsets, 1);
    return begin <= end && end <= body.size ? (span){body.data + begin, end - begin}
                                            : (span){body.data, 0};
}

/* The first number in a dtype's name is its bits. It may wrap around, as a reader's might. */
static size_t bytes_of(const json_t *entry) {
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    const char *digits = dtype ? strpbrk(dtype, "0123456789") : NULL;
    size_t bytes = digits ? strtoul(digits, NULL, 10) / 8 : 1;
    const json_t *shape = json_object_get(entry, "shape");
    for (size_t axis = 0; axis < json_array_size(shape); axis++)
        bytes *= integer_at(shape, axis);
    return bytes;
}

/* Cuts or pads each tensor's data to fit its shape, in the zeroed `to`. Returns the bytes used. */
static size_t lay_out(json_t *header, span body, span to) {
    size_t used = 0;
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry) {
        span old = data_of(entry, body);
        size_t bytes = bytes_of(entry);
        if (!json_object_get(entry, "shape") || bytes > to.size - used)
            continue;
        memcpy(to.data + used, old.data, old.size < bytes ? old.size : bytes);
        json_object_set_new(entry, "data_offsets",
                            json_pack("[ii]", (int)used, (int)(used + bytes)));
        used += bytes;
    }
    return used;
}

/* A small tensor, such as a cache's lengths, is as likely to change as a large one. */
static void mutate_a_tensor(json_t *header, span body, uint64_t *random) {
    size_t seen = 0;
    span chosen = {0};
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry) {
        if (random_below(random, ++seen) == 0)
            chosen = data_of(entry, body);
    }
    if (chosen.size)
        LLVMFuzzerMutate(chosen.data, chosen.size, chosen.size);
}

size_t mutate_safetensors(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    uint64_t random = seed, length = 0;
    size_t kind = random_below(&random, 8);
    memcpy(&length, data, size < LENGTH_BYTES ? 0 : LENGTH_BYTES);
    bool parses = kind && length && length <= size - LENGTH_BYTES;
    json_t *header = parses ? json_loadb((char *)data + LENGTH_BYTES, length, 0, NULL) : NULL;
    if (!header)
        return LLVMFuzzerMutate(data, size, capacity);
    span body = {data + LENGTH_BYTES + length, size - LENGTH_BYTES - length};
    span fresh = {calloc(capacity, 1), capacity};
    demand(fresh.data);
    if (kind <= 3)
        mutate_a_tensor(header, body, &random);
    else
        mutate_tree(header, &random);
    if (kind == 4)
        memcpy(fresh.data, body.data, fresh.size = body.size);
    else
        fresh.size = lay_out(header, body, fresh);
    length = json_dumpb(header, NULL, 0, JSON_COMPACT);
    if (LENGTH_BYTES + length + fresh.size <= capacity) {
        memcpy(data, &length, LENGTH_BYTES);
        json_dumpb(header, (char *)data + LENGTH_BYTES, length, JSON_COMPACT);
        memcpy(data + LENGTH_BYTES + length, fresh.data, fresh.size);
        size = LENGTH_BYTES + length + fresh.size;
    }
    free(fresh.data);
    json_decref(header);
    return size;
}
