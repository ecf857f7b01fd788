/* Weights that stand in for a checkpoint, sized so that activations stay near 1 at any depth. */
#include "base/dtype.h"
#include "base/parallel.h"
#include "models/catalog.h"

#include <math.h>
#include <unistd.h>
#include <xxhash.h>

enum { ALIGNMENT = 256, CHUNK = 1024 };

typedef struct drawing {
    const weft_catalog *catalog;
    uint64_t seed;
} drawing;

static void draw_plain(const weft_catalog_entry *entry, const DLTensor *part, uint64_t state) {
    float mean = entry->role == WEFT_ROLE_GAIN ? 1 : 0;
    float reach = entry->role == WEFT_ROLE_MATRIX ? sqrtf(3 / (float)entry->part_shape[1]) : 0.1F;
    size_t size = weft_dtype_size(entry->storage);
    int64_t count = (int64_t)(weft_tensor_bytes(part) / size);
    for (int64_t start = 0; start < count; start += CHUNK) {
        float values[CHUNK];
        int64_t length = weft_min(CHUNK, count - start);
        for (int64_t i = 0; i < length; i++)
            values[i] = mean + reach * weft_random_uniform(&state);
        weft_convert(entry->storage, (char *)part->data + (size_t)start * size, WEFT_F32, values, 1,
                     length);
    }
}

static weft_status draw_entry(void *user, size_t index) {
    const drawing *job = user;
    const weft_catalog_entry *entry = job->catalog->entries.items[index];
    int64_t rows = entry->part_shape[0];
    for (size_t i = 0; entry->role != WEFT_ROLE_COMPUTED && i < entry->part_count; i++) {
        const weft_part_origin *origin = &entry->origins[i];
        uint64_t seed = XXH64(origin->name, strlen(origin->name), job->seed);
        if (origin->stack)
            seed = XXH64(&origin->place, sizeof origin->place, seed);
        if (entry->random)
            weft_random_matrix_draw(entry->random, (int64_t)i * rows, rows,
                                    1 / sqrt((double)entry->part_shape[1]), seed);
        else
            draw_plain(entry, &entry->parts[i].codes, seed);
    }
    return WEFT_OK;
}

static int64_t rows_of(const weft_catalog_entry *entry) {
    return (int64_t)entry->part_count * entry->part_shape[0];
}

static int64_t bytes_to_draw(const weft_catalog_entry *entry) {
    int64_t columns = entry->role == WEFT_ROLE_MATRIX ? entry->part_shape[1] : 1;
    return entry->role == WEFT_ROLE_COMPUTED
               ? 0
               : weft_round_up(weft_stored_bytes(entry->storage, rows_of(entry), columns),
                               ALIGNMENT);
}

/* The parts lie as kernels want them, so the CPU uses them in place. */
static weft_status place(weft_catalog *catalog, weft_catalog_entry *entry, char *memory) {
    if (!weft_is_quantised(entry->storage)) {
        for (size_t i = 0; entry->role != WEFT_ROLE_COMPUTED && i < entry->part_count; i++)
            entry->parts[i].codes.data = memory + i * weft_tensor_bytes(&entry->parts[i].codes);
        return WEFT_OK;
    }
    entry->random = weft_arena_alloc(&catalog->arena, sizeof *entry->random);
    if (!entry->random)
        return weft_out_of_memory();
    weft_random_matrix_place(
        entry->random,
        weft_quantised_layout_of(entry->storage, rows_of(entry), entry->part_shape[1]), memory);
    return WEFT_OK;
}

weft_status weft_catalog_draw(weft_catalog *catalog, uint64_t seed) {
    if (catalog->drawn)
        return WEFT_OK;
    double bytes = 0; /* An integer could overflow, and whatever fits in memory is exact. */
    for (size_t i = 0; i < catalog->entries.count; i++)
        bytes += (double)bytes_to_draw(catalog->entries.items[i]);
    double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    /* malloc may promise more than there is, and the process would then be killed. */
    catalog->drawn = bytes <= installed ? aligned_alloc(ALIGNMENT, (size_t)bytes) : NULL;
    WEFT_EXPECT(catalog->drawn, WEFT_E_MEMORY,
                "random weights need %.1f GB, which is more memory than this machine offers",
                bytes / 1e9);
    char *next = catalog->drawn;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        WEFT_RETURN_IF(place(catalog, catalog->entries.items[i], next));
        next += bytes_to_draw(catalog->entries.items[i]);
    }
    drawing job = {catalog, seed};
    return weft_parallel_for(catalog->entries.count, weft_core_count(), draw_entry, &job);
}
