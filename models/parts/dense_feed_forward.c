/* down(activation(up x)), or with a gate, down(activation(gate x) * up x). */
#include "models/builder.h"

static const struct {
    const char *name;
    bool has_glu; /* The `glu` operator offers it. */
} activations[] = {
    {"silu", true}, {"gelu", true}, {"gelu_tanh", true}, {"relu", false}, {"sigmoid", false}};

enum { GATE, UP, PROJECTIONS };

typedef struct dense_feed_forward {
    int64_t width;
    size_t activation;
    weft_linear_part in[PROJECTIONS], down;
} dense_feed_forward;

static weft_status read_settings(const json_t *json, void *settings) {
    dense_feed_forward *out = settings;
    WEFT_RETURN_IF(
        WEFT_FIELDS_ONLY(json, "type", "norm", "width", "activation", "gate", "up", "down"));
    WEFT_RETURN_IF(weft_field_count(json, "width", WEFT_REQUIRED, WEFT_MAX_WIDTH, &out->width));
    WEFT_RETURN_IF(
        WEFT_FIELD_CHOICE(json, "activation", WEFT_REQUIRED, activations, &out->activation));
    WEFT_RETURN_IF(weft_linear_part_read(json, "gate", WEFT_OPTIONAL, &out->in[GATE]));
    WEFT_RETURN_IF(weft_linear_part_read(json, "up", WEFT_REQUIRED, &out->in[UP]));
    return weft_linear_part_read(json, "down", WEFT_REQUIRED, &out->down);
}

static weft_value widen(weft_model_builder *builder, const dense_feed_forward *part, weft_value x) {
    weft_graph *graph = builder->graph;
    const weft_linear_part *gate = &part->in[GATE], *up = &part->in[UP];
    const char *function = activations[part->activation].name;
    int64_t width = builder->description->width;
    bool joinable = !gate->bias == !up->bias && gate->transposed == up->transposed;
    if (gate->weight && joinable && activations[part->activation].has_glu) {
        weft_value both =
            weft_linear_part_build(builder, part->in, PROJECTIONS, x, width, part->width);
        return WEFT_APPLY(graph, "glu", WEFT_IN("x", both), WEFT_TEXT("activation", function));
    }
    weft_value first =
        weft_linear_part_build(builder, gate->weight ? gate : up, 1, x, width, part->width);
    first = WEFT_APPLY(graph, "activation", WEFT_IN("x", first), WEFT_TEXT("function", function));
    if (!gate->weight)
        return first;
    weft_value second = weft_linear_part_build(builder, up, 1, x, width, part->width);
    return WEFT_APPLY(graph, "mul", WEFT_IN("a", first), WEFT_IN("b", second));
}

static weft_value build(weft_model_builder *builder, const void *settings, weft_value x) {
    const dense_feed_forward *part = settings;
    return weft_linear_part_build(builder, &part->down, 1, widen(builder, part, x), part->width,
                                  builder->description->width);
}

const weft_block_kind weft_dense_feed_forward = {sizeof(dense_feed_forward), read_settings, build};
