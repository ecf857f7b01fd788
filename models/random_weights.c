/* Weights that stand in for a checkpoint, sized so that activations stay near 1 at any depth. */
#include "base/dtype.h"
#include "base/parallel.h"
#include "models/catalog.h"

#include <math.h>
#include <unistd.h>
#include <xxhash.h>

enum { ALIGNMENT = 64, CHUNK = 1024 };

typedef struct drawing {
    const weft_catalog *catalog;
    uint64_t seed;
} drawing;

/* SplitMix64, as a number from -1 to 1. */
static float next_uniform(uint64_t *state) {
    uint64_t bits = *state += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return (float)(int32_t)(bits >> 40) * 0x1p-23F - 1;
}

static void draw_part(const weft_catalog_entry *entry, size_t part, uint64_t seed) {
    const char *name = entry->part_names[part];
    uint64_t state = XXH64(name, strlen(name), seed);
    float mean = entry->role == WEFT_ROLE_GAIN ? 1 : 0;
    float reach = entry->role == WEFT_ROLE_MATRIX ? sqrtf(3 / (float)entry->shape[1]) : 0.1F;
    size_t size = weft_dtype_size(entry->storage);
    int64_t count = (int64_t)(weft_tensor_bytes(&entry->parts[part]) / size);
    for (int64_t start = 0; start < count; start += CHUNK) {
        float values[CHUNK];
        int64_t length = weft_min(CHUNK, count - start);
        for (int64_t i = 0; i < length; i++)
            values[i] = mean + reach * next_uniform(&state);
        weft_convert(entry->storage, (char *)entry->parts[part].data + (size_t)start * size,
                     WEFT_F32, values, 1, length);
    }
}

static size_t parts_to_draw(const weft_catalog_entry *entry) {
    return entry->role == WEFT_ROLE_COMPUTED ? 0 : entry->part_count;
}

static weft_status draw_entry(void *user, size_t index) {
    const drawing *job = user;
    const weft_catalog_entry *entry = job->catalog->entries.items[index];
    for (size_t part = 0; part < parts_to_draw(entry); part++)
        draw_part(entry, part, job->seed);
    return WEFT_OK;
}

/* Points the parts into `memory`, if given, and returns the bytes that they need. */
static double lay_out(weft_catalog *catalog, char *memory) {
    double total = 0; /* An integer could overflow, and whatever fits in memory is exact. */
    for (size_t i = 0; i < catalog->entries.count; i++) {
        weft_catalog_entry *entry = catalog->entries.items[i];
        for (size_t part = 0; part < parts_to_draw(entry); part++) {
            if (memory)
                entry->parts[part].data = memory + (size_t)total;
            total +=
                (double)weft_round_up((int64_t)weft_tensor_bytes(&entry->parts[part]), ALIGNMENT);
        }
    }
    return total;
}

weft_status weft_catalog_draw(weft_catalog *catalog, uint64_t seed) {
    if (catalog->drawn)
        return WEFT_OK;
    double bytes = lay_out(catalog, NULL);
    double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    /* malloc may promise more than there is, and the process would then be killed. */
    catalog->drawn = bytes <= installed ? aligned_alloc(ALIGNMENT, (size_t)bytes) : NULL;
    WEFT_EXPECT(catalog->drawn, WEFT_E_MEMORY,
                "random weights need %.1f GB, which is more memory than this machine offers",
                bytes / 1e9);
    lay_out(catalog, catalog->drawn);
    drawing job = {catalog, seed};
    return weft_parallel_for(catalog->entries.count, weft_core_count(), draw_entry, &job);
}
