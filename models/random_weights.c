/* Weights that stand in for a checkpoint, sized so that activations stay near 1 at any depth. */
#include "base/dtype.h"
#include "base/parallel.h"
#include "models/catalog.h"

#include <math.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

enum { ALIGNMENT = 256, CHUNK = 1024 };

typedef struct drawing {
    const weft_catalog *catalog;
    uint64_t seed;
    weft_process_share share;
} drawing;

/* The rows of a transposed matrix are spread over all its pages. */
static bool is_drawn_by_share(const weft_catalog_entry *entry) {
    return entry->sharing && !entry->parts[0].codes.strides;
}

static void draw_plain(const weft_catalog_entry *entry, const DLTensor *part, int64_t first_row,
                       int64_t end_row, uint64_t state) {
    float mean = entry->role == WEFT_ROLE_GAIN ? 1 : 0;
    float reach = entry->role == WEFT_ROLE_MATRIX ? sqrtf(3 / (float)entry->part_shape[1]) : 0.1F;
    size_t size = weft_dtype_size(entry->storage);
    int64_t columns = entry->role == WEFT_ROLE_MATRIX ? entry->part_shape[1] : 1;
    int64_t count = end_row * columns;
    state += (uint64_t)(first_row * columns) * WEFT_RANDOM_STEP;
    for (int64_t start = first_row * columns; start < count; start += CHUNK) {
        float values[CHUNK];
        int64_t length = weft_min(CHUNK, count - start);
        for (int64_t i = 0; i < length; i++)
            values[i] = mean + reach * weft_random_uniform(&state);
        weft_convert(entry->storage, (char *)part->data + (size_t)start * size, WEFT_F32, values, 1,
                     length);
    }
}

static int64_t rows_of(const weft_catalog_entry *entry) {
    return (int64_t)entry->part_count * entry->part_shape[0];
}

static weft_status draw_entry(void *user, size_t index) {
    const drawing *job = user;
    const weft_catalog_entry *entry = job->catalog->entries.items[index];
    if (entry->role == WEFT_ROLE_COMPUTED)
        return WEFT_OK;
    int64_t rows = entry->part_shape[0], begin = 0, end = entry->shape[0];
    int64_t rows_per_index = rows_of(entry) / entry->shape[0];
    if (is_drawn_by_share(entry))
        weft_share_range(job->share, entry->sharing, entry->shape[0], &begin, &end);
    for (size_t i = 0; i < entry->part_count; i++) {
        int64_t first_row = weft_max(begin * rows_per_index - (int64_t)i * rows, 0);
        int64_t end_row = weft_min(end * rows_per_index - (int64_t)i * rows, rows);
        if (first_row >= end_row)
            continue;
        const weft_part_origin *origin = &entry->origins[i];
        uint64_t seed = XXH64(origin->name, strlen(origin->name), job->seed);
        if (origin->stack)
            seed = XXH64(&origin->place, sizeof origin->place, seed);
        if (entry->random)
            weft_random_matrix_draw(entry->random, (int64_t)i * rows, rows,
                                    1 / sqrt((double)entry->part_shape[1]), seed);
        else
            draw_plain(entry, &entry->parts[i].codes, first_row, end_row, seed);
    }
    return WEFT_OK;
}

static int64_t bytes_to_draw(const weft_catalog_entry *entry) {
    int64_t columns = entry->role == WEFT_ROLE_MATRIX ? entry->part_shape[1] : 1;
    return entry->role == WEFT_ROLE_COMPUTED
               ? 0
               : weft_round_up(weft_stored_bytes(entry->storage, rows_of(entry), columns),
                               ALIGNMENT);
}

/* The parts lie as kernels want them, so the CPU uses them in place. */
static void place(weft_catalog_entry *entry, char *memory) {
    if (entry->random) {
        weft_random_matrix_place(
            entry->random,
            weft_quantised_layout_of(entry->storage, rows_of(entry), entry->part_shape[1]), memory);
        return;
    }
    for (size_t i = 0; entry->role != WEFT_ROLE_COMPUTED && i < entry->part_count; i++)
        entry->parts[i].codes.data = memory + i * weft_tensor_bytes(&entry->parts[i].codes);
}

/* Before the mapping, which tells a later call that all is in place. */
static weft_status allot_matrices(weft_catalog *catalog) {
    for (size_t i = 0; i < catalog->entries.count; i++) {
        weft_catalog_entry *entry = catalog->entries.items[i];
        if (weft_is_quantised(entry->storage) && !entry->random &&
            !(entry->random = weft_arena_alloc(&catalog->arena, sizeof *entry->random)))
            return weft_out_of_memory();
    }
    return WEFT_OK;
}

weft_drawn_bytes weft_catalog_drawn_bytes(const weft_catalog *catalog) {
    weft_drawn_bytes bytes = {0};
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const weft_catalog_entry *entry = catalog->entries.items[i];
        *(is_drawn_by_share(entry) ? &bytes.shared : &bytes.common) += (double)bytes_to_draw(entry);
    }
    return bytes;
}

static weft_status too_large(double bytes) {
    return WEFT_FAIL(WEFT_E_MEMORY,
                     "random weights need %.1f GB, which is more memory than this machine offers",
                     bytes / 1e9);
}

weft_status weft_catalog_place_random(weft_catalog *catalog) {
    if (catalog->drawn)
        return WEFT_OK;
    WEFT_RETURN_IF(allot_matrices(catalog));
    weft_drawn_bytes parts = weft_catalog_drawn_bytes(catalog);
    double bytes = parts.shared + parts.common;
    char *next = bytes < 0x1p62 ? mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                                : MAP_FAILED;
    if (next == MAP_FAILED)
        return too_large(bytes);
    catalog->drawn = next;
    catalog->drawn_bytes = (size_t)bytes;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        place(catalog->entries.items[i], next);
        next += bytes_to_draw(catalog->entries.items[i]);
    }
    return WEFT_OK;
}

weft_status weft_catalog_draw_share(weft_catalog *catalog, uint64_t seed,
                                    weft_process_share share) {
    if (catalog->drawn_shares == 1 || catalog->drawn_shares == share.count)
        return WEFT_OK;
    weft_drawn_bytes parts = weft_catalog_drawn_bytes(catalog);
    double bytes = parts.shared / share.count + parts.common;
    /* A mapping promises more than there is, and the process would then be killed. */
    if (bytes > (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE))
        return too_large(bytes);
    WEFT_RETURN_IF(weft_catalog_place_random(catalog));
    catalog->drawn_shares = share.count;
    drawing job = {catalog, seed, share};
    return weft_parallel_for(catalog->entries.count, weft_core_count(), draw_entry, &job);
}

weft_status weft_catalog_draw(weft_catalog *catalog, uint64_t seed) {
    return weft_catalog_draw_share(catalog, seed, (weft_process_share){0, 1});
}
