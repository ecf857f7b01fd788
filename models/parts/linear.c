#include "models/builder.h"

#include <assert.h>

weft_status weft_linear_part_read(const json_t *parent, const char *key, weft_need need,
                                  weft_linear_part *out) {
    weft_status status = WEFT_OK;
    json_t *json = NULL;
    WEFT_RETURN_IF(weft_json_object(parent, key, need, &json));
    if (!json)
        return WEFT_OK;
    WEFT_TRY(WEFT_FIELDS_ONLY(json, "weight", "bias", "transposed"));
    WEFT_TRY(weft_json_string(json, "weight", WEFT_REQUIRED, &out->weight));
    WEFT_TRY(weft_json_string(json, "bias", WEFT_OPTIONAL, &out->bias));
    WEFT_TRY(weft_json_bool(json, "transposed", WEFT_OPTIONAL, &out->transposed));
done:
    return weft_status_wrap(status, "%s", key);
}

weft_linear_values weft_linear_part_values(weft_model_builder *builder,
                                           const weft_linear_part *parts, size_t count, int64_t in,
                                           int64_t out) {
    assert(count <= WEFT_MAX_JOINED);
    weft_stored_request matrix = {.role = WEFT_ROLE_MATRIX,
                                  .shape = {out, in},
                                  .transposed = parts->transposed,
                                  .experts = parts->experts,
                                  .quantisable = !parts->unquantised};
    weft_stored_request bias = {.role = WEFT_ROLE_BIAS, .shape = {out}, .experts = parts->experts};
    for (size_t i = 0; i < count; i++) {
        matrix.names[i] = parts[i].weight;
        bias.names[i] = parts[i].bias;
    }
    weft_dtype dtype = parts->in_f32 ? WEFT_F32 : builder->form.dtype;
    weft_value weight = weft_build_stored_as(builder, &matrix, dtype);
    return (weft_linear_values){weight, weft_build_stored_as(builder, &bias, dtype)};
}

weft_value weft_linear_part_build(weft_model_builder *builder, const weft_linear_part *parts,
                                  size_t count, weft_value x, int64_t in, int64_t out) {
    weft_linear_values values = weft_linear_part_values(builder, parts, count, in, out);
    return WEFT_APPLY(builder->graph, "linear", WEFT_IN("x", x), WEFT_IN("w", values.weight),
                      WEFT_IN("bias", values.bias));
}

weft_value weft_project_heads(weft_model_builder *builder, const weft_linear_part *part,
                              weft_value x, int64_t channels) {
    x = WEFT_APPLY(builder->graph, "reshape", WEFT_IN("x", x),
                   WEFT_INTS("shape", builder->form.batch, builder->tokens, channels));
    return weft_linear_part_build(builder, part, 1, x, channels, builder->description->width);
}
