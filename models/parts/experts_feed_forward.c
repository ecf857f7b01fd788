/* A mixture of experts, written as the plain nodes that fuse-moe looks for. */
#include "models/builder.h"
#include "models/parts/mlp.h"

#include <inttypes.h>

static const char *const scores[] = {"softmax_topk", "sigmoid", "topk_softmax"};

/* The attributes of `moe_route`. */
typedef struct routing {
    int64_t top_k, groups, top_groups, group_top;
    size_t score;
    bool normalize;
    double scale;
    const char *correction_bias;
} routing;

typedef struct experts_feed_forward {
    int64_t count;
    weft_linear_part router;
    routing routing;
    weft_mlp_part expert, shared;
} experts_feed_forward;

static weft_status read_groups(const json_t *json, int64_t experts, routing *out) {
    WEFT_RETURN_IF(weft_field_count(json, "groups", WEFT_OPTIONAL, experts, &out->groups));
    WEFT_EXPECT(experts % out->groups == 0, WEFT_E_SHAPE,
                "\"groups\" (%" PRId64 ") must divide the %" PRId64 " experts", out->groups,
                experts);
    out->top_groups = out->groups;
    WEFT_RETURN_IF(
        weft_field_count(json, "top_groups", WEFT_OPTIONAL, out->groups, &out->top_groups));
    return weft_field_count(json, "group_top", WEFT_OPTIONAL, WEFT_MAX_EXPERTS, &out->group_top);
}

static weft_status read_routing(const json_t *parent, int64_t experts, routing *out) {
    weft_status status = WEFT_OK;
    json_t *json = NULL;
    *out = (routing){.groups = 1, .group_top = 2, .scale = 1};
    WEFT_RETURN_IF(weft_json_object(parent, "routing", WEFT_REQUIRED, &json));
    WEFT_TRY(WEFT_FIELDS_ONLY(json, "top_k", "score", "correction_bias", "groups", "top_groups",
                              "group_top", "normalize", "scale"));
    WEFT_TRY(read_groups(json, experts, out));
    int64_t eligible = experts / out->groups * out->top_groups;
    WEFT_TRY(weft_field_count(json, "top_k", WEFT_REQUIRED, eligible, &out->top_k));
    WEFT_TRY(WEFT_FIELD_CHOICE(json, "score", WEFT_OPTIONAL, scores, &out->score));
    WEFT_TRY(weft_json_string(json, "correction_bias", WEFT_OPTIONAL, &out->correction_bias));
    WEFT_TRY(weft_json_bool(json, "normalize", WEFT_OPTIONAL, &out->normalize));
    WEFT_TRY(weft_field_positive(json, "scale", WEFT_OPTIONAL, &out->scale));
done:
    return weft_status_wrap(status, "routing");
}

static weft_status read_shared(const json_t *parent, weft_mlp_part *out) {
    weft_status status = WEFT_OK;
    json_t *json = NULL;
    WEFT_RETURN_IF(weft_json_object(parent, "shared", WEFT_OPTIONAL, &json));
    if (!json)
        return WEFT_OK;
    WEFT_TRY(WEFT_FIELDS_ONLY(json, WEFT_MLP_FIELDS));
    WEFT_TRY(weft_mlp_part_read(json, 0, out));
done:
    return weft_status_wrap(status, "shared");
}

static weft_status read_settings(const json_t *json, void *settings) {
    experts_feed_forward *out = settings;
    WEFT_RETURN_IF(WEFT_FIELDS_ONLY(json, "type", "norm", "experts", "router", "routing", "shared",
                                    WEFT_MLP_FIELDS));
    WEFT_RETURN_IF(weft_field_count(json, "experts", WEFT_REQUIRED, WEFT_MAX_EXPERTS, &out->count));
    WEFT_RETURN_IF(weft_linear_part_read(json, "router", WEFT_REQUIRED, &out->router));
    /* A 16-bit logit ties with its neighbours so often that it would choose other experts. */
    out->router.in_f32 = out->router.unquantised = true;
    WEFT_RETURN_IF(read_routing(json, out->count, &out->routing));
    WEFT_RETURN_IF(weft_mlp_part_read(json, out->count, &out->expert));
    return read_shared(json, &out->shared);
}

/* The chosen experts, whose sibling "weights" says how much each counts. */
static weft_value route(weft_model_builder *builder, const experts_feed_forward *part,
                        weft_value x) {
    const routing *how = &part->routing;
    weft_value logits = weft_linear_part_build(builder, &part->router, 1,
                                               weft_build_scaled(builder, x, 1, WEFT_F32),
                                               builder->description->width, part->count);
    weft_stored_request request = {.role = WEFT_ROLE_BIAS,
                                   .names = {how->correction_bias},
                                   .shape = {part->count},
                                   .frozen = true};
    weft_value correction = weft_build_stored_as(builder, &request, WEFT_F32);
    weft_value chosen =
        WEFT_APPLY(builder->graph, "moe_route", WEFT_IN("logits", logits),
                   WEFT_IN("correction_bias", correction), WEFT_INT("top_k", how->top_k),
                   WEFT_TEXT("score", scores[how->score]), WEFT_INT("groups", how->groups),
                   WEFT_INT("top_groups", how->top_groups), WEFT_INT("group_top", how->group_top),
                   WEFT_FLAG("normalize", how->normalize), WEFT_FLOAT("scale", how->scale));
    if (weft_build_wants(builder, WEFT_BALANCE_LOSS))
        weft_build_balance_loss(builder,
                                &(weft_router){logits, chosen, &part->count, how->top_k,
                                               strcmp(scores[how->score], "sigmoid") == 0});
    return chosen;
}

static weft_value build(weft_model_builder *builder, const void *settings, weft_value x) {
    const experts_feed_forward *part = settings;
    weft_graph *graph = builder->graph;
    weft_value chosen = route(builder, part, x);
    weft_value weights = weft_graph_result(graph, chosen, "weights");
    weft_value sorted = WEFT_APPLY(graph, "moe_permute", WEFT_IN("x", x),
                                   WEFT_IN("indices", chosen), WEFT_INT("experts", part->count));
    weft_value counts = weft_graph_result(graph, sorted, "counts");
    weft_value rows = weft_graph_result(graph, sorted, "rows");
    weft_value results = weft_mlp_part_build(builder, &part->expert, sorted, counts);
    weft_value mixed = WEFT_APPLY(graph, "moe_unpermute", WEFT_IN("x", results),
                                  WEFT_IN("rows", rows), WEFT_IN("weights", weights));
    if (!part->shared.width)
        return mixed;
    weft_value shared = weft_mlp_part_build(builder, &part->shared, x, WEFT_NO_VALUE);
    return WEFT_APPLY(graph, "add", WEFT_IN("a", shared), WEFT_IN("b", mixed));
}

const weft_block_kind weft_experts_feed_forward = {
    .settings_size = sizeof(experts_feed_forward), .read = read_settings, .build = build};
