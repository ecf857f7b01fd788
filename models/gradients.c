#include "models/gradients.h"

#include "models/feed.h"
#include "models/host_tensor.h"

typedef struct unpacking {
    weft_outputs *outputs;
    weft_table by_name; /* Indices of the outputs. */
} unpacking;

static weft_status add_part(unpacking *u, const weft_catalog_entry *entry, size_t part,
                            const float *joined) {
    const weft_part_origin *origin = &entry->origins[part];
    bool is_matrix = entry->role == WEFT_ROLE_MATRIX, stacked = origin->stack > 0;
    int64_t rows = entry->part_shape[0], columns = is_matrix ? entry->part_shape[1] : 1;
    const char *name = weft_arena_format(&u->outputs->arena, WEFT_GRAD "%s", origin->name);
    if (!name)
        return weft_out_of_memory();
    int64_t shape[] = {origin->stack, entry->transposed ? columns : rows,
                       entry->transposed ? rows : columns};
    if (weft_table_get_name(&u->by_name, name) < 0) {
        WEFT_RETURN_IF(
            weft_outputs_add(u->outputs, weft_host_tensor_of(name, WEFT_F32, NULL, shape + !stacked,
                                                             1 + is_matrix + stacked)));
        WEFT_RETURN_IF(
            weft_table_put_name(&u->by_name, name, (int64_t)u->outputs->tensors.count - 1));
    }
    const weft_tensor *whole = &u->outputs->tensors.items[weft_table_get_name(&u->by_name, name)];
    float *to = (float *)whole->tensor.data + origin->place * rows * columns;
    const float *from = joined + (int64_t)part * rows * columns;
    float *turned = entry->transposed ? malloc((size_t)(rows * columns) * sizeof *turned) : NULL;
    if (entry->transposed && !turned)
        return weft_out_of_memory();
    if (turned)
        weft_transpose(turned, from, rows, columns);
    for (int64_t i = 0; i < rows * columns; i++)
        to[i] += (turned ? turned : from)[i];
    free(turned);
    return WEFT_OK;
}

/* Null unless the output is the gradient of a parameter that differs from its stored tensor. */
static const weft_catalog_entry *rearranged_entry(const weft_catalog *catalog, const char *output) {
    if (strncmp(output, WEFT_GRAD, strlen(WEFT_GRAD)) != 0)
        return NULL;
    int64_t index = weft_table_get_name(&catalog->by_name, output + strlen(WEFT_GRAD));
    const weft_catalog_entry *entry = catalog->entries.items[index];
    return entry->transposed || strcmp(entry->name, entry->origins[0].name) != 0 ? entry : NULL;
}

weft_status weft_gradients_to_stored(const weft_catalog *catalog, weft_outputs *outputs) {
    weft_status status = WEFT_OK;
    weft_tensor *rearranged = NULL;
    size_t count = 0, kept = 0;
    unpacking u = {.outputs = outputs};
    WEFT_ALLOC(rearranged, outputs->tensors.count);
    for (size_t i = 0; i < outputs->tensors.count; i++) {
        weft_tensor output = outputs->tensors.items[i];
        if (rearranged_entry(catalog, output.name))
            rearranged[count++] = output;
        else
            outputs->tensors.items[kept++] = output;
    }
    outputs->tensors.count = kept;
    for (size_t i = 0; i < kept && !status; i++)
        status = weft_table_put_name(&u.by_name, outputs->tensors.items[i].name, (int64_t)i);
    for (size_t i = 0; i < count; i++) {
        const weft_catalog_entry *entry = rearranged_entry(catalog, rearranged[i].name);
        for (size_t part = 0; part < entry->part_count && !status; part++)
            if (!weft_has_scales(&entry->parts[part]))
                status = add_part(&u, entry, part, rearranged[i].tensor.data);
        free(rearranged[i].tensor.data);
    }
done:
    weft_table_release(&u.by_name);
    free(rearranged);
    return status;
}
