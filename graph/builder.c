/* The public calls for a graph's dims, sources, names and outputs. They check all that needs no
 * shapes. */
#include "graph/builder.h"

#include "base/limits.h"
#include "base/quantised.h"
#include "base/text.h"
#include "graph/gradient.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

weft_status weft_check_room(const weft_graph *graph, size_t count, size_t limit, const char *what) {
    WEFT_EXPECT(graph->bound || count < limit, WEFT_E_RANGE,
                "the graph has more than the limit of %zu %s", limit, what);
    return WEFT_OK;
}

static weft_status check_length(const char *name) {
    WEFT_EXPECT(!name || strlen(name) <= WEFT_MAX_GRAPH_NAME_BYTES, WEFT_E_RANGE,
                "a name or label is longer than the limit of %d bytes", WEFT_MAX_GRAPH_NAME_BYTES);
    return WEFT_OK;
}

static weft_status check_name(const char *name) {
    WEFT_EXPECT(name && name[0], WEFT_E_INVALID, "a name is empty");
    WEFT_RETURN_IF(check_length(name));
    WEFT_EXPECT(!weft_gradient_subject(name), WEFT_E_INVALID,
                "\"%s\": names that start with \"grad.\" are reserved", name);
    return WEFT_OK;
}

weft_status weft_check_value(const weft_graph *graph, int64_t value) {
    WEFT_EXPECT(value > 0 && (uint64_t)value < graph->values.count, WEFT_E_INVALID,
                "%lld is not a value of this graph", (long long)value);
    return WEFT_OK;
}

weft_status weft_check_shape(const weft_graph *graph, const int64_t *shape, int64_t rank,
                             bool wildcard) {
    WEFT_EXPECT(rank >= 0 && rank <= WEFT_MAX_RANK && (shape || !rank), WEFT_E_SHAPE,
                "a shape has at most %d axes", WEFT_MAX_RANK);
    for (int axis = 0; axis < rank; axis++) {
        int64_t dim = shape[axis];
        bool symbol = dim < -1 && !graph->bound && weft_dim_symbol(dim) < graph->symbols.count;
        WEFT_EXPECT(dim >= 0 || symbol || (wildcard && dim == -1), WEFT_E_SHAPE,
                    "axis %d has the size %lld", axis, (long long)dim);
    }
    return WEFT_OK;
}

int64_t weft_graph_dim(weft_graph *graph, const char *name, bool sequence) {
    if (!weft_graph_note(graph, check_name(name)))
        return 0;
    size_t index = 0;
    while (index < graph->symbols.count && strcmp(graph->symbols.items[index].name, name) != 0)
        index++;
    if (index == graph->symbols.count) {
        weft_symbol symbol = {.name = weft_graph_keep_text(graph, name)};
        if (!weft_graph_note(graph,
                             weft_check_room(graph, index, WEFT_MAX_NAMED_DIMS, "named dims")) ||
            !weft_graph_note(graph, WEFT_PUSH(&graph->symbols, symbol)))
            return 0;
    }
    graph->symbols.items[index].sequence |= sequence;
    return weft_symbol_dim(index);
}

static weft_status check_gradient(const weft_value_info *info) {
    WEFT_EXPECT(info->origin == WEFT_FROM_INPUT || info->origin == WEFT_FROM_PARAMETER,
                WEFT_E_INVALID, "only an input or a parameter can have a gradient");
    WEFT_EXPECT(weft_is_float(info->type.dtype), WEFT_E_INVALID,
                "it is %s, but only a float can have a gradient",
                weft_dtype_name(info->type.dtype));
    WEFT_EXPECT(!weft_is_quantised(info->storage), WEFT_E_INVALID,
                "it is stored as %s, and a quantised parameter has no gradient",
                weft_dtype_name(info->storage));
    return WEFT_OK;
}

static weft_status check_storage(const weft_value_info *info, const int64_t *shape) {
    const char *name = weft_dtype_name(info->storage);
    bool quantised = weft_is_quantised(info->storage);
    WEFT_EXPECT(weft_can_convert(info->type.dtype, quantised ? WEFT_F32 : info->storage),
                WEFT_E_INVALID, "%s cannot be stored as %s", weft_dtype_name(info->type.dtype),
                name);
    WEFT_EXPECT(!quantised || info->type.rank >= 2, WEFT_E_SHAPE, "%s needs at least two axes",
                name);
    WEFT_EXPECT(info->storage != WEFT_MXFP4 || shape[info->type.rank - 1] % WEFT_MXFP4_BLOCK == 0,
                WEFT_E_SHAPE, "mxfp4 needs a last dim that is a multiple of 32");
    return WEFT_OK;
}

static weft_status check_source(const weft_graph *graph, const weft_value_info *info,
                                const int64_t *shape) {
    WEFT_EXPECT(!graph->bound, WEFT_E_INVALID, "a pass cannot add inputs");
    WEFT_RETURN_IF(weft_check_room(graph, graph->sources.count, WEFT_MAX_NODES, "inputs"));
    WEFT_EXPECT(weft_dtype_size(info->type.dtype), WEFT_E_INVALID, "unknown dtype");
    WEFT_RETURN_IF(weft_check_shape(graph, shape, info->type.rank, false));
    if (info->origin == WEFT_FROM_PARAMETER)
        WEFT_RETURN_IF(check_storage(info, shape));
    WEFT_EXPECT(info->split_axis >= -1 && info->split_axis < info->type.rank, WEFT_E_INVALID,
                "there is no axis %d to split", info->split_axis);
    return info->wants_grad ? check_gradient(info) : WEFT_OK;
}

weft_value weft_graph_add_source(weft_graph *graph, weft_value_info info, const int64_t *shape) {
    if (!weft_graph_note(graph, check_name(info.name)) ||
        !weft_graph_note(
            graph, weft_status_wrap(check_source(graph, &info, shape), "input \"%s\"", info.name)))
        return WEFT_NO_VALUE;
    for (int axis = 0; axis < info.type.rank; axis++)
        info.type.dims[axis] = shape[axis];
    info.name = weft_graph_keep_text(graph, info.name);
    info.producer = -1;
    weft_value value = weft_graph_add_value(graph, info);
    if (value && info.origin == WEFT_FROM_PARAMETER)
        weft_graph_note(graph, WEFT_PUSH(&graph->parameters, value));
    return weft_graph_note(graph, WEFT_PUSH(&graph->sources, value)) ? value : WEFT_NO_VALUE;
}

weft_value weft_graph_input(weft_graph *graph, const char *name, weft_dtype dtype,
                            const int64_t *shape, int rank) {
    weft_value_info info = {
        .name = name, .origin = WEFT_FROM_INPUT, .type = {dtype, rank}, .split_axis = -1};
    return weft_graph_add_source(graph, info, shape);
}

weft_value weft_graph_parameter(weft_graph *graph, const char *name, weft_dtype dtype,
                                weft_dtype storage, const int64_t *shape, int rank) {
    weft_value_info info = {.name = name,
                            .origin = WEFT_FROM_PARAMETER,
                            .type = {dtype, rank},
                            .storage = storage ? storage : dtype,
                            .split_axis = -1};
    return weft_graph_add_source(graph, info, shape);
}

void weft_graph_want_gradient(weft_graph *graph, weft_value value) {
    if (!weft_graph_note(graph, weft_check_value(graph, value)))
        return;
    weft_value_info *info = weft_info(graph, value);
    if (weft_graph_note(graph, weft_status_wrap(check_gradient(info), "value \"%s\"",
                                                info->name ? info->name : "")) &&
        weft_graph_edit(graph))
        info->wants_grad = true;
}

const char *const weft_sharing_names[] = {"nothing", "experts", "vocabulary", "at_rest", NULL};

static weft_status check_sharing(const weft_graph *graph, const weft_value_info *info,
                                 weft_sharing sharing) {
    WEFT_EXPECT((unsigned)sharing <= WEFT_SHARE_AT_REST, WEFT_E_INVALID, "%d is no weft_sharing",
                (int)sharing);
    bool is_weight = weft_may_be_weight(info);
    for (int axis = 0; axis < info->type.rank; axis++)
        is_weight &= info->type.dims[axis] >= 0 ||
                     !graph->symbols.items[weft_dim_symbol(info->type.dims[axis])].sequence;
    WEFT_EXPECT(
        is_weight && info->type.rank > 0, WEFT_E_INVALID,
        "only a parameter or an input can be shared, and it needs an axis but no sequence dim");
    return WEFT_OK;
}

void weft_graph_share(weft_graph *graph, weft_value weight, weft_sharing sharing) {
    if (!weft_graph_note(graph, weft_check_value(graph, weight)))
        return;
    weft_value_info *info = weft_info(graph, weight);
    if (weft_graph_note(graph, weft_status_wrap(check_sharing(graph, info, sharing), "value \"%s\"",
                                                info->name ? info->name : "")) &&
        weft_graph_edit(graph))
        info->sharing = sharing;
}

const char *weft_graph_format(weft_graph *graph, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = weft_vformat(format, arguments);
    va_end(arguments);
    if (!text) {
        weft_graph_note(graph, weft_out_of_memory());
        return NULL;
    }
    const char *kept = weft_graph_keep_text(graph, text);
    free(text);
    return kept;
}

void weft_graph_label(weft_graph *graph, const char *label) {
    if (graph->bound || weft_graph_note(graph, check_length(label)))
        graph->label = weft_graph_keep_text(graph, label);
}

void weft_graph_name(weft_graph *graph, weft_value value, const char *name) {
    if (weft_graph_note(graph, check_name(name)))
        weft_info(graph, value)->name = weft_graph_keep_text(graph, name);
}

void weft_graph_output(weft_graph *graph, const char *name, weft_value value) {
    if (!weft_graph_note(graph, check_name(name)) ||
        !weft_graph_note(graph,
                         weft_check_room(graph, graph->outputs.count, WEFT_MAX_NODES, "outputs")) ||
        !weft_graph_note(graph,
                         weft_status_wrap(weft_check_value(graph, value), "output \"%s\"", name)))
        return;
    /* In a file an output goes by its value's name, so a second name needs a second value. */
    const char *present = weft_info(graph, value)->name;
    if (present && strcmp(present, name) != 0)
        value = WEFT_APPLY(graph, "identity", WEFT_IN("x", value));
    weft_graph_name(graph, value, name);
    weft_named_value output = {weft_info(graph, value)->name, value};
    if (weft_graph_edit(graph))
        weft_graph_note(graph, WEFT_PUSH(&graph->outputs, output));
}

static weft_status check_replacement(const weft_graph *graph, weft_value old, weft_value fresh) {
    WEFT_EXPECT(graph->bound, WEFT_E_INVALID, "only a pass can replace a value");
    WEFT_RETURN_IF(weft_check_value(graph, old));
    WEFT_RETURN_IF(weft_check_value(graph, fresh));
    const weft_type *was = weft_type_of(graph, old), *now = weft_type_of(graph, fresh);
    WEFT_EXPECT(was->dtype == now->dtype && weft_same_shape(was, now), WEFT_E_SHAPE,
                "cannot replace a value of %s by one of %s", weft_name_type(was).text,
                weft_name_type(now).text);
    return WEFT_OK;
}

void weft_graph_replace(weft_graph *graph, weft_value old, weft_value replacement) {
    if (!weft_graph_note(graph, check_replacement(graph, old, replacement)))
        return;
    old = weft_graph_current(graph, old);
    replacement = weft_graph_current(graph, replacement);
    if (old != replacement && weft_graph_edit(graph))
        weft_info(graph, old)->replacement = replacement;
}

weft_status weft_graph_check(const weft_graph *graph) {
    WEFT_NEED(graph);
    /* A pass's edits are verified once they are tidied. */
    return graph->bound ? weft_status_copy(graph->error) : weft_graph_verify(graph);
}
