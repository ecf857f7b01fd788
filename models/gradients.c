#include "models/gradients.h"

#include "models/feed.h"
#include "models/host_tensor.h"

/* In tiles, so that both sides stay in the cache. */
static void add_transposed(float *to, const float *from, int64_t rows, int64_t columns) {
    enum { TILE = 32 };
    for (int64_t top = 0; top < rows; top += TILE)
        for (int64_t column = 0; column < columns; column++)
            for (int64_t row = top; row < weft_min(top + TILE, rows); row++)
                to[column * rows + row] += from[row * columns + column];
}

static const weft_tensor *find_tensor(const weft_outputs *outputs, const char *name) {
    for (size_t i = 0; i < outputs->tensors.count; i++)
        if (strcmp(outputs->tensors.items[i].name, name) == 0)
            return &outputs->tensors.items[i];
    return NULL;
}

static weft_status add_part(const weft_catalog_entry *entry, size_t part, const float *joined,
                            weft_outputs *outputs) {
    bool transposed = entry->parts[part].strides != NULL;
    int64_t rows = entry->part_shape[0], columns = entry->rank == 2 ? entry->part_shape[1] : 1;
    const char *name = weft_arena_format(&outputs->arena, WEFT_GRAD "%s", entry->part_names[part]);
    if (!name)
        return weft_out_of_memory();
    int64_t shape[] = {transposed ? columns : rows, transposed ? rows : columns};
    if (!find_tensor(outputs, name))
        WEFT_RETURN_IF(weft_outputs_add(
            outputs, weft_host_tensor_of(name, WEFT_F32, NULL, shape, entry->rank)));
    float *to = find_tensor(outputs, name)->tensor.data;
    const float *from = joined + (int64_t)part * rows * columns;
    if (transposed)
        add_transposed(to, from, rows, columns);
    for (int64_t i = 0; !transposed && i < rows * columns; i++)
        to[i] += from[i];
    return WEFT_OK;
}

/* Null unless the output is the gradient of a parameter that differs from its stored tensor. */
static const weft_catalog_entry *rearranged_entry(const weft_catalog *catalog, const char *output) {
    if (strncmp(output, WEFT_GRAD, strlen(WEFT_GRAD)) != 0)
        return NULL;
    int64_t index = weft_table_get_name(&catalog->by_name, output + strlen(WEFT_GRAD));
    const weft_catalog_entry *entry = catalog->entries.items[index];
    return entry->part_count > 1 || entry->parts[0].strides ? entry : NULL;
}

weft_status weft_gradients_to_stored(const weft_catalog *catalog, weft_outputs *outputs) {
    weft_status status = WEFT_OK;
    weft_tensor *rearranged = NULL;
    size_t count = 0, kept = 0;
    WEFT_ALLOC(rearranged, outputs->tensors.count);
    for (size_t i = 0; i < outputs->tensors.count; i++) {
        weft_tensor output = outputs->tensors.items[i];
        if (rearranged_entry(catalog, output.name))
            rearranged[count++] = output;
        else
            outputs->tensors.items[kept++] = output;
    }
    outputs->tensors.count = kept;
    for (size_t i = 0; i < count; i++) {
        const weft_catalog_entry *entry = rearranged_entry(catalog, rearranged[i].name);
        for (size_t part = 0; part < entry->part_count && !status; part++)
            status = add_part(entry, part, rearranged[i].tensor.data, outputs);
        free(rearranged[i].tensor.data);
    }
done:
    free(rearranged);
    return status;
}
