#include "models/builder.h"

weft_status weft_norm_part_read(const json_t *parent, const char *key, weft_need need,
                                weft_norm_part *out) {
    static const char *const types[] = {"rms", "layer"};
    weft_status status = WEFT_OK;
    json_t *json = NULL;
    size_t type = 0;
    WEFT_RETURN_IF(weft_json_object(parent, key, need, &json));
    if (!json)
        return WEFT_OK;
    WEFT_TRY(WEFT_FIELD_CHOICE(json, "type", WEFT_REQUIRED, types, &type));
    out->centred = type == 1;
    WEFT_TRY(WEFT_FIELDS_ONLY(json, "type", "eps", "weight", "bias"));
    WEFT_TRY(weft_field_non_negative(json, "eps", WEFT_REQUIRED, &out->eps));
    WEFT_TRY(weft_json_string(json, "weight", WEFT_REQUIRED, &out->weight));
    WEFT_TRY(weft_json_string(json, "bias", WEFT_OPTIONAL, &out->bias));
    WEFT_REQUIRE(out->centred || !out->bias, WEFT_E_INVALID, "an rms norm has no \"bias\"");
done:
    return weft_status_wrap(status, "%s", key);
}

weft_value weft_norm_part_build(weft_model_builder *builder, const weft_norm_part *norm,
                                weft_value x, int64_t width) {
    if (!norm->weight)
        return x;
    weft_stored_request gain = {.role = WEFT_ROLE_GAIN, .names = {norm->weight}, .shape = {width}};
    weft_value weight = weft_build_stored(builder, &gain);
    if (!norm->centred)
        return WEFT_APPLY(builder->graph, "rms_norm", WEFT_IN("x", x), WEFT_IN("weight", weight),
                          WEFT_FLOAT("eps", norm->eps));
    weft_stored_request shift = {.role = WEFT_ROLE_BIAS, .names = {norm->bias}, .shape = {width}};
    weft_value bias = weft_build_stored(builder, &shift);
    return WEFT_APPLY(builder->graph, "layer_norm", WEFT_IN("x", x), WEFT_IN("weight", weight),
                      WEFT_IN("bias", bias), WEFT_FLOAT("eps", norm->eps));
}
