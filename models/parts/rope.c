/* Rotary positions, and the ways of stretching their frequencies over a longer context. */
#include "models/builder.h"

#include <inttypes.h>
#include <math.h>

double weft_yarn_amplitude(double factor, double weight) {
    return factor <= 1 ? 1 : 1 + 0.1 * weight * log(factor);
}

static weft_status read_llama3(const json_t *json, weft_rope_part *out) {
    WEFT_RETURN_IF(WEFT_FIELDS_ONLY(json, "type", "factor", "original_context", "low_freq_factor",
                                    "high_freq_factor"));
    WEFT_RETURN_IF(
        weft_field_positive(json, "low_freq_factor", WEFT_REQUIRED, &out->low_freq_factor));
    WEFT_RETURN_IF(
        weft_field_positive(json, "high_freq_factor", WEFT_REQUIRED, &out->high_freq_factor));
    WEFT_EXPECT(out->high_freq_factor >= out->low_freq_factor, WEFT_E_RANGE,
                "\"high_freq_factor\" is below \"low_freq_factor\"");
    return WEFT_OK;
}

static weft_status read_yarn(const json_t *json, weft_rope_part *out) {
    out->beta_fast = 32;
    out->beta_slow = 1;
    out->truncate = true;
    out->amplitude = weft_yarn_amplitude(out->factor, 1);
    WEFT_RETURN_IF(WEFT_FIELDS_ONLY(json, "type", "factor", "original_context", "beta_fast",
                                    "beta_slow", "truncate", "amplitude"));
    WEFT_RETURN_IF(weft_field_positive(json, "beta_fast", WEFT_OPTIONAL, &out->beta_fast));
    WEFT_RETURN_IF(weft_field_positive(json, "beta_slow", WEFT_OPTIONAL, &out->beta_slow));
    WEFT_RETURN_IF(weft_json_bool(json, "truncate", WEFT_OPTIONAL, &out->truncate));
    WEFT_EXPECT(out->base > 1, WEFT_E_RANGE, "yarn needs a base above 1");
    return weft_field_positive(json, "amplitude", WEFT_OPTIONAL, &out->amplitude);
}

static weft_status read_scaling(const json_t *json, weft_rope_part *out) {
    static const struct {
        const char *type;
        weft_rope_scaling scaling;
    } kinds[] = {
        {"linear", WEFT_ROPE_LINEAR}, {"llama3", WEFT_ROPE_LLAMA3}, {"yarn", WEFT_ROPE_YARN}};
    size_t kind = 0;
    WEFT_RETURN_IF(WEFT_FIELD_CHOICE(json, "type", WEFT_REQUIRED, kinds, &kind));
    out->scaling = kinds[kind].scaling;
    WEFT_RETURN_IF(weft_field_positive(json, "factor", WEFT_REQUIRED, &out->factor));
    if (out->scaling == WEFT_ROPE_LINEAR)
        return WEFT_FIELDS_ONLY(json, "type", "factor");
    WEFT_RETURN_IF(out->scaling == WEFT_ROPE_YARN ? read_yarn(json, out) : read_llama3(json, out));
    return weft_field_positive(json, "original_context", WEFT_REQUIRED, &out->original_context);
}

weft_status weft_rope_part_read(const json_t *parent, int64_t head_width, weft_rope_part *out) {
    weft_status status = WEFT_OK;
    json_t *json = NULL, *scaling = NULL;
    WEFT_RETURN_IF(weft_json_object(parent, "rope", WEFT_OPTIONAL, &json));
    if (!json)
        return WEFT_OK;
    *out = (weft_rope_part){.width = head_width, .amplitude = 1};
    WEFT_TRY(WEFT_FIELDS_ONLY(json, "base", "width", "interleaved", "scaling"));
    WEFT_TRY(weft_field_positive(json, "base", WEFT_REQUIRED, &out->base));
    WEFT_TRY(weft_field_count(json, "width", WEFT_OPTIONAL, head_width, &out->width));
    WEFT_REQUIRE(out->width % 2 == 0, WEFT_E_SHAPE, "\"width\" is %" PRId64 ", but must be even",
                 out->width);
    WEFT_TRY(weft_json_bool(json, "interleaved", WEFT_OPTIONAL, &out->interleaved));
    WEFT_TRY(weft_json_object(json, "scaling", WEFT_OPTIONAL, &scaling));
    if (scaling)
        WEFT_TRY_IN(read_scaling(scaling, out), "scaling");
done:
    return weft_status_wrap(status, "rope");
}

/* Where `x` lies from `low` (0) to `high` (1). */
static double ramp(double x, double low, double high) {
    return fmin(fmax((x - low) / (high == low ? 0.001 : high - low), 0), 1);
}

/* The pair whose channels turn this many times over the original context. */
static double pair_that_turns(const weft_rope_part *rope, double turns) {
    return (double)rope->width * log(rope->original_context / (2 * M_PI * turns)) /
           (2 * log(rope->base));
}

/* How much of a pair's frequency is divided by the factor, from 0 to 1. */
static double stretched_share(const weft_rope_part *rope, int64_t pair, double frequency) {
    if (rope->scaling == WEFT_ROPE_LINEAR)
        return 1;
    if (rope->scaling == WEFT_ROPE_LLAMA3)
        return 1 - ramp(rope->original_context * frequency / (2 * M_PI), rope->low_freq_factor,
                        rope->high_freq_factor);
    double low = pair_that_turns(rope, rope->beta_fast);
    double high = pair_that_turns(rope, rope->beta_slow);
    if (rope->truncate) {
        low = floor(low);
        high = ceil(high);
    }
    return ramp((double)pair, fmax(low, 0), fmin(high, (double)rope->width - 1));
}

static double scaled_frequency(const void *settings, int64_t pair) {
    const weft_rope_part *rope = settings;
    double frequency = pow(rope->base, -2 * (double)pair / (double)rope->width);
    double share = stretched_share(rope, pair, frequency);
    return frequency * (1 - share + share / rope->factor);
}

weft_value weft_rope_part_build(weft_model_builder *builder, const weft_rope_part *rope,
                                weft_value x, int64_t start) {
    if (!rope->width)
        return x;
    weft_value frequencies = WEFT_NO_VALUE;
    if (rope->scaling != WEFT_ROPE_PLAIN) {
        weft_computed_request request = {"inv_freq", rope->width / 2, WEFT_MAX_FREQUENCIES,
                                         scaled_frequency, rope};
        frequencies = weft_build_computed(builder, &request, WEFT_F32);
    }
    return WEFT_APPLY(
        builder->graph, "rope", WEFT_IN("x", x), WEFT_IN("positions", builder->positions),
        WEFT_IN("inv_freq", frequencies), WEFT_FLOAT("base", rope->base), WEFT_INT("start", start),
        WEFT_INT("rotary_dim", rope->width), WEFT_FLAG("interleaved", rope->interleaved),
        WEFT_FLOAT("scale", rope->amplitude));
}
