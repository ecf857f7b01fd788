#include "models/builder.h"

#include "runtime/state.h"

#include <inttypes.h>

/* Whether the builder is still without an error. */
static bool note(weft_model_builder *builder, weft_status status) {
    builder->status = weft_status_first(builder->status, status);
    return builder->status == WEFT_OK;
}

static const char *checked(weft_model_builder *builder, const char *text) {
    if (!text)
        note(builder, weft_out_of_memory());
    return text ? text : "";
}

static weft_value declare(weft_model_builder *builder, const weft_catalog_entry *entry,
                          weft_dtype dtype) {
    int64_t known = weft_table_get_name(&builder->parameters, entry->name);
    if (known >= 0)
        return (weft_value)known;
    const weft_training_form *training = builder->form.training;
    bool trains = training && entry->role != WEFT_ROLE_COMPUTED && training->trains[entry->index];
    weft_value value =
        weft_graph_parameter(builder->graph, entry->name, dtype, trains ? dtype : entry->storage,
                             entry->shape, entry->rank);
    if (entry->sharing)
        weft_graph_share(builder->graph, value, entry->sharing);
    if (trains && builder->form.has_gradients)
        weft_build_gradient_sum(builder, entry, value);
    note(builder, weft_table_put_name(&builder->parameters, entry->name, value));
    return value;
}

weft_value weft_build_stored_as(weft_model_builder *builder, const weft_stored_request *request,
                                weft_dtype dtype) {
    weft_stored_request named = *request;
    named.dtype = dtype;
    named.of_indexer = builder->in_indexer;
    named.of_vocabulary = builder->in_vocabulary;
    for (size_t i = 0; builder->layer >= 0 && i < WEFT_MAX_JOINED && named.names[i]; i++)
        named.names[i] = checked(builder, weft_numbered_name(&builder->arena, named.names[i],
                                                             WEFT_LAYER_MARK, builder->layer));
    const weft_catalog_entry *entry = NULL;
    if (!named.names[0] || builder->status ||
        !note(builder, weft_catalog_stored(builder->catalog, &named, &entry)))
        return WEFT_NO_VALUE;
    weft_value value = declare(builder, entry, dtype);
    if (builder->form.has_gradients && entry->has_gradient && !builder->form.training)
        weft_graph_want_gradient(builder->graph, value);
    return value;
}

weft_value weft_build_stored(weft_model_builder *builder, const weft_stored_request *request) {
    return weft_build_stored_as(builder, request, builder->form.dtype);
}

weft_value weft_build_computed(weft_model_builder *builder, const weft_computed_request *request,
                               weft_dtype dtype) {
    const weft_catalog_entry *entry = NULL;
    if (!note(builder, weft_catalog_computed(builder->catalog, request, &entry)))
        return WEFT_NO_VALUE;
    return declare(builder, entry, dtype);
}

static const char *layer_label(weft_model_builder *builder, const char *part) {
    return checked(
        builder, weft_arena_format(&builder->arena, "layers.%" PRId64 ".%s", builder->layer, part));
}

static weft_value page_table_of(weft_model_builder *builder, size_t pool) {
    int64_t known = weft_table_get(&builder->page_tables, &pool, sizeof pool);
    if (known >= 0)
        return (weft_value)known;
    const char *name =
        checked(builder, weft_arena_format(&builder->arena, WEFT_INPUT_PAGE_TABLE, pool));
    weft_value table =
        weft_graph_input(builder->graph, name, WEFT_I32,
                         (int64_t[]){builder->form.batch, builder->form.table_width}, 2);
    note(builder, weft_table_put(&builder->page_tables, &pool, sizeof pool, table));
    return table;
}

void weft_build_enter_window(weft_model_builder *builder, int64_t window) {
    weft_cache_layout *layout = &builder->catalog->cache;
    window = window < builder->description->context ? window : 0;
    builder->pool = 0;
    while (builder->pool < layout->windows.count && layout->windows.items[builder->pool] != window)
        builder->pool++;
    if (builder->pool == layout->windows.count)
        note(builder, WEFT_PUSH(&layout->windows, window));
    if (builder->form.purpose != WEFT_FOR_SCORING)
        builder->page_table = page_table_of(builder, builder->pool);
}

static void list_cache(weft_model_builder *builder, weft_cache_tensor tensor) {
    weft_catalog *catalog = builder->catalog;
    tensor.name = checked(builder, weft_arena_format(&catalog->arena, "%s", tensor.name));
    note(builder, WEFT_PUSH(&catalog->cache.tensors, tensor));
}

weft_value weft_build_cache(weft_model_builder *builder, const char *name, weft_value x,
                            int64_t heads, int64_t width) {
    const weft_graph_form *form = &builder->form;
    const char *label = layer_label(builder, name);
    if (!builder->catalog->cache.is_complete)
        list_cache(builder, (weft_cache_tensor){label, builder->pool, heads, width});
    if (form->purpose == WEFT_FOR_SCORING)
        return WEFT_NO_VALUE;
    int64_t shape[] = {form->pages[builder->pool], heads, form->page_size, width};
    weft_value cache = weft_graph_state(builder->graph, label, form->dtype, shape,
                                        WEFT_COUNT(shape), WEFT_SLOT_AXIS);
    return WEFT_APPLY(builder->graph, "cache_append", WEFT_IN("cache", cache), WEFT_IN("x", x),
                      WEFT_IN("page_table", builder->page_table),
                      WEFT_IN("positions", builder->cache_positions));
}

static weft_value token_input(weft_model_builder *builder, const char *name, weft_dtype dtype) {
    return weft_graph_input(builder->graph, name, dtype,
                            (int64_t[]){builder->form.batch, builder->tokens}, 2);
}

static void declare_inputs(weft_model_builder *builder) {
    const weft_graph_form *form = &builder->form;
    builder->tokens = form->purpose == WEFT_FOR_DECODE
                          ? 1
                          : weft_graph_dim(builder->graph, WEFT_DIM_TOKENS, true);
    builder->positions = token_input(builder, WEFT_INPUT_POSITIONS, WEFT_I32);
    if (form->has_key_mask)
        builder->key_mask = token_input(builder, WEFT_INPUT_KEY_MASK, WEFT_BOOL);
    if (form->training)
        weft_build_training_inputs(builder);
    if (form->purpose == WEFT_FOR_SCORING)
        return;
    builder->cache_positions = token_input(builder, WEFT_INPUT_CACHE_POSITIONS, WEFT_I32);
}

static weft_value look_up(weft_model_builder *builder, const char *name, int64_t rows,
                          weft_value ids) {
    weft_stored_request request = {
        .role = WEFT_ROLE_MATRIX, .names = {name}, .shape = {rows, builder->description->width}};
    weft_value table = weft_build_stored(builder, &request);
    return WEFT_APPLY(builder->graph, "embedding", WEFT_IN("ids", ids), WEFT_IN("table", table));
}

static weft_value embed(weft_model_builder *builder) {
    const weft_description *description = builder->description;
    weft_graph_label(builder->graph, "embedding");
    builder->in_vocabulary = true;
    weft_value x = look_up(builder, description->token_table, description->vocabulary,
                           token_input(builder, WEFT_INPUT_IDS, WEFT_I32));
    builder->in_vocabulary = false;
    x = weft_build_scaled(builder, x, description->embedding_scale, builder->form.dtype);
    if (!description->position_table)
        return x;
    weft_value place =
        look_up(builder, description->position_table, description->context, builder->positions);
    return WEFT_APPLY(builder->graph, "add", WEFT_IN("a", x), WEFT_IN("b", place));
}

static weft_value add_block(weft_model_builder *builder, const char *name, const weft_block *block,
                            weft_value x) {
    weft_graph_label(builder->graph, layer_label(builder, name));
    weft_value normed = weft_norm_part_build(builder, &block->norm, x, builder->description->width);
    weft_value change = block->kind->build(builder, block->settings, normed);
    change = weft_build_scaled(builder, change, builder->description->residual_scale,
                               builder->form.dtype);
    return WEFT_APPLY(builder->graph, "add", WEFT_IN("a", x), WEFT_IN("b", change));
}

static bool wants_only_last(const weft_graph_form *form) {
    return (form->purpose == WEFT_FOR_PREFILL || form->purpose == WEFT_FOR_EXTEND) &&
           !form->has_loss;
}

static weft_value add_layers(weft_model_builder *builder, weft_value x) {
    const weft_description *description = builder->description;
    for (builder->layer = 0; builder->layer < description->layer_count; builder->layer++) {
        const weft_layer_parts *parts = description->layers[builder->layer];
        x = add_block(builder, "attention", &parts->attention, x);
        /* Tokens do not meet after the last attention. */
        if (wants_only_last(&builder->form) && builder->layer == description->layer_count - 1) {
            x = WEFT_APPLY(builder->graph, "slice", WEFT_IN("x", x), WEFT_INT("axis", 1),
                           WEFT_INT("start", -1));
            builder->tokens = 1;
        }
        x = add_block(builder, "feed_forward", &parts->feed_forward, x);
    }
    builder->layer = -1;
    return x;
}

static void add_outputs(weft_model_builder *builder, weft_value x) {
    const weft_description *description = builder->description;
    weft_graph *graph = builder->graph;
    weft_graph_label(graph, "head");
    x = weft_norm_part_build(builder, &description->final_norm, x, description->width);
    builder->in_vocabulary = true;
    weft_value logits = weft_linear_part_build(builder, &description->head, 1, x,
                                               description->width, description->vocabulary);
    logits = weft_build_scaled(builder, logits, description->logit_scale, WEFT_F32);
    bool has_cache = builder->form.purpose != WEFT_FOR_SCORING;
    bool is_training = builder->form.training != NULL;
    if (!builder->form.has_loss || (!has_cache && !is_training))
        weft_graph_output(graph, "logits", logits);
    if (!builder->form.has_loss)
        return;
    weft_graph_label(graph, "loss");
    weft_value targets = token_input(builder, WEFT_INPUT_TARGETS, WEFT_I32);
    weft_graph_output(graph, "loss",
                      WEFT_APPLY(graph, "cross_entropy", WEFT_IN("logits", logits),
                                 WEFT_IN("targets", targets),
                                 WEFT_TEXT("reduction", has_cache     ? "none"
                                                        : is_training ? "sum"
                                                                      : "mean")));
    if (is_training)
        weft_build_side_losses(builder);
}

weft_status weft_build_model(const weft_description *description, weft_catalog *catalog,
                             const weft_graph_form *form, weft_graph **out) {
    weft_model_builder builder = {
        .description = description, .form = *form, .layer = -1, .catalog = catalog};
    WEFT_RETURN_IF(weft_graph_create(&builder.graph));
    declare_inputs(&builder);
    add_outputs(&builder, add_layers(&builder, embed(&builder)));
    if (note(&builder, weft_graph_check(builder.graph)))
        *out = builder.graph;
    else
        weft_graph_destroy(builder.graph);
    catalog->cache.is_complete = true;
    weft_table_release(&builder.parameters);
    weft_table_release(&builder.page_tables);
    weft_arena_release(&builder.arena);
    return builder.status;
}
