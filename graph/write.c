/* Writes a weft-graph/1 file. */
#include "base/file.h"
#include "base/json.h"
#include "base/table.h"
#include "graph/file.h"

typedef struct writer {
    const weft_graph *graph;
    weft_table taken; /* The names that the graph itself uses. */
    bool failed;      /* Jansson ran out of memory, or refused a name that is not UTF-8. */
} writer;

static void set(writer *w, json_t *object, const char *key, json_t *value) {
    w->failed |= json_object_set_new(object, key, value) != 0;
}

static void append(writer *w, json_t *array, json_t *value) {
    w->failed |= json_array_append_new(array, value) != 0;
}

static json_t *value_name(const writer *w, weft_value value) {
    if (weft_info(w->graph, value)->name)
        return json_string(weft_info(w->graph, value)->name);
    char name[32];
    snprintf(name, sizeof name, "%%%d", value);
    for (int attempt = 1; weft_table_get_name(&w->taken, name) >= 0; attempt++)
        snprintf(name, sizeof name, "%%%d.%d", value, attempt);
    return json_string(name);
}

static json_t *list_json(writer *w, const int64_t *list, int64_t count, bool symbolic) {
    json_t *json = json_array();
    for (int64_t i = 0; i < count; i++)
        append(w, json,
               symbolic && list[i] < -1
                   ? json_string(w->graph->symbols.items[weft_dim_symbol(list[i])].name)
                   : json_integer(list[i]));
    return json;
}

static json_t *source_json(writer *w, const weft_value_info *info) {
    json_t *json = json_object();
    set(w, json, "name", json_string(info->name));
    set(w, json, "dtype", json_string(weft_dtype_name(info->type.dtype)));
    set(w, json, "shape", list_json(w, info->type.dims, info->type.rank, true));
    if (info->wants_grad)
        set(w, json, "grad", json_true());
    if (info->origin != WEFT_FROM_INPUT)
        set(w, json, "kind", json_string(weft_origin_name(info->origin)));
    if (info->origin == WEFT_FROM_PARAMETER && info->storage != info->type.dtype)
        set(w, json, "storage", json_string(weft_dtype_name(info->storage)));
    if (info->sharing)
        set(w, json, "share", json_string(weft_sharing_names[info->sharing]));
    if (info->origin == WEFT_FROM_STATE && info->split_axis >= 0)
        set(w, json, "split_axis", json_integer(info->split_axis));
    return json;
}

static json_t *attr_json(writer *w, const weft_node *node, int index) {
    weft_arg arg = weft_node_attr(node, index);
    switch (arg.kind) {
    case WEFT_ARG_BOOL:
        return json_boolean(arg.integer);
    case WEFT_ARG_FLOAT:
        return json_real(arg.real);
    case WEFT_ARG_TEXT:
        return json_string(arg.text);
    case WEFT_ARG_INTS:
        return list_json(w, arg.list, arg.integer, node->op->attrs[index].kind == WEFT_ATTR_SHAPE);
    default:
        return json_integer(arg.integer);
    }
}

static json_t *ports_json(writer *w, const weft_port_info *ports, const weft_value *values,
                          int count) {
    json_t *json = json_object();
    for (int port = 0; port < count; port++)
        if (values[port])
            set(w, json, ports[port].name, value_name(w, values[port]));
    return json;
}

static json_t *node_json(writer *w, const weft_node *node) {
    json_t *json = json_object(), *attrs = json_object();
    set(w, json, "op", json_string(node->op->name));
    if (node->label)
        set(w, json, "label", json_string(node->label));
    set(w, json, "inputs", ports_json(w, node->op->inputs, node->in, WEFT_MAX_INPUTS));
    for (int index = 0; index < WEFT_MAX_ATTRS; index++)
        if (node->attrs[index].given)
            set(w, attrs, node->op->attrs[index].name, attr_json(w, node, index));
    set(w, json, "attrs", attrs);
    set(w, json, "outputs", ports_json(w, node->op->outputs, node->out, WEFT_MAX_OUTPUTS));
    return json;
}

/* A builder may declare a dim that no shape uses, which the reader would take for a misspelling. */
static bool is_used(const weft_graph *graph, size_t symbol) {
    for (size_t i = 0; i < graph->sources.count; i++) {
        const weft_type *type = weft_type_of(graph, graph->sources.items[i]);
        for (int axis = 0; axis < type->rank; axis++)
            if (type->dims[axis] == weft_symbol_dim(symbol))
                return true;
    }
    return false;
}

static json_t *graph_json(writer *w) {
    const weft_graph *graph = w->graph;
    json_t *json = json_object(), *inputs = json_array(), *sequence_dims = json_array();
    json_t *nodes = json_array(), *outputs = json_array();
    for (size_t i = 0; i < graph->sources.count; i++)
        append(w, inputs, source_json(w, weft_info(graph, graph->sources.items[i])));
    for (size_t i = 0; i < graph->symbols.count; i++)
        if (graph->symbols.items[i].sequence && is_used(graph, i))
            append(w, sequence_dims, json_string(graph->symbols.items[i].name));
    for (size_t i = 0; i < graph->nodes.count; i++)
        append(w, nodes, node_json(w, &graph->nodes.items[i]));
    for (size_t i = 0; i < graph->outputs.count; i++)
        append(w, outputs, json_string(graph->outputs.items[i].name));
    set(w, json, "format", json_string(WEFT_GRAPH_FORMAT));
    set(w, json, "inputs", inputs);
    set(w, json, "sequence_dims", sequence_dims);
    set(w, json, "nodes", nodes);
    set(w, json, "outputs", outputs);
    return json;
}

weft_status weft_graph_save(const weft_graph *graph, const char *path) {
    WEFT_NEED(graph && path);
    weft_status status = WEFT_OK;
    writer w = {.graph = graph};
    json_t *json = NULL;
    char *text = NULL;
    WEFT_REQUIRE(!graph->bound, WEFT_E_INVALID, "a graph in a pass can be dumped but not written");
    WEFT_TRY(weft_graph_verify(graph));
    for (size_t value = 0; value < graph->values.count; value++)
        if (graph->values.items[value].name)
            WEFT_TRY(weft_table_put_name(&w.taken, graph->values.items[value].name, 0));
    json = graph_json(&w);
    WEFT_REQUIRE(!w.failed, WEFT_E_INVALID, "%s: a name is not UTF-8, or memory ran out", path);
    WEFT_TRY(weft_json_format(json, JSON_INDENT(1), &text));
    size_t size = strlen(text);
    text[size] = '\n';
    WEFT_TRY(weft_file_write(path, text, size + 1));
done:
    free(text);
    json_decref(json);
    weft_table_release(&w.taken);
    return status;
}
