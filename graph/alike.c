#include "graph/alike.h"

#include "base/table.h"
#include "base/text.h"

#define APPEND(key, value) weft_text_append(key, (const char *)&(value), sizeof(value))

/* Members one by one, since padding may differ. The key need not hold all of a placement. */
static void describe_value(const weft_value_info *info, weft_text *key) {
    const weft_type *type = &info->type;
    int facts[] = {(int)type->dtype,
                   type->rank,
                   (int)type->placement.spread,
                   (int)type->placement.layout,
                   type->placement.axis,
                   type->placement.region.lanes,
                   type->placement.region.shift,
                   info->origin == WEFT_FROM_PARAMETER ? (int)info->storage : -1};
    APPEND(key, facts);
    weft_text_append(key, (const char *)type->dims, (size_t)type->rank * sizeof *type->dims);
}

void weft_describe_attr(const weft_attr *attr, weft_text *key) {
    APPEND(key, attr->integer);
    APPEND(key, attr->real);
    if (attr->list)
        weft_text_append(key, (const char *)attr->list, (size_t)attr->integer * sizeof *attr->list);
    if (attr->expr)
        APPEND(key, *attr->expr);
}

static void describe_node(const weft_graph *graph, const weft_node *node, weft_text *key) {
    weft_text_append(key, node->op->name, strlen(node->op->name) + 1);
    APPEND(key, node->broken);
    for (int i = 0; i < WEFT_MAX_ATTRS && node->op->attrs[i].name; i++) {
        APPEND(key, node->attrs[i].given);
        weft_describe_attr(&node->attrs[i], key);
    }
    for (int port = 0; port < WEFT_MAX_INPUTS && node->op->inputs[port].name; port++)
        describe_value(weft_info(graph, node->in[port]), key);
    for (int port = 0; port < WEFT_MAX_OUTPUTS && node->op->outputs[port].name; port++)
        describe_value(weft_info(graph, node->out[port]), key);
}

static bool lie_alike(const weft_graph *graph, const weft_value *a, const weft_value *b,
                      int count) {
    for (int port = 0; port < count; port++)
        if (!weft_same_placement(weft_type_of(graph, a[port])->placement,
                                 weft_type_of(graph, b[port])->placement))
            return false;
    return true;
}

weft_status weft_graph_find_alike(const weft_graph *graph, size_t **out) {
    weft_status status = WEFT_OK;
    weft_table firsts = {0};
    weft_text key = {0};
    size_t *first_alike = NULL;
    WEFT_ALLOC(first_alike, graph->nodes.count);
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const weft_node *node = &graph->nodes.items[i];
        key.count = 0;
        describe_node(graph, node, &key);
        WEFT_REQUIRE(!key.failed, WEFT_E_MEMORY, "out of memory");
        int64_t known = weft_table_get(&firsts, key.items, key.count);
        const weft_node *first = known < 0 ? NULL : &graph->nodes.items[known];
        bool alike = first && lie_alike(graph, first->in, node->in, WEFT_MAX_INPUTS) &&
                     lie_alike(graph, first->out, node->out, WEFT_MAX_OUTPUTS);
        first_alike[i] = alike ? (size_t)known : i;
        if (!first)
            WEFT_TRY(weft_table_put(&firsts, key.items, key.count, (int64_t)i));
    }
    *out = first_alike;
    first_alike = NULL;
done:
    free(first_alike);
    weft_text_release(&key);
    weft_table_release(&firsts);
    return status;
}
