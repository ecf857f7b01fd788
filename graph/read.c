/* Reads a weft-graph/1 file, through the builder. */
#include "base/json.h"
#include "base/table.h"
#include "graph/builder.h"
#include "graph/file.h"

#include <math.h>

typedef struct reader {
    weft_graph *graph;
    weft_table values; /* By name. */
    weft_arena lists;
} reader;

static weft_status builder_error(const reader *r) {
    return weft_status_copy(r->graph->error);
}

/* Exporters write the largest 64-bit integer for "no limit", and JSON blurs it. */
static bool as_integer(const json_t *json, int64_t *out) {
    double number = json_number_value(json);
    if (fabs(number) <= 0x1p53)
        return weft_json_as_int(json, out);
    *out = number > 0 ? INT64_MAX : -INT64_MAX;
    return true;
}

/* Reads integers and, if `symbolic`, names of dims. */
static weft_status read_list(reader *r, const json_t *json, bool symbolic, int64_t **out) {
    int64_t *list = weft_arena_alloc(&r->lists, json_array_size(json) * sizeof *list);
    if (!list)
        return weft_out_of_memory();
    for (size_t i = 0; i < json_array_size(json); i++) {
        const json_t *entry = json_array_get(json, i);
        if (symbolic && json_is_string(entry)) {
            list[i] = weft_graph_dim(r->graph, json_string_value(entry), false);
            continue;
        }
        WEFT_EXPECT(as_integer(entry, &list[i]), WEFT_E_INVALID, "entry %zu must be an integer%s",
                    i, symbolic ? " or the name of a dim" : "");
        WEFT_EXPECT(!symbolic || list[i] >= -1, WEFT_E_SHAPE, "entry %zu is negative", i);
    }
    *out = list;
    return builder_error(r);
}

static weft_status read_dtype(const json_t *json, const char *key, weft_need need,
                              weft_dtype *out) {
    const char *name = NULL;
    WEFT_RETURN_IF(weft_json_string(json, key, need, &name));
    if (name)
        *out = weft_dtype_from_name(name);
    WEFT_EXPECT(*out, WEFT_E_INVALID, "\"%s\": unknown dtype \"%s\"", key, name ? name : "");
    return WEFT_OK;
}

static weft_status read_origin(const json_t *json, weft_value_info *info) {
    const char *kind = weft_origin_name(WEFT_FROM_INPUT);
    WEFT_RETURN_IF(weft_json_string(json, "kind", WEFT_OPTIONAL, &kind));
    for (weft_origin origin = WEFT_FROM_INPUT; origin <= WEFT_FROM_STATE; origin++)
        if (strcmp(kind, weft_origin_name(origin)) == 0)
            info->origin = origin;
    WEFT_EXPECT(info->origin, WEFT_E_INVALID,
                "\"kind\" must be \"input\", \"parameter\" or \"state\"");
    WEFT_EXPECT(info->origin == WEFT_FROM_PARAMETER || !json_object_get(json, "storage"),
                WEFT_E_INVALID, "only a parameter has a \"storage\"");
    WEFT_EXPECT(info->origin == WEFT_FROM_STATE || !json_object_get(json, "split_axis"),
                WEFT_E_INVALID, "only a state has a \"split_axis\"");
    int64_t axis = -1;
    WEFT_RETURN_IF(weft_json_int(json, "split_axis", WEFT_OPTIONAL, &axis));
    info->split_axis = (int)weft_max(weft_min(axis, WEFT_MAX_RANK), -2);
    if (info->origin != WEFT_FROM_PARAMETER)
        return WEFT_OK;
    info->storage = info->type.dtype;
    return read_dtype(json, "storage", WEFT_OPTIONAL, &info->storage);
}

static weft_status define(reader *r, const char *name, weft_value value) {
    WEFT_RETURN_IF(builder_error(r));
    WEFT_EXPECT(weft_table_get_name(&r->values, name) < 0, WEFT_E_INVALID,
                "value \"%s\" is defined twice", name);
    return weft_table_put_name(&r->values, name, value);
}

static weft_status read_sharing(reader *r, const json_t *json, weft_value value) {
    const char *name = NULL;
    WEFT_RETURN_IF(weft_json_string(json, "share", WEFT_OPTIONAL, &name));
    if (!name || !value)
        return WEFT_OK;
    weft_sharing sharing = WEFT_SHARE_NOTHING;
    while (weft_sharing_names[sharing] && strcmp(name, weft_sharing_names[sharing]) != 0)
        sharing++;
    WEFT_EXPECT(weft_sharing_names[sharing], WEFT_E_INVALID,
                "\"share\" must be \"experts\", \"vocabulary\", \"at_rest\" or \"nothing\"");
    weft_graph_share(r->graph, value, sharing);
    return builder_error(r);
}

static weft_status read_input(reader *r, const json_t *json) {
    static const char *const fields[] = {"name",    "dtype",      "shape", "grad", "kind",
                                         "storage", "split_axis", "share", NULL};
    weft_value_info info = {.name = ""};
    json_t *shape = NULL;
    int64_t *dims = NULL;
    WEFT_RETURN_IF(weft_json_only(json, fields));
    WEFT_RETURN_IF(weft_json_string(json, "name", WEFT_REQUIRED, &info.name));
    WEFT_RETURN_IF(read_dtype(json, "dtype", WEFT_REQUIRED, &info.type.dtype));
    WEFT_RETURN_IF(weft_json_bool(json, "grad", WEFT_OPTIONAL, &info.wants_grad));
    WEFT_RETURN_IF(read_origin(json, &info));
    WEFT_RETURN_IF(weft_json_array(json, "shape", WEFT_REQUIRED, &shape));
    WEFT_RETURN_IF(weft_status_wrap(read_list(r, shape, true, &dims), "\"shape\""));
    info.type.rank = (int)json_array_size(shape);
    weft_value value = weft_graph_add_source(r->graph, info, dims);
    WEFT_RETURN_IF(define(r, info.name, value));
    return read_sharing(r, json, value);
}

static weft_status look_up(const reader *r, const json_t *name, int64_t *out) {
    WEFT_EXPECT(json_is_string(name), WEFT_E_INVALID, "must be the name of a value");
    *out = weft_table_get_name(&r->values, json_string_value(name));
    WEFT_EXPECT(*out >= 0, WEFT_E_INVALID, "no value \"%s\" is defined before this",
                json_string_value(name));
    return WEFT_OK;
}

static weft_status read_attr(reader *r, const weft_op *op, const json_t *json, weft_arg *arg) {
    int index = weft_op_attr(op, arg->name); /* The builder reports an unknown one. */
    weft_attr_kind kind = index < 0 ? WEFT_ATTR_INT : op->attrs[index].kind;
    if (json_is_array(json) && (kind == WEFT_ATTR_INTS || kind == WEFT_ATTR_SHAPE)) {
        int64_t *list = NULL;
        WEFT_RETURN_IF(read_list(r, json, kind == WEFT_ATTR_SHAPE, &list));
        *arg = (weft_arg){arg->name, WEFT_ARG_INTS, (int64_t)json_array_size(json), .list = list};
    } else if (json_is_boolean(json)) {
        *arg = (weft_arg)WEFT_FLAG(arg->name, json_is_true(json));
    } else if (json_is_number(json)) {
        arg->real = json_number_value(json);
        arg->kind = kind != WEFT_ATTR_FLOAT && as_integer(json, &arg->integer) ? WEFT_ARG_INT
                                                                               : WEFT_ARG_FLOAT;
    } else {
        *arg = (weft_arg)WEFT_TEXT(arg->name, json_string_value(json));
    }
    return WEFT_OK;
}

static weft_status read_results(reader *r, json_t *outputs, weft_value first) {
    const char *port;
    json_t *name;
    json_object_foreach(outputs, port, name) {
        WEFT_EXPECT(json_is_string(name), WEFT_E_INVALID, "output \"%s\" must be a name", port);
        weft_value value = weft_graph_result(r->graph, first, port);
        weft_graph_name(r->graph, value, json_string_value(name));
        WEFT_RETURN_IF(define(r, json_string_value(name), value));
    }
    return builder_error(r);
}

static weft_status read_node(reader *r, const json_t *json) {
    static const char *const fields[] = {"op", "inputs", "attrs", "outputs", "label", NULL};
    const char *op_name = "", *label = NULL, *key;
    json_t *inputs = NULL, *attrs = NULL, *outputs = NULL, *member;
    WEFT_RETURN_IF(weft_json_only(json, fields));
    WEFT_RETURN_IF(weft_json_string(json, "op", WEFT_REQUIRED, &op_name));
    WEFT_RETURN_IF(weft_json_string(json, "label", WEFT_OPTIONAL, &label));
    WEFT_RETURN_IF(weft_json_object(json, "inputs", WEFT_OPTIONAL, &inputs));
    WEFT_RETURN_IF(weft_json_object(json, "attrs", WEFT_OPTIONAL, &attrs));
    WEFT_RETURN_IF(weft_json_object(json, "outputs", WEFT_REQUIRED, &outputs));
    const weft_op *op = weft_op_find(op_name);
    WEFT_EXPECT(op, WEFT_E_INVALID, "unknown operator \"%s\"", op_name);

    size_t count = 0;
    weft_arg *args = weft_arena_alloc(
        &r->lists, (json_object_size(inputs) + json_object_size(attrs)) * sizeof *args);
    if (!args)
        return weft_out_of_memory();
    json_object_foreach(inputs, key, member) {
        args[count] = (weft_arg)WEFT_IN(key, WEFT_NO_VALUE);
        WEFT_RETURN_IF(
            weft_status_wrap(look_up(r, member, &args[count++].integer), "input \"%s\"", key));
    }
    json_object_foreach(attrs, key, member) {
        args[count].name = key;
        WEFT_RETURN_IF(
            weft_status_wrap(read_attr(r, op, member, &args[count++]), "attribute \"%s\"", key));
    }
    weft_graph_label(r->graph, label);
    return read_results(r, outputs, weft_graph_apply(r->graph, op_name, args, count));
}

static weft_status read_sequence_dim(reader *r, const json_t *name) {
    WEFT_EXPECT(json_is_string(name), WEFT_E_INVALID, "must be the name of a dim");
    size_t known = r->graph->symbols.count;
    weft_graph_dim(r->graph, json_string_value(name), true);
    WEFT_EXPECT(r->graph->symbols.count == known, WEFT_E_INVALID, "no shape has a dim \"%s\"",
                json_string_value(name));
    return builder_error(r);
}

static weft_status read_output(reader *r, const json_t *name) {
    int64_t value = 0;
    WEFT_RETURN_IF(look_up(r, name, &value));
    weft_graph_output(r->graph, json_string_value(name), (weft_value)value);
    return builder_error(r);
}

static weft_status read_each(reader *r, const json_t *root, const char *key, weft_need need,
                             weft_status (*read)(reader *r, const json_t *json)) {
    json_t *list = NULL;
    WEFT_RETURN_IF(weft_json_array(root, key, need, &list));
    for (size_t i = 0; i < json_array_size(list); i++)
        WEFT_RETURN_IF(weft_status_wrap(read(r, json_array_get(list, i)), "%s[%zu]", key, i));
    return WEFT_OK;
}

static weft_status read_graph(reader *r, const json_t *root) {
    static const char *const fields[] = {"format", "inputs",  "sequence_dims",
                                         "nodes",  "outputs", NULL};
    const char *format = "";
    WEFT_RETURN_IF(weft_json_string(root, "format", WEFT_REQUIRED, &format));
    WEFT_EXPECT(strcmp(format, WEFT_GRAPH_FORMAT) == 0, WEFT_E_UNSUPPORTED,
                "\"format\" is \"%s\", and this weft reads \"%s\"", format, WEFT_GRAPH_FORMAT);
    WEFT_RETURN_IF(weft_json_only(root, fields));
    WEFT_RETURN_IF(read_each(r, root, "inputs", WEFT_REQUIRED, read_input));
    WEFT_RETURN_IF(read_each(r, root, "nodes", WEFT_REQUIRED, read_node));
    WEFT_RETURN_IF(read_each(r, root, "sequence_dims", WEFT_OPTIONAL, read_sequence_dim));
    WEFT_RETURN_IF(read_each(r, root, "outputs", WEFT_REQUIRED, read_output));
    weft_graph_label(r->graph, NULL);
    return weft_graph_verify(r->graph);
}

weft_status weft_graph_load(const char *path, weft_graph **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(path);
    weft_status status = WEFT_OK;
    json_t *root = NULL;
    reader r = {0};
    WEFT_TRY(weft_json_read(path, &root));
    WEFT_TRY(weft_graph_create(&r.graph));
    WEFT_TRY_IN(read_graph(&r, root), "%s", path);
    *out = r.graph;
    r.graph = NULL;
done:
    weft_graph_destroy(r.graph);
    weft_table_release(&r.values);
    weft_arena_release(&r.lists);
    json_decref(root);
    return status;
}
