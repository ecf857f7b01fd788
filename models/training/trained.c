#include "models/training/trained.h"

#include "base/quantised.h"

#include <fnmatch.h>

typedef struct chooser {
    const weft_model *model;
    const weft_training *settings;
    weft_trained *out;
    bool *matched; /* For each pattern. */
} chooser;

static bool is_named_frozen(chooser *c, const char *name) {
    bool found = false;
    for (size_t i = 0; i < c->settings->frozen_count; i++)
        if (fnmatch(c->settings->frozen[i], name, FNM_EXTMATCH) == 0)
            found = c->matched[i] = true;
    return found;
}

static bool is_quantised(const weft_catalog_entry *entry) {
    bool found = weft_is_quantised(entry->storage);
    for (size_t part = 0; part < entry->part_count; part++)
        found |= weft_has_scales(&entry->parts[part]);
    return found;
}

static weft_status decide(chooser *c, const weft_catalog_entry *entry, bool *trains) {
    const char *frozen = NULL, *free_name = NULL;
    for (size_t part = 0; part < entry->part_count; part++)
        *(is_named_frozen(c, entry->origins[part].name) ? &frozen : &free_name) =
            entry->origins[part].name;
    weft_training_state *counts = &c->out->counts;
    int64_t elements = weft_entry_elements(entry);
    bool is_idle = entry->of_indexer && c->settings->indexer_weight == 0;
    bool could_train = entry->has_gradient && !is_quantised(entry) && !is_idle;
    WEFT_EXPECT(
        !could_train || !frozen || !free_name, WEFT_E_UNSUPPORTED,
        "\"%s\" is frozen and \"%s\" is not, but they are one matrix: freeze both or neither",
        frozen, free_name);
    *trains = could_train && !frozen;
    *(*trains ? &counts->trained_parameters : &counts->frozen_parameters) += elements;
    counts->quantised_parameters += is_quantised(entry) ? elements : 0;
    counts->idle_indexer_parameters += is_idle && !frozen && !is_quantised(entry) ? elements : 0;
    return WEFT_OK;
}

static weft_status add_trained(chooser *c, const weft_catalog_entry *entry) {
    weft_trained *out = c->out;
    bool is_master =
        entry->dtype == WEFT_F32 && (entry->sharing || weft_context_ranks(c->model->context) == 1);
    weft_trained_entry *added = &out->entries[out->entry_count++];
    *added =
        (weft_trained_entry){entry, weft_arena_format(&out->arena, "optimizer.%s", entry->name)};
    if (!is_master)
        added->working = weft_arena_format(&out->arena, "working.%s", entry->name);
    return added->optimizer && (is_master || added->working) ? WEFT_OK : weft_out_of_memory();
}

static weft_status add_tensor(weft_trained *out, const weft_catalog_entry *entry, size_t part) {
    const weft_part_origin *origin = &entry->origins[part];
    weft_stored_tensor tensor = {origin->name, entry, .first_part = part, .part_count = 1};
    if (out->trains[entry->index])
        tensor.trained = &out->entries[out->entry_count - 1];
    if (origin->stack) {
        tensor.part_count = (size_t)origin->stack;
        tensor.part_step = entry->part_count / tensor.part_count;
        tensor.shape[tensor.rank++] = origin->stack;
    }
    tensor.shape[tensor.rank++] = entry->part_shape[entry->transposed];
    if (entry->role == WEFT_ROLE_MATRIX)
        tensor.shape[tensor.rank++] = entry->part_shape[!entry->transposed];
    const weft_stored_tensor *twin = weft_trained_find(out, tensor.name);
    WEFT_EXPECT(!twin || (!twin->trained && !tensor.trained), WEFT_E_UNSUPPORTED,
                "tensor \"%s\" is joined to others in two ways, so it must be frozen", tensor.name);
    if (twin)
        return WEFT_OK;
    WEFT_RETURN_IF(WEFT_PUSH(&out->tensors, tensor));
    return weft_table_put_name(&out->by_name, tensor.name, (int64_t)out->tensors.count - 1);
}

static weft_status add_entry(chooser *c, const weft_catalog_entry *entry) {
    if (entry->role == WEFT_ROLE_COMPUTED)
        return WEFT_OK;
    WEFT_RETURN_IF(decide(c, entry, &c->out->trains[entry->index]));
    if (c->out->trains[entry->index])
        WEFT_RETURN_IF(add_trained(c, entry));
    for (size_t part = 0; part < entry->part_count; part++)
        if (!entry->origins[part].stack || entry->origins[part].place == 0)
            WEFT_RETURN_IF(add_tensor(c->out, entry, part));
    return WEFT_OK;
}

weft_status weft_trained_choose(const weft_model *model, const weft_training *settings,
                                weft_trained *out) {
    weft_status status = WEFT_OK;
    const weft_catalog *catalog = &model->catalog;
    chooser c = {model, settings, out};
    WEFT_ALLOC(c.matched, settings->frozen_count);
    WEFT_ALLOC(out->trains, catalog->entries.count);
    WEFT_ALLOC(out->entries, catalog->entries.count);
    for (size_t i = 0; i < catalog->entries.count; i++)
        WEFT_TRY(add_entry(&c, catalog->entries.items[i]));
    for (size_t i = 0; i < settings->frozen_count; i++)
        WEFT_REQUIRE(
            c.matched[i], WEFT_E_NOT_FOUND,
            "the pattern \"%s\" freezes nothing: it must match a whole name, such as \"%s\"",
            settings->frozen[i], model->description.token_table);
    WEFT_REQUIRE(out->entry_count > 0, WEFT_E_INVALID,
                 "every tensor is frozen, so nothing would train");
done:
    free(c.matched);
    return status;
}

void weft_trained_release(weft_trained *trained) {
    free(trained->trains);
    free(trained->entries);
    free(trained->tensors.items);
    weft_table_release(&trained->by_name);
    weft_arena_release(&trained->arena);
}

const weft_stored_tensor *weft_trained_find(const weft_trained *trained, const char *name) {
    int64_t index = weft_table_get_name(&trained->by_name, name);
    return index < 0 ? NULL : &trained->tensors.items[index];
}
