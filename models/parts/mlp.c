/* down(activation(up x)), or with a gate, down(activation(gate x) * up x): as the dense kind of
 * feed-forward, and as what each expert computes. */
#include "models/parts/mlp.h"

#include "models/builder.h"

static const struct {
    const char *name;
    bool has_glu; /* The `glu` operator offers it. */
} activations[] = {{"clamped", true},   {"silu", true},  {"gelu", true},
                   {"gelu_tanh", true}, {"relu", false}, {"sigmoid", false}};

enum { CLAMPED };
enum { GATE, UP, PROJECTIONS };

static weft_status read_widening(const json_t *json, weft_mlp_part *out) {
    WEFT_RETURN_IF(weft_linear_part_read(json, "gate_up", WEFT_OPTIONAL, &out->gate_up));
    WEFT_RETURN_IF(weft_json_bool(json, "interleaved", WEFT_OPTIONAL, &out->interleaved));
    if (!out->gate_up.weight) {
        WEFT_EXPECT(!out->interleaved, WEFT_E_INVALID, "\"interleaved\" needs \"gate_up\"");
        WEFT_RETURN_IF(weft_linear_part_read(json, "gate", WEFT_OPTIONAL, &out->in[GATE]));
        return weft_linear_part_read(json, "up", WEFT_REQUIRED, &out->in[UP]);
    }
    WEFT_EXPECT(!weft_field_given(json, "gate") && !weft_field_given(json, "up"), WEFT_E_INVALID,
                "give \"gate_up\" or \"gate\" and \"up\", not both");
    WEFT_EXPECT(!out->interleaved || activations[out->activation].has_glu, WEFT_E_UNSUPPORTED,
                "\"interleaved\" does not go with the activation %s",
                activations[out->activation].name);
    return WEFT_OK;
}

static weft_status read_clamp(const json_t *json, weft_mlp_part *out) {
    out->alpha = 1.702;
    out->limit = 7;
    if (out->activation != CLAMPED) {
        WEFT_EXPECT(!weft_field_given(json, "alpha") && !weft_field_given(json, "limit"),
                    WEFT_E_INVALID, "\"alpha\" and \"limit\" need the activation clamped");
        return WEFT_OK;
    }
    WEFT_EXPECT(out->gate_up.weight || out->in[GATE].weight, WEFT_E_INVALID,
                "the activation clamped needs \"gate\" or \"gate_up\"");
    WEFT_RETURN_IF(weft_field_positive(json, "alpha", WEFT_OPTIONAL, &out->alpha));
    return weft_field_positive(json, "limit", WEFT_OPTIONAL, &out->limit);
}

weft_status weft_mlp_part_read(const json_t *json, int64_t experts, weft_mlp_part *out) {
    int64_t widest = WEFT_MAX_WIDTH / weft_max(experts, 1);
    WEFT_RETURN_IF(weft_field_count(json, "width", WEFT_REQUIRED, widest, &out->width));
    WEFT_RETURN_IF(
        WEFT_FIELD_CHOICE(json, "activation", WEFT_REQUIRED, activations, &out->activation));
    WEFT_RETURN_IF(read_widening(json, out));
    WEFT_RETURN_IF(read_clamp(json, out));
    out->in[GATE].experts = out->in[UP].experts = experts;
    out->gate_up.experts = out->down.experts = experts;
    return weft_linear_part_read(json, "down", WEFT_REQUIRED, &out->down);
}

/* An MLP and the rows that it is applied to. */
typedef struct mlp_job {
    weft_model_builder *builder;
    const weft_mlp_part *part;
    weft_value x, counts;
} mlp_job;

static weft_value project(const mlp_job *job, const weft_linear_part *parts, size_t count,
                          weft_value x, int64_t in, int64_t out) {
    if (!parts->experts)
        return weft_linear_part_build(job->builder, parts, count, x, in, out);
    weft_linear_values values = weft_linear_part_values(job->builder, parts, count, in, out);
    return WEFT_APPLY(job->builder->graph, "grouped_matmul", WEFT_IN("x", x),
                      WEFT_IN("w", values.weight), WEFT_IN("counts", job->counts),
                      WEFT_IN("bias", values.bias));
}

static weft_value project_input(const mlp_job *job, const weft_linear_part *parts, size_t count,
                                int64_t out) {
    return project(job, parts, count, job->x, job->builder->description->width, out);
}

/* The gate and the up channels side by side, from one product where their tensors allow it. */
static weft_value gate_and_up(const mlp_job *job) {
    const weft_mlp_part *part = job->part;
    const weft_linear_part *gate = &part->in[GATE], *up = &part->in[UP];
    if (part->gate_up.weight)
        return project_input(job, &part->gate_up, 1, 2 * part->width);
    if (!gate->bias == !up->bias && gate->transposed == up->transposed)
        return project_input(job, part->in, PROJECTIONS, part->width);
    weft_value first = project_input(job, gate, 1, part->width);
    weft_value second = project_input(job, up, 1, part->width);
    return WEFT_APPLY(job->builder->graph, "concat", WEFT_IN("a", first), WEFT_IN("b", second));
}

static weft_value widen(const mlp_job *job) {
    weft_graph *graph = job->builder->graph;
    const weft_mlp_part *part = job->part;
    const char *function = activations[part->activation].name;
    if (!part->gate_up.weight && !part->in[GATE].weight) {
        weft_value up = project_input(job, &part->in[UP], 1, part->width);
        return WEFT_APPLY(graph, "activation", WEFT_IN("x", up), WEFT_TEXT("function", function));
    }
    weft_value both = gate_and_up(job);
    if (activations[part->activation].has_glu)
        return WEFT_APPLY(graph, "glu", WEFT_IN("x", both), WEFT_TEXT("activation", function),
                          WEFT_FLAG("interleaved", part->interleaved),
                          WEFT_FLOAT("alpha", part->alpha), WEFT_FLOAT("limit", part->limit));
    weft_value gate = weft_build_channels(job->builder, both, 0, part->width);
    gate = WEFT_APPLY(graph, "activation", WEFT_IN("x", gate), WEFT_TEXT("function", function));
    weft_value up = weft_build_channels(job->builder, both, part->width, part->width);
    return WEFT_APPLY(graph, "mul", WEFT_IN("a", gate), WEFT_IN("b", up));
}

weft_value weft_mlp_part_build(weft_model_builder *builder, const weft_mlp_part *part, weft_value x,
                               weft_value counts) {
    mlp_job job = {builder, part, x, counts};
    return project(&job, &part->down, 1, widen(&job), part->width, builder->description->width);
}

static weft_status read_dense(const json_t *json, void *settings) {
    WEFT_RETURN_IF(WEFT_FIELDS_ONLY(json, "type", "norm", WEFT_MLP_FIELDS));
    return weft_mlp_part_read(json, 0, settings);
}

static weft_value build_dense(weft_model_builder *builder, const void *settings, weft_value x) {
    return weft_mlp_part_build(builder, settings, x, WEFT_NO_VALUE);
}

const weft_block_kind weft_dense_feed_forward = {
    .settings_size = sizeof(weft_mlp_part), .read = read_dense, .build = build_dense};
